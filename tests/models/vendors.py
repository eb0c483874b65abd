"""ModelOpt, torchao, quanto, Quark and fbgemm: one layer of each, as its library stores it."""

import json
from functools import partial

import numpy as np

from models.hf import (
    MODULE,
    Layer,
    build,
    ceil_div,
    random_e4m3,
    random_exponents,
    random_scales,
    random_words,
    round_up,
    spread,
)  # fmt: skip
from support.containers import Typed
from support.numbers import E2M1, E4M3, E8M0, nibbles, random_bytes, signed_nibbles


def random_codes(rng, kind, rows, columns):
    """What to store, and a function that gives the values."""
    if kind == "fp8":
        codes = random_e4m3(rng, rows, columns)
        return Typed("F8_E4M3", codes), lambda: E4M3[codes]
    if kind == "int8":
        codes = random_bytes(rng, rows, columns).view(np.int8)
        return codes, lambda: codes.astype(np.float32)
    codes = random_bytes(rng, rows, columns // 2)
    return codes, lambda: E2M1[nibbles(codes)]


def random_micro_scales(rng, encoding, rows, columns, tiled=False):
    """The bytes of MX's or NVFP4's scales, and their values. Tiles are of 128 rows by 4 groups."""
    groups = columns // (16 if encoding == "nvfp4" else 32)
    shape = (round_up(rows, 128), round_up(groups, 4)) if tiled else (rows, groups)
    stored = rng.integers(40, 127, shape, np.uint8) if encoding == "nvfp4" else random_exponents(rng, shape)
    r, k = np.ogrid[:rows, :groups]
    place = (r // 128 * (shape[1] // 4) + k // 4) * 512 + r % 32 * 16 + r % 128 // 32 * 4 + k % 4
    ordered = stored.ravel()[place] if tiled else stored
    return (Typed("F8_E4M3", stored), E4M3[ordered]) if encoding == "nvfp4" else (stored, E8M0[ordered])


def in_groups(values, columns):
    return np.repeat(values, columns // values.shape[1], 1)


def with_input_factors(layer, suffix, rng, columns):
    stored, factors = random_scales(rng, columns, "BF16")
    return layer.with_parts({suffix: stored})._replace(expected=lambda: layer.expected() * factors)


def modelopt_settings(algorithm, **others):
    return {"quant_method": "modelopt", "quant_algo": algorithm} | others


def modelopt_bytes(rows, columns, rng, algorithm="FP8"):
    encoding = "int8" if algorithm == "W8A16" else "fp8"
    block, shape = {
        "FP8": ((rows, columns), ()),
        "FP8_PB_WO": ((128, 128), (ceil_div(rows, 128), 1, ceil_div(columns, 128), 1)),
    }.get(algorithm, ((1, columns), (rows,)))
    (codes, values), (stored, scales) = random_codes(rng, encoding, rows, columns), random_scales(rng, shape, "F32")
    return Layer(
        {".weight": codes, ".weight_scale": stored},
        modelopt_settings(algorithm),
        encoding,
        lambda: values() * spread(scales.reshape(ceil_div(rows, block[0]), -1), block, (rows, columns)),
    )


def modelopt_micro(rows, columns, rng, encoding="nvfp4"):
    codes, values = random_codes(rng, encoding[2:], rows, columns)
    stored, scales = random_micro_scales(rng, encoding, rows, columns)
    parts = {".weight": codes, ".weight_scale": stored}
    if encoding == "nvfp4":
        parts[".weight_scale_2"] = np.array(0.000123, np.float32)
        scales = scales * parts[".weight_scale_2"]
    return Layer(parts, modelopt_settings(encoding.upper()), encoding, lambda: values() * in_groups(scales, columns))


def modelopt_int4(rows, columns, rng):
    codes = random_bytes(rng, ceil_div(rows, 2), columns)
    stored, scales = random_scales(rng, (2 * len(codes), columns // 128), "F32")
    layer = Layer(
        {".weight": codes, ".weight_scale": stored},
        modelopt_settings("W4A16_AWQ", group_size=128, pre_quant_scale=True),
        "int4",
        lambda: signed_nibbles(np.stack([codes & 15, codes >> 4], 1)).reshape(-1, columns) * in_groups(scales, columns),
    )
    return with_input_factors(layer, ".pre_quant_scale", rng, columns)


def torchao_layer(kind, data, parts, encoding, expected):
    entry = {"_type": kind, "_data": data, "_tensor_data_names": list(parts)}
    metadata = {"tensor_names": json.dumps([MODULE + ".weight"]), MODULE + ".weight": json.dumps(entry)}
    parts = {f"._weight_{name}": part for name, part in parts.items()}
    return Layer(parts, {"quant_method": "torchao"}, encoding, expected, metadata=metadata)


def torchao_bytes(rows, columns, rng, encoding="int8", group=None):
    block = [1, group or columns]
    codes, values = random_codes(rng, encoding, rows, columns)
    stored, scales = random_scales(rng, (rows, columns // block[1]), "BF16")
    zeros = random_bytes(rng, *scales.shape).view(np.int8) * (encoding == "int8")
    return torchao_layer(
        "Int8Tensor" if encoding == "int8" else "Float8Tensor",
        {"block_size": block},
        {"qdata": codes, "scale": stored} | ({"zero_point": zeros} if encoding == "int8" else {}),
        encoding,
        lambda: (values() - in_groups(zeros, columns)) * in_groups(scales, columns),
    )


def torchao_int4(rows, columns, rng):
    codes = random_bytes(rng, rows, columns // 2).view(np.int8)
    (stored, scales), (stored_zeros, zeros) = (random_scales(rng, (columns // 128, rows), "BF16") for _ in range(2))
    return torchao_layer(
        "Int4Tensor",
        {"block_size": [1, 128]},
        {"qdata": codes, "scale": stored, "zero_point": stored_zeros},
        "int4",
        lambda: signed_nibbles(nibbles(codes)) * in_groups(scales.T, columns) + in_groups(zeros.T, columns),
    )


def torchao_micro(rows, columns, rng, encoding="nvfp4", tiled=True):
    codes, values = random_codes(rng, encoding[2:], rows, columns)
    stored, scales = random_micro_scales(rng, encoding, rows, columns, tiled)
    parts, data = {"qdata": codes, "scale": stored}, {"block_size": 32, "is_swizzled_scales": tiled}
    if encoding == "nvfp4":
        parts["per_tensor_scale"], data["block_size"] = np.array(0.000123, np.float32), 16
        scales = scales * parts["per_tensor_scale"]
    else:
        data["elem_dtype"] = {"_data": "float8_e4m3fn" if encoding == "mxfp8" else "float4_e2m1fn_x2"}
    kind = "NVFP4Tensor" if encoding == "nvfp4" else "MXTensor"
    return torchao_layer(kind, data, parts, encoding, lambda: values() * in_groups(scales, columns))


def quanto_bytes(rows, columns, rng, encoding="int8"):
    (codes, values), (stored, scales) = random_codes(rng, encoding, rows, columns), random_scales(rng, (rows, 1), "F16")
    return Layer({".weight._data": codes, ".weight._scale": stored}, None, encoding, lambda: values() * scales)


def quanto_packed(rows, columns, rng, bits=4, group=128):
    """The bias gives the shape."""
    groups = rows * columns // group
    codes = random_bytes(rng, ceil_div(groups * bits, 8), group)
    (stored, scales), (stored_shifts, shifts) = (random_scales(rng, (groups, 1), "F16") for _ in range(2))

    def expected():
        unpacked = np.concatenate([codes >> shift & 2**bits - 1 for shift in range(0, 8, bits)])[:groups]
        return (unpacked * scales - shifts).reshape(rows, columns)

    parts = {".weight._data._data": codes, ".weight._scale": stored, ".weight._shift": stored_shifts}
    return Layer(parts | {".bias": np.ones(rows, np.float16)}, None, f"int{bits}", expected)


def quark_settings(dtype, qscheme, order="reorder", **weight):
    return {
        "quant_method": "quark",
        "export": {"pack_method": order, "weight_format": "real_quantized"},
        "global_quant_config": {"weight": {"dtype": dtype, "qscheme": qscheme} | weight},
    }


def quark_int8(rows, columns, rng):
    (codes, values), (stored, scales) = random_codes(rng, "int8", rows, columns), random_scales(rng, rows, "F32")
    zeros = random_bytes(rng, rows).view(np.int8)
    return Layer(
        {".weight": codes, ".weight_scale": stored, ".weight_zero_point": zeros},
        quark_settings("int8", "per_channel", ch_axis=0),
        "int8",
        lambda: (values() - zeros[:, None]) * scales[:, None],
    )


def quark_nibbles(rows, columns, rng, dtype="uint4", group=128, order="reorder"):
    """Without a group there is a scale for each row."""
    rows = round_up(rows, 8)
    shifts = np.int32([0, 16, 4, 20, 8, 24, 12, 28] if order == "reorder" else range(0, 32, 4))

    def unpack(words):
        codes = (words[..., None] >> shifts & 15).reshape(*words.shape[:-1], -1)
        return (signed_nibbles(codes) if dtype == "int4" else codes).astype(np.float32)

    codes = random_words(rng, columns, rows // 8) if group else random_words(rng, rows, columns // 8)
    zeros = random_words(rng, columns // group, rows // 8) if group else random_words(rng, 1, rows // 8)[0]
    stored, scales = random_scales(rng, (*zeros.shape[:-1], rows), "F16")

    def expected():
        if group:
            return (unpack(codes).T - in_groups(unpack(zeros).T, columns)) * in_groups(scales.T, columns)
        return (unpack(codes) - unpack(zeros)[:, None]) * scales[:, None]

    scheme = {"qscheme": "per_group", "group_size": group} if group else {"qscheme": "per_channel", "ch_axis": 0}
    return Layer(
        {".weight": codes, ".weight_scale": stored, ".weight_zero_point": zeros},
        quark_settings(dtype, order=order, **scheme),
        "awq4" if group else "int4",
        expected,
    )


def fbgemm(rows, columns, rng):
    (codes, values), (stored, scales) = random_codes(rng, "fp8", rows, columns), random_scales(rng, (rows, 1), "F32")
    settings = {"quant_method": "fbgemm_fp8", "activation_scale_ub": 1200.0}
    return Layer({".weight": codes, ".weight_scale": stored}, settings, "fp8", lambda: values() * scales)


LAYERS = {
    "modelopt-fp8": modelopt_bytes,
    "modelopt-fp8-block": partial(modelopt_bytes, algorithm="FP8_PB_WO"),
    "modelopt-int8": partial(modelopt_bytes, algorithm="W8A16"),
    **{f"modelopt-{name}": partial(modelopt_micro, encoding=name) for name in ("nvfp4", "mxfp4", "mxfp8")},
    "modelopt-int4": modelopt_int4,
    "torchao-int8": torchao_bytes,
    "torchao-int8-groups": partial(torchao_bytes, group=32),
    "torchao-fp8": partial(torchao_bytes, encoding="fp8"),
    "torchao-int4": torchao_int4,
    "torchao-nvfp4": torchao_micro,
    "torchao-mxfp4": partial(torchao_micro, encoding="mxfp4"),
    "torchao-mxfp8": partial(torchao_micro, encoding="mxfp8", tiled=False),
    **{f"quanto-{name}": partial(quanto_bytes, encoding=name) for name in ("int8", "fp8")},
    **{f"quanto-int{bits}": partial(quanto_packed, bits=bits) for bits in (2, 4)},
    "quark-int8": quark_int8,
    "quark-uint4": quark_nibbles,
    "quark-int4-channels": partial(quark_nibbles, dtype="int4", group=None),
    "fbgemm-fp8": fbgemm,
}
BUILDERS = {label: partial(build, make_layer) for label, make_layer in LAYERS.items()}
