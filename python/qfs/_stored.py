"""A tensor's parts as the files hold them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qfs._opened import Names, Opened
from qfs.errors import MissingKeyError


def _dtype_of(encoding: str) -> np.dtype[Any]:
    if encoding == "bool":
        return np.dtype(bool)
    if encoding == "bf16":
        return np.dtype("u2")
    if encoding.startswith("f8_"):
        return np.dtype("u1")
    return np.dtype(f"{encoding[0]}{int(encoding[1:]) // 8}")


class Stored(Mapping[str, NDArray[Any]]):
    """Each part is read when it is asked for. A dtype that numpy lacks comes as unsigned integers."""

    def __init__(self, opened: Opened, names: Names, number: int) -> None:
        self._opened = opened
        self._tensor = (names, number)
        self.descriptions = opened.handle.parts(names, number)

    def __getitem__(self, name: str) -> NDArray[Any]:
        for number, (own_name, encoding, shape) in enumerate(self.descriptions):
            if own_name == name:
                array = np.empty(shape, _dtype_of(encoding))
                self._opened.reading(self._opened.handle.read_part, *self._tensor, number, array.reshape(-1))
                return array
        raise MissingKeyError(name, list(self))

    def __contains__(self, name: object) -> bool:
        return any(name == own_name for own_name in self)

    def __iter__(self) -> Iterator[str]:
        return (name for name, _, _ in self.descriptions)

    def __len__(self) -> int:
        return len(self.descriptions)

    def __repr__(self) -> str:
        parts = ", ".join(f"{name!r}: {encoding} {list(shape)}" for name, encoding, shape in self.descriptions)
        return f"<qfs stored parts {{{parts}}}>"
