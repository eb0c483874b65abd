"""Nunchaku's 4-bit layers and modulation layers, and single files of them."""

import json
from functools import partial
from typing import NamedTuple

import numpy as np

from models import Built
from models.hf import random_scales, round_up
from models.more_hf import gemv_fast_codes
from models.vendors import in_groups
from support.containers import Typed, write_safetensors
from support.numbers import E2M1, E4M3, random_bytes, signed_nibbles, stored_floats


def shuffled(i):
    """Where element i of a vector is stored."""
    return i // 16 * 16 + i % 8 // 2 * 4 + i % 16 // 8 * 2 + i % 2


def in_fragment(a, b):
    return a % 8 * 32 + b % 8 // 2 * 8 + a % 16 // 8 * 4 + b % 16 // 8 * 2 + b % 2


class Linear:
    def __init__(self, rows, columns, rng, nvfp4=False, rank=32):
        self.rows, self.columns, self.rank, self.nvfp4 = round_up(rows, 128), round_up(columns, 128), rank, nvfp4
        rows, columns = self.rows, self.columns
        floats = {"smooth": rng.uniform(0.5, 2, columns), "bias": rng.normal(size=rows)}
        floats |= {"lora_down": rng.normal(0, 0.1, (columns, rank)), "lora_up": rng.normal(0, 0.1, (rows, rank))}
        if nvfp4:
            floats |= {"wcscales": rng.uniform(0.5, 2, rows), "wtscale": [0.003]}
        else:
            floats["wscales"] = rng.uniform(0.001, 0.02, (columns // 64, rows))
        both = {name: stored_floats(values, "BF16") for name, values in floats.items()}
        self.parts = {name: stored for name, (stored, _) in both.items()}
        self.flat = {name: values.ravel() for name, (_, values) in both.items()}
        self.parts["qweight"] = random_bytes(rng, rows, columns // 2).view(np.int8)
        if nvfp4:
            self.parts["wscales"] = Typed("F8_E4M3", rng.integers(40, 80, (columns // 16, rows), np.uint8))

    def residual(self):
        flat, across = self.flat, self.columns // 64
        r, c = np.arange(self.rows, dtype=np.int32)[:, None], np.arange(self.columns, dtype=np.int32)
        row_word = r // 128 * 1024 * across + r % 128 // 16 * 128 + r % 8 * 16 + r % 16 // 8 * 2
        word = row_word + (c // 64 * 1024 + c % 32 // 8 * 4 + c % 64 // 32)
        codes = self.parts["qweight"].view(np.int32).ravel()[word] >> c % 8 * 4 & 15
        g = c[:: 16 if self.nvfp4 else 64]
        tile = r // 128 * across + g // 64
        if self.nvfp4:
            place = 512 * tile + r % 8 * 64 + r % 32 // 8 * 16 + r % 128 // 32 * 4 + g % 64 // 16
            values = E2M1[codes] * in_groups(E4M3[self.parts["wscales"].array.ravel()[place]], self.columns)
            values = values * flat["wtscale"] * flat["wcscales"][shuffled(r)]
        else:
            values = signed_nibbles(codes) * in_groups(flat["wscales"][128 * tile + shuffled(r % 128)], self.columns)
        return values / flat["smooth"][shuffled(c)]

    def weight(self):
        r, k, c, tiles = np.arange(self.rows)[:, None], np.arange(self.rank), np.arange(self.columns), self.rank // 16
        up = self.flat["lora_up"][256 * (r // 16 * tiles + k // 16) + in_fragment(r, k)]
        down = self.flat["lora_down"][256 * (c // 16 * tiles + k[:, None] // 16) + in_fragment(k[:, None], c)]
        return self.residual() + up @ down

    def bias(self, shifted=False):
        bias = self.flat["bias"][shuffled(np.arange(self.rows))]
        return bias + 0.171875 * self.residual().sum(1, np.float64) if shifted else bias


class Modulation(NamedTuple):
    parts: dict
    weight: np.ndarray
    bias: np.ndarray


def modulation(rows, columns, rng, count):
    """Its outputs are `count` interleaved parts."""
    words, bias = random_bytes(rng, rows // 4, 2 * columns).view(np.int16), np.float16(rng.normal(size=rows))
    (stored, scales), (stored_zeros, zeros) = (random_scales(rng, (columns // 64, rows), "BF16") for _ in range(2))
    weight = gemv_fast_codes(words) * in_groups(scales.T, columns) + in_groups(zeros.T, columns)
    part, within = np.divmod(np.arange(rows), rows // count)
    order = count * within + part
    parts = {"qweight": words.view(np.int32), "wscales": stored, "wzeros": stored_zeros, "bias": bias}
    return Modulation(parts, weight[order], np.float32(bias[order]) - np.isin(part, (1, count - 2)))


def write(path, modules, class_name="FluxTransformer2DModel"):
    tensors = {f"{module}.{name}": part for module, layer in modules.items() for name, part in layer.parts.items()}
    metadata = {"config": {"_class_name": class_name}, "quantization_config": {"method": "svdquant"}}
    return write_safetensors(path, tensors, {key: json.dumps(value) for key, value in metadata.items()})


def build(precision, folder, rows, columns, rng):
    layer = Linear(rows, columns, rng, precision == "nvfp4")
    path = write(folder / "svdq.safetensors", {"transformer_blocks.0.mlp_fc1": layer})
    name = "transformer_blocks.0.ff.net.0.proj.weight"
    return Built(path, name, f"nunchaku_{precision}", layer.weight, tolerance=2e-6)


BUILDERS = {f"nunchaku-{precision}": partial(build, precision) for precision in ("int4", "nvfp4")}
