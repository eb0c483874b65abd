"""Black Forest Labs' variants, and FP8 that nothing declares."""

from functools import partial

from models import Built
from models.vendors import modelopt_bytes, modelopt_micro
from support.containers import write_model

fp8r = partial(modelopt_bytes, algorithm="FP8_PER_CHANNEL_PER_TOKEN")
nvfp4 = modelopt_micro


def build(make_layer, kind, folder, rows, columns, rng):
    layer = make_layer(rows, columns, rng)
    write_model(folder, layer.tensors(), {"quantization": kind})
    return Built(folder, layer.name, layer.encoding, layer.expected)


BUILDERS = {
    "bfl-fp8r": partial(build, fp8r, "fp8r"),
    "bfl-nvfp4": partial(build, nvfp4, "nvfp4"),
    "fp8-undeclared": partial(build, modelopt_bytes, None),
}
