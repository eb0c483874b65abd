"""The block types of ggml in numpy. Each formula takes blocks as rows of bytes and gives rows of weights."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from support.numbers import E2M1, E4M3, random_bytes, unpack_bits


class BlockType(NamedTuple):
    id: int
    weights: int
    size: int


TYPES = {name: BlockType(*row) for name, row in {
    "q4_0": (2, 32, 18), "q4_1": (3, 32, 20), "q5_0": (6, 32, 22), "q5_1": (7, 32, 24),
    "q8_0": (8, 32, 34), "q8_1": (9, 32, 36),
    "q2_k": (10, 256, 84), "q3_k": (11, 256, 110), "q4_k": (12, 256, 144), "q5_k": (13, 256, 176),
    "q6_k": (14, 256, 210), "q8_k": (15, 256, 292),
    "iq2_xxs": (16, 256, 66), "iq2_xs": (17, 256, 74), "iq3_xxs": (18, 256, 98), "iq1_s": (19, 256, 50),
    "iq4_nl": (20, 32, 18), "iq3_s": (21, 256, 110), "iq2_s": (22, 256, 82), "iq4_xs": (23, 256, 136),
    "iq1_m": (29, 256, 56), "tq1_0": (34, 256, 54), "tq2_0": (35, 256, 66),
    "mxfp4": (39, 32, 17), "nvfp4": (40, 64, 36), "q1_0": (41, 128, 18), "q2_0": (42, 64, 18),
    "pq2_0": (142, 128, 34), "ptq1_0": (143, 128, 28),
}.items()}  # fmt: skip

# Where the half floats are, if not just at byte 0.
HALVES = {
    "q4_1": (0, 2), "q5_1": (0, 2), "q8_1": (0, 2), "q4_k": (0, 2), "q5_k": (0, 2), "q2_k": (80, 82),
    "q3_k": (108,), "q6_k": (208,), "tq1_0": (52,), "tq2_0": (64,), "ptq1_0": (26,),
}  # fmt: skip
# For other scales: the bytes that set their size, the bits to keep in each and the bits to set.
OTHER_SCALES = {
    "q8_k": ([3], 0x80, 0x3A),
    "iq1_m": ([55], 0x8F, 0x10),
    "mxfp4": ([0], 0x07, 0x78),
    "nvfp4": ([0, 1, 2, 3], 0x1F, 0),
}

IQ4 = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
DOUBLED_FP4 = (2 * E2M1).astype(int)


def random_blocks(name, count, rng):
    """Random bytes of shape [count, size], but for scales that are small and finite."""
    blocks = random_bytes(rng, count, TYPES[name].size)
    columns, kept, forced = OTHER_SCALES.get(name) or ([at + 1 for at in HALVES.get(name, (0,))], 0x87, 0x10)
    blocks[:, columns] = blocks[:, columns] & kept | forced
    return blocks


@functools.cache
def grid(name):
    sections = [section.split() for section in Path(__file__).with_name("iq_grids.txt").read_text().split("\n\n")]
    _, levels, *entries = next(section for section in sections if section[0] == name)
    return np.array(levels.split(","), np.float32)[[list(map(int, entry)) for entry in entries]]


def flat(array):
    return array.reshape(len(array), -1)


def typed(part, dtype):
    return np.ascontiguousarray(part).view(dtype)


def half(blocks, at):
    return typed(blocks[:, at : at + 2], "<f2").astype(np.float32)


def plane(part, bits, width):
    """Each run of `width` bytes gives its lowest fields, then the ones above."""
    runs = part.reshape(len(part), -1, 1, width).astype(np.int16)
    return flat(runs >> np.arange(0, 8, bits, dtype=np.int16)[:, None] & (1 << bits) - 1)


def product(*factors):
    """In f32, from left to right. A factor with fewer columns applies to runs of weights."""
    columns = max(factor.shape[1] for factor in factors)
    return functools.reduce(np.multiply, (f.astype(np.float32).repeat(columns // f.shape[1], 1) for f in factors))


def five_bits(part):
    return 16 * plane(part[:, :4], 1, 1) + plane(part[:, 4:], 4, 16)


def nvfp4(b):
    scales = np.abs(E4M3)
    scales[[0x7F, 0xFF]] = 0, 480
    return product(DOUBLED_FP4[plane(b[:, 4:], 4, 8)], scales[b[:, :4]] / 2)


def q2_k(b):
    offsets = product(half(b, 82), b[:, :16] >> 4).repeat(16, 1)
    return product(half(b, 80), b[:, :16] & 15, plane(b[:, 16:80], 2, 32)) - offsets


def q3_k(b):
    scales = plane(b[:, 96:104], 4, 8) + 16 * plane(b[:, 104:108], 2, 4) - 32
    return product(half(b, 108), scales, plane(b[:, 32:96], 2, 32) + 4 * plane(b[:, :32], 1, 32) - 4)


def six_bit_scaled(b, codes):
    first, second, rest = b[:, 4:8], b[:, 8:12], b[:, 12:16]
    scales = np.hstack([first & 63, rest & 15 | first >> 6 << 4])
    offsets = np.hstack([second & 63, rest >> 4 | second >> 6 << 4])
    return product(half(b, 0), scales, codes) - product(half(b, 2), offsets).repeat(32, 1)


def q6_k(b):
    codes = plane(b[:, :128], 4, 64) + 16 * plane(b[:, 128:192], 2, 32) - 32
    return product(half(b, 208), typed(b[:, 192:208], "i1"), codes)


def ternary(b, *ends):
    """`ends` are those of the three parts, which the scale follows."""
    parts = zip(np.hsplit(b, ends), (5, 5, 4), strict=False)
    digits = [part.astype(int) * 3**n % 256 * 3 >> 8 for part, count in parts for n in range(count)]
    return product(np.hstack(digits) - 1, half(b, ends[-1]))


def iq4_xs(b):
    scales = plane(b[:, 4:8], 4, 1) + 16 * plane(b[:, 2:4], 2, 1) - 32
    return product(half(b, 0), scales, IQ4[plane(b[:, 8:], 4, 16)])


def signed_grid(b, name, unit, scales, indices, signs):
    """Seven signs to a vector imply the eighth."""
    if signs.ndim == 3:
        signs = np.concatenate([signs, signs.sum(2, keepdims=True) & 1], 2)
    magnitudes = product(half(b, 0), (2 * scales + 1) * unit, flat(grid(name)[indices]))
    return np.where(flat(signs), -magnitudes, magnitudes)


def extra_small(b, name, unit, indices, words):
    """`words` has four bytes for each 32 weights: 28 signs, then the scale."""
    signs = plane(flat(words), 1, 1).reshape(len(b), 8, 32)[..., :28].reshape(len(b), 32, 7)
    return signed_grid(b, name, unit, words[..., 3] >> 4, indices, signs)


def iq2_xxs(b):
    groups = b[:, 2:].reshape(-1, 8, 8)
    return extra_small(b, "iq2_xxs", 1 / 8, flat(groups[..., :4]), groups[..., 4:])


def iq2_xs(b):
    signs = plane(b[:, 2:66], 1, 1).reshape(-1, 32, 16)[..., 9:]
    return signed_grid(b, "iq2_xs", 1 / 8, plane(b[:, 66:], 4, 1), typed(b[:, 2:66], "<u2") & 511, signs)


def iq2_s(b):
    indices = b[:, 2:34] + 256 * plane(b[:, 66:74], 2, 1)
    return signed_grid(b, "iq2_s", 1 / 8, plane(b[:, 74:], 4, 1), indices, plane(b[:, 34:66], 1, 1))


def iq3_s(b):
    indices = b[:, 2:66] + 256 * plane(b[:, 66:74], 1, 1)
    return signed_grid(b, "iq3_s", 1, plane(b[:, 106:], 4, 1), indices, plane(b[:, 74:106], 1, 1))


def iq1(d, scales, indices, is_down):
    deltas = np.where(is_down, -0.125, 0.125).repeat(256 // is_down.shape[1], 1)
    return product(d, 2 * scales + 1, flat(grid("iq1")[indices]) + deltas)


def iq1_s(b):
    fields = unpack_bits(b[:, 34:].reshape(-1, 8, 2), 3)
    return iq1(half(b, 0), fields[..., 4], b[:, 2:34] + 256 * flat(fields[..., :4]), b[:, 35::2] >> 7)


def iq1_m(b):
    high, scales = plane(b[:, 32:48], 4, 1), flat(unpack_bits(b[:, 48:].reshape(-1, 4, 2), 3)[..., :4])
    d = half(b[:, 49::4] >> 4 | b[:, 51::4] & 0xF0, 0)
    return iq1(d, scales, b[:, :32] + 256 * (high & 7), high >> 3)


FORMULAS = {
    "q4_0": lambda b: product(plane(b[:, 2:], 4, 16) - 8, half(b, 0)),
    "q4_1": lambda b: product(plane(b[:, 4:], 4, 16), half(b, 0)) + half(b, 2),
    "q5_0": lambda b: product(five_bits(b[:, 2:]) - 16, half(b, 0)),
    "q5_1": lambda b: product(five_bits(b[:, 4:]), half(b, 0)) + half(b, 2),
    "q8_0": lambda b: product(typed(b[:, 2:], "i1"), half(b, 0)),
    "q8_1": lambda b: product(typed(b[:, 4:], "i1"), half(b, 0)),
    "q1_0": lambda b: np.where(plane(b[:, 2:], 1, 1), half(b, 0), -half(b, 0)),
    "q2_0": lambda b: product(plane(b[:, 2:], 2, 1) - 1, half(b, 0)),
    "pq2_0": lambda b: product(plane(b[:, 2:], 2, 1) - 1, half(b, 0)),
    "tq1_0": lambda b: ternary(b, 32, 48, 52),
    "ptq1_0": lambda b: ternary(b, 16, 24, 26),
    "q4_k": lambda b: six_bit_scaled(b, plane(b[:, 16:], 4, 32)),
    "q5_k": lambda b: six_bit_scaled(b, plane(b[:, 48:], 4, 32) + 16 * plane(b[:, 16:48], 1, 32)),
    "q8_k": lambda b: product(typed(b[:, :4], "<f4"), typed(b[:, 4:260], "i1")),
    "tq2_0": lambda b: product(plane(b[:, :64], 2, 32) - 1, half(b, 64)),
    "mxfp4": lambda b: product(DOUBLED_FP4[plane(b[:, 1:], 4, 16)], 2.0 ** (b[:, :1].astype(int) - 128)),
    "iq4_nl": lambda b: product(half(b, 0), IQ4[plane(b[:, 2:], 4, 16)]),
    "iq3_xxs": lambda b: extra_small(b, "iq3_xxs", 1 / 4, b[:, 2:66], b[:, 66:].reshape(-1, 8, 4)),
    **{f.__name__: f for f in (nvfp4, q2_k, q3_k, q6_k, iq4_xs, iq2_xxs, iq2_xs, iq2_s, iq3_s, iq1_s, iq1_m)},
}


def dequantize(name, blocks):
    """The weights of any array of whole blocks, as flat f32."""
    blocks = np.asarray(blocks, np.uint8).reshape(-1, TYPES[name].size)
    weights, batch = np.empty((len(blocks), TYPES[name].weights), np.float32), 4096
    with np.errstate(all="ignore"):
        for start in range(0, len(blocks), batch):
            weights[start : start + batch] = FORMULAS[name](blocks[start : start + batch])
    return weights.ravel()
