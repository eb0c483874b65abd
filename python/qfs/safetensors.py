"""The interface of safetensors.safe_open, over a checkpoint."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self, Unpack

from qfs import _dtypes
from qfs._model import open
from qfs._options import Options, Source
from qfs._tensor import Tensor
from qfs.errors import MisuseError

_TORCH = ("pt", "torch", "pytorch")
_NUMPY = ("np", "numpy")
_BACKENDS = ("mmap", "pread")


@dataclass(frozen=True)
class Slice:
    """A tensor that decodes what an index touches."""

    tensor: Tensor
    dtype: str
    for_torch: bool
    device: Any = None

    def get_shape(self) -> list[int]:
        return list(self.tensor.shape)

    def get_dtype(self) -> str:
        """Gives the dtype as safetensors spells it, such as "BF16"."""
        return self.dtype.replace("float", "f").replace("uint", "u").replace("int", "i").upper()

    def __getitem__(self, key: Any) -> Any:
        if not self.for_torch:
            return self.tensor._slicer(self.dtype)[key]
        return self.tensor._to_torch(key, self.dtype, self.device)


class safe_open:
    """Stands in for safetensors.safe_open, with the whole checkpoint as one file. Floats come in `dtype`."""

    def __init__(
        self,
        filename: Source | None = None,
        framework: str = "pt",
        device: Any = "cpu",
        *,
        source: Source | None = None,
        backend: str = "mmap",
        dtype: Any = "float32",
        **options: Unpack[Options],
    ) -> None:
        """`filename` is safetensors' word for the source. Its two backends give the same values, so either will do."""
        sources = [each for each in (filename, source) if each is not None]
        if len(sources) != 1:
            raise MisuseError("expected one source, as the first argument, as filename= or as source=")
        if backend not in _BACKENDS:
            raise MisuseError(f"the backend is {backend!r}; expected one of {', '.join(_BACKENDS)}")
        if framework not in _TORCH + _NUMPY:
            raise MisuseError(f"the framework is {framework!r}; expected one of {', '.join(_TORCH + _NUMPY)}")
        self._for_torch = framework in _TORCH
        self._device = device
        self._dtype = _dtypes.decoded_as(dtype, "float32")
        if self._for_torch and device not in ("cpu", None):
            from qfs.torch import check_device

            check_device(device)
        if not self._for_torch and (device not in ("cpu", None) or self._dtype == "bfloat16"):
            raise MisuseError(f"numpy cannot hold {self._dtype} on {device}")
        self._model = open(sources[0], **options)
        self._checkpoint = self._model.checkpoint

    def keys(self) -> list[str]:
        return sorted(self._checkpoint)

    def offset_keys(self) -> list[str]:
        """Gives the names in natural order, which is layer by layer."""
        return list(self._checkpoint)

    def metadata(self) -> dict[str, str]:
        return {"format": "pt"}

    def get_slice(self, name: str) -> Slice:
        tensor = self._checkpoint[name]
        return Slice(tensor, tensor._dtype_name(self._dtype), self._for_torch, self._device)

    def get_tensor(self, name: str) -> Any:
        return self.get_slice(name)[...]

    def get_tensors(self) -> dict[str, Any]:
        return {name: self.get_tensor(name) for name in self._checkpoint}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._model.close()
