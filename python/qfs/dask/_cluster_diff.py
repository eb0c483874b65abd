"""The figures of `qfs diff`, from sums over ranges of tensors."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import NDArray

from qfs._model import Model
from qfs._opened import Names, Reference, reopened
from qfs._options import Options, Source
from qfs._tensor import Tensor
from qfs.dask._workers import opened_here, run_tasks
from qfs.errors import DamagedError, LimitError, UnsupportedError, _warn

_TASK_ELEMENTS, _TASK_TENSORS = 1 << 27, 2000
_READ_ELEMENTS, _SUM_ELEMENTS = 1 << 21, 1 << 14


@dataclasses.dataclass
class _Sums:
    """Over the elements that are finite on both sides."""

    squared_error: float = 0
    squares_a: float = 0
    squares_b: float = 0
    product: float = 0
    finite: int = 0
    differing: int = 0
    nonfinite: int = 0
    max_error: float = 0

    def add(self, more: _Sums) -> None:
        largest = max(self.max_error, more.max_error)
        for name, value in vars(more).items():
            setattr(self, name, getattr(self, name) + value)
        self.max_error = largest

    def figures(self) -> dict[str, Any]:
        def ratio(top: float, bottom: float) -> float | None:
            return top / math.sqrt(bottom) if bottom else None

        error = math.sqrt(self.squared_error)
        return {
            "rmse": ratio(error, self.finite) if error else 0.0,
            "relative_rmse": ratio(error, self.squares_a) if error else 0.0,
            "max_error": float(self.max_error),
            "cosine": ratio(self.product, self.squares_a * self.squares_b) if error else 1.0,
            "differing": self.differing,
            "nonfinite": self.nonfinite,
        }


class _Range(NamedTuple):
    name: str
    first: int
    end: int


def _measure(left: NDArray[Any], right: NDArray[Any]) -> _Sums:
    # Two large integers can differ and still be the same double.
    wide = np.float64 if left.dtype == right.dtype == np.float32 else np.longdouble
    a, b = left.astype(wide), right.astype(wide)
    error, unmatched = a - b, 0
    if not np.isfinite(error @ error):
        finite = np.isfinite(error)
        unmatched = int(np.count_nonzero(~finite & (a != b) & ~(np.isnan(a) & np.isnan(b))))
        a, b, error = a[finite], b[finite], error[finite]
    differing, largest = int(np.count_nonzero(error != 0)) + unmatched, float(np.abs(error).max(initial=0))
    return _Sums(float(error @ error), float(a @ a), float(b @ b), float(a @ b), a.size, differing, unmatched, largest)


def _measure_range(tensors: list[Tensor], part: _Range) -> _Sums:
    sums = _Sums()
    for first in range(part.first, part.end or 1, _READ_ELEMENTS):
        a, b = (np.empty(min(_READ_ELEMENTS, part.end - first), tensor._exact_dtype) for tensor in tensors)
        for tensor, values in zip(tensors, (a, b), strict=True):
            tensor._read(values.dtype.name, first, values)
        for at in range(0, a.size, _SUM_ELEMENTS):
            sums.add(_measure(a[at : at + _SUM_ELEMENTS], b[at : at + _SUM_ELEMENTS]))
    return sums


def _measure_all(sides: list[tuple[Reference, Names]], parts: list[_Range]) -> list[_Sums | str]:
    """A tensor that cannot be decoded costs only itself. A failure of the storage fails the task, which runs again."""
    models, results = [(reopened(reference), names) for reference, names in sides], list[_Sums | str]()
    for part in parts:
        try:
            with np.errstate(invalid="ignore"):
                results.append(_measure_range([Tensor(*model, part.name) for model in models], part))
        except (DamagedError, UnsupportedError, LimitError) as error:
            results.append(str(error))
    return results


def _batches(tensors: Iterable[Tensor]) -> Iterator[list[_Range]]:
    batch, elements = list[_Range](), 0
    for tensor in tensors:
        for first in range(0, tensor.size or 1, _TASK_ELEMENTS):
            batch.append(_Range(tensor.name, first, min(first + _TASK_ELEMENTS, tensor.size)))
            elements += batch[-1].end - first
            if elements >= _TASK_ELEMENTS or len(batch) == _TASK_TENSORS:
                yield batch
                batch, elements = [], 0
    yield from [batch] if batch else []


def _side(model: Model, translates: bool) -> tuple[Mapping[str, Tensor], Names]:
    """Two formats agree on names and row order only in the checkpoint's terms."""
    try:
        return (model.checkpoint, Names.CHECKPOINT) if translates else (model, Names.STORED)
    except UnsupportedError as error:
        _warn("no_checkpoint", f"{error}; it is compared under its stored names and order")
        return model, Names.STORED


def _report(a: Mapping[str, Tensor], b: Mapping[str, Tensor], found: dict[str, _Sums | str]) -> dict[str, Any]:
    rows, overall, weights, stored_bytes = [], _Sums(), 0, 0
    for name, sums in found.items():
        tensor = b[name]
        figures = {"error": sums} if isinstance(sums, str) else sums.figures()
        rows.append({"name": name, **figures, "encoding": tensor.encoding})
        rows[-1]["bits"] = 8 * tensor.stored_bytes / tensor.size if tensor.size else 0.0
        if not isinstance(sums, str) and a[name].dtype == tensor.dtype == np.float32:
            overall.add(sums)
            weights, stored_bytes = weights + tensor.size, stored_bytes + tensor.stored_bytes
    rows.sort(key=lambda row: ("error" not in row, -row.get("nonfinite", 0), -row.get("rmse", 0)))
    only = {
        "only_in_a": [name for name in a if name not in found],
        "only_in_b": [name for name in b if name not in found],
    }
    identical = not any(only.values()) and not any(row.get("differing", True) for row in rows)
    size = {"bits": 8 * stored_bytes / max(weights, 1), "weights": weights, "stored_bytes": stored_bytes}
    return {"identical": identical, "tensors": rows, **only, "overall": overall.figures() | size}


def diff(a: Source | Model, b: Source | Model, *, progress: bool = True, **options: Unpack[Options]) -> dict[str, Any]:
    """What `qfs diff --json` gives, less each row's layer and role. Pass open models to give each its own options."""
    with opened_here(a, options) as original, opened_here(b, options) as candidate:
        translates = original.manifest["format"] != candidate.manifest["format"]
        (left, left_names), (right, right_names) = (_side(model, translates) for model in (original, candidate))
        found: dict[str, _Sums | str] = {}
        for name in filter(right.__contains__, left):
            shapes = list(left[name].shape), list(right[name].shape)
            found[name] = _Sums() if shapes[0] == shapes[1] else "the shapes differ: {} and {}".format(*shapes)
        batches = list(_batches(left[name] for name, sums in found.items() if not isinstance(sums, str)))
        sides = [(original._opened.reference, left_names), (candidate._opened.reference, right_names)]
        work = functools.partial(_measure_all, sides)
        for batch, results in zip(batches, run_tasks(work, batches, "qfs-diff", progress), strict=True):
            for part, result in zip(batch, results, strict=True):
                sums = found[part.name]
                if isinstance(result, str):
                    found[part.name] = result
                elif not isinstance(sums, str):
                    sums.add(result)
        return _report(left, right, found)
