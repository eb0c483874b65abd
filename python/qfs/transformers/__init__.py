"""Loading into transformers, which is handed lazy slices where it would take those of a safetensors file."""

from __future__ import annotations

import contextlib
import copy
import hashlib
import mmap
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from qfs import _dtypes
from qfs._model import Checkpoint, Model, open
from qfs._options import OPTION_NAMES, Source
from qfs._tensor import Tensor
from qfs.errors import MisuseError, UnsupportedError
from qfs.remote import without_secrets
from qfs.safetensors import Slice
from qfs.transformers._faithful import lossless_dtype, refuse_made_up_weights
from qfs.transformers._placement import take_placement

_SMALL_ELEMENTS = 1 << 24
# Arguments with which transformers would take other weights than those that qfs hands it, and what to do instead.
_REFUSED = {
    "state_dict": "the source gives the weights",
    "adapter_kwargs": "pass adapter=",
    "adapter_name": "pass adapter=",
    "force_download": "qfs never downloads; run `hf download` first",
    "from_tf": "qfs does not read TensorFlow's files",
    "from_flax": "qfs does not read Flax's files",
}


class _Weight(Slice):
    """transformers frees the experts that it has fused, and malloc would keep their memory: as much again as the model.
    So each weight has a mapping of its own."""

    def __getitem__(self, key: Any) -> Any:
        from qfs.torch import from_numpy

        if key is not Ellipsis or not self.tensor.size:
            return super().__getitem__(key)
        memory = mmap.mmap(-1, self.tensor.size * _dtypes.holder(self.dtype).itemsize, mmap.MAP_PRIVATE)
        with contextlib.suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
        return from_numpy(self.tensor.numpy(self.dtype, out=memory), self.dtype)


def from_pretrained(source: Source, cls: Any = None, /, **arguments: Any) -> Any:
    """What `cls.from_pretrained()` gives for the mount's checkpoint/, with no mount and no dense copy on disk.

    `cls` is a model, config, tokenizer or processor class of transformers, and by default the model class that the
    config names. The options of `qfs.open()` go to qfs, and all other arguments to `cls`.

    With `lazy=True` a model's weights stay packed, and are decoded as they are used; `device=` says where it runs."""
    import transformers

    if int(transformers.__version__.split(".")[0]) < 5:
        raise UnsupportedError(f"transformers is {transformers.__version__}; expected 5 or later")
    if cls is not None and not any(base.__module__.startswith("transformers.") for base in getattr(cls, "__mro__", ())):
        raise MisuseError(f"{cls!r} is no class of transformers; give it the folder of a mount, or of `qfs export`")
    options, prefix = _take_choices(arguments)
    shown = without_secrets(os.fsdecode(source))
    with contextlib.ExitStack() as closing:
        model = closing.enter_context(open(source, **options))
        _check_subfolder(model.checkpoint, prefix, shown)
        with _side_files(model.checkpoint, prefix, os.fsencode(source)) as folder:
            if cls is None or issubclass(cls, transformers.PreTrainedModel) or hasattr(cls, "_model_mapping"):
                result, has_packed_weights = _load_model(model, prefix, folder, cls, arguments)
            else:
                # A tokenizer or a config has no weights, so these change nothing.
                arguments.pop("lazy", None)
                result, has_packed_weights = cls.from_pretrained(folder, **arguments), False
        if has_packed_weights:
            # The files close when the last of those is dropped.
            closing.pop_all()

    loaded = result[0] if isinstance(result, tuple) else result
    for part in loaded, getattr(loaded, "config", None), getattr(loaded, "tokenizer", None):
        if part is not None and hasattr(part, "name_or_path"):
            part.name_or_path = shown
    return result


def _take_choices(arguments: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """Removes the arguments that choose weights. Gives qfs's options, and the prefix of the names to load."""
    for name, advice in _REFUSED.items():
        if arguments.pop(name, None):
            raise MisuseError(f"qfs.from_pretrained cannot apply {name}=; {advice}")
    options = {name: arguments.pop(name) for name in OPTION_NAMES if name in arguments}
    subfolder = os.path.normpath(arguments.pop("subfolder", None) or ".")
    prefix = "" if subfolder == "." else f"{subfolder}/"
    gguf_file = arguments.pop("gguf_file", None)
    if not gguf_file:
        return options, prefix
    if options.get("variant"):
        raise MisuseError("gguf_file= and variant= both choose a file; pass one of them")
    return options | {"variant": prefix + os.fsdecode(gguf_file)}, ""


def _check_subfolder(checkpoint: Checkpoint, prefix: str, shown: str) -> None:
    if prefix and not any(name.startswith(prefix) for name in [*checkpoint, *checkpoint.files]):
        raise MisuseError(f"subfolder={prefix[:-1]} is no component of {shown}; name that folder as the source")


def load_packed(model: Model, cls: Any, **arguments: Any) -> Any:
    """What from_pretrained(lazy=True) gives, for a model that is open."""
    with _side_files(model.checkpoint, "", os.fsencode(model._opened.reference.shown)) as folder:
        return _load_model(model, "", folder, cls, {**arguments, "lazy": True})[0]


@contextlib.contextmanager
def _side_files(checkpoint: Checkpoint, prefix: str, source: bytes) -> Iterator[Path]:
    """A temporary folder with the config, the tokenizer and the like."""
    with tempfile.TemporaryDirectory(prefix="qfs-") as scratch:
        # transformers keeps a model's own code under the name of its folder.
        folder = Path(scratch, "qfs_" + hashlib.sha256(source).hexdigest()[:16])
        folder.mkdir()
        files = checkpoint.files
        for name in files:
            if name.startswith(prefix):
                path = folder / name.removeprefix(prefix)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(files[name])
        yield folder


def _load_model(model: Model, prefix: str, folder: Path, cls: Any, arguments: dict[str, Any]) -> tuple[Any, bool]:
    """What from_pretrained() gives, and whether any of its weights stay packed."""
    import transformers

    checkpoint = model.checkpoint
    wants_report = arguments.pop("output_loading_info", False)
    # These two would be taken for settings of the config.
    dtype, old_dtype = arguments.pop("dtype", None), arguments.pop("torch_dtype", None)
    quantization = arguments.pop("quantization_config", None)
    trusts_code = arguments.pop("trust_remote_code", False)

    config = arguments.pop("config", None)
    is_config_given = config is not None
    if config is None and not (folder / "config.json").exists():
        raise UnsupportedError(f"{checkpoint!r} has no {prefix}config.json; pass base=, config= or subfolder=")
    if not isinstance(config, transformers.PreTrainedConfig):
        config_class = getattr(cls, "config_class", None) or transformers.AutoConfig
        trust = {"trust_remote_code": trusts_code} if config_class is transformers.AutoConfig else {}
        config, arguments = config_class.from_pretrained(
            config or folder, return_unused_kwargs=True, **trust, **arguments
        )
    saved_classes = list(config.architectures or [])
    named_dtype = config.dtype
    if cls is None:
        cls = _named_class(config)
    elif not issubclass(cls, transformers.PreTrainedModel):
        cls, config = _chosen_by(cls, config, trusts_code)
    if not arguments.get("generation_config"):
        arguments["generation_config"] = _generation_config(folder)
    tensors = {name.removeprefix(prefix): tensor for name, tensor in checkpoint.items() if name.startswith(prefix)}

    dtype = dtype or old_dtype or "auto"
    if dtype == "auto":
        # The checkpoint's config always names a dtype, even where the model's own does not.
        is_named = is_config_given or model._opened.handle.names_dtype()
        dtype = named_dtype if is_named and named_dtype else lossless_dtype(model, tensors, cls)
    if isinstance(dtype, str):
        dtype = _dtypes.SHORT_NAMES.get(dtype, dtype)

    placement = take_placement(arguments, cls, config, dtype, quantizes=quantization is not None)

    loaded, report = cls.from_pretrained(
        None,
        config=config,
        state_dict={name: _weight_of(tensor, dtype, bool(placement)) for name, tensor in tensors.items()},
        dtype=dtype,
        quantization_config=quantization,
        trust_remote_code=trusts_code,
        output_loading_info=True,
        **arguments,
    )
    refuse_made_up_weights(loaded, report["missing_keys"], saved_classes, model._opened.reference.shown)
    if placement:
        placement.apply(loaded)
    return (loaded, report) if wants_report else loaded, bool(placement)


def _named_class(config: Any) -> Any:
    import transformers

    named = getattr(transformers, (config.architectures or [""])[0], None)
    if not isinstance(named, type) or not issubclass(named, transformers.PreTrainedModel):
        raise MisuseError(f"the config names {config.architectures!r}; pass a class, such as AutoModelForCausalLM")
    return named


def _chosen_by(auto_class: Any, config: Any, trusts_code: bool) -> tuple[Any, Any]:
    """The class and its part of the config. An Auto class needs a path, so it cannot be handed the weights itself."""
    import torch

    with torch.device("meta"):
        empty = auto_class.from_config(copy.deepcopy(config), trust_remote_code=trusts_code)
    return type(empty), config if type(empty.config) is type(config) else config.get_text_config()


def _generation_config(folder: Path) -> Any:
    """Older models keep these settings in config.json."""
    from transformers import GenerationConfig

    if (folder / "generation_config.json").exists():
        return GenerationConfig.from_pretrained(folder)
    if (folder / "config.json").exists():
        return GenerationConfig.from_pretrained(folder, "config.json", _from_model_config=True)
    return None


def _weight_of(tensor: Tensor, dtype: Any, may_stay_packed: bool) -> Any:
    """Vectors, such as norms and biases, are too small to be worth packing."""
    name = _handed_over_as(tensor, dtype)
    if may_stay_packed and tensor.ndim > 1 and name in _dtypes.FLOATS:
        return tensor.torch(name, lazy=True)
    return _Weight(tensor, name, for_torch=True)


def _handed_over_as(tensor: Tensor, dtype: Any) -> str:
    """The model's dtype, which saves a copy. transformers keeps some small, unquantized weights in float32 whatever
    that is, so those go unrounded and it rounds the others among them."""
    name, stored = _dtypes.name_of(dtype), _dtypes.SHORT_NAMES.get(tensor.encoding)
    may_stay_wide = stored not in (None, name) and tensor.size <= _SMALL_ELEMENTS
    return tensor._exact_dtype if may_stay_wide or name not in _dtypes.FLOATS else tensor._dtype_name(name)
