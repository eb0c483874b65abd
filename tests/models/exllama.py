"""EXL3 and EXL2: one layer of each, with no config to cut its padding by."""

from functools import cache, partial

import numpy as np

from models.hf import Layer, build, random_scales, random_words, round_up
from support.numbers import as_half, nibbles, random_bytes, unpack_bits

MULTIPLIERS = {"3inst": 89226354, "mcg": 0xCBAC1FED, "mul1": 0x83DCD12D}


@cache
def codebook(name):
    x = np.arange(65536, dtype=np.uint32) * np.uint32(MULTIPLIERS[name]) + np.uint32(64248484 * (name == "3inst"))
    if name == "mul1":
        return as_half((1024 + x.view(np.uint8).reshape(-1, 4).sum(1)) * (1774 / 2**18) - 1329 / 128)
    return as_half((x & 0x8FFF8FFF ^ 0x3B603B60).view(np.float16).reshape(-1, 2).astype(np.float32).sum(1))


def hadamard(size):
    return np.kron(np.float32([[1, 1], [1, -1]]), hadamard(size // 2)) if size > 1 else np.ones((1, 1), np.float32)


def random_signed_scales(rng, shape):
    return (rng.uniform(0.01, 0.2, shape) * rng.choice([-1, 1], shape)).astype(np.float16)


def exl3(rows, columns, rng, bits=4, marker="mcg"):
    rows, columns = round_up(rows, 128), round_up(columns, 128)
    trellis = random_bytes(rng, columns // 16, rows // 16, int(32 * bits)).view(np.int16)
    inputs, outputs = random_signed_scales(rng, columns), random_signed_scales(rng, rows)

    def expected():
        r, c = np.ogrid[:16, :16]
        position = 32 * (r % 8) + 8 * (c % 8 // 2) + 4 * (r // 8) + 2 * (c // 8) + c % 2
        first = (np.int64((position + 1) * bits) - 16) % int(256 * bits)
        words = trellis.view(np.uint32).astype(np.uint64)
        pairs = words << np.uint64(32) | np.roll(words, -1, -1)
        states = (pairs[..., first // 32] >> np.uint64(48 - first % 32)).astype(np.uint16)
        values = codebook(marker)[states].transpose(1, 2, 0, 3).reshape(-1, 128)
        mixed = hadamard(128) @ (values @ hadamard(128)).reshape(-1, 128, columns)
        return mixed.reshape(rows, columns) * (inputs.astype(np.float32) / 128) * outputs[:, None]

    parts = {".trellis": trellis, ".suh": inputs, ".svh": outputs}
    if marker != "3inst":
        parts[f".{marker}"] = np.array(MULTIPLIERS[marker], np.uint32).view(np.int32)
    return Layer(parts, {"quant_method": "exl3"}, "exl3", expected, tolerance=2e-6)


def exl3_embedding(rows, columns, rng, bits=4):
    groups = columns // 256
    words, signs = random_bytes(rng, rows, groups, 32 * bits), rng.choice(np.float16([-1, 1]), (groups, 256))
    scales = random_scales(rng, (rows, groups, 1), "F16")[0]
    trellis = np.concatenate([scales.view(np.uint8), words], -1).reshape(rows, -1).view(np.int16)

    def expected():
        symbols = unpack_bits(words, bits).astype(np.uint32)
        states = sum(np.roll(symbols, back, -1) << back * bits for back in range(-(-16 // bits))) & 0xFFFF
        return ((codebook("mul1")[states] * scales) @ hadamard(256) / 16 * signs).reshape(rows, columns)

    return Layer({".trellis": trellis, ".signs": signs}, {"quant_method": "exl3"}, "exl3", expected, tolerance=2e-6)


def exl2(rows, columns, rng, widths=(8, 6, 5, 4, 3, 2), group=32):
    """The groups share the widths equally."""
    rows, count = round_up(rows, 32), columns // group
    bits = np.array(widths)[np.arange(count) * len(widths) // count]
    ends = np.cumsum(bits * group // 32)
    starts = ends - bits * group // 32
    words, codes = random_words(rng, ends[-1], rows), random_words(rng, count, rows // 8)
    order, maxima = rng.permutation(columns).astype(np.int32), random_scales(rng, count, "F16")[0]

    def expected():
        scales = as_half((nibbles(codes) + np.float32(1)) ** 2 * as_half(maxima.astype(np.float32) / 256)[:, None])
        owner = order // group
        place, width = 32 * starts[owner] + order % group * bits[owner], bits[owner][:, None]
        stream = words.view(np.uint32).astype(np.uint64)
        pairs = stream | np.roll(stream, -1, 0) << np.uint64(32)
        fields = (pairs[place // 32] >> np.uint64(place % 32)[:, None]).astype(np.uint8) & np.uint8(2**width - 1)
        return as_half((fields - np.float32(2 ** (width - 1))) * scales[owner]).T

    groups = np.stack([bits, starts], 1).astype(np.int16).ravel()
    parts = {".q_weight": words, ".q_groups": groups, ".q_invperm": order, ".q_scale": codes, ".q_scale_max": maxima}
    return Layer(parts, {"quant_method": "exl2"}, "exl2", expected)


LAYERS = {
    "exl3": exl3,
    "exl3-3bit-3inst": partial(exl3, bits=3, marker="3inst"),
    "exl3-2.5bit-mul1": partial(exl3, bits=2.5, marker="mul1"),
    "exl3-embedding": exl3_embedding,
    "exl2": exl2,
}
BUILDERS = {label: partial(build, make_layer) for label, make_layer in LAYERS.items()}
