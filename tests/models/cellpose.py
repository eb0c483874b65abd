"""Cellpose-SAM WQuant."""

import functools
import hashlib

import numpy as np

from models import Built
from support.containers import write_json, write_safetensors
from support.symmetric import pack_codes, random_quantized


def replacement(name, weight):
    rows, padded = weight.q.shape
    state = {
        "bits": weight.bits,
        "qmax": 2 ** (weight.bits - 1) - 1,
        "original_shape": list(weight.shape),
        "rows": rows,
        "inner": weight.columns,
        "group_size": weight.group,
        "n_groups": padded // weight.group,
        "padded_inner": padded,
        "code_count": rows * padded,
    }
    kind = "linear" if len(weight.shape) == 2 else "conv2d"
    return {"activation_bits": None, "kind": kind, "name": name, "quant_state": state}


def stored_tensors(layers, mapping="qmax", order="low"):
    tensors = {}
    for name, weight in layers.items():
        tensors[f"{name}.codes"] = pack_codes(weight.q.ravel(), weight.bits, mapping, order)
        tensors[f"{name}.scales"] = weight.scales
    return tensors


def write_cellpose(folder, layers, tensors, manifest_name="config.json"):
    data = write_safetensors(folder / "model.safetensors", tensors).read_bytes()
    weights = {"file": "model.safetensors", "bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    manifest = {
        "schema_version": 1,
        "base_model": "cpsam_v2",
        "replacements": [replacement(name, weight) for name, weight in layers.items()],
        "weights": weights | {"tensor_count": len(tensors)},
    }
    write_json(folder / manifest_name, manifest)
    return folder


def build(bits, folder, rows, columns, rng):
    layers = {"fc": random_quantized(rng, (rows, columns), bits, columns if bits == 8 else 64, 1, np.float32)}
    write_cellpose(folder, layers, stored_tensors(layers))
    return Built(folder, "fc.weight", f"cellpose{bits}", layers["fc"].values, (f"layout={bits}:qmax:low",))


BUILDERS = {f"cellpose{bits}": functools.partial(build, bits) for bits in (8, 4, 2)}
