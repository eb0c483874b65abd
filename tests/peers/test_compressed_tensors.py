"""A published model, quantized by compressed-tensors in several schemes at once."""

import json

import pytest
import torch
from compressed_tensors.compressors import BaseCompressor, ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config, preset_name_to_scheme
from compressed_tensors.quantization.lifecycle.forward import dequantize
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from support.checks import assert_identical
from support.mounting import mounted
from support.torch_models import assert_models_text_like

# A preset, changes to its weight settings, and the encoding that results. Each gets some of the model's layers.
SCHEMES = [
    ("W4A16", {"group_size": 64}, "int4"),
    ("W4A16_ASYM", {"group_size": 32}, "int4"),
    ("W8A16", {"group_size": 64}, "int8"),
    ("W3A16", {"group_size": 16, "symmetric": False, "zp_dtype": torch.int8}, "int3"),
    ("W5A16", {"group_size": 64}, "int5"),
    ("W6A16", {"group_size": 64}, "int6"),
    ("W8A8", {}, "int8"),
    ("FP8", {}, "fp8"),
    ("FP8_DYNAMIC", {}, "fp8"),
    ("FP8_BLOCK", {}, "fp8"),
    ("NVFP4A16", {}, "nvfp4"),
    ("MXFP4A16", {}, "mxfp4"),
    ("MXFP8A16", {}, "mxfp8"),
]
LAYERS = 30


def layers_of(index):
    return range(index, LAYERS, len(SCHEMES))


def scheme_for(index):
    preset, changes, _ = SCHEMES[index]
    scheme = preset_name_to_scheme(preset, [rf"re:model\.layers\.{layer}\..*_proj$" for layer in layers_of(index)])
    scheme.weights = scheme.weights.model_copy(update=changes)
    return scheme


def calibrate(module):
    """Sets each scale from the extremes of its block."""
    args, weight = module.quantization_scheme.weights, module.weight.data
    rows, columns = weight.shape
    height, width = args.block_structure or (rows if args.strategy == "tensor" else 1, args.group_size or columns)
    blocks = torch.nn.functional.pad(weight, (0, -columns % width, 0, -rows % height))
    blocks = blocks.unflatten(1, (-1, width)).unflatten(0, (-1, height))
    if hasattr(module, "weight_global_scale"):
        module.weight_global_scale.data = generate_gparam(weight.min(), weight.max())
    global_scale = getattr(module, "weight_global_scale", None)
    scale, zero = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), args, global_scale)
    for name, value in (("weight_scale", scale), ("weight_zero_point", zero), ("input_scale", torch.ones(1))):
        if hasattr(module, name):
            getattr(module, name).data.copy_(value.reshape(getattr(module, name).shape))


@pytest.fixture(scope="module")
def quantized(original, workshop):
    folder = workshop / "compressed-tensors"
    if not (folder / "done").exists():
        model = AutoModelForCausalLM.from_pretrained(original, dtype=torch.bfloat16)
        groups = {f"group_{index}": scheme_for(index) for index in range(len(SCHEMES))}
        apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=["lm_head"]))
        for module in model.modules():
            if hasattr(module, "weight_scale"):
                calibrate(module)
        compressor = ModelCompressor.from_pretrained_model(model)
        compressor.compress_model(model)
        model.save_pretrained(folder)
        compressor.update_config(folder)
        (folder / "done").touch()
    return folder


def library_weight(parts, scheme):
    """The library computes in 16 bits unless its inputs are f32, so its FP4 and MX paths are taken in two steps."""
    compressor = BaseCompressor.get_value_from_registry(scheme.format)
    scale = parts["weight_scale"]
    if scale.element_size() > 1:
        return compressor.decompress(parts | {"weight_scale": scale.float()}, scheme)["weight"]
    ones = torch.full_like(scale, 127) if scale.dtype == torch.uint8 else torch.ones_like(scale)
    codes = compressor.decompress(parts | {"weight_scale": ones, "weight_global_scale": None}, scheme)["weight"]
    scale = compressor.decompress(parts, scheme)["weight_scale"]
    global_scale = parts.get("weight_global_scale")
    return dequantize(codes.float(), scale.float(), args=scheme.weights, global_scale=global_scale)


@pytest.mark.parametrize("index", range(len(SCHEMES)), ids=[preset for preset, *_ in SCHEMES])
def test_equals_the_library(index, quantized):
    stored = load_file(quantized / "model.safetensors")
    groups = json.loads((quantized / "config.json").read_text())["quantization_config"]["config_groups"]
    scheme = QuantizationConfig(config_groups=groups).config_groups[f"group_{index}"]
    prefixes = tuple(f"model.layers.{layer}." for layer in layers_of(index))
    modules = [name[: -len("weight_scale")] for name in stored if name.endswith("weight_scale")]
    modules = [module for module in modules if module.startswith(prefixes)]
    assert len(modules) == 7 * len(prefixes)
    with mounted(quantized) as mount:
        for module in modules:
            parts = {name.removeprefix(module): part for name, part in stored.items() if name.startswith(module)}
            assert mount.manifest["tensors"][module + "weight"]["encoding"] == SCHEMES[index][2]
            assert_identical(mount.tensor(module + "weight"), library_weight(parts, scheme).numpy(), module)


def test_transformers_loads_the_checkpoint(quantized, original):
    with mounted(quantized) as mount:
        assert not mount.warning_codes
        assert_models_text_like(mount / "checkpoint/fp32", original)
