"""GGUF files in every ggml block type."""

from functools import partial

import numpy as np

from models import Built
from support.ggml_blocks import TYPES
from support.gguf_file import random_tensor, write_gguf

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


BUILDERS = {f"gguf-{name}": partial(build, name) for name, (_, weights, _) in TYPES.items() if weights > 1}
BUILDERS["gguf-nvfp4-scaled"] = build_scaled_experts
