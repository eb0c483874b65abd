"""SVDQuant: a writer of random layers, and the formula in numpy."""

import json
from pathlib import Path

import numpy as np

from models import Built
from support.arrays import read_array
from support.containers import write_json, write_safetensors
from support.numbers import random_bytes, stored_floats

LAYER = "transformer_blocks.0.attn.to_out.0"
CONFIG_FILE, WEIGHTS_FILE = "svdquant_config.json", "transformer_svdquant.safetensors"
TOLERANCE = 2e-6  # numpy sums in another order


def key_of(name):
    return name.replace(".", "__")


def random_layer(rng, name, rows, columns, *, rank=4, group=16, bias=False, floats="BF16", scales="F16"):
    """The config entry and the tensors of a layer."""
    groups = -(-columns // group)

    def uniform(dtype, low, high, *shape):
        return stored_floats(rng.uniform(low, high, shape), dtype)[0]

    parts = {
        "qweight_packed": random_bytes(rng, rows, -(-groups * group // 2)),
        "weight_scales": uniform(scales, 0.001, 0.01, rows, groups),
        "smooth_scale": uniform(floats, 0.25, 4, columns),
        "l1": uniform(floats, -0.1, 0.1, rows, rank),
        "l2": uniform(floats, -0.1, 0.1, rank, columns),
    }
    if bias:
        parts["bias"] = uniform(floats, -1, 1, rows)
    entry = {"shape": [rows, columns], "group_size": group, "rank": rank}
    return entry, {f"{key_of(name)}.{suffix}": part for suffix, part in parts.items()}


def config_for(entries):
    return {"format": "krea2-svdquant-transformer-v1", "base_model": "acme/base", "weight_bits": 4, "layers": entries}


def write_overlay(folder, tensors, config):
    write_json(folder / CONFIG_FILE, config)
    write_safetensors(folder / WEIGHTS_FILE, tensors)
    return folder


def decode_with_numpy(folder, layer_name):
    """The f32 weight of a layer."""
    config = json.loads((Path(folder) / CONFIG_FILE).read_text())
    entry = config["layers"][layer_name]
    (rows, columns), group = entry["shape"], entry.get("group_size", config.get("group_size", 128))

    def part(suffix, dtype=np.float32):
        return read_array(Path(folder) / WEIGHTS_FILE, f"{key_of(layer_name)}.{suffix}").astype(dtype, copy=False)

    packed, scales = part("qweight_packed", np.uint8), part("weight_scales")
    nibbles = np.stack([packed & 15, packed >> 4], axis=-1).reshape(rows, -1)[:, : scales.shape[1] * group]
    residual = (nibbles.astype(np.float32) - 8).reshape(rows, -1, group) * scales[..., None]
    return (residual.reshape(rows, -1)[:, :columns] + part("l1") @ part("l2")) / part("smooth_scale")


def builder(extra_columns=0, **settings):
    def build(folder, rows, columns, rng):
        entry, tensors = random_layer(rng, LAYER, rows, columns + extra_columns, **settings)
        write_overlay(folder, tensors, config_for({LAYER: entry}))
        return Built(
            folder, f"{LAYER}.weight", "svdquant4", lambda: decode_with_numpy(folder, LAYER), tolerance=TOLERANCE
        )

    return build


BUILDERS = {
    "svdquant": builder(rank=64, group=128),
    "svdquant-odd-groups-padding": builder(extra_columns=3, rank=5, group=15, floats="F32"),
}
