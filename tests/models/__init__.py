"""Synthetic models in every encoding, each with a numpy reference.

Each module here has BUILDERS, which maps a label such as "gguf-q4_k" to `build(folder, rows, columns, rng) -> Built`.
`columns` is a multiple of 256 and `rows` is any number; a builder rounds either up if its format demands it.
The paging, compression and fuzzing tests and the benchmark take all of them from all_builders(), the benchmark at
10^8 weights: so a builder writes random packed bytes and leaves the costly reference for `expected` to compute.
"""

import importlib
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Built(NamedTuple):
    source: Path
    name: str  # of the tensor that has the encoding and the size asked for
    encoding: str
    expected: Callable[[], np.ndarray]  # its f32 values
    options: tuple[str, ...] = ()
    tolerance: float = 0


def all_builders():
    modules = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return {label: build for module in modules for label, build in module.BUILDERS.items()}
