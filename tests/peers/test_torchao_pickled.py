"""Each of torchao's tensor classes that it can make on a CPU, as torch.save pickles it."""

import pytest
import torch
from torchao import quantization as ao
from torchao.prototype.mx_formats.mx_tensor import MXTensor
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale

from support.checks import assert_values
from support.mounting import assert_refused, mounted


def by_config(config, weight):
    linear = torch.nn.Linear(*reversed(weight.shape), bias=False)
    linear.weight.data = weight
    ao.quantize_(linear, config)
    return linear.weight


def nvfp4(weight, **options):
    return NVFP4Tensor.to_nvfp4(weight, per_tensor_scale=per_tensor_amax_to_scale(weight.abs().max()), **options)


WRITERS = {
    "int8": lambda weight: by_config(ao.Int8WeightOnlyConfig(version=2), weight),
    "int8-activations": lambda weight: by_config(ao.Int8DynamicActivationInt8WeightConfig(version=2), weight),
    "intx": lambda weight: by_config(
        ao.IntxWeightOnlyConfig(torch.int3, ao.PerGroup(32), ao.MappingType.ASYMMETRIC), weight
    ),
    "fp8": lambda weight: by_config(ao.Float8WeightOnlyConfig(), weight),
    "fp8-transposed": lambda weight: by_config(ao.Float8WeightOnlyConfig(), weight).t(),
    "mxfp8": lambda weight: MXTensor.to_mx(weight, torch.float8_e4m3fn),
    "mxfp4": lambda weight: MXTensor.to_mx(weight, torch.float4_e2m1fn_x2),
    "mxfp4-tiled": lambda weight: MXTensor.to_mx(weight, torch.float4_e2m1fn_x2, is_swizzled_scales=True),
    "nvfp4": nvfp4,
    "nvfp4-tiled": lambda weight: nvfp4(weight, is_swizzled_scales=True),
}


def random_weight():
    return torch.randn(128, 256, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("name", WRITERS)
def test_the_values_are_torchaos(name, tmp_path):
    weight = WRITERS[name](random_weight())
    torch.save({"layer.weight": weight}, tmp_path / "pytorch_model.bin")
    with mounted(tmp_path) as mount:
        assert not mount.warning_codes
        assert_values(mount.tensor("layer.weight"), weight.detach().dequantize().numpy(), 1e-30)


@pytest.mark.parametrize("name", ["mxfp8", "mxfp4-tiled", "nvfp4-tiled"])
def test_transposed_micro_scales_are_refused(name, tmp_path):
    torch.save({"layer.weight": WRITERS[name](random_weight()).t()}, tmp_path / "pytorch_model.bin")
    assert_refused(tmp_path, "layer.weight", "transposed or sliced")
