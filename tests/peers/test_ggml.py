"""Mounted ggml blocks against libggml's own dequantization, bit for bit."""

import ctypes
import re
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest

from support.checks import assert_identical
from support.ggml_blocks import TYPES, dequantize
from support.gguf_file import Stored, write_gguf
from support.library import opened
from support.mounting import mounted
from support.numbers import random_bytes

BLOCKS = 2048  # enough to use every grid entry
EDGE_BYTES = np.array([0, 0, 0, 0x80, 0x80, 0x01, 0x08, 0x3C, 0x7B, 0x7C, 0xFC, 0x7F, 0xFF], np.uint8)
# ggml never dequantizes the first, its older releases lack the second, and the rest are a fork's.
OPTIONAL = {"q8_1", "q2_0", "pq2_0", "ptq1_0"}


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


def types_of_libggml(libggml):
    """Each type's id, name, weights in a block and bytes in a block. A retired id has no weights."""
    header = (Path(sys.prefix) / "include/ggml.h").read_text()
    count = int(re.search(r"GGML_TYPE_COUNT\s*=\s*(\d+)", header)[1])
    libggml.ggml_type_name.restype = ctypes.c_char_p
    return [
        (i, libggml.ggml_type_name(i).decode(), libggml.ggml_blck_size(i), libggml.ggml_type_size(i))
        for i in range(count)
        if libggml.ggml_blck_size(i)
    ]


def types_of_gguf_py(_):
    """gguf-py still gives Q8_1 the 40 bytes that it had with scales in f32."""
    sizes = gguf.GGML_QUANT_SIZES | {gguf.GGMLQuantizationType.Q8_1: TYPES["q8_1"][1:]}
    return [(member.value, member.name, *sizes[member]) for member in gguf.GGMLQuantizationType]


@pytest.mark.parametrize("list_types", [types_of_libggml, types_of_gguf_py])
def test_qfs_reads_every_type_that_ggml_has(list_types, libggml, tmp_path):
    types = list_types(libggml)
    assert len(types) > 30
    tensors = {name: Stored(number, (32, weights), bytes(32 * size)) for number, name, weights, size in types}
    with opened(write_gguf(tmp_path / "model.gguf", tensors)) as model:
        entries = model.manifest["tensors"]
    assert {name: entry["error"] for name, entry in entries.items() if "error" in entry} == {}
    assert {name: entry["stored_bytes"] for name, entry in entries.items()} == {
        name: len(tensor.data) for name, tensor in tensors.items()
    }
