"""GPTQ, AWQ, compressed-tensors, FP8, bitsandbytes and gpt-oss: one layer of each, as its library stores it."""

import json
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from models import Built
from support.containers import Typed, write_model
from support.numbers import E2M1, E4M3, E8M0, pack_bits, random_bytes, stored_floats, unpack_bits

MODULE = "model.layers.0.mlp.up_proj"


class Layer(NamedTuple):
    parts: dict  # by what follows the module's name
    settings: dict
    encoding: str
    expected: Callable[[], np.ndarray]
    suffix: str = ".weight"
    metadata: dict | None = None  # of the safetensors header
    tolerance: float = 0

    @property
    def name(self):
        return MODULE + self.suffix

    def tensors(self, module=MODULE):
        return {module + suffix: part for suffix, part in self.parts.items()}

    def with_parts(self, changes):
        """None removes a part."""
        return self._replace(parts={key: part for key, part in (self.parts | changes).items() if part is not None})

    def with_settings(self, **changes):
        return self._replace(settings=self.settings | changes)

    def write(self, folder, others=None, module=MODULE, shards=1, **config):
        config = {"model_type": "llama", "quantization_config": self.settings} | config
        return write_model(folder, self.tensors(module) | (others or {}), config, shards, self.metadata)


def ceil_div(a, b):
    return -(-a // b)


def round_up(a, b):
    return ceil_div(a, b) * b


def random_words(rng, rows, columns):
    return random_bytes(rng, rows, 4 * columns).view(np.int32)


def random_scales(rng, shape, dtype):
    return stored_floats(rng.uniform(0.001, 0.02, shape), dtype)


def random_exponents(rng, shape):
    return rng.integers(115, 130, shape, np.uint8)


def random_e4m3(rng, *shape):
    codes = random_bytes(rng, *shape)
    codes[codes & 127 == 127] = 0
    return codes


def spread(values, block, shape):
    """A value for each block of the last two axes becomes one for each element."""
    return values[..., np.arange(shape[-2]) // block[0], :][..., np.arange(shape[-1]) // block[1]]


def column_groups(rng, columns, group, shuffled):
    groups = np.arange(columns, dtype=np.int32) // group
    return rng.permutation(groups) if shuffled else groups


def gptq(rows, columns, rng, bits=4, group=128, actorder=False, version="gptq", sym=False, dtype="F16"):
    g_idx = column_groups(rng, columns, group if group > 0 else columns, actorder)
    shape = (g_idx.max() + 1, rows)
    qweight, (scales, values) = random_words(rng, columns * bits // 32, rows), random_scales(rng, shape, dtype)
    zeros = np.full(shape, 2 ** (bits - 1)) if sym else rng.integers(0, 2**bits, shape)
    qzeros = pack_bits(zeros - (version == "gptq" and bits == 3), bits, 32).view(np.uint32)
    if version == "gptq" and bits != 3:
        qzeros = qzeros - np.uint32(0xFFFFFFFF // (2**bits - 1))
    return Layer(
        {".qweight": qweight, ".qzeros": qzeros.view(np.int32), ".scales": scales, ".g_idx": g_idx},
        {"quant_method": "gptq", "bits": bits, "group_size": group, "desc_act": actorder, "sym": sym}
        | {"checkpoint_format": version},
        f"gptq{bits}",
        lambda: (unpack_bits(qweight.T, bits) - zeros[g_idx].T).astype(np.float32) * values[g_idx].T,
    )


def awq(rows, columns, rng, group=128):
    words, groups = ceil_div(rows, 8), np.arange(columns) // group
    qweight, qzeros = random_words(rng, columns, words), random_words(rng, groups[-1] + 1, words)
    scales, values = random_scales(rng, (groups[-1] + 1, 8 * words), "F16")

    def unpack(packed):
        return (packed[..., None] >> np.array([0, 16, 4, 20, 8, 24, 12, 28]) & 15).reshape(len(packed), -1)

    return Layer(
        {".qweight": qweight, ".qzeros": qzeros, ".scales": scales},
        {"quant_method": "awq", "bits": 4, "group_size": group, "zero_point": True, "version": "gemm"},
        "awq4",
        lambda: ((unpack(qweight) - unpack(qzeros)[groups]).astype(np.float32) * values[groups]).T,
    )


def compressed_settings(form, shape, block, **weights):
    """`block` has None for a whole axis. Returns the settings, the block's size and the shape of the scales."""
    if block[0] == 1:
        weights |= {"strategy": "group", "group_size": block[1]} if block[1] else {"strategy": "channel"}
    else:
        weights |= {"strategy": "block", "block_structure": block} if block[0] else {"strategy": "tensor"}
    settings = {"quant_method": "compressed-tensors", "format": form, "version": "0.18.0"}
    settings["config_groups"] = {"group_0": {"targets": ["Linear"], "weights": weights}}
    block = [size or axis for size, axis in zip(block, shape, strict=True)]
    return settings, block, tuple(map(ceil_div, shape, block))


def whole_word_codes(words, bits):
    return (words[..., None] >> np.arange(32 // bits) * bits & 2**bits - 1).reshape(len(words), -1)


def packed_int(rows, columns, rng, bits=4, block=(1, 128), sym=True, actorder=False, whole_words=False):
    scheme = {"type": "int", "num_bits": bits, "symmetric": sym, "actorder": "group" if actorder else None}
    settings, block, grid = compressed_settings("pack-quantized", (rows, columns), block, **scheme)
    settings["version"] = "0.14.0.1" if whole_words else "0.18.0"
    unpack = partial(whole_word_codes if whole_words else unpack_bits, bits=bits)

    def words_for(count):
        return ceil_div(count, 32 // bits) if whole_words else ceil_div(count * bits, 32)

    packed, (scales, values) = random_words(rng, rows, words_for(columns)), random_scales(rng, grid, "BF16")
    zeros, g_idx = random_words(rng, words_for(grid[0]), grid[1]), column_groups(rng, columns, block[1], actorder)
    parts = {".weight_packed": packed, ".weight_scale": scales, ".weight_shape": np.array([rows, columns])}
    parts |= {} if sym else {".weight_zero_point": zeros}
    parts |= {".weight_g_idx": g_idx} if actorder else {}

    def expected():
        blocks = np.ix_(np.arange(rows) // block[0], g_idx)
        zero = 2 ** (bits - 1) if sym else unpack(zeros.T).T[blocks]
        return (unpack(packed)[:, :columns] - zero).astype(np.float32) * values[blocks]

    return Layer(parts, settings, f"int{bits}", expected)


def unpacked_int8(rows, columns, rng, block=(1, None), sym=True):
    settings, block, grid = compressed_settings("int-quantized", (rows, columns), block, type="int", symmetric=sym)
    codes, (scales, values) = random_bytes(rng, rows, columns).view(np.int8), random_scales(rng, grid, "F32")
    zeros = np.zeros(grid, np.int8) if sym else random_bytes(rng, *grid).view(np.int8)
    return Layer(
        {".weight": codes, ".weight_scale": scales} | ({} if sym else {".weight_zero_point": zeros}),
        settings,
        "int8",
        lambda: (codes.astype(np.float32) - spread(zeros, block, codes.shape)) * spread(values, block, codes.shape),
    )


def compressed_float(rows, columns, rng, encoding, block=(1, None)):
    form, bits, block = {
        "fp8": ("float-quantized", 8, block),
        "mxfp8": ("mxfp8-quantized", 8, (1, 32)),
        "mxfp4": ("mxfp4-pack-quantized", 4, (1, 32)),
        "nvfp4": ("nvfp4-pack-quantized", 4, (1, 16)),
    }[encoding]
    settings, block, grid = compressed_settings(form, (rows, columns), block, type="float", num_bits=bits)
    codes = random_e4m3(rng, rows, columns) if bits == 8 else random_bytes(rng, rows, columns // 2)
    parts = {".weight": Typed("F8_E4M3", codes)} if bits == 8 else {".weight_packed": codes}
    if encoding == "fp8":
        scales, values = random_scales(rng, grid, "BF16")
    elif encoding == "nvfp4":
        scales = Typed("F8_E4M3", rng.integers(40, 127, grid, np.uint8))
        parts[".weight_global_scale"] = np.float32([2345.6])
        values = E4M3[scales.array] / parts[".weight_global_scale"]
    else:
        scales = random_exponents(rng, grid)
        values = E8M0[scales]
    return Layer(
        parts | {".weight_scale": scales},
        settings,
        encoding,
        lambda: (E4M3[codes] if bits == 8 else E2M1[unpack_bits(codes, 4)]) * spread(values, block, (rows, columns)),
    )


def fp8(rows, columns, rng, block=(128, 128), experts=()):
    size = block or (rows, columns)
    codes = random_e4m3(rng, *experts, rows, columns)
    scales, values = random_scales(rng, (*experts, *map(ceil_div, (rows, columns), size)), "F32")
    suffix = "" if experts else ".weight"
    return Layer(
        {suffix: Typed("F8_E4M3", codes), f"{suffix}_scale_inv": scales},
        {"quant_method": "fp8", "weight_block_size": block},
        "fp8",
        lambda: E4M3[codes] * spread(values, size, codes.shape),
        suffix,
    )


def json_bytes(value):
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def bnb_4bit(rows, columns, rng, kind="nf4", blocksize=64, nested=None, **state):
    count, blocks = rows * columns, ceil_div(rows * columns, blocksize)
    codes, table = random_bytes(rng, ceil_div(count, 2), 1), rng.uniform(-1, 1, 16).astype(np.float32)
    scales = random_scales(rng, blocks, "F32")[0]
    parts = {".weight": codes, ".weight.quant_map": table, ".weight.absmax": scales}
    state = {"quant_type": kind, "blocksize": blocksize, "dtype": "bfloat16", "shape": [rows, columns]} | state
    if nested:
        inner, outer = random_bytes(rng, blocks), random_scales(rng, ceil_div(blocks, nested), "F32")[0]
        inner_table = rng.uniform(-1, 1, 256).astype(np.float32)
        parts |= {".weight.absmax": inner, ".weight.nested_absmax": outer, ".weight.nested_quant_map": inner_table}
        state = {"nested_blocksize": nested, "nested_dtype": "float32", "nested_offset": 0.0218835800886154} | state
        scales = inner_table[inner] * outer[np.arange(blocks) // nested] + np.float32(0.0218835800886154)

    def expected():
        nibbles = np.hstack([codes >> 4, codes & 15]).ravel()[:count]
        return (table[nibbles] * scales[np.arange(count) // blocksize]).reshape(rows, columns)

    parts[f".weight.quant_state.bitsandbytes__{kind}"] = json_bytes(state)
    return Layer(parts, {"quant_method": "bitsandbytes", "load_in_4bit": True}, kind, expected)


def llm_int8(rows, columns, rng):
    codes, scales = random_bytes(rng, rows, columns).view(np.int8), random_scales(rng, rows, "F32")[0]
    return Layer(
        {".weight": codes, ".SCB": scales, ".weight_format": np.array(0, np.uint8)},
        {"quant_method": "bitsandbytes", "load_in_8bit": True},
        "llm_int8",
        lambda: codes.astype(np.float32) * scales[:, None] * np.float32(1 / 127),
    )


def gpt_oss(rows, columns, rng, experts=2):
    """The experts share the rows."""
    shape = (experts, columns, ceil_div(rows, 32 * experts))
    blocks, scales = random_bytes(rng, *shape, 16), random_exponents(rng, shape)
    return Layer(
        {"_blocks": blocks, "_scales": scales},
        {"quant_method": "mxfp4"},
        "mxfp4",
        lambda: (E2M1[unpack_bits(blocks, 4)] * E8M0[scales][..., None]).reshape(experts, columns, -1).swapaxes(1, 2),
        "",
    )


LAYERS = {
    **{f"gptq{bits}": partial(gptq, bits=bits) for bits in (2, 3, 4, 8)},
    "gptq4-actorder": partial(gptq, actorder=True),
    "awq4": awq,
    **{f"compressed-int{bits}": partial(packed_int, bits=bits) for bits in range(1, 9)},
    "compressed-int3-whole-words": partial(packed_int, bits=3, sym=False, whole_words=True),
    "compressed-int4-asymmetric": partial(packed_int, sym=False),
    "compressed-int4-actorder": partial(packed_int, actorder=True),
    "compressed-int8-unpacked": unpacked_int8,
    **{f"compressed-{name}": partial(compressed_float, encoding=name) for name in ("fp8", "mxfp8", "mxfp4", "nvfp4")},
    "fp8-block": fp8,
    "bnb-nf4": bnb_4bit,
    "bnb-nf4-double": partial(bnb_4bit, nested=256),
    "bnb-fp4": partial(bnb_4bit, kind="fp4"),
    "bnb-llm_int8": llm_int8,
    "gpt-oss-mxfp4": gpt_oss,
}


def build(make_layer, folder, rows, columns, rng):
    layer = make_layer(rows, columns, rng)
    return Built(layer.write(folder), layer.name, layer.encoding, layer.expected, tolerance=layer.tolerance)


BUILDERS = {label: partial(build, make_layer) for label, make_layer in LAYERS.items()}
