"""A tensor, which decodes when it is asked for values."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from qfs import _display, _dtypes
from qfs._indexing import Slicer
from qfs._opened import Names, Opened, reopened
from qfs._stored import Stored
from qfs.errors import MissingKeyError, MisuseError, _warn

if TYPE_CHECKING:
    import torch

# Python sees a signal only between two calls, so a read takes several. Each call is larger than the last for as long as
# they end quickly, so that many threads have enough to do.
_FIRST_CALL_ELEMENTS = 1 << 24
_SHORT_CALL_SECONDS = 0.025


class Description(NamedTuple):
    shape: tuple[int, ...]
    encoding: str
    stored_bytes: int
    dtype_code: int
    granule: int


def _describe(opened: Opened, names: Names, name: str) -> Description:
    number = opened.numbers(names).get(name)
    if number is None:
        raise MissingKeyError(name, opened.numbers(names))
    return Description(*opened.handle.describe(names, number))


def _checked_out(out: Any, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
    """An array must match exactly. A plain buffer of bytes, such as an mmap, needs only the size."""
    holder = _dtypes.holder(dtype)
    if not isinstance(out, np.ndarray):
        try:
            view = memoryview(out)
        except TypeError:
            raise MisuseError(f"out is a {type(out).__name__}; expected a numpy array or a buffer") from None
        size = math.prod(shape) * holder.itemsize
        if view.format != "B" or not view.c_contiguous or view.nbytes != size:
            raise MisuseError(f"out has {view.nbytes} bytes of type {view.format!r}; expected {size} plain bytes")
        out = np.frombuffer(view, holder).reshape(shape)
    if out.shape != shape or (out.dtype != holder and str(out.dtype) != dtype):
        raise MisuseError(f"out is {out.dtype} of shape {out.shape}; expected {dtype} of shape {shape}")
    if not out.flags.carray:
        raise MisuseError("out must be writable, aligned and C-contiguous")
    array: NDArray[Any] = out
    return array


class Tensor:
    """One tensor of a Model or a Checkpoint. Each request decodes afresh, into memory that the caller owns."""

    def __init__(self, opened: Opened, names: Names, name: str, pickled: Description | None = None) -> None:
        self._opened = opened
        self._names = names
        self._name = name
        self._description = pickled or _describe(opened, names, name)

    @property
    def name(self) -> str:
        return self._name

    @property
    def shape(self) -> tuple[int, ...]:
        return self._description.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """float32, or the dtype of a tensor of integers or booleans."""
        return np.dtype(self._dtype_name(None))

    @property
    def encoding(self) -> str:
        """How it is stored, such as "q4_k"."""
        return self._description.encoding

    @property
    def stored_bytes(self) -> int:
        """What it takes in the model's files, scales included."""
        return self._description.stored_bytes

    @property
    def stored(self) -> Stored:
        """Its codes, scales, zero points and codebooks, by the names under the mount's stored/."""
        return Stored(self._opened, self._names, self._find())

    def numpy(self, dtype: DTypeLike | None = None, *, out: Any = None) -> NDArray[Any]:
        """Decodes all values, in float32, float16, bfloat16 or float64; integers keep their dtype.

        `out` is filled and returned. It is a C-contiguous array of that shape and dtype, or a buffer of as many bytes.
        bfloat16 needs `ml_dtypes` to be imported, or an `out` of uint16 for its bits."""
        name = self._dtype_name(dtype)
        if out is None and name == "bfloat16" and name not in np.sctypeDict:
            raise MisuseError("numpy has no bfloat16: use torch(), import ml_dtypes, or pass an out= of uint16")
        array = np.empty(self.shape, name) if out is None else _checked_out(out, self.shape, name)
        self._read(name, 0, array)
        return array

    def torch(
        self,
        dtype: torch.dtype | str | None = None,
        device: torch.types.Device = None,
        *,
        out: torch.Tensor | None = None,
        lazy: bool = False,
    ) -> torch.Tensor:
        """Gives the values of numpy(), which are decoded on the CPU.

        `out` is filled and returned. It has this shape, and its dtype and device apply. With `lazy`, the result keeps
        no values, and decodes them as they are used."""
        from qfs.torch import fill, packed

        if out is None:
            self._opened.check_open()
            if lazy:
                return packed(self, self._dtype_name(dtype), device)
            return self._to_torch(..., dtype, device)
        if lazy or device is not None:
            raise MisuseError("out= has its memory and its device already; leave out lazy= and device=")
        name = self._dtype_name(getattr(out, "dtype", None) if dtype is None else dtype)
        fill(out, self.shape, name, functools.partial(self._read, name, 0))
        return out

    def dask(self, dtype: DTypeLike | None = None, chunks: int | str = "auto") -> Any:
        """Gives a dask array in chunks of whole rows, or of `chunks` steps of the first axis.

        Workers reopen the model."""
        import dask.array
        import dask.base

        name = self._dtype_name(dtype)
        if name == "bfloat16" and name not in np.sctypeDict:
            raise MisuseError("numpy has no bfloat16: import ml_dtypes, or use float32")
        origin = self._opened.reference.origin
        chunks_by_axis = (chunks, *[-1] * self.ndim)[: self.ndim]  # -1 leaves an axis whole.
        return dask.array.from_array(
            _Rows(self, name),
            chunks=chunks_by_axis if self.size else -1,
            name="qfs-" + dask.base.tokenize(origin, int(self._names), self._name, name, chunks),
            meta=np.empty((0,) * self.ndim, name),
            inline_array=True,
        )

    def __getitem__(self, key: Any) -> Any:
        """Gives what `numpy()[key]` would, but decodes only the rows that the key touches."""
        return self._slicer(self._dtype_name(None))[key]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise MisuseError("a tensor is decoded, so it has no array to share")
        values = self.numpy(dtype if _dtypes.name_of(dtype) in _dtypes.FLOATS else None)
        return values if dtype is None else values.astype(dtype, copy=False)

    def __eq__(self, other: object) -> Any:
        """Compares the elements, as an array does."""
        return self._compare(np.equal, other)

    def __ne__(self, other: object) -> Any:
        return self._compare(np.not_equal, other)

    # A tensor is a key by its identity, as torch's are.
    __hash__ = object.__hash__

    def _compare(self, operation: np.ufunc, other: object) -> Any:
        if other is None or isinstance(other, str | bytes):
            return NotImplemented
        values = self.numpy(self._exact_dtype)
        other_values: Any = other.numpy(other._exact_dtype) if isinstance(other, Tensor) else other
        return operation(values, other_values)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<qfs.Tensor {self.name!r} {list(self.shape)} {self.encoding}>"

    def _repr_html_(self) -> str | None:
        return None if self._opened.is_closed else _display.tensor_html(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self._opened, self._names, self._name, self._description)

    def _dtype_name(self, asked: Any) -> str:
        return _dtypes.decoded_as(asked, _dtypes.NAMES[self._description.dtype_code])

    def _to_torch(self, key: Any, dtype: Any, device: Any) -> Any:
        from qfs.torch import from_numpy

        name = self._dtype_name(dtype)
        values = np.asarray(self._slicer(name)[key])
        return from_numpy(values, name).to(device)

    def _slicer(self, dtype: str) -> Slicer:
        self._opened.check_open()
        return Slicer(
            shape=self.shape,
            dtype=_dtypes.holder(dtype),
            granule=self._description.granule,
            read=functools.partial(self._read, dtype),
        )

    @property
    def _exact_dtype(self) -> str:
        """The dtype in which a read loses nothing."""
        return self._dtype_name("float64" if self.encoding == "f64" else None)

    def _find(self) -> int:
        """Gives the tensor's number in the library."""
        return self._opened.numbers(self._names)[self._name]

    def _read(self, dtype: str, first: int, out: NDArray[Any]) -> None:
        handle = self._opened.handle
        number = self._find()
        granule = self._description.granule
        code = _dtypes.CODES[dtype]
        flat = np.asarray(out).reshape(-1).view(_dtypes.holder(dtype))
        done = 0
        overflows = 0
        step = math.ceil(_FIRST_CALL_ELEMENTS / granule) * granule
        while True:
            start_time = time.monotonic()
            end = done + step - (first + done) % granule
            overflows += self._opened.reading(handle.read, self._names, number, code, first + done, flat[done:end])
            if end >= flat.size:
                break
            done = end
            if time.monotonic() - start_time < _SHORT_CALL_SECONDS:
                step *= 4
        if overflows:
            _warn("overflow", f"tensor {self.name!r} has finite values that overflow {dtype}, and are now infinite")


class _Rows:
    """A tensor in one dtype, as dask.array wants it."""

    def __init__(self, tensor: Tensor, dtype: str) -> None:
        self.shape = tensor.shape
        self.ndim = tensor.ndim
        self.dtype = np.dtype(dtype)
        self._place = tensor._opened.reference, tensor._names, tensor.name

    def __getitem__(self, key: Any) -> Any:
        reference, names, name = self._place
        tensor = Tensor(reopened(reference), names, name)
        return np.asarray(tensor._slicer(self.dtype.name)[key]).view(self.dtype)
