"""A model under its original names, which diffusers' from_single_file() finds a config for, and renames."""

from __future__ import annotations

import errno
import inspect
import os
from collections.abc import Mapping
from typing import Any

from diffusers.loaders.single_file_model import SINGLE_FILE_LOADABLE_CLASSES
from diffusers.loaders.single_file_utils import SingleFileComponentError

from qfs._loading import Request
from qfs._tensor import Tensor
from qfs.diffusers._settings import Settings, refuse_unknown
from qfs.diffusers._weights import Weights, empty_model
from qfs.errors import DamagedError, Error, MissingFileError, MisuseError, UnsupportedError, _warn

# Files have this before every name, or do not. Some of diffusers' converters need it, and others cannot take it.
_OPTIONAL_PREFIX = "model.diffusion_model."


def load_single_file(request: Request, cls: Any, settings: Settings, arguments: dict[str, Any]) -> Any:
    has_config = "config" in arguments or "original_config" in arguments
    refuse_unknown(arguments, _known_arguments(request, cls, arguments), cls)
    for name in "config", "original_config":
        if isinstance(arguments.get(name), os.PathLike):
            arguments[name] = os.fspath(arguments[name])
    if not isinstance(arguments.get("config", ""), str):
        raise MisuseError(
            f"config= is a {type(arguments['config']).__name__}; expected a folder or a repository's name"
        )
    tensors = _tensors(request, arguments.get("config"))
    if request.prefix:
        arguments["subfolder"] = request.prefix[:-1]
    if not has_config and arguments.get("local_files_only") is None:
        arguments["local_files_only"] = True

    try:
        model = _load(request, tensors, cls, settings, arguments)
    except DamagedError as error:
        try:
            model = _load(request, _with_prefix_switched(tensors), cls, settings, arguments)
        except (DamagedError, MissingFileError):
            raise error from error.__cause__
    if not has_config:
        _warn("guessed_config", f"{request.shown}: diffusers guessed its config from its tensors; pass config=")
    return model


def _known_arguments(request: Request, cls: Any, arguments: Mapping[str, Any]) -> set[str]:
    """Gives the arguments that from_single_file() has a use for."""
    names = [base.__name__ for base in cls.__mro__ if base.__name__ in SINGLE_FILE_LOADABLE_CLASSES]
    if not names:
        raise UnsupportedError(
            f"diffusers cannot load a {cls.__name__} from a single file or with config=; {request.shown} needs a "
            "config.json of diffusers beside its weights"
        )
    row = SINGLE_FILE_LOADABLE_CLASSES[names[0]]
    known = {"config", "original_config", *inspect.signature(row["checkpoint_mapping_fn"]).parameters}
    if "original_config" in arguments and "config_mapping_fn" in row:
        return known | set(inspect.signature(row["config_mapping_fn"]).parameters)
    return known | {"config_revision", *inspect.signature(cls.__init__).parameters, *row.get("legacy_kwargs", ())}


def _tensors(request: Request, config: str | None) -> Mapping[str, Tensor]:
    manifest = request.model.manifest
    if "components" in manifest:
        request.check_exists()
        return request.tensors()
    if request.prefix and not _may_have_subfolder(config, request.prefix):
        raise MisuseError(f"subfolder={request.prefix[:-1]} is neither a component of {request.shown} nor in config=")
    # A GGUF file has a checkpoint only if it is a language model. For any other format, the lack of one is an error.
    # There is a single file exactly if the stored tensors are the model's weights.
    has_weights = "error" not in manifest["single"]
    return request.model if manifest["format"] == "gguf" and has_weights else request.model.checkpoint


def _may_have_subfolder(config: str | None, subfolder: str) -> bool:
    """Where a local folder lacks it, diffusers would take the config at the top."""
    if config is None:
        return False
    return not os.path.exists(config) or os.path.isfile(os.path.join(config, subfolder, "config.json"))


def _with_prefix_switched(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    inside = {name: tensor for name, tensor in tensors.items() if name.startswith(_OPTIONAL_PREFIX)}
    if not inside:
        return {_OPTIONAL_PREFIX + name: tensor for name, tensor in tensors.items()}
    renamed = {name.removeprefix(_OPTIONAL_PREFIX): tensor for name, tensor in tensors.items()}
    return renamed if len(renamed) == len(tensors) else dict(tensors)


def _load(
    request: Request, tensors: Mapping[str, Tensor], cls: Any, settings: Settings, arguments: Mapping[str, Any]
) -> Any:
    """from_single_file() passes over missing and unused weights, so its model only notes what it is to load."""
    weights = Weights(request, tensors, settings)
    converted: dict[str, Any] = {}

    def note(values: Mapping[str, Any], strict: bool) -> tuple[list[str], list[str]]:
        converted.update(values)
        return [], []

    def from_config(config: Mapping[str, Any]) -> Any:
        model = empty_model(cls, config, "float32")
        model.load_state_dict = note
        return model

    loader: Any = type(cls.__name__, (cls,), {"from_config": staticmethod(from_config)})
    try:
        model = loader.from_single_file(weights.packed, low_cpu_mem_usage=False, **arguments)
    except (KeyError, IndexError, SingleFileComponentError) as error:
        raise DamagedError(
            f"{request.shown} lacks a weight that diffusers looks for in a {cls.__name__} ({error}); is it the right "
            "class and a whole model?"
        ) from error
    except OSError as error:
        if isinstance(error, Error) or "config" in arguments or "original_config" in arguments:
            raise
        raise MissingFileError(
            errno.ENOENT,
            f"{request.shown}: the config that diffusers guesses for it is not at hand; pass config=FOLDER, "
            "config=REPOSITORY, or local_files_only=False to let diffusers download its guess",
        ) from error
    del model.load_state_dict
    return weights.fill(model, converted)
