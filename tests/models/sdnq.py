"""One layer in each of SDNQ's types and layouts."""

import math
import re
from functools import partial

import numpy as np

from models.hf import Layer, build, random_e4m3, random_scales
from support.containers import Typed
from support.numbers import E4M3, random_bytes, unpack_bits
from support.rotations import CONVROT, HADAMARD, TOLERANCE, mix

# The codes of a unit. Each is fields "byte:highest bit:lowest bit", from its top down.
UNITS = {
    3: ["0:2:0", "1:2:0", "2:2:0", "0:5:3", "1:5:3", "2:5:3", "2:6:6 0:7:6", "2:7:7 1:7:6"],
    5: [*(f"{byte}:4:0" for byte in range(5)), "3:6:5 0:7:5", "4:6:5 1:7:5", "3:7:7 4:7:7 2:7:5"],
    6: ["0:5:0", "1:5:0", "2:5:0", "0:7:6 1:7:6 2:7:6"],
    7: [*(f"{byte}:6:0" for byte in range(7)), " ".join(f"{byte}:7:7" for byte in range(7))],
}


def unpack(packed, bits):
    if bits not in UNITS:
        return unpack_bits(packed.ravel(), bits)
    codes = np.zeros((len(packed), len(UNITS[bits])), np.int16)
    for index, fields in enumerate(UNITS[bits]):
        for byte, high, low in (map(int, field.split(":")) for field in fields.split()):
            width = high + 1 - low
            codes[:, index] = codes[:, index] << width | packed[:, byte] >> low & (1 << width) - 1
    return codes.ravel()


def levels(dtype, bits, has_subnormals):
    """The value of each code."""
    code, fields = np.arange(2**bits), re.search(r"_e(\d)m(\d)", dtype)
    if not fields:
        return np.float32(code - dtype.startswith("int") * 2 ** (bits - 1))
    exponents, mantissas = (2 ** int(width) for width in fields.groups())
    exponent, fraction, bias = code // mantissas % exponents, code % mantissas / mantissas, exponents // 2 - 1
    normal = (1 + fraction) * 2.0 ** (exponent - bias)
    lowest = fraction * 2.0 ** (1 - bias) if has_subnormals else normal * (fraction > 0)
    return np.float32(np.where(exponent, normal, lowest) * np.where(code >= exponents * mantissas, -1, 1) + 0)


def random_codes(rng, dtype, shape, has_subnormals):
    """What to store, and a function that gives the numbers."""
    if dtype == "int8":
        codes = random_bytes(rng, *shape).view(np.int8)
        return codes, lambda: np.float32(codes)
    if dtype == "float8_e4m3fn":
        codes = random_e4m3(rng, *shape)
        return Typed("F8_E4M3", codes), lambda: E4M3[codes]
    bits = int(re.search(r"\d", dtype)[0])
    packed = random_bytes(rng, math.prod(shape) * bits // 8)
    packed = packed.reshape({8: shape, 6: (-1, 3), 4: -1, 2: -1}.get(bits, (-1, bits)))
    return packed, lambda: levels(dtype, bits, has_subnormals)[unpack(packed, bits)].reshape(shape)


def layer(rows, columns, rng, dtype="uint4", group=None, kernel=(), rank=0, run=0, transposed=False, version="0.3.0"):
    """`columns` counts a convolution's inputs. Only unpacked codes without groups are `transposed`; factors always."""
    groups = [columns // group] if group else []
    shape, scale_shape = (rows, *groups, group or columns, *kernel), (rows, *groups, 1, *kernel)
    is_turned = transposed and not group and dtype in ("int8", "uint8", "float8_e4m3fn")
    if is_turned:
        shape, scale_shape = shape[::-1], scale_shape[::-1]
    release = tuple(map(int, version.split(".")))
    codes, numbers = random_codes(rng, dtype, shape, release >= (0, 2, 2))
    parts, floats = {".weight": codes}, {}

    def add(name, part_shape):
        parts[name], floats[name] = random_scales(rng, part_shape, "BF16")

    add(".scale", scale_shape)
    if dtype.startswith("uint") or dtype.endswith("fnu"):
        add(".zero_point", scale_shape)
    flat_columns, order = columns * math.prod(kernel), -1 if transposed else 1
    if rank:
        add(".svd_up", (rows, rank)[::order])
        add(".svd_down", (rank, flat_columns)[::order])

    def expected():
        values = numbers() * floats[".scale"]
        if ".zero_point" in floats:
            values += floats[".zero_point"]
        values = (values.T if is_turned else values).reshape(rows, flat_columns)
        if rank:
            up, down = np.float64(floats[".svd_up"]), floats[".svd_down"]
            values = values + (up.T @ down.T if transposed else up @ down)
        size = math.gcd(run, columns) if run else 0
        if size >= 4:
            values = mix(values, size, CONVROT if size % 3 == 1 and release >= (0, 2, 0) else HADAMARD)
        return np.float32(values).reshape(rows, columns, *kernel)

    settings = {
        "quant_method": "sdnq",
        "sdnq_version": version,
        "weights_dtype": dtype,
        "group_size": group or -1,
        "quant_conv": bool(kernel),
        "use_quantized_matmul": transposed,
        "use_hadamard": bool(run),
        "hadamard_group_size": run or 256,
    }
    encoding = f"sdnq_{'fp' if 'float' in dtype else 'int'}{re.search('[0-9]', dtype)[0]}"
    return Layer(parts, settings, encoding, expected, tolerance=TOLERANCE if rank or run else 0)


def convolution(rows, columns, rng):
    return layer(rows, columns // 4, rng, "uint5", group=16, kernel=(2, 2))


PACKED_FLOATS = ["float2_e1m0fn", "float3_e1m2fnu", "float4_e2m1fn", "float5_e2m2fn", "float6_e3m2fn", "float7_e3m4fnu"]
LAYERS = {
    **{f"sdnq-{dtype}": partial(layer, dtype=dtype, group=64) for dtype in ("uint2", "uint3", "uint4", "int5", "int6")},
    **{f"sdnq-{dtype}": partial(layer, dtype=dtype) for dtype in ("int7", "int8", "float8_e4m3fn", "float8_e3m4fn")},
    **{f"sdnq-{dtype}": partial(layer, dtype=dtype, group=64) for dtype in PACKED_FLOATS},
    "sdnq-uint4-svd": partial(layer, group=64, rank=32),
    "sdnq-int8-transposed": partial(layer, dtype="int8", rank=8, transposed=True),
    "sdnq-int4-hadamard": partial(layer, dtype="int4", group=64, run=128),
    "sdnq-int4-convrot": partial(layer, dtype="int4", group=64, run=256),
    "sdnq-convolution": convolution,
}
BUILDERS = {label: partial(build, make_layer) for label, make_layer in LAYERS.items()}
