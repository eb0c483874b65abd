"""Gemma's mobile checkpoints."""

from functools import partial

import numpy as np

from models.hf import Layer, build, ceil_div, random_scales
from models.vendors import in_groups
from support.numbers import random_bytes, unpack_bits


def settings(patterns, **others):
    widths = {pattern: {"num_bits": bits} for pattern, bits in patterns.items()}
    return {"quant_method": "gemma", "module_quant_configs": widths} | others


def layer(rows, columns, rng, bits=4, groups=None):
    """With groups it is an embedding."""
    codes = random_bytes(rng, rows, ceil_div(columns * bits, 8)).view(np.int8 if bits == 8 else np.uint8)
    stored, scales = random_scales(rng, (rows, groups or 1), "F32")
    if groups:
        parts = {".embedding_quantized": codes, ".embedding_scale": stored}
    else:
        parts = {".weight": codes, ".weight_scale": stored}
        parts |= dict.fromkeys([".input_activation_scale", ".output_activation_scale"], np.array(0.5, np.float32))

    def expected():
        values = codes if bits == 8 else unpack_bits(codes, bits)[:, :columns].astype(np.int8) - 2 ** (bits - 1)
        return values.astype(np.float32) * in_groups(scales, columns)

    # The fuzzer starts from these patterns, so they have each form that Google's do.
    patterns = {"^lm_head$": 2, r"layers\.(\d+|1[0-4])\.(?!.*attn)": bits}
    return Layer(parts, settings(patterns), f"int{bits}", expected)


LAYERS = {f"gemma-int{bits}": partial(layer, bits=bits) for bits in (2, 4, 8)}
LAYERS["gemma-embedding"] = partial(layer, groups=4)
BUILDERS = {label: partial(build, make_layer) for label, make_layer in LAYERS.items()}
