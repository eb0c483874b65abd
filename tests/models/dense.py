"""Plain safetensors, in every float type."""

import functools

import numpy as np

from models import Built
from support.containers import Typed, write_model
from support.numbers import E4M3, E8M0, fp8_table, from_bf16, random_bytes

E5M2_SPECIALS = {0x7C: np.inf, 0xFC: -np.inf} | dict.fromkeys((0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF), np.nan)

# dtype: bytes, and from stored bytes to values
WIDENERS = {
    "F64": (8, lambda raw: raw.view("<f8").astype(np.float32)),
    "F32": (4, lambda raw: raw.view("<f4")),
    "F16": (2, lambda raw: raw.view("<f2").astype(np.float32)),
    "BF16": (2, lambda raw: from_bf16(raw.view("<u2"))),
    "F8_E4M3": (1, E4M3.take),
    "F8_E5M2": (1, fp8_table(2, 15, E5M2_SPECIALS).take),
    "F8_E4M3FNUZ": (1, fp8_table(3, 8, {0x80: np.nan}).take),
    "F8_E5M2FNUZ": (1, fp8_table(2, 16, {0x80: np.nan}).take),
    "F8_E8M0": (1, E8M0.take),
}


def build(dtype, folder, rows, columns, rng):
    width, widen = WIDENERS[dtype]
    raw = random_bytes(rng, rows, columns * width)
    if dtype == "F64":
        raw[:, 7::8] = raw[:, 7::8] & 0x8F | 0x30  # within reach of f32
    write_model(folder, {"weight": Typed(dtype, raw.view(f"<u{width}"))}, {"model_type": "dense"})
    return Built(folder, "weight", dtype.lower(), lambda: widen(raw))


BUILDERS = {f"dense-{dtype.lower()}": functools.partial(build, dtype) for dtype in WIDENERS}
