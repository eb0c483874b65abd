"""GGUF files in the block types of ik_llama.cpp.

A decoder takes [blocks, bytes], and gives two factors for each weight: its part of the block's scale, and its code.
"""

from functools import partial

import numpy as np

from models import Built
from models.gguf import NAME
from support.gguf_file import Stored, write_gguf
from support.numbers import random_bytes

NL = np.int16([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
V2, V3 = np.int16([-31, -13, 1, 17]), np.int16([-63, -40, -23, -10, 1, 13, 28, 47])
V5 = np.int16([-126, -114, -103, -92, -83, -74, -65, -57, -50, -43, -36, -30, -24, -18, -12, -6, -1, 5, 11, 17, 23, 29,
               36, 43, 51, 59, 68, 77, 87, 97, 109, 121])  # fmt: skip
PAIRS = np.int16([2, 5, 10, 13, 15, 17, 21, 22, 24, 25, 26, 30, 34, 35, 37, 42, 43, 44, 45, 46, 51, 52, 53, 54, 55, 60,
                  62, 64, 66, 67, 72, 75])  # fmt: skip
j = np.arange(256)
h, g = j // 16, j // 32


def field(blocks, byte, bit, width):
    """`bit` may lead into later bytes, but no field crosses one."""
    return (blocks[:, byte + bit // 8] >> np.uint8(bit % 8) & 2**width - 1).astype(np.int16)


def two_bits(blocks, at):
    return field(blocks, at + j // 128 * 32 + j % 32, g % 4 * 2, 2)


def high_bit(blocks, at):
    return field(blocks, at + j % 32, g, 1)


def near_nibbles(blocks, at):
    return field(blocks, at + 16 * g + j % 16, h % 2 * 4, 4)


def far_nibbles(blocks, at):
    return field(blocks, at + j // 64 * 32 + j % 32, g % 2 * 4, 4)


def crossed_scale(blocks, at):
    return field(blocks, at + g % 4, g // 4 * 4, 4)


def six_bit_scale(b):
    return field(b, 8, 4 * h, 4) + 16 * field(b, 4, 2 * h, 2) - 32


def q6_0(b):
    i = j[:32]
    return 1, field(b, 10 + i % 16, i // 16 * 4, 4) + 16 * field(b, 2 + i % 8, i // 8 % 2 * 4 + i // 16 * 2, 2) - 32


def iq2_k(b):
    return field(b, 4, 4 * h, 4) - 8, V2[two_bits(b, 12)] + 5 * field(b, 2, h, 1)


def iq3_k(b):
    scale = (2 * field(b, 6, 4 * h, 4) + 1) * (1 - 2 * field(b, 4, h, 1))
    return scale, V3[two_bits(b, 14) + 4 * high_bit(b, 78)] + 4 * field(b, 2, h, 1)


def iq4_k(b):
    return six_bit_scale(b), NL[near_nibbles(b, 16)] + 4 * field(b, 2, h, 1)


def iq5_k(b):
    return six_bit_scale(b), V5[far_nibbles(b, 16) + 16 * high_bit(b, 144)] + 2 * field(b, 2, h, 1)


def iq6_k(b):
    q, terms = np.arange(64, dtype=np.float32), np.float32([6.2568, -0.11218, 0.0011972])
    cubic = -127 + q * (terms[0] + q * (terms[1] + q * terms[2]))
    return b.view(np.int8)[:, 4 + h], cubic[far_nibbles(b, 20) + 16 * two_bits(b, 148)] + field(b, 2, h, 1)


def iq2_ks(b):
    return field(b, 2, 4 * g, 4) + 16 * field(b, 1, g, 1) - 16, V2[two_bits(b, 6)] + 5 * field(b, 0, g, 1)


def iq3_ks(b):
    codes = V3[two_bits(b, 6) + 4 * high_bit(b, 70)] + 4 * field(b, 1, g, 1)
    return crossed_scale(b, 2) + 16 * field(b, 0, g, 1) - 16, codes


def iq4_ks(b):
    return 2 * field(b, g, 1, 7) - 127, NL[near_nibbles(b, 8)] + 4 * field(b, g, 0, 1)


def iq5_ks(b):
    return 2 * field(b, g, 1, 7) - 127, V5[far_nibbles(b, 8) + 16 * high_bit(b, 136)] + 2 * field(b, g, 0, 1)


def iq4_kss(b):
    words = b.view(np.uint16) & 0xFFFE
    return iq4_ks(np.hstack([np.packbits(b[:, ::2] & 1, 1, "little"), (words ^ words >> 1).view(np.uint8)]))


def iq2_kl(b):
    t = j % 32 // 2
    pair = PAIRS[field(b, 6 + j // 64 * 16 + t, g % 2 * 4, 4) + 16 * field(b, 70 + t, g, 1)]
    return crossed_scale(b, 2) + 16 * field(b, 0, 2 * g, 2) - 32, V3[np.where(j % 2, pair % 10, pair // 10)]


def generated(index, k):
    powers = np.uint32([pow(0xCBAC1FED, n + 1, 2**32) for n in range(8)])
    x = (index.astype(np.uint32) + 4096) * powers[k] & 0x3F3F3F3F
    return (x * np.uint32(0x01010101) >> 24).astype(np.int16) - 126


def iq1_kt(b):
    u = j // 8
    index = b[:, 8 + u] + 256 * field(b, 40 + u % 16, u // 16 * 4, 4) + 4096 * field(b, g, 4 + u % 4, 1)
    return NL[b[:, g] & 15], generated(index, j % 8)


def iq2_kt(b):
    return NL[crossed_scale(b, 0)], generated(b.view(np.uint16)[:, 2 + j // 8], j % 8)


def iq3_kt(b):
    magnitudes = np.abs(generated(b.view(np.uint16)[:, 2 + j // 8], j % 8)).astype(np.float32)
    return crossed_scale(b, 0), np.where(high_bit(b, 68), -magnitudes, magnitudes)


def iq4_kt(b):
    v, word = j // 4, b.view(np.uint32)[:, g]
    index = b[:, 32 + v] + 256 * field(b, 96 + v % 32, v // 32 * 4, 4) + 4096 * (word >> np.uint32(8 + v % 8 * 3) & 7)
    return field(b, 4 * g, 1, 7) - 64, generated(index + 32768 * (word & 1), j % 4)


# The id, the dtype of a row's scale, and a block's bytes. Without a row's scale a block begins with a half float.
TYPES = {
    q6_0: (133, None, 26), iq2_k: (137, None, 76), iq3_k: (138, None, 110), iq4_k: (139, None, 144),
    iq5_k: (140, None, 176), iq6_k: (141, None, 212), iq4_ks: (144, "f4", 136), iq2_ks: (145, "f2", 70),
    iq4_kss: (146, "f4", 128), iq5_ks: (152, "f4", 168), iq2_kt: (153, "f4", 68), iq3_kt: (154, "f4", 100),
    iq4_kt: (155, "f4", 128), iq3_ks: (156, "f2", 102), iq2_kl: (157, "f2", 86), iq1_kt: (158, "f4", 56),
}  # fmt: skip


def random_tensor(decode, shape, rng):
    """Random blocks, and a function that gives their values."""
    type_id, prefix, size = TYPES[decode]
    rows, across = int(np.prod(shape[:-1])), shape[-1] // (32 if decode is q6_0 else 256)
    blocks = random_bytes(rng, rows * across, size)
    scales = rng.normal(0, 0.001, (rows if prefix else len(blocks), 1)).astype(prefix or "f2")
    if prefix:
        data = np.hstack([scales.view(np.uint8), blocks.reshape(rows, -1)])
    else:
        data, blocks[:, :2] = blocks, scales.view(np.uint8)

    def expected():
        parts, codes = decode(blocks)
        return (np.repeat(scales.astype(np.float32), across if prefix else 1, 0) * parts * codes).reshape(shape)

    return Stored(type_id, shape, data), expected


def build(decode, folder, rows, columns, rng):
    tensor, expected = random_tensor(decode, (rows, columns), rng)
    return Built(write_gguf(folder / "model.gguf", {NAME: tensor}), NAME, decode.__name__, expected)


BUILDERS = {f"ik-{decode.__name__}": partial(build, decode) for decode in TYPES}
