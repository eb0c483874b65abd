"""Models that the sdnq package quantizes and saves, against its own dequantization."""

import copy

import pytest
import sdnq
import torch
from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config
from sdnq.common import dtype_dict
from sdnq.dequantizer import dequantize_sdnq_model
from sdnq.loader import save_sdnq_model

from support.checks import assert_tensors
from support.library import assert_refused, opened

# E8M0 is a type for scales, whose weights could have no sign.
TYPES = [name for name, traits in dtype_dict.items() if 2 <= traits["num_bits"] <= 8 and "e8m0" not in name]
TOLERANCE = 2e-6


class Layers(ModelMixin, ConfigMixin):
    @register_to_config
    def __init__(self, transposed_convolution=None):
        super().__init__()
        self.embedding = torch.nn.Embedding(16, 64)
        self.blocks = torch.nn.ModuleList(torch.nn.Linear(*size) for size in [(96, 48), (64, 64), (256, 32), (44, 32)])
        self.convolutions = torch.nn.ModuleList(
            [torch.nn.Conv1d(48, 8, 3), torch.nn.Conv2d(64, 8, 1), torch.nn.Conv3d(32, 4, (1, 3, 3))]
        )
        if transposed_convolution:
            self.up = torch.nn.ConvTranspose2d(32, 32, transposed_convolution)


@pytest.fixture(autouse=True)
def without_compiling():
    """sdnq would compile its reader for each type and shape, which takes many minutes."""
    with torch.compiler.set_stance("force_eager"):
        yield


def quantize(folder, transposed_convolution=None, **settings):
    """Saves a random model, and gives its dequantized tensors."""
    torch.manual_seed(0)
    usual = {"quant_conv": True, "quant_embedding": True, "add_skip_keys": False, "minimum_allowed_numel": 1}
    model = sdnq.sdnq_post_load_quant(Layers(transposed_convolution), svd_rank=4, **usual | settings)
    save_sdnq_model(model, str(folder))
    assert any(name.endswith(".scale") for name in model.state_dict())
    dense = dequantize_sdnq_model(copy.deepcopy(model)).state_dict()
    return {name: tensor.contiguous().numpy() for name, tensor in dense.items()}


def assert_equals_sdnq(folder, **settings):
    expected = quantize(folder, **settings)
    with opened(folder) as model:
        assert_tensors(model, expected, TOLERANCE)
        assert not model.warning_codes and "error" not in model.manifest["checkpoint"]


@pytest.mark.parametrize("dtype", TYPES)
def test_each_type(dtype, tmp_path):
    assert_equals_sdnq(tmp_path, weights_dtype=dtype, group_size=16)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "float8_e4m3fn", "uint4", "int6"])
@pytest.mark.parametrize("group_size", [-1, 0, 8])
@pytest.mark.parametrize("use_quantized_matmul", [False, True])
def test_factors_and_rotations(use_quantized_matmul, group_size, dtype, tmp_path):
    settings = {"use_svd": True, "use_hadamard": True, "use_quantized_matmul": use_quantized_matmul}
    assert_equals_sdnq(tmp_path, weights_dtype=dtype, group_size=group_size, **settings)


def test_the_dynamic_choice_of_types(tmp_path):
    settings = {"use_dynamic_quantization": True, "dynamic_loss_threshold": 0.03, "use_hadamard": True}
    assert_equals_sdnq(tmp_path, weights_dtype="uint2", **settings)


def test_settings_for_some_modules(tmp_path):
    types = {"float4_e2m2fnu": ["blocks.*1"], "minimum_3bit": ["blocks"], "minimum_6bit": [".conv"], "int3": ["3"]}
    own = {"blocks.2.weight": {"weights_dtype": "int2", "use_hadamard": True, "hadamard_group_size": 32}}
    assert_equals_sdnq(tmp_path, weights_dtype="uint4", modules_dtype_dict=types, modules_quant_config=own)


def test_one_scale_for_each_weight(tmp_path):
    assert_equals_sdnq(tmp_path, weights_dtype="uint8", group_size=-2)


@pytest.mark.parametrize("dtype", ["int8", "uint4"])
@pytest.mark.parametrize("group_size", [-1, 8])
@pytest.mark.parametrize("kernel", [1, 2])
def test_transposed_convolutions_are_refused(kernel, group_size, dtype, tmp_path):
    quantize(tmp_path, kernel, weights_dtype=dtype, group_size=group_size)
    assert_refused(tmp_path, "up.weight")
