"""Matrix products with a packed factor, which is decoded a few rows at a time.

Each function takes the operands of one of torch's operators. `right` is the packed one, and may be a view."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

# malloc reuses the memory of pieces this small, which also stay in the CPU's cache.
_PIECE_BYTES = 4 << 20
# Each piece passes over all of `left`, which a product with fewer rows than this would not pay for.
_FEWEST_ROWS = 512


def _pieces(matrix: Any, axis: int) -> Iterator[tuple[slice, torch.Tensor]]:
    length = matrix.shape[axis]
    row_bytes = matrix.shape[1 - axis] * matrix.element_size()
    step = max(_PIECE_BYTES // row_bytes, _FEWEST_ROWS)
    for start in range(0, length, step):
        part = slice(start, min(start + step, length))
        box = [slice(0, matrix.shape[0]), slice(0, matrix.shape[1])]
        box[axis] = part
        yield part, matrix.decode(box)


def mm(left: torch.Tensor, right: Any, bias: torch.Tensor | None = None) -> torch.Tensor:
    """Computes `left @ right + bias`."""
    shape = left.shape[0], right.shape[1]
    if right.axis_to_cut() == 1:
        result = left.new_empty(shape)
        for part, piece in _pieces(right, 1):
            if bias is None:
                torch.mm(left, piece, out=result[:, part])
            else:
                torch.addmm(bias.expand(shape)[:, part], left, piece, out=result[:, part])
        return result
    # The stored rows lie along the sum, as in a backward pass. Partial sums in 16 bits would be rounded many times.
    total = left.new_zeros(shape, dtype=torch.promote_types(left.dtype, torch.float32))
    for part, piece in _pieces(right, 0):
        if total.dtype == left.dtype:
            total.addmm_(left[:, part], piece)
        else:
            total += left[:, part] @ piece
    return (total if bias is None else total + bias).to(left.dtype)


def bmm(left: torch.Tensor, right: Any) -> torch.Tensor:
    if right.stride(0) == 0:
        return mm(left.flatten(0, 1), right[0]).unflatten(0, left.shape[:2])
    return torch.stack([mm(rows, right[index]) for index, rows in enumerate(left)])


def grouped_mm(left: torch.Tensor, right: Any, ends: torch.Tensor) -> torch.Tensor:
    """Each run of rows has a matrix of its own. An expert without rows is not decoded."""
    result = left.new_zeros(left.shape[0], right.shape[2])
    start = 0
    for index, end in enumerate(ends.tolist()):
        if end > start:
            result[start:end] = mm(left[start:end], right[index])
        start = end
    return result
