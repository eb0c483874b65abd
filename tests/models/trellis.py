"""trellis-webgpu-pack in every candidate layout."""

import functools
import hashlib
from typing import NamedTuple

import numpy as np

from models import Built
from support.containers import write_json
from support.symmetric import pack_codes, random_quantized


class Layout(NamedTuple):
    bits: int = 8
    mapping: str = "twos"
    data: str = "tile-4"
    scales: str = "tile"
    order: str = "low"

    def __str__(self):
        return ":".join(map(str, self if self.bits < 8 else self[:-1]))


def arrange(matrix, order, tile, group):
    """A padded matrix as a flat array in an order such as "rows" or "tile-4"."""
    kind, _, run = order.partition("-")
    if kind == "rows":
        return matrix.ravel()
    blocks = matrix.reshape(len(matrix) // tile, tile, -1, group // int(run or 1), int(run or 1))
    return blocks.transpose((0, 2, 3, 1, 4) if kind == "tile" else (2, 0, 3, 1, 4)).ravel()


class Pack:
    """Collects tensors into shards, with an odd gap before each range."""

    def __init__(self, shards=2):
        self.shards = [bytearray() for _ in range(shards)]
        self.tensors = {}

    def place(self, array):
        index = len(self.tensors) % len(self.shards)
        self.shards[index] += b"\x80\xff\0"
        extent = {"shard": index, "offset": len(self.shards[index]), "bytes": array.nbytes}
        self.shards[index] += array.tobytes()
        return extent

    def add_raw(self, name, array, dtype):
        self.tensors[name] = {"shape": list(array.shape), "encoding": "raw", "dtype": dtype, "data": self.place(array)}

    def add(self, name, weight, layout):
        codes = arrange(weight.q, layout.data, weight.tile, weight.group)
        self.tensors[name] = {
            "shape": list(weight.shape),
            "encoding": "symmetric-quantized",
            "bits": layout.bits,
            "group_size": weight.group,
            "output_tile": weight.tile,
            "rows": weight.shape[0],
            "columns": weight.columns,
            "padded_rows": weight.q.shape[0],
            "padded_columns": weight.q.shape[1],
            "data": self.place(pack_codes(codes, layout.bits, layout.mapping, layout.order)),
            "scales": self.place(arrange(weight.scales, layout.scales, weight.tile, 1)),
        }

    def write(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        shards = []
        for index, data in enumerate(self.shards):
            file = f"stage-{index:03}.bin"
            (folder / file).write_bytes(data)
            shards.append({"file": file, "bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()})
        manifest = {"schema": "trellis-webgpu-pack", "version": 1, "stage": "imageEncoder"}
        write_json(folder / "manifest.json", manifest | {"shards": shards, "tensors": self.tensors})
        return folder


def write_pack(folder, weights, layout):
    pack = Pack()
    for name, weight in weights.items():
        pack.add(name, weight, layout)
    return pack.write(folder)


def build(layout, folder, rows, columns, rng):
    weight = random_quantized(rng, (rows, columns), layout.bits, 64, 16, np.float16)
    write_pack(folder, {"fc.weight": weight}, layout)
    return Built(folder, "fc.weight", f"trellis{layout.bits}", weight.values, (f"layout={layout}",))


LAYOUTS = {
    "trellis8-tile-4": Layout(),
    "trellis8-tile-64": Layout(data="tile-64"),
    "trellis8-tile-1": Layout(mapping="half", data="tile-1"),
    "trellis8-rows": Layout(data="rows", scales="rows"),
    "trellis8-group-16": Layout(mapping="qmax", data="group-16", scales="group"),
    "trellis4-tile-8": Layout(4, "half", "tile-8"),
}
BUILDERS = {label: functools.partial(build, layout) for label, layout in LAYOUTS.items()}
