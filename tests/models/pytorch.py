"""PyTorch's files: a tensor as it usually lies, one that is transposed, a scheme's parts, and the older format."""

from argparse import Namespace
from collections import deque
from functools import partial

import numpy as np

from models import Built
from models.hf import gptq
from support.containers import write_json
from support.torch_file import Call, Global, Numpy, Storage, view, write_legacy_torch, write_torch

NAME = "layer.weight"


def build(is_transposed, folder, rows, columns, rng):
    values = rng.standard_normal((rows, columns), np.float32).astype(np.float16)
    tensor = view(Storage(values.T), 0, values.shape, (1, rows)) if is_transposed else values
    # The fuzzer starts from these files, so they have the objects that training leaves beside the weights.
    settings = Namespace(tags={"a"}, mean=Numpy(np.ones(2)), queue=deque([b"x", 1 << 70]))
    saved = {"state_dict": {NAME: tensor, "notes": [settings]}, "epoch": 3, "trainer": {"optimizer": [np.ones(1)]}}
    path = write_torch(folder / "model.pt", saved, 4 if is_transposed else 2)
    return Built(path, NAME, "f16", lambda: values.astype(np.float32))


def build_legacy(folder, rows, columns, rng):
    values = rng.standard_normal((rows, columns), np.float32).astype(np.float16)
    state = Call(Global("collections", "OrderedDict"), ([[NAME, values]],))
    path = write_legacy_torch(folder / "model.pt", {"state_dict": state, "optimizer": [np.ones(3, np.int8)]})
    return Built(path, NAME, "f16", lambda: values.astype(np.float32))


def build_gptq(folder, rows, columns, rng):
    layer = gptq(rows, columns, rng)
    write_torch(folder / "pytorch_model.bin", layer.tensors())
    write_json(folder / "config.json", {"quantization_config": layer.settings})
    return Built(folder, layer.name, layer.encoding, layer.expected)


BUILDERS = {
    "pytorch-f16": partial(build, False),
    "pytorch-transposed": partial(build, True),
    "pytorch-gptq4": build_gptq,
    "pytorch-legacy": build_legacy,
}
