"""Loading into transformers, which is handed lazy slices where it would take those of a safetensors file."""

from __future__ import annotations

import contextlib
import copy
import hashlib
import mmap
import os
import tempfile
from pathlib import Path
from typing import Any

from qfs import _dtypes
from qfs._model import Checkpoint, open
from qfs._options import OPTION_NAMES, Source
from qfs._remote import without_secrets
from qfs._safetensors import Slice
from qfs._tensor import Tensor
from qfs.errors import MisuseError, UnsupportedError

_SMALL_ELEMENTS = 1 << 24


class _Weight(Slice):
    """transformers frees the experts that it has fused, and malloc would keep their memory: as much again as the model.
    So each weight has a mapping of its own."""

    def __getitem__(self, key: Any) -> Any:
        from qfs._torch import from_numpy

        if key is not Ellipsis or not self.tensor.size:
            return super().__getitem__(key)
        memory = mmap.mmap(-1, self.tensor.size * _dtypes.holder(self.dtype).itemsize, mmap.MAP_PRIVATE)
        with contextlib.suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
        return from_numpy(self.tensor.numpy(self.dtype, out=memory), self.dtype)


def from_pretrained(source: Source, cls: Any = None, /, **arguments: Any) -> Any:
    """What `cls.from_pretrained()` gives for the mount's checkpoint/, with no mount and no dense copy on disk.

    `cls` is a model, config, tokenizer or processor class of transformers, and by default the model class that the
    config names. The options of `qfs.open()` go to qfs, and all other arguments to `cls`."""
    import transformers

    if int(transformers.__version__.split(".")[0]) < 5:
        raise UnsupportedError(f"transformers is {transformers.__version__}; expected 5 or later")
    if cls is not None and not any(base.__module__.startswith("transformers.") for base in getattr(cls, "__mro__", ())):
        raise MisuseError(f"{cls!r} is no class of transformers; give it the folder of a mount, or of `qfs export`")
    options = {name: arguments.pop(name) for name in OPTION_NAMES if name in arguments}
    subfolder = arguments.pop("subfolder", None)
    prefix = f"{subfolder.rstrip('/')}/" if subfolder else ""

    with open(source, **options) as model, tempfile.TemporaryDirectory(prefix="qfs-") as scratch:
        # transformers keeps a model's own code under the name of its folder.
        folder = Path(scratch, "qfs_" + hashlib.sha256(os.fsencode(source)).hexdigest()[:16])
        _write_side_files(model.checkpoint, prefix, folder)
        if cls is None or issubclass(cls, transformers.PreTrainedModel) or hasattr(cls, "_model_mapping"):
            result = _load_model(model.checkpoint, prefix, folder, cls, arguments)
        else:
            result = cls.from_pretrained(folder, **arguments)

    loaded = result[0] if isinstance(result, tuple) else result
    for part in loaded, getattr(loaded, "config", None), getattr(loaded, "tokenizer", None):
        if part is not None and hasattr(part, "name_or_path"):
            part.name_or_path = without_secrets(os.fsdecode(source))
    return result


def _write_side_files(checkpoint: Checkpoint, prefix: str, folder: Path) -> None:
    folder.mkdir()
    files = checkpoint.files
    for name in files:
        if name.startswith(prefix):
            path = folder / name.removeprefix(prefix)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(files[name])


def _load_model(checkpoint: Checkpoint, prefix: str, folder: Path, cls: Any, arguments: dict[str, Any]) -> Any:
    import transformers

    # These two would be taken for settings of the config.
    dtype, old_dtype = arguments.pop("dtype", None), arguments.pop("torch_dtype", None)
    quantization = arguments.pop("quantization_config", None)
    trusts_code = arguments.pop("trust_remote_code", False)

    config = arguments.pop("config", None)
    if config is None and not (folder / "config.json").exists():
        raise UnsupportedError(f"{checkpoint!r} has no {prefix}config.json; pass base=, config= or subfolder=")
    if not isinstance(config, transformers.PreTrainedConfig):
        config_class = getattr(cls, "config_class", None) or transformers.AutoConfig
        trust = {"trust_remote_code": trusts_code} if config_class is transformers.AutoConfig else {}
        config, arguments = config_class.from_pretrained(
            config or folder, return_unused_kwargs=True, **trust, **arguments
        )
    dtype = dtype or old_dtype or "auto"
    if dtype == "auto":
        dtype = config.dtype or checkpoint.dtype
    if isinstance(dtype, str):
        dtype = _dtypes.SHORT_NAMES.get(dtype, dtype)

    if cls is None:
        cls = _named_class(config)
    elif not issubclass(cls, transformers.PreTrainedModel):
        cls, config = _chosen_by(cls, config, trusts_code)
    if not arguments.get("generation_config"):
        arguments["generation_config"] = _generation_config(folder)
    weights = {
        name.removeprefix(prefix): _Weight(tensor, _handed_over_as(tensor, dtype), for_torch=True)
        for name, tensor in checkpoint.items()
        if name.startswith(prefix)
    }
    return cls.from_pretrained(
        None,
        config=config,
        state_dict=weights,
        dtype=dtype,
        quantization_config=quantization,
        trust_remote_code=trusts_code,
        **arguments,
    )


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


def _handed_over_as(tensor: Tensor, dtype: Any) -> str:
    """The model's dtype, which saves a copy. transformers keeps some small, unquantized weights in float32 whatever
    that is, so those go unrounded and it rounds the others among them."""
    name, stored = _dtypes.name_of(dtype), _dtypes.SHORT_NAMES.get(tensor.encoding)
    may_stay_wide = stored not in (None, name) and tensor.size <= _SMALL_ELEMENTS
    return tensor._dtype_name(None if may_stay_wide or name not in _dtypes.FLOATS else name)
