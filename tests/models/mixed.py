"""Modules of models with two schemes: DeepSeek-V4, MiniMax-M3 and W4AFP8."""

from functools import partial

import numpy as np

from models.hf import Layer, build, compressed_float, random_e4m3, random_exponents, random_scales
from models.vendors import in_groups
from support.containers import Typed
from support.numbers import E4M3, E8M0, nibbles, random_bytes, signed_nibbles

PACKED_EXPERTS = {
    "quant_method": "mxfp8",
    "weight_block_size": [1, 32],
    "group_size": 16,
    "moe_quant_algo": "NVFP4",
    "moe_quant_format": "nvfp4-pack-quantized",
}


def fp8_in_mx_blocks(rows, columns, rng, name=".scale", dtype="F8_E8M0"):
    """An engram table, whose blocks are not the config's."""
    codes, exponents = random_e4m3(rng, rows, columns), random_exponents(rng, (rows, columns // 32))
    return Layer(
        {".weight": Typed("F8_E4M3", codes), name: Typed(dtype, exponents)},
        {"quant_method": "fp8", "weight_block_size": [32, 32]},
        "fp8",
        lambda: E4M3[codes] * in_groups(E8M0[exponents], columns),
    )


def packed_expert(rows, columns, rng):
    return compressed_float(rows, columns, rng, "nvfp4")._replace(settings=PACKED_EXPERTS)


def w4afp8(rows, columns, rng, dtype="BF16", group=128):
    codes = random_bytes(rng, rows, columns // 2).view(np.int8)
    stored, scales = random_scales(rng, (rows, columns // group), dtype)
    return Layer(
        {".weight": codes, ".weight_scale_inv": stored},
        {"quant_method": "w4afp8"},
        "int4",
        lambda: signed_nibbles(nibbles(codes)) * in_groups(scales, columns),
    )


LAYERS = {"fp8-engram": fp8_in_mx_blocks, "fp8-nvfp4-experts": packed_expert, "w4afp8": w4afp8}
BUILDERS = {label: partial(build, make_layer) for label, make_layer in LAYERS.items()}
