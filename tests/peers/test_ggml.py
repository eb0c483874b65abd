"""Mounted ggml blocks against libggml's own dequantization, bit for bit."""

import ctypes
import sys
from pathlib import Path

import numpy as np
import pytest

from support.checks import assert_identical
from support.ggml_blocks import TYPES, dequantize
from support.gguf_file import Stored, write_gguf
from support.mounting import mounted
from support.numbers import random_bytes

BLOCKS = 2048  # enough to use every grid entry
EDGE_BYTES = np.array([0, 0, 0, 0x80, 0x80, 0x01, 0x08, 0x3C, 0x7B, 0x7C, 0xFC, 0x7F, 0xFF], np.uint8)
# ggml never dequantizes the first, and its older releases lack the second.
OPTIONAL = {"q8_1", "q2_0"}


@pytest.fixture(scope="module")
def libggml():
    return ctypes.CDLL(str(Path(sys.prefix) / "lib/libggml-base.so"))


@pytest.mark.parametrize("name", TYPES)
def test_values_equal_ggmls(name, libggml, tmp_path, rng):
    symbol = "dequantize_row_" + name.replace("_k", "_K")
    if name in OPTIONAL and not hasattr(libggml, symbol):
        pytest.skip(f"libggml has no {symbol}")
    type_id, weights, size = TYPES[name]
    blocks = np.vstack([random_bytes(rng, BLOCKS, size), rng.choice(EDGE_BYTES, (BLOCKS, size))])
    want = np.empty((len(blocks), weights), np.float32)
    getattr(libggml, symbol)(
        ctypes.c_void_p(blocks.ctypes.data), ctypes.c_void_p(want.ctypes.data), ctypes.c_int64(want.size)
    )

    path = write_gguf(tmp_path / "model.gguf", {"blocks": Stored(type_id, want.shape, blocks)})
    for options in [(), ("simd=scalar",)]:
        with mounted(path, *options) as mount:
            assert mount.manifest["tensors"]["blocks"]["encoding"] == name
            assert_identical(mount.tensor("blocks"), want, f"{name} {options}")
    assert_identical(dequantize(name, blocks), want.ravel(), "the numpy reference")
