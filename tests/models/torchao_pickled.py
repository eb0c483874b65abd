"""torchao's tensor subclasses in PyTorch files."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from models import Built
from models.hf import random_scales
from models.vendors import in_groups, random_codes
from support.torch_file import Call, Global, write_torch

NAME = "layer.weight"


class Pickled(NamedTuple):
    tensor: Call
    encoding: str
    expected: Callable[[], np.ndarray]


def subclass(name, shape, attributes, module="torchao.quantization"):
    kind = Global(module, name)
    layout = Call(Global("torch.serialization", "_get_layout"), ("torch.strided",))
    device = Call(Global("torch", "device"), ("cpu",))
    arguments = (kind, Global("torch", "bfloat16"), shape, (shape[-1], 1), 0, layout, device, False)
    wrapper = Global("torch._utils", "_rebuild_wrapper_subclass")
    return Call(Global("torch._tensor", "_rebuild_from_type_v2"), (wrapper, kind, arguments, attributes))


def domain(value):
    return Call(Global("torchao.quantization", "ZeroPointDomain"), (value,))


def int8(rows, columns, rng, **changes):
    codes, values = random_codes(rng, "int8", rows, columns)
    stored, scales = random_scales(rng, (rows, columns // 32), "BF16")
    attributes = {"qdata": codes, "scale": stored, "zero_point": None, "block_size": [1, 32], "reduce_range": False}
    tensor = subclass("Int8Tensor", (rows, columns), attributes | changes)
    return Pickled(tensor, "int8", lambda: values() * in_groups(scales, columns))


def affine_int8(rows, columns, rng, kind="PlainAQTTensorImpl", zero_type=np.int64, **changes):
    """It is inside the class that quantizes activations."""
    shape, (codes, values) = (rows, columns), random_codes(rng, "int8", rows, columns)
    stored, scales = random_scales(rng, rows, "F16")
    zeros = rng.integers(-128, 128, rows) if zero_type else np.zeros(rows)
    parts = {"int_data": codes, "scale": stored, "zero_point": zeros.astype(zero_type) if zero_type else None}
    inner = subclass(kind, shape, parts | {"_layout": Call(Global("torchao.dtypes", "PlainLayout"), ())})
    attributes = {"tensor_impl": inner, "block_size": (1, columns), "quant_min": -128, "zero_point_domain": domain(1)}
    outer = {
        "original_weight_tensor": subclass("AffineQuantizedTensor", shape, attributes | changes),
        "input_quant_func": Global("torchao.quantization", "_int8_asymm_per_token_quant"),
        "quant_kwargs": {},
    }
    tensor = subclass("LinearActivationQuantizedTensor", shape, outer)
    return Pickled(tensor, "int8", lambda: (values() - zeros[:, None].astype(np.float32)) * scales[:, None])


def affine_float8(rows, columns, rng, grid=None, **changes):
    shape, (codes, values) = (rows, columns), random_codes(rng, "fp8", rows, columns)
    stored, scales = random_scales(rng, (rows, 1) if grid is None else grid, "F32")
    inner = subclass(
        "Float8AQTTensorImpl", shape, {"float8_data": codes, "scale": stored, "transposed": False} | changes
    )
    attributes = {"tensor_impl": inner, "block_size": (1, columns), "zero_point_domain": domain(2)}

    def expected():
        blocks = scales if scales.ndim == 2 else scales.reshape(-1, 1)
        return values() * in_groups(blocks.repeat(rows // len(blocks), 0), columns)

    return Pickled(subclass("AffineQuantizedTensor", shape, attributes), "fp8", expected)


def build(make, folder, rows, columns, rng):
    pickled = make(rows, columns, rng)
    path = write_torch(folder / "pytorch_model.bin", {NAME: pickled.tensor})
    return Built(path, NAME, pickled.encoding, pickled.expected)


BUILDERS = {
    "torchao-pickled-int8": partial(build, int8),
    "torchao-pickled-affine-int8": partial(build, affine_int8),
    "torchao-pickled-affine-fp8": partial(build, affine_float8),
}
