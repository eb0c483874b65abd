"""GGUF files in every ggml block type."""

import math
from functools import partial

import numpy as np

from models import Built
from support.ggml_blocks import TYPES
from support.gguf_file import Stored, random_tensor, write_gguf
from support.numbers import random_bytes, unpack_bits

NAME = "blk.0.ffn_up.weight"


def build(type_name, folder, rows, columns, rng):
    tensor, expected = random_tensor(type_name, (rows, columns), rng)
    return Built(write_gguf(folder / "model.gguf", {NAME: tensor}), NAME, type_name, expected)


def build_scaled_experts(folder, rows, columns, rng):
    """NVFP4 with a second-level scale for each expert."""
    tensor, blocks = random_tensor("nvfp4", (7, -(-rows // 7), columns), rng)
    scales = rng.uniform(0.001, 0.01, 7).astype(np.float32)
    path = write_gguf(folder / "model.gguf", {NAME: tensor, NAME.replace(".weight", ".scale"): scales})
    return Built(path, NAME, "nvfp4", lambda: blocks() * scales[:, None, None])


def random_wide_q2_0(shape, rng):
    """Blocks of 128 under the id of Q2_0, and a function that gives their values."""
    count = math.prod(shape) // 128
    scales, codes = rng.normal(0, 0.01, (count, 1)).astype(np.float16), random_bytes(rng, count, 32)
    stored = Stored(TYPES["q2_0"].id, shape, np.hstack([scales.view(np.uint8), codes]))
    return stored, lambda: ((unpack_bits(codes, 2).astype(np.float32) - 1) * scales.astype(np.float32)).reshape(shape)


def build_wide_q2_0(folder, rows, columns, rng):
    """A few blocks would fit either way, within the padding."""
    tensor, expected = random_wide_q2_0((max(rows, 16), columns), rng)
    return Built(write_gguf(folder / "model.gguf", {NAME: tensor}), NAME, "q2_0_g128", expected)


def random_paired_mxfp4(shape, rng):
    """Blocks of ggml type 4, in which a byte has two neighbouring weights, and a function that gives their values."""
    usual, expected = random_tensor("mxfp4", shape, rng)
    scales, packed = usual.data[:, :1], usual.data[:, 1:]
    codes = np.hstack([packed & 15, packed >> 4])
    return Stored(4, shape, np.hstack([scales, codes[:, 0::2] | codes[:, 1::2] << 4])), expected


def build_paired_mxfp4(folder, rows, columns, rng):
    tensor, expected = random_paired_mxfp4((rows, columns), rng)
    path = write_gguf(folder / "model.gguf", {NAME: tensor}, {"general.architecture": "gptoss"})
    return Built(path, NAME, "mxfp4_paired", expected)


BUILDERS = {f"gguf-{name}": partial(build, name) for name, (_, weights, _) in TYPES.items() if weights > 1}
BUILDERS["gguf-nvfp4-scaled"] = build_scaled_experts
BUILDERS["gguf-mxfp4_paired"] = build_paired_mxfp4
BUILDERS["gguf-q2_0_g128"] = build_wide_q2_0
