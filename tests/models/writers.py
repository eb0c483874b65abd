"""Layers as particular writers store them: GPTQModel, Quark and AutoRound."""

from functools import partial

import numpy as np

from models.hf import (
    Layer,
    awq,
    build,
    ceil_div,
    compressed_float,
    gptq,
    random_e4m3,
    random_scales,
    random_words,
    spread,
)
from support.containers import Typed
from support.numbers import E4M3, pack_bits, unpack_bits


def as_old_gptqmodel(words):
    """Rows of 3-bit zero points, as GPTQModel before 7.0 turned them from v2 into v1."""
    return words - np.resize(np.uint32([0x24924924, 0x92492492, 0x49249249]), words.shape[1])


def old_gptqmodel_3bit(rows, columns, rng, **settings):
    layer = gptq(rows, columns, rng, bits=3, version="gptq_v2", **settings)
    words = as_old_gptqmodel(layer.parts[".qzeros"].view(np.uint32))
    layer = layer.with_parts({".qzeros": words.view(np.int32)})
    return layer.with_settings(checkpoint_format="gptq", meta={"quantizer": ["optimum:1.24.0", "gptqmodel:2.2.0"]})


def gptqmodel_fp8(rows, columns, rng, method="row"):
    block, grid = {"row": ((1, columns), rows), "tensor": ((rows, columns), ()), "block": ((1, 32), None)}[method]
    codes = random_e4m3(rng, rows, columns)
    scales = rng.uniform(500, 5000, (ceil_div(rows, block[0]), ceil_div(columns, block[1]))).astype(np.float32)
    settings = {"quant_method": "fp8", "weight_scale_semantics": "inverse", "weight_scale_method": method}
    return Layer(
        {".weight": Typed("F8_E4M3", codes), ".weight_scale_inv": scales if grid is None else scales.reshape(grid)},
        settings | ({"weight_block_size": block} if method == "block" else {}),
        "fp8",
        lambda: E4M3[codes] / spread(scales, block, codes.shape),
    )


def quark_awq(rows, columns, rng, method="order", signed=True):
    layer = awq(rows, columns, rng).with_settings(pack_method=method, zero_point=not signed)
    layer = layer.with_parts({".qzeros": layer.parts[".qzeros"] * (not signed)})
    shifts = np.arange(8) * 4 if method == "order" else np.array([0, 16, 4, 20, 8, 24, 12, 28])

    def unpack(part):
        nibbles = (layer.parts[part][..., None] >> shifts & 15).reshape(len(layer.parts[part]), -1)
        return nibbles - 16 * (nibbles >= 8) * signed

    def expected():
        groups = np.arange(columns) // 128
        differences = (unpack(".qweight") - unpack(".qzeros")[groups]).astype(np.float32)
        return (differences * layer.parts[".scales"].astype(np.float32)[groups]).T

    return layer._replace(expected=expected)


def auto_round(rows, columns, rng, bits=4, group=128, packing="auto_round:auto_gptq", sym=False):
    rows, groups = ceil_div(rows, 32) * 32, np.arange(columns) // group
    shape, addend = (groups[-1] + 1, rows), packing.endswith("gptq")
    qweight, (scales, values) = random_words(rng, columns * bits // 32, rows), random_scales(rng, shape, "F16")
    zeros = np.full(shape, 2 ** (bits - 1)) if sym else rng.integers(1, 2**bits, shape)
    return Layer(
        {".qweight": qweight, ".qzeros": pack_bits(zeros - addend, bits, 32).view(np.int32), ".scales": scales},
        {"quant_method": "auto-round", "packing_format": packing, "bits": bits, "group_size": group, "sym": sym},
        f"gptq{bits}",
        lambda: (unpack_bits(qweight.T, bits) - zeros[groups].T).astype(np.float32) * values[groups].T,
    )


def compressed_stack(rows, columns, rng, encoding="fp8", block=(1, None), experts=3):
    layers = [compressed_float(ceil_div(rows, experts), columns, rng, encoding, block) for _ in range(experts)]

    def stack(parts):
        is_typed = isinstance(parts[0], Typed)
        return Typed(parts[0].dtype, np.stack([part.array for part in parts])) if is_typed else np.stack(parts)

    parts = {key: stack([layer.parts[key] for layer in layers]) for key in layers[0].parts if "global" not in key}
    return layers[0].with_parts(parts)._replace(expected=lambda: np.stack([layer.expected() for layer in layers]))


BUILDERS = {
    label: partial(build, make_layer)
    for label, make_layer in {
        "gptq3-old-gptqmodel": old_gptqmodel_3bit,
        **{f"gptq{bits}-auto-round": partial(auto_round, bits=bits) for bits in (5, 6, 7)},
        "awq4-quark": quark_awq,
        "fp8-gptqmodel": gptqmodel_fp8,
        "compressed-fp8-stack": partial(compressed_stack, block=(16, 64)),
    }.items()
}
