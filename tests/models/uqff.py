"""UQFF models: every kind of layer, in both generations of the container."""

import math
import struct
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from models import Built, mlx
from support import ggml_blocks
from support.containers import SAFETENSORS_DTYPES, Typed, write_json, write_safetensors
from support.numbers import E4M3, random_bytes, stored_floats

GGML, PLAIN, HQQ, FP8, AFQ, F8Q8, MXFP4 = range(7)
GGML_TYPES = ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q8_1", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "q8_k"]
LEGACY_DTYPES = ["U8", "U32", "I32", "I64", "F16", "BF16", "F32", "F64", "I16", "F8_E4M3"]
u8, u32, f32 = (partial(np.array, dtype=dtype) for dtype in (np.uint8, np.uint32, np.float32))


class Layer(NamedTuple):
    parts: dict  # "weight", "bias", and the others by what follows "weight."
    expected: Callable[[], np.ndarray]

    def changed(self, **parts):
        """None removes a part."""
        return self._replace(parts={name: part for name, part in (self.parts | parts).items() if part is not None})


def ggml(rng, shape, name="q8_0"):
    type_id, weights, _ = ggml_blocks.TYPES[name]
    blocks = ggml_blocks.random_blocks(name, math.prod(shape) // weights, rng)
    parts = {"format": u8(GGML), "weight": blocks.ravel(), "dtype": u32(type_id), "shape": u32(shape)}
    return Layer(parts, lambda: ggml_blocks.dequantize(name, blocks).reshape(shape))


def plain(rng, shape, dtype="BF16"):
    stored, values = stored_floats(rng.normal(size=shape), dtype)
    return Layer({"format": u8(PLAIN), "weight": stored}, lambda: values)


def hqq(rng, shape, bits=4, group=64, dtype="F32"):
    columns = math.prod(shape) // group
    packed = random_bytes(rng, group * bits // 8, columns)
    scales, scale_values = stored_floats(rng.uniform(0.001, 0.01, (1, columns)), dtype)
    zeros, zero_values = stored_floats(rng.uniform(0, 2**bits, (1, columns)), dtype)

    def expected():
        codes = packed if bits == 8 else np.concatenate([packed >> 4, packed & 15])
        return ((codes.astype(np.float32) - zero_values) * scale_values).reshape(shape)

    parts = {"format": u8(HQQ), "weight": packed, "scales": scales, "zeros": zeros, "shape": u32(shape)}
    parts |= {"bits": u8(bits), "group_size": u32(group), "axis": u8(0), "optimization_steps": u32(20)}
    return Layer(parts | {"round_zeros": u8(0), "channel_wise": u8(1)}, expected)


def fp8(rng, shape):
    codes, scale = random_bytes(rng, *shape), f32(0.0123)
    parts = {"format": u8(FP8), "weight": Typed("F8_E4M3", codes), "dequant_w_scale": scale}
    parts |= {"dequant_x_scale": f32(3), "quant_scale": f32(5), "dtype": u32(9)}
    return Layer(parts, lambda: E4M3[codes] * scale)


def afq(rng, shape, bits=4, group=64, dtype="BF16"):
    module = mlx.affine(rng, shape, bits, group, dtype)
    return Layer({"format": u8(AFQ), **module.parts, "bits": u8(bits), "group_size": u8(group)}, module.expected)


def f8q8(rng, shape):
    blocks = random_bytes(rng, -(-math.prod(shape) // 32), 33)

    def expected():
        values = blocks[:, 1:].view(np.int8) * (E4M3[blocks[:, :1]] / np.float32(416))
        return values.ravel()[: math.prod(shape)].reshape(shape)

    parts = {"format": u8(F8Q8), "weight": blocks.ravel(), "num_blocks": u32(len(blocks)), "shape": u32(shape)}
    return Layer(parts, expected)


def mxfp4(rng, shape):
    module = mlx.float_mode(rng, shape, "mxfp4")
    parts = {"format": u8(MXFP4), "weight": module.parts["weight"].view(np.uint8), "scales": module.parts["scales"]}
    return Layer(parts, module.expected)


MAKERS = (
    {name: partial(ggml, name=name) for name in GGML_TYPES}
    | {f"afq{bits}": partial(afq, bits=bits) for bits in (2, 3, 4, 6, 8)}
    | {f"hqq{bits}": partial(hqq, bits=bits) for bits in (4, 8)}
    | {"fp8": fp8, "f8q8": f8q8, "mxfp4": mxfp4}
)


def version_tensors(major=1, minor=2):
    return {"uqff.version.major": u32(major), "uqff.version.minor": u32(minor), "uqff.version.patch": u32(0)}


def named_tensors(layers):
    """The tensors of a 1.x variant."""
    return version_tensors() | {
        f"{module}.{part}" if part in ("weight", "bias") else f"{module}.weight.{part}": array
        for module, layer in layers.items()
        for part, array in layer.parts.items()
    }


def blob(layer, version=0x000200):
    """A 0.x layer."""
    parts = layer.parts

    def dims(shape):
        return u32([len(shape), *shape]).tobytes()

    def tensor(*names):
        out = b""
        for part in (parts[name] for name in names):
            dtype, array = part if isinstance(part, Typed) else (SAFETENSORS_DTYPES[part.dtype], part)
            out += struct.pack("<II", array.nbytes, LEGACY_DTYPES.index(dtype)) + dims(array.shape) + array.tobytes()
        return out

    def raw(*names):
        return b"".join(parts[name].tobytes() for name in names)

    hqq_settings = ("bits", "group_size", "axis", "optimization_steps", "round_zeros", "channel_wise")
    fields = {
        GGML: lambda: raw("dtype") + dims(parts["shape"]) + raw("weight"),
        PLAIN: lambda: tensor("weight"),
        HQQ: lambda: tensor("weight", "scales", "zeros") + dims(parts["shape"]) + raw(*hqq_settings),
        FP8: lambda: tensor("weight") + raw("dequant_w_scale", "dequant_x_scale", "quant_scale", "dtype"),
        AFQ: lambda: tensor("weight", "scales", "biases") + raw("bits", "group_size"),
        F8Q8: lambda: raw("num_blocks") + dims(parts["shape"]) + raw("weight"),
        MXFP4: lambda: tensor("weight", "scales"),
    }
    kind = int(parts["format"])
    head = struct.pack("<IB", version, kind) + (struct.pack("<I", parts["weight"].nbytes) if kind == GGML else b"")
    data = head + bytes(["bias" in parts]) + fields[kind]() + (tensor("bias") if "bias" in parts else b"")
    return np.frombuffer(data, np.uint8)


def numbered_tensors(layers):
    """The tensors of a 0.x variant."""
    return {str(number): blob(layer) for number, layer in enumerate(layers)}


def write_uqff(folder, tensors, residual=None, stem="quant", shards=1, **config):
    """With several shards, neighbouring tensors land in different ones."""
    for shard in range(shards):
        write_safetensors(folder / f"{stem}-{shard}.uqff", dict(list(tensors.items())[shard::shards]))
    write_safetensors(folder / "residual.safetensors", residual or {})
    write_json(folder / "config.json", {"model_type": "llama"} | config)
    return folder


def build(encoding, folder, rows, columns, rng):
    layer = MAKERS[encoding](rng, (rows, columns))
    return Built(write_uqff(folder, named_tensors({"layer": layer})), "layer.weight", encoding, layer.expected)


def build_legacy(encoding, folder, rows, columns, rng):
    layer = MAKERS[encoding](rng, (rows, columns))
    return Built(write_uqff(folder, numbered_tensors([layer])), "uqff.0.weight", encoding, layer.expected)


BUILDERS = {f"uqff-{encoding}": partial(build, encoding) for encoding in MAKERS} | {
    f"uqff-legacy-{encoding}": partial(build_legacy, encoding) for encoding in ("q4_k", "afq3", "hqq4")
}
