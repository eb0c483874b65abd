"""VPTQ: a writer of random layers, and the formula in numpy."""

import json
import math
from pathlib import Path

import numpy as np

from models import Built
from support.arrays import read_array
from support.containers import write_model
from support.numbers import random_bytes, stored_floats

LAYER = "model.layers.0.mlp.up_proj"


def random_layer(
    rng, name, rows, columns, *, v=8, entries=256, residuals=16, groups=1, outliers=0, outlier_v=4, outlier_entries=50,
    packed=True, perm=True, norm_dim=0, bias=False, floats="BF16", label=np.int16,
):  # fmt: skip
    """The config entry and the tensors of a layer. A `norm_dim` of None means no norm."""
    group_size, slabs = (columns - outliers) // groups, -(-rows // v)
    entry = {
        "in_features": columns,
        "out_features": rows,
        "vector_lens": [outlier_v if outliers else -1, v],
        "num_centroids": [outlier_entries if outliers else -1, entries],
        "num_res_centroids": [-1, residuals or -1],
        "group_num": groups,
        "group_size": group_size,
        "outlier_size": outliers,
        "enable_perm": perm,
        "enable_norm": norm_dim is not None,
        "norm_dim": norm_dim or 0,
        "is_indice_packed": packed,
        "bias": bias,
    }

    def uniform(low, high, *shape):
        return stored_floats(rng.uniform(low, high, shape), floats)[0]

    def indices(limit, *shape):
        return rng.integers(0, limit, shape, np.uint16).view(label)

    parts = {"centroids.weight": uniform(-2, 2, groups, entries * v)}
    if packed:
        words = -(-group_size * int(math.log2(entries * max(residuals, 1))) // 32)
        parts["indices"] = random_bytes(rng, groups, slabs, 4 * words).view(np.int32)
    else:
        parts["indices"] = indices(entries, groups, slabs, group_size)
    if residuals:
        parts["res_centroids.weight"] = uniform(-0.2, 0.2, groups, residuals * v)
    if residuals and not packed:
        parts["res_indices"] = indices(residuals, groups, slabs, group_size)
    if outliers:
        parts["outlier_centroids.weight"] = uniform(-8, 8, 1, outlier_entries * outlier_v)
        parts["outlier_indices"] = indices(outlier_entries, 1, -(-rows // outlier_v), outliers)
    if perm:
        places = rng.permutation(columns)
        parts["perm"] = places.astype(np.uint16).view(label) if packed else places.astype(np.int64)
    if norm_dim is not None:
        parts["weight_scale"] = uniform(0.01, 0.1, rows if norm_dim else columns)
        parts["weight_bias"] = uniform(-0.01, 0.01, rows if norm_dim else columns)
    if bias:
        parts["bias"] = uniform(-1, 1, rows)
    return entry, {f"{name}.{suffix}": part for suffix, part in parts.items()}


def config_for(entries):
    return {"quantization_config": {"quant_method": "vptq", "config_for_layers": entries}}


def unpack_codes(words, bits, count):
    words = np.pad(words.view(np.uint32), [(0, 0), (0, 0), (0, 1)]).astype(np.uint64)
    word, shift = np.divmod(np.arange(count) * bits, 32)
    pairs = words[..., word] | words[..., word + 1] << np.uint64(32)
    return (pairs >> shift.astype(np.uint64)).astype(np.int64) & (2**bits - 1)


def look_up(codebooks, indices, v, rows):
    """From indices [groups, slabs, columns] to a matrix [rows, groups * columns]."""
    groups, slabs, _ = indices.shape
    vectors = codebooks.astype(np.float32).reshape(groups, -1, v)[np.arange(groups)[:, None, None], indices]
    return vectors.transpose(1, 3, 0, 2).reshape(slabs * v, -1)[:rows]


def decode_with_numpy(folder, layer_name):
    """The f32 weight of a layer that has a full entry under its own name."""
    folder = Path(folder)
    config = json.loads((folder / "config.json").read_text())
    entry = (config.get("quant_config") or config["quantization_config"]["config_for_layers"])[layer_name]
    index = folder / "model.safetensors.index.json"
    shards = json.loads(index.read_text())["weight_map"] if index.exists() else {}

    def part(suffix):
        name = f"{layer_name}.{suffix}"
        return read_array(folder / shards.get(name, "model.safetensors"), name)

    rows, (outlier_v, v) = entry["out_features"], entry["vector_lens"]
    entries, residuals = entry["num_centroids"][1], max(entry["num_res_centroids"][1], 0)
    if entry["is_indice_packed"]:
        codes = unpack_codes(part("indices"), int(math.log2(entries * max(residuals, 1))), entry["group_size"])
        main, residual = codes & (entries - 1), codes >> int(math.log2(entries))
    else:
        main, residual = part("indices").view(np.uint16), part("res_indices").view(np.uint16) if residuals else None

    weight = look_up(part("centroids.weight"), main, v, rows)
    if residuals:
        weight = weight + look_up(part("res_centroids.weight"), residual, v, rows)
    if entry["outlier_size"]:
        outliers = look_up(part("outlier_centroids.weight"), part("outlier_indices").view(np.uint16), outlier_v, rows)
        weight = np.hstack([outliers, weight])
    if entry["enable_perm"]:
        perm = part("perm")
        weight = weight.take(np.argsort(perm.view(np.uint16) if perm.itemsize == 2 else perm), axis=1)
    if entry["enable_norm"]:
        shape = (-1, 1) if entry.get("norm_dim") else (1, -1)
        scale, shift = (part(suffix).astype(np.float32).reshape(shape) for suffix in ("weight_scale", "weight_bias"))
        weight = weight * scale + shift
    return weight


def builder(**settings):
    def build(folder, rows, columns, rng):
        entry, tensors = random_layer(rng, LAYER, rows, columns + settings.get("outliers", 0), **settings)
        write_model(folder, tensors, config_for({LAYER: entry}))
        return Built(folder, f"{LAYER}.weight", "vptq", lambda: decode_with_numpy(folder, LAYER))

    return build


BUILDERS = {
    "vptq": builder(entries=65536, residuals=256),
    "vptq-outliers-groups": builder(v=6, entries=4096, residuals=32, groups=4, outliers=21, floats="F16"),
    "vptq-v12-row-norm": builder(v=12, entries=4096, residuals=0, perm=False, norm_dim=1),
    "vptq-v16-32-bit-codes": builder(v=16, entries=65536, residuals=65536, norm_dim=None, floats="F16"),
    "vptq-unpacked": builder(entries=1000, residuals=100, groups=2, packed=False, floats="F32"),
}
