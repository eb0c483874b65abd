"""How models and tensors show themselves. Nothing is decoded, and text from a model is escaped."""

from __future__ import annotations

import collections
import html
from collections.abc import Iterable, Sequence
from typing import Protocol

from qfs._opened import Opened
from qfs._stored import Stored
from qfs.errors import Error


class Tensor(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def size(self) -> int: ...
    @property
    def encoding(self) -> str: ...
    @property
    def stored_bytes(self) -> int: ...
    @property
    def stored(self) -> Stored: ...


class Tensors(Protocol):
    _opened: Opened

    def values(self) -> Iterable[Tensor]: ...


_LISTED_TENSORS = 300
_LISTED_ENCODINGS = 4


def _scaled(number: float, units: Sequence[str]) -> str:
    if number < 999.5 or len(units) == 1:
        return f"{number:.3g}{units[0]}"
    return _scaled(number / 1000, units[1:])


def size_text(stored_bytes: int) -> str:
    return _scaled(stored_bytes, [" B", " kB", " MB", " GB", " TB"])


def _totals(tensors: Sequence[Tensor]) -> list[str]:
    weights = sum(tensor.size for tensor in tensors)
    stored_bytes = sum(tensor.stored_bytes for tensor in tensors)
    bits = 8 * stored_bytes / max(weights, 1)
    return [f"{len(tensors):,}", _scaled(weights, ["", "K", "M", "B", "T"]), size_text(stored_bytes), f"{bits:.2f}"]


def _table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        content = "".join(f'<{tag} style="text-align:left">{html.escape(str(cell))}</{tag}>' for cell in cells)
        return f"<tr>{content}</tr>"

    return "<table>" + line("th", heading) + "".join(line("td", row) for row in rows) + "</table>"


def model_text(model: Tensors) -> str:
    head = f"<qfs.{type(model).__name__} {model._opened.reference.shown!r}"
    if model._opened.is_closed:
        return f"{head} closed>"
    try:
        tensors = list(model.values())
    except Error:
        return f"{head} unreadable>"
    count, weights, size, bits = _totals(tensors)
    encodings = collections.Counter[str]()
    for tensor in tensors:
        encodings[tensor.encoding] += tensor.size
    names = ", ".join(name for name, _ in encodings.most_common(_LISTED_ENCODINGS))
    if len(encodings) > _LISTED_ENCODINGS:
        names += "..."
    return f"{head}: {count} tensors, {weights} weights in {size}, {bits} bits a weight ({names})>"


def model_html(model: Tensors) -> str:
    tensors = list(model.values())
    by_encoding = collections.defaultdict(list)
    for tensor in tensors:
        by_encoding[tensor.encoding].append(tensor)
    shares = sorted(by_encoding.items(), key=lambda share: -sum(tensor.size for tensor in share[1]))
    rows = [[encoding, *_totals(members)] for encoding, members in [*shares, ("all", tensors)]]
    listed = [
        [each.name, list(each.shape), each.encoding, size_text(each.stored_bytes)] for each in tensors[:_LISTED_TENSORS]
    ]
    return (
        f"<b>qfs.{type(model).__name__}</b> {html.escape(model._opened.reference.shown)}"
        + _table(["encoding", "tensors", "weights", "stored", "bits"], rows)
        + "".join(f"<p>Warning: {html.escape(message)}</p>" for _, message in model._opened.handle.warnings())
        + f"<details><summary>{len(listed):,} of {len(tensors):,} tensors</summary>"
        + _table(["name", "shape", "encoding", "stored"], listed)
        + "</details>"
    )


def tensor_html(tensor: Tensor) -> str:
    _, weights, size, bits = _totals([tensor])
    about = f"{tensor.name} {list(tensor.shape)} {tensor.encoding}: {weights} weights in {size}, {bits} bits a weight"
    parts = [[name, encoding, list(shape)] for name, encoding, shape in tensor.stored.descriptions]
    return f"<b>qfs.Tensor</b> {html.escape(about)}" + _table(["stored part", "type", "shape"], parts)
