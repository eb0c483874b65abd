"""Symmetric integer weights, as Cellpose and trellis store them, and networks to infer layouts from."""

import contextlib
import functools
import json
import math
import operator
import re
from typing import NamedTuple

import numpy as np

from support.library import LibraryError, opened

MAPPINGS = ("twos", "half", "qmax")


class Quantized(NamedTuple):
    shape: tuple[int, ...]
    bits: int
    group: int
    tile: int
    q: np.ndarray  # int8, as a padded matrix
    scales: np.ndarray  # [padded rows, groups]

    @property
    def columns(self):
        return math.prod(self.shape[1:])

    def values(self):
        weights = self.q.reshape(*self.scales.shape, -1) * self.scales.astype(np.float32)[..., None]
        return weights.reshape(self.q.shape)[: self.shape[0], : self.columns].reshape(self.shape)


def padded_shape(shape, group, tile):
    return -(-shape[0] // tile) * tile, -(-math.prod(shape[1:]) // group) * group


def random_quantized(rng, shape, bits, group, tile, scale_dtype):
    """Valid codes with no structure, even in the padding. Their layout must be stated."""
    rows, columns = padded_shape(shape, group, tile)
    q = np.frombuffer(rng.bytes(rows * columns), np.int8).reshape(rows, columns) >> (8 - bits)
    np.maximum(q, 1 - 2 ** (bits - 1), out=q)
    return Quantized(shape, bits, group, tile, q, rng.uniform(0, 0.01, (rows, columns // group)).astype(scale_dtype))


def quantize(weights, bits, group, tile, scale_dtype):
    """Each group's largest weight becomes qmax, and padding is zero."""
    matrix, qmax = weights.reshape(len(weights), -1), 2 ** (bits - 1) - 1
    padded = np.zeros(padded_shape(weights.shape, group, tile), np.float32)
    padded[: len(matrix), : matrix.shape[1]] = matrix
    groups = padded.reshape(len(padded), -1, group)
    scales = (np.abs(groups).max(axis=2) / qmax).astype(scale_dtype)
    q = np.rint(groups / np.where(scales > 0, scales, 1).astype(np.float32)[..., None]).clip(-qmax, qmax)
    return Quantized(weights.shape, bits, group, tile, q.astype(np.int8).reshape(padded.shape), scales)


def pack_codes(q, bits, mapping, order):
    half, per_byte = 2 ** (bits - 1), 8 // bits
    codes = q.view(np.uint8) + np.uint8({"twos": 0, "half": half, "qmax": half - 1}[mapping])
    fields = np.pad(codes & np.uint8(2**bits - 1), (0, -len(q) % per_byte)).reshape(-1, per_byte)
    packed = np.zeros(len(fields), np.uint8)
    for index in range(per_byte):
        packed |= fields[:, index if order == "low" else -1 - index] << np.uint8(index * bits)
    return packed


def trained_matrix(rng, *shape, row_spread=0.3):
    """Heavy-tailed, with rows and columns that differ in size."""
    rows, columns = shape[0], math.prod(shape[1:])
    sizes = 0.02 * rng.lognormal(0, row_spread, (rows, 1)) * rng.lognormal(0, 0.2, columns)
    return (rng.laplace(size=(rows, columns)) * sizes).astype(np.float32).reshape(shape)


def trained_network(rng, width=136, hidden=776, is_linked=True):
    """By module name. If linked, a hidden unit's input and output weights grow together."""
    units = rng.lognormal(0, 0.6 * is_linked, hidden).astype(np.float32)
    return {
        "patch.proj": trained_matrix(rng, width, 3, 7, 7),
        "block.attn.out": trained_matrix(rng, width, width),
        "block.mlp.fc1": trained_matrix(rng, hidden, width) * units[:, None],
        "block.mlp.fc2": trained_matrix(rng, width, hidden) * units,
    }


def offered(message):
    """The layouts that a refusal lists."""
    return re.findall(r"layout=(\S+)", message.partition("still possible:")[2])


def verdicts(model):
    return {entry["layout"]: entry["verdict"] for entry in model.manifest["layouts"]}


def inferred(source):
    """The verdict on each layout, or nothing if the inference refuses."""
    try:
        with opened(source) as model:
            return verdicts(model)
    except LibraryError as error:
        assert "cannot infer" in str(error)
        return {}


@contextlib.contextmanager
def editing(file, path):
    """Gives the parent and the key of a JSON member such as "shards/0/file", and saves the file afterwards."""
    *steps, key = (int(step) if step.isdigit() else step for step in path.split("/"))
    value = json.loads(file.read_text())
    yield functools.reduce(operator.getitem, steps, value), key
    file.write_text(json.dumps(value, indent=2))
