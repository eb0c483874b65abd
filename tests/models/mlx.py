"""MLX models. UQFF's AFQ and MXFP4 layers have the same bits."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from models import Built
from support.containers import write_model
from support.numbers import E2M1, E4M3, E8M0, random_bytes, stored_floats, unpack_bits
from support.rotations import TOLERANCE, mix, random_signs

AFFINE_BITS = (2, 3, 4, 5, 6, 8)
# mode: bits, group size, the values of a code, the values of a scale
FLOAT_MODES = {"mxfp4": (4, 32, E2M1, E8M0), "mxfp8": (8, 32, E4M3, E8M0), "nvfp4": (4, 16, E2M1, E4M3)}


class Module(NamedTuple):
    parts: dict  # by the last word of their names
    settings: dict
    expected: Callable[[], np.ndarray]

    def named(self, path):
        return {f"{path}.{part}": array for part, array in self.parts.items()}


def random_words(rng, shape, bits):
    return random_bytes(rng, *shape[:-1], shape[-1] * bits // 8).view(np.uint32)


def affine(rng, shape, bits=4, group=64, dtype="BF16"):
    words, groups = random_words(rng, shape, bits), (*shape[:-1], shape[-1] // group)
    (scales, scale_values), (biases, bias_values) = (stored_floats(rng.normal(0, 0.01, groups), dtype) for _ in "sb")

    def expected():
        codes = unpack_bits(words, bits).astype(np.float32)
        return codes * scale_values.repeat(group, -1) + bias_values.repeat(group, -1)

    return Module({"weight": words, "scales": scales, "biases": biases}, {"group_size": group, "bits": bits}, expected)


def float_mode(rng, shape, mode):
    bits, group, code_values, scale_values = FLOAT_MODES[mode]
    words = random_words(rng, shape, bits)
    scales = rng.integers(112, 127, (*shape[:-1], shape[-1] // group), np.uint8)
    return Module(
        {"weight": words, "scales": scales},
        {"group_size": group, "bits": bits, "mode": mode},
        lambda: code_values[unpack_bits(words, bits)] * scale_values[scales].repeat(group, -1),
    )


def rotated(rng, shape, run):
    """A module of one of PrismML's packs."""
    module, signs = affine(rng, shape, bits=2, group=128, dtype="F16"), np.float32(random_signs(rng, shape[-1]))
    parts = module.parts | {"signs": signs}
    return Module(parts, module.settings, lambda: np.float32(mix(module.expected(), run) * signs))


def write_mlx(folder, tensors, settings, shards=1, **config):
    config = {"model_type": "llama", "quantization": settings, "quantization_config": settings} | config
    return write_model(folder, tensors, config, shards)


def build(make, encoding, folder, rows, columns, rng):
    module = make(rng, (rows, columns))
    return Built(write_mlx(folder, module.named("layer"), module.settings), "layer.weight", encoding, module.expected)


def write_prism(folder, tensors, modules):
    return write_mlx(
        folder, tensors, {"bits": 2, "group_size": 128}, model_type="prism_hadamard_qwen35", modules=modules
    )


def build_prism(folder, rows, columns, rng):
    run = math.gcd(columns, 1024)
    module = rotated(rng, (rows, columns), run)
    source = write_prism(folder, module.named("layer"), [{"path": "layer", "block": run}])
    return Built(source, "layer.weight", "afq2", module.expected, tolerance=TOLERANCE)


BUILDERS = {f"mlx-afq{bits}": partial(build, partial(affine, bits=bits), f"afq{bits}") for bits in AFFINE_BITS} | {
    f"mlx-{mode}": partial(build, partial(float_mode, mode=mode), mode) for mode in FLOAT_MODES
}
BUILDERS["mlx-prism"] = build_prism
