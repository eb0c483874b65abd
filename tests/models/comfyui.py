"""One layer of each of ComfyUI's formats. A layer's settings are its marker."""

from functools import partial

import numpy as np

from models import Built
from models.hf import Layer, json_bytes, random_scales, round_up
from models.vendors import in_groups, random_codes, random_micro_scales
from support.containers import Typed, write_safetensors
from support.numbers import E2M1, E4M3, nibbles, random_bytes, signed_nibbles, unpack_bits
from support.rotations import CONVROT


def rotate(integers, scales, run):
    matrix = np.ones((1, 1), np.float32)
    while len(matrix) < run:
        matrix = np.kron(matrix, np.float32(CONVROT))
    mixed = (integers.astype(np.float32).reshape(-1, run) @ matrix).reshape(integers.shape)
    return (mixed + 0) * (scales.reshape(-1, 1) / np.float32(run**0.5))


def fp8(rows, columns, rng, oldest=False):
    (codes, values), (stored, scale) = random_codes(rng, "fp8", rows, columns), random_scales(rng, (), "F32")
    parts = {".weight": codes, ".scale_weight" if oldest else ".weight_scale": stored}
    return Layer(parts, None if oldest else {"format": "float8_e4m3fn"}, "fp8", lambda: values() * scale)


def int8(rows, columns, rng, run=None):
    (codes, values), (stored, scales) = random_codes(rng, "int8", rows, columns), random_scales(rng, (rows, 1), "F32")
    return Layer(
        {".weight": codes, ".weight_scale": stored},
        {"format": "int8_tensorwise"} | ({"convrot": True, "convrot_groupsize": run} if run else {}),
        "convrot_int8" if run else "int8",
        lambda: rotate(codes, scales, run) if run else values() * scales,
    )


def micro(rows, columns, rng, encoding="nvfp4"):
    rows = round_up(rows, 32)
    codes, values = random_codes(rng, encoding[2:], rows, columns)
    stored, scales = random_micro_scales(rng, encoding, rows, columns, tiled=True)
    parts = {".weight": codes, ".weight_scale": stored}
    if encoding == "mxfp8":
        return Layer(parts, {"format": encoding}, encoding, lambda: values() * in_groups(scales, columns))
    outer = np.array(0.000123, np.float32)
    return Layer(
        parts | {".weight_scale_2": outer},
        {"format": encoding},
        encoding,
        lambda: E2M1[nibbles(codes, high_first=True)] * in_groups(outer * scales, columns),
    )


def w4a4(rows, columns, rng):
    codes, (stored, scales) = random_bytes(rng, rows, columns // 2).view(np.int8), random_scales(rng, rows, "F32")
    return Layer(
        {".weight": codes, ".weight_scale": stored},
        {"format": "convrot_w4a4"},
        "convrot_int4",
        lambda: rotate(signed_nibbles(nibbles(codes)), scales, 256),
    )


def grouped(rows, columns, rng, bits=4, has_codebook=True, run=256):
    codes = random_bytes(rng, rows, columns * bits // 8).view(np.int8)
    stored, scales = random_scales(rng, rows, "F32")
    relative = rng.integers(60, 100 - 8 * (bits - 4), (rows, columns // 16), np.uint8)
    levels = np.float32(rng.uniform(-8, 8, 2**bits) if has_codebook else np.arange(2**bits) - 2 ** (bits - 1))
    parts = {".weight": codes, ".weight_s_rel": Typed("F8_E4M3", relative), ".weight_s_channel": stored}
    if has_codebook:
        parts[".weight_codebook"] = levels

    def expected():
        low_bits = 2 if bits == 3 else 4
        low, high = np.hsplit(codes, [columns * low_bits // 8])
        indices = unpack_bits(low, low_bits)
        if bits > low_bits:
            indices += unpack_bits(high, bits - low_bits) << low_bits
        integers = np.rint(levels[indices] * in_groups(E4M3[relative], columns))
        return rotate(integers.clip(-127, 127), scales, run)

    settings = {"format": "w6a8_int8" if bits == 6 else "asym_w4a8_int8", "convrot_groupsize": run}
    return Layer(parts, settings, f"convrot_w{bits}a8", expected)


def write(path, layer, others=None):
    marked = layer.with_parts({".comfy_quant": json_bytes(layer.settings) if layer.settings else None})
    return write_safetensors(path, marked.tensors() | (others or {}), layer.metadata)


def build(make_layer, folder, rows, columns, rng):
    layer = make_layer(rows, columns, rng)
    return Built(write(folder / "flux.safetensors", layer), layer.name, layer.encoding, layer.expected)


LAYERS = {
    "comfyui-fp8": fp8,
    "comfyui-fp8-oldest": partial(fp8, oldest=True),
    "comfyui-int8": int8,
    "comfyui-nvfp4": micro,
    "comfyui-mxfp8": partial(micro, encoding="mxfp8"),
    "comfyui-convrot_int8": partial(int8, run=256),
    "comfyui-convrot_int4": w4a4,
    **{f"comfyui-convrot_w{bits}a8": partial(grouped, bits=bits, has_codebook=bits <= 4) for bits in (3, 4, 5, 6)},
}
BUILDERS = {label: partial(build, make_layer) for label, make_layer in LAYERS.items()}
