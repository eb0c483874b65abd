"""How to get any box of a packed tensor's values. A recipe never changes, and keeps none of them."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, TypeAlias

import torch

from qfs import _dtypes
from qfs.torch._arrays import from_numpy

Box: TypeAlias = Sequence[slice]  # a start and a stop on each axis


class Source(Protocol):
    """What a recipe needs of a qfs.Tensor."""

    @property
    def name(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def stored_bytes(self) -> int: ...
    @property
    def _exact_dtype(self) -> str: ...
    def _slicer(self, dtype: str) -> Any: ...


class Recipe(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    def read(self, box: Box) -> torch.Tensor:
        """Gives the values, on the CPU and in memory of their own, with any strides."""

    def depth(self, axis: int) -> float:
        """Cutting along the axis of least depth reads whole stored rows. It is infinite where no cut saves anything."""

    def sources(self) -> Iterator[Source]: ...


def whole(shape: Sequence[int]) -> list[slice]:
    return [slice(0, length) for length in shape]


def lengths(box: Box) -> list[int]:
    return [part.stop - part.start for part in box]


@dataclasses.dataclass(frozen=True)
class Stored:
    source: Source
    dtype: str

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    def read(self, box: Box) -> torch.Tensor:
        return from_numpy(self.source._slicer(self.dtype)[(*box, ...)], self.dtype)

    def depth(self, axis: int) -> float:
        return axis

    def sources(self) -> Iterator[Source]:
        yield self.source


@dataclasses.dataclass(frozen=True)
class _Wrapper:
    inner: Recipe

    def sources(self) -> Iterator[Source]:
        return self.inner.sources()


@dataclasses.dataclass(frozen=True)
class Cast(_Wrapper):
    dtype: torch.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.inner.shape

    def read(self, box: Box) -> torch.Tensor:
        return self.inner.read(box).to(self.dtype)

    def depth(self, axis: int) -> float:
        return self.inner.depth(axis)


@dataclasses.dataclass(frozen=True)
class Joined:
    """The parts, one after another along an axis. Only those that a box touches are read."""

    parts: tuple[Recipe, ...]
    axis: int

    @property
    def shape(self) -> tuple[int, ...]:
        shape = list(self.parts[0].shape)
        shape[self.axis] = sum(part.shape[self.axis] for part in self.parts)
        return tuple(shape)

    def read(self, box: Box) -> torch.Tensor:
        wanted = box[self.axis]
        ends = itertools.accumulate(part.shape[self.axis] for part in self.parts)
        pieces = []
        for part, end in zip(self.parts, ends, strict=True):
            start = end - part.shape[self.axis]
            overlap = slice(max(wanted.start, start) - start, min(wanted.stop, end) - start)
            if overlap.start < overlap.stop:
                pieces.append(part.read([*box[: self.axis], overlap, *box[self.axis + 1 :]]))
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces, self.axis)

    def depth(self, axis: int) -> float:
        return self.parts[0].depth(axis)

    def sources(self) -> Iterator[Source]:
        for part in self.parts:
            yield from part.sources()


@dataclasses.dataclass(frozen=True)
class _Window(_Wrapper):
    """A box of the inner recipe, whose axes may be dropped, added, repeated or in another order."""

    shape: tuple[int, ...]
    corner: tuple[int, ...]
    axes: tuple[int | None, ...]  # of the inner recipe; None where the values repeat

    def read(self, box: Box) -> torch.Tensor:
        inner_box = [slice(start, start + 1) for start in self.corner]
        for axis, part in zip(self.axes, box, strict=True):
            if axis is not None:
                inner_box[axis] = slice(self.corner[axis] + part.start, self.corner[axis] + part.stop)
        values = self.inner.read(inner_box)
        strides = [0 if axis is None else values.stride(axis) for axis in self.axes]
        return values.as_strided(lengths(box), strides)

    def depth(self, axis: int) -> float:
        inner_axis = self.axes[axis]
        return -1 if inner_axis is None else self.inner.depth(inner_axis)


@dataclasses.dataclass(frozen=True)
class _Restrided(_Wrapper):
    """Any other view, such as a reshape. Each read decodes all of the inner recipe."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def read(self, box: Box) -> torch.Tensor:
        values = self.inner.read(whole(self.inner.shape)).contiguous()
        return values.as_strided(self.shape, self.strides, values.storage_offset() + self.offset)[tuple(box)]

    def depth(self, axis: int) -> float:
        return math.inf


def view_of(inner: Recipe, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Recipe:
    """Gives the view that as_strided() would make of the recipe's values, if those were contiguous."""
    inner_shape = inner.shape
    inner_strides = [math.prod(inner_shape[axis + 1 :]) for axis in range(len(inner_shape))]
    corner = tuple(offset // stride % length for stride, length in zip(inner_strides, inner_shape, strict=True))
    unused_axes = {stride: axis for axis, stride in enumerate(inner_strides) if inner_shape[axis] > 1}
    axes: list[int | None] = []
    for length, stride in zip(shape, strides, strict=True):
        if length == 1 or stride == 0:
            axes.append(None)
            continue
        axis = unused_axes.pop(stride, None)
        if axis is None or corner[axis] + length > inner_shape[axis]:
            return _Restrided(inner, shape, strides, offset)
        axes.append(axis)
    is_identity = shape == inner_shape and axes == list(range(len(shape)))
    return inner if is_identity else _Window(inner, shape, corner, tuple(axes))


def cast(recipe: Recipe, dtype: torch.dtype) -> Recipe:
    """Values that are still unrounded are decoded straight into a 16-bit dtype, which saves a pass over them."""
    if isinstance(recipe, _Window | _Restrided):
        return dataclasses.replace(recipe, inner=cast(recipe.inner, dtype))
    if isinstance(recipe, Joined):
        return Joined(tuple(cast(part, dtype) for part in recipe.parts), recipe.axis)
    is_16_bit = dtype in (torch.float16, torch.bfloat16)
    if is_16_bit and isinstance(recipe, Stored) and recipe.dtype == recipe.source._exact_dtype == "float32":
        return Stored(recipe.source, _dtypes.name_of(dtype))
    return Cast(recipe, dtype)
