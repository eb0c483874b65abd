#!/usr/bin/python3
"""Writes a small Llama-shaped GGUF file, quantized to Q4_0 and Q8_0 from random weights that look like trained ones."""

from __future__ import annotations

import argparse
import itertools
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

F32, Q4_0, Q8_0 = 0, 2, 8
ALIGNMENT = 32
HEADS, KEY_VALUE_HEADS = 4, 2


def trained_looking(rng: np.random.Generator, rows: int, columns: int) -> NDArray[np.float32]:
    """Heavy tails, and rows and columns that differ in size."""
    spread = 0.02 * rng.lognormal(0, 0.3, (rows, 1)) * rng.lognormal(0, 0.2, columns)
    return np.asarray(rng.laplace(size=(rows, columns)) * spread, np.float32)


def quantize(weights: NDArray[np.float32], ggml_type: int) -> bytes:
    """A block is a half-float step and 32 codes. Q4_0 adds 8 to each, and pairs code j with code j + 16 in a byte."""
    blocks = weights.reshape(-1, 32)
    largest_code = 7 if ggml_type == Q4_0 else 127
    steps = (np.abs(blocks).max(axis=1, keepdims=True) / largest_code).astype("<f2")
    codes = np.rint(blocks / steps).clip(-largest_code, largest_code).astype(np.int8).view(np.uint8)
    if ggml_type == Q4_0:
        codes = (codes[:, :16] + 8) | (codes[:, 16:] + 8) << 4
    return np.hstack([steps.view(np.uint8), codes]).tobytes()


def plan(width: int, layers: int) -> Iterator[tuple[str, int, tuple[int, ...]]]:
    key_rows = width // HEADS * KEY_VALUE_HEADS
    yield "token_embd", Q8_0, (4 * width, width)
    yield "output_norm", F32, (width,)
    for layer in range(layers):
        for norm in ("attn_norm", "ffn_norm"):
            yield f"blk.{layer}.{norm}", F32, (width,)
        for name, rows in (("attn_q", width), ("attn_k", key_rows), ("attn_v", key_rows), ("attn_output", width)):
            yield f"blk.{layer}.{name}", Q4_0, (rows, width)
        for name in ("ffn_gate", "ffn_up"):
            yield f"blk.{layer}.{name}", Q4_0, (3 * width, width)
        yield f"blk.{layer}.ffn_down", Q8_0, (width, 3 * width)


def text(value: str) -> bytes:
    return struct.pack("<Q", len(value.encode())) + value.encode()


def strings(values: list[str]) -> bytes:
    return struct.pack("<IIQ", 9, 8, len(values)) + b"".join(map(text, values))


def tokenizer(size: int) -> list[bytes]:
    """Byte-level BPE: a token for each byte, then pairs of letters. A byte that does not print has a stand-in."""
    printing = [*range(33, 127), *range(161, 173), *range(174, 256)]
    singles = [chr(code) for code in [*printing, *range(256, 512 - len(printing))]]
    letters = [single for single in singles if single.isalpha()]
    pairs = list(itertools.islice(itertools.product(letters, repeat=2), size - len(singles)))
    return [
        text("tokenizer.ggml.model") + struct.pack("<I", 8) + text("gpt2"),
        text("tokenizer.ggml.pre") + struct.pack("<I", 8) + text("gpt-2"),
        text("tokenizer.ggml.tokens") + strings(singles + ["".join(pair) for pair in pairs]),
        text("tokenizer.ggml.token_type") + struct.pack(f"<IIQ{size}i", 9, 5, size, *[1] * size),
        text("tokenizer.ggml.merges") + strings([" ".join(pair) for pair in pairs]),
    ]


def metadata(width: int, layers: int) -> list[bytes]:
    counts = {
        "block_count": layers,
        "context_length": 2048,
        "embedding_length": width,
        "feed_forward_length": 3 * width,
        "attention.head_count": HEADS,
        "attention.head_count_kv": KEY_VALUE_HEADS,
    }
    return [
        text("general.architecture") + struct.pack("<I", 8) + text("llama"),
        text("llama.attention.layer_norm_rms_epsilon") + struct.pack("<If", 6, 1e-5),
        *(text(f"llama.{key}") + struct.pack("<II", 4, count) for key, count in counts.items()),
        *tokenizer(4 * width),
    ]


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % ALIGNMENT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--width", type=int, default=256, help="a multiple of 32, from 64")
    parser.add_argument("--layers", type=int, default=4)
    arguments = parser.parse_args()

    rng = np.random.default_rng(0)
    entries, data = [], b""
    for name, ggml_type, shape in plan(arguments.width, arguments.layers):
        fields = struct.pack(f"<I{len(shape)}QIQ", len(shape), *reversed(shape), ggml_type, len(data))
        entries.append(text(f"{name}.weight") + fields)
        if ggml_type == F32:
            data += padded(rng.normal(1, 0.1, shape).astype("<f4").tobytes())
        else:
            data += padded(quantize(trained_looking(rng, *shape), ggml_type))
    pairs = metadata(arguments.width, arguments.layers)
    header = b"GGUF" + struct.pack("<IQQ", 3, len(entries), len(pairs)) + b"".join(pairs + entries)
    arguments.path.parent.mkdir(parents=True, exist_ok=True)
    arguments.path.write_bytes(padded(header) + data)


if __name__ == "__main__":
    main()
