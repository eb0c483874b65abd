"""Loading into transformers, which is handed lazy slices where it would take those of a safetensors file."""

from __future__ import annotations

import contextlib
import copy
import mmap
from pathlib import Path
from typing import Any

from qfs import _dtypes
from qfs._loading import Request, descends_from, take_dtype
from qfs._model import Model
from qfs._tensor import Tensor
from qfs.errors import MisuseError, UnsupportedError
from qfs.safetensors import Slice
from qfs.transformers._faithful import lossless_dtype, refuse_made_up_weights
from qfs.transformers._placement import take_placement

_SMALL_ELEMENTS = 1 << 24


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


def owns(cls: Any) -> bool:
    return descends_from(cls, "transformers")


def load(request: Request, cls: Any, arguments: dict[str, Any], may_add_head: bool = True) -> tuple[Any, bool]:
    """Gives the result of qfs.from_pretrained(), and whether any of its weights stay packed.

    `may_add_head` lets a class for another task than the saved one start with a head of random weights."""
    import transformers

    if int(transformers.__version__.split(".")[0]) < 5:
        raise UnsupportedError(f"transformers is {transformers.__version__}; expected 5 or later")
    request.check_exists()
    with request.side_files() as folder:
        if cls is None or issubclass(cls, transformers.PreTrainedModel) or hasattr(cls, "_model_mapping"):
            result, has_packed_weights = _load_model(request, folder, cls, arguments, may_add_head)
        else:
            # A tokenizer or a config has no weights, so these change nothing.
            arguments.pop("lazy", None)
            result = cls.from_pretrained(folder, **arguments)
            has_packed_weights = False
    request.put_name_on(result[0] if isinstance(result, tuple) else result)
    return result, has_packed_weights


def load_packed(model: Model, cls: Any, **arguments: Any) -> Any:
    """Does what from_pretrained(lazy=True) does, for a model that is open."""
    request = Request(model=model, source=model._opened.reference.shown)
    return load(request, cls, {**arguments, "lazy": True})[0]


def _load_model(
    request: Request, folder: Path, cls: Any, arguments: dict[str, Any], may_add_head: bool
) -> tuple[Any, bool]:
    import transformers

    model = request.model
    wants_report = arguments.pop("output_loading_info", False)
    # These two would be taken for settings of the config.
    dtype = take_dtype(arguments) or "auto"
    quantization = arguments.pop("quantization_config", None)
    trusts_code = arguments.pop("trust_remote_code", False)

    config = arguments.pop("config", None)
    is_config_given = config is not None
    if config is None and not (folder / "config.json").exists():
        raise UnsupportedError(
            f"{model.checkpoint!r} has no {request.prefix}config.json; pass base=, config= or subfolder="
        )
    if not isinstance(config, transformers.PreTrainedConfig):
        config_class = getattr(cls, "config_class", None) or transformers.AutoConfig
        trust = {"trust_remote_code": trusts_code} if config_class is transformers.AutoConfig else {}
        config, arguments = config_class.from_pretrained(
            config or folder, return_unused_kwargs=True, **trust, **arguments
        )
    saved_classes = list(config.architectures or []) if may_add_head else [cls.__name__]
    named_dtype = config.dtype
    if cls is None:
        cls = _named_class(config)
    elif not issubclass(cls, transformers.PreTrainedModel):
        cls, config = _chosen_by(cls, config, trusts_code)
    if not arguments.get("generation_config"):
        arguments["generation_config"] = _generation_config(folder)
    tensors = request.tensors()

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
    result = (loaded, report) if wants_report else loaded
    return result, bool(placement)


def _named_class(config: Any) -> Any:
    import transformers

    named = getattr(transformers, (config.architectures or [""])[0], None)
    if not isinstance(named, type) or not issubclass(named, transformers.PreTrainedModel):
        raise MisuseError(f"the config names {config.architectures!r}; pass a class, such as AutoModelForCausalLM")
    return named


def _chosen_by(auto_class: Any, config: Any, trusts_code: bool) -> tuple[Any, Any]:
    """Gives the model class and its part of the config. An Auto class needs a path, so it cannot take the weights."""
    import torch

    with torch.device("meta"):
        empty = auto_class.from_config(copy.deepcopy(config), trust_remote_code=trusts_code)
    if type(empty.config) is type(config):
        return type(empty), config
    return type(empty), config.get_text_config()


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
    """Gives the model's dtype where it can, which saves a copy.

    transformers keeps some small, unquantized weights in float32 whatever the model's dtype is. So all such weights
    are handed over unrounded, and transformers rounds those that it does not keep wide."""
    name = _dtypes.name_of(dtype)
    stored = _dtypes.SHORT_NAMES.get(tensor.encoding)
    may_stay_wide = stored not in (None, name) and tensor.size <= _SMALL_ELEMENTS
    return tensor._exact_dtype if may_stay_wide or name not in _dtypes.FLOATS else tensor._dtype_name(name)
