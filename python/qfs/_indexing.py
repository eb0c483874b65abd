"""numpy's indexing over a tensor that is read in flat ranges.

A key picks some indices along each axis. Those are gathered into a block, in ascending order, and numpy applies what is
left of the key (order, repeats, new axes) to that block."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from qfs.errors import BadIndexError

Picks: TypeAlias = range | NDArray[np.intp]

# The first two count elements. A batch is the most that is decoded into a temporary array. A gap that is shorter than
# _SHORT is decoded in vain, since another call would cost more.
_BATCH = 1 << 22
_SHORT = 1 << 10
_INDICES_AT_ONCE = 1 << 16


def _plain(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice | int | np.ndarray):
        return item
    array = np.asarray(item)
    return array if array.size else array.astype(np.intp)


def _axes_taken(item: Any) -> int:
    if item is None or item is Ellipsis or isinstance(item, bool):
        return 0
    return item.ndim if isinstance(item, np.ndarray) and item.dtype == bool else 1


def _split(key: tuple[Any, ...], shape: tuple[int, ...]) -> tuple[list[Picks], tuple[Any, ...]]:
    """Gives the picks of each axis, and the key to apply to their block. `key` is valid, and selects something."""
    picks: list[Picks] = []
    rest = []
    for item in key:
        if item is Ellipsis:
            skipped_axes = len(shape) - sum(map(_axes_taken, key))
            picks += map(range, shape[len(picks) :][:skipped_axes])
        if not _axes_taken(item):
            rest.append(item)
        elif isinstance(item, slice):
            indices = range(shape[len(picks)])[item]
            direction = slice(None, None, 1 if indices.step > 0 else -1)
            rest.append(direction)
            picks.append(indices[direction] if len(indices) > 1 else range(indices[0], indices[0] + 1))
        else:
            array = np.asarray(item)
            parts = array.nonzero() if array.dtype == bool else [array]
            for part in parts:
                unique, places = np.unique(part.astype(np.intp) % shape[len(picks)], return_inverse=True)
                picks.append(unique)
                rest.append(places.reshape(part.shape))
    return picks + [range(length) for length in shape[len(picks) :]], tuple(rest)


def _as_array(picks: Picks) -> NDArray[np.intp]:
    return np.arange(picks[0], picks[-1] + 1, picks.step) if isinstance(picks, range) else picks


def _is_unbroken(picks: Picks) -> bool:
    return bool(picks[-1] - picks[0] == len(picks) - 1)


@dataclass
class Slicer:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    granule: int
    read: Callable[[int, NDArray[Any]], None]  # fills a contiguous array, from a flat index

    def __getitem__(self, key: Any) -> Any:
        try:
            key = tuple(map(_plain, key if isinstance(key, tuple) else (key,)))
            result_shape = np.broadcast_to(False, self.shape)[key].shape
        except (IndexError, OverflowError, TypeError, ValueError) as error:
            raise BadIndexError(*error.args) from None
        if 0 in result_shape:
            return np.empty(result_shape, self.dtype)
        picks, rest = _split(key, self.shape)
        block = np.empty([len(each) for each in picks], self.dtype)
        if picks:
            self._gather(block, 0, picks)
        else:
            self.read(0, block)
        result = block[rest]
        return result if result.flags.c_contiguous else result.copy()

    def _runs(self, picks: Picks, stride: int) -> Iterator[tuple[int, NDArray[np.intp]]]:
        """Yields the runs of picks that are best decoded together, each with the place of its first."""
        for start in range(0, len(picks), _INDICES_AT_ONCE):
            indices = _as_array(picks[start : start + _INDICES_AT_ONCE])
            is_far = (np.diff(indices) - 1) * stride >= max(self.granule, _SHORT)
            crosses_batch = np.diff(indices * stride // _BATCH) > 0
            cuts = [0, *(np.flatnonzero(is_far | crosses_batch) + 1).tolist(), len(indices)]
            for first, end in zip(cuts, cuts[1:], strict=False):
                yield start + first, indices[first:end]

    def _gather(self, block: NDArray[Any], origin: int, picks: list[Picks]) -> None:
        """`block` and `picks` have the tensor's last few axes, and `origin` is where that part of it starts."""
        outer, *inner = picks
        slab = self.shape[len(self.shape) - len(inner) :]
        stride = math.prod(slab)
        takes_whole_slabs = block.shape[1:] == slab
        largest_slab_read_whole = _BATCH if len(slab) == 1 else 4 * _SHORT
        if takes_whole_slabs and _is_unbroken(outer):
            self.read(origin + int(outer[0]) * stride, block)
        elif not takes_whole_slabs and stride > largest_slab_read_whole:
            for part, index in zip(block, outer, strict=True):
                self._gather(part, origin + int(index) * stride, inner)
        else:
            for place, run in self._runs(outer, stride):
                part = block[place : place + len(run)]
                first = origin + int(run[0]) * stride
                if takes_whole_slabs and _is_unbroken(run):
                    self.read(first, part)
                else:
                    part[...] = self._read_and_pick(first, slab, run - run[0], inner)

    def _read_and_pick(
        self, first: int, slab: tuple[int, ...], run: NDArray[np.intp], inner: list[Picks]
    ) -> NDArray[Any]:
        slabs = np.empty((run[-1] + 1, *slab), self.dtype)
        self.read(first, slabs)
        for axis, each in enumerate(inner, 1):
            index = slice(each.start, each.stop, each.step) if isinstance(each, range) else each
            slabs = slabs[(slice(None),) * axis + (index,)]
        return slabs if _is_unbroken(run) else slabs[run]
