"""Number formats in numpy, written from their definitions."""

import numpy as np

from support.containers import Typed

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)


def fp8_table(mantissa_bits, bias, special):
    """The 256 values of a one-byte float. `special` maps the bytes that are NaN or infinite."""
    byte = np.arange(256)
    exponent, mantissa = (byte & 127) >> mantissa_bits, byte % 2**mantissa_bits / 2**mantissa_bits
    magnitude = np.where(exponent == 0, mantissa * 2.0 ** (1 - bias), (1 + mantissa) * 2.0 ** (exponent - bias))
    table = np.where(byte < 128, magnitude, -magnitude).astype(np.float32)
    table[list(special)] = list(special.values())
    return table


E4M3 = fp8_table(3, 7, {0x7F: np.nan, 0xFF: np.nan})
E8M0 = np.append(2.0 ** np.arange(-127, 128), np.nan).astype(np.float32)


def to_bf16(values):
    """The bits of the nearest bf16, ties to even."""
    values = np.asarray(values, np.float32)
    bits = values.reshape(-1).view(np.uint32)
    # The sum overflows only for a NaN.
    rounded = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)
    return np.where(np.isnan(values), np.uint16(0x7FC0), rounded.reshape(values.shape))


def from_bf16(bits):
    return (bits.astype(np.uint32) << np.uint32(16)).view(np.float32)


def stored_floats(values, dtype):
    """Rounds to "F16", "BF16" or "F32". Returns what to store, and the f32 values that it holds."""
    if dtype == "BF16":
        return Typed("BF16", to_bf16(values)), from_bf16(to_bf16(values))
    stored = np.asarray(values).astype({"F16": np.float16, "F32": np.float32}[dtype])
    return stored, stored.astype(np.float32)


def random_bytes(rng, *shape):
    return np.frombuffer(rng.bytes(int(np.prod(shape))), np.uint8).reshape(shape).copy()


def unpack_bits(packed, bits):
    """The codes of the bit stream along the last axis, lowest bit first. Spare bits at the end are dropped."""
    stream = np.unpackbits(np.ascontiguousarray(packed).view(np.uint8), axis=-1, bitorder="little")
    fields = stream[..., : stream.shape[-1] // bits * bits].reshape(*stream.shape[:-1], -1, bits)
    codes = np.zeros(fields.shape[:-1], np.min_scalar_type(2**bits - 1))
    for bit in reversed(range(bits)):
        codes += codes
        codes += fields[..., bit]
    return codes.astype(np.int64)


def pack_bits(codes, bits, pad_to_bits=8):
    """The inverse of unpack_bits, as bytes, with each stream padded with zeros."""
    fields = (np.asarray(codes, np.int64)[..., None] >> np.arange(bits) & 1).astype(np.uint8)
    stream = fields.reshape(*fields.shape[:-2], -1)
    padding = [(0, 0)] * (stream.ndim - 1) + [(0, -stream.shape[-1] % pad_to_bits)]
    return np.packbits(np.pad(stream, padding), axis=-1, bitorder="little")


def nibbles(packed, high_first=False):
    """Two codes for each byte of the last axis."""
    packed = np.ascontiguousarray(packed).view(np.uint8)
    halves = [packed & 15, packed >> 4]
    return np.stack(halves[::-1] if high_first else halves, -1).reshape(*packed.shape[:-1], -1)


def signed_nibbles(codes):
    return (codes.astype(np.int8) ^ 8) - 8


def as_half(values):
    return values.astype(np.float16).astype(np.float32)
