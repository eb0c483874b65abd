"""A linear layer in each of ONNX's forms. Each gives its nodes, its initializers, its encoding and its values."""

from functools import partial

import numpy as np

from models import Built
from models.hf import ceil_div, random_scales
from models.vendors import in_groups
from support.numbers import nibbles, random_bytes, signed_nibbles
from support.onnx_file import INT4, node, tensor, write_onnx

NAME, PATH, STEM = "layers.0.mlp.up.weight", "/layers.0/mlp/up/MatMul", "onnx::MatMul_7"
FP4 = np.float32([0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4])


def dense(rows, columns, rng):
    weight = rng.standard_normal((columns, rows), np.float32)
    return [node("MatMul", ["x", STEM], name=PATH)], [tensor(STEM, weight)], "f32", lambda: weight.T


def integer(rows, columns, rng):
    codes, zeros = random_bytes(rng, columns, rows), random_bytes(rng, rows)
    scales = random_scales(rng, rows, "F32")[0]
    product = node("MatMulInteger", ["x", STEM + "_quantized", "", STEM + "_zero_point"], name=PATH + "_quant")
    parts = {"_quantized": codes, "_scale": scales, "_zero_point": zeros}
    tensors = [tensor(STEM + suffix, part) for suffix, part in parts.items()]
    return [product], tensors, "int8", lambda: ((codes.astype(np.float32) - zeros) * scales).T


def blocked_int4(rows, columns, rng):
    codes, (stored, scales) = random_bytes(rng, rows * columns // 2), random_scales(rng, (columns // 32, rows), "F16")
    nodes = [node("DequantizeLinear", [STEM + "_DQ_Q4", "scales"], "w", axis=0, block_size=32)]
    return (
        [*nodes, node("MatMul", ["x", "w"], name=PATH)],
        [tensor(STEM + "_DQ_Q4", codes, INT4, (columns, rows)), tensor("scales", stored)],
        "int4",
        lambda: signed_nibbles(nibbles(codes)).reshape(columns, rows).T * in_groups(scales.T, columns),
    )


def nbits(rows, columns, rng, bits=4, **attributes):
    groups = columns // 32
    codes, zeros = random_bytes(rng, rows, groups, 4 * bits), random_bytes(rng, rows, ceil_div(groups * bits, 8))
    scales = random_scales(rng, (rows, groups), "F32")[0]

    def fields(packed):
        shifts = np.arange(0, 8, bits, dtype=np.uint8)
        return (packed[..., None] >> shifts & 2**bits - 1).reshape(rows, -1).astype(np.float32)

    attributes = {"K": columns, "N": rows, "bits": bits, "block_size": 32} | attributes
    return (
        [node("MatMulNBits", ["x", f"{STEM}_Q{bits}", "s", "z"], name=PATH, domain="com.microsoft", **attributes)],
        [tensor(f"{STEM}_Q{bits}", codes), tensor("s", scales.ravel()), tensor("z", zeros.ravel())],
        f"int{bits}",
        lambda: (fields(codes) - in_groups(fields(zeros)[:, :groups], columns)) * in_groups(scales, columns),
    )


def bnb4(rows, columns, rng, **attributes):
    codes, scales = random_bytes(rng, rows * columns // 2), random_scales(rng, rows * columns // 64, "F32")[0]
    attributes = {"K": columns, "N": rows, "block_size": 64, "quant_type": 0} | attributes
    return (
        [node("MatMulBnb4", ["x", STEM + "_Bnb4", "s"], name=PATH, domain="com.microsoft", **attributes)],
        [tensor(STEM + "_Bnb4", codes), tensor("s", scales)],
        "fp4",
        lambda: (np.append(FP4, -FP4)[nibbles(codes, high_first=True)] * np.repeat(scales, 64)).reshape(rows, columns),
    )


def build(make_layer, folder, rows, columns, rng):
    nodes, tensors, encoding, expected = make_layer(rows, columns, rng)
    return Built(write_onnx(folder / "model.onnx", nodes, tensors), NAME, encoding, expected)


LAYERS = {
    "onnx-f32": dense,
    "onnx-int8": integer,
    "onnx-int4-blocked": blocked_int4,
    **{f"onnx-nbits{bits}": partial(nbits, bits=bits) for bits in (2, 4, 8)},
    "onnx-bnb4": bnb4,
}
BUILDERS = {label: partial(build, make_layer) for label, make_layer in LAYERS.items()}
