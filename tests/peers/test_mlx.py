"""Models that mlx-lm quantized."""

import shutil

import mlx.core as mx
import numpy as np
import pytest
from mlx_lm import utils

from peers.tiny_originals import assert_restores, run_checkpoint, save_tiny
from support.checks import assert_identical
from support.mounting import mounted

# mode, bits, group size
SETTINGS = [("affine", bits, 64) for bits in (2, 3, 4, 5, 6, 8)]
SETTINGS += [
    ("mxfp4", 4, 32),
    ("mxfp8", 8, 32),
    ("nvfp4", 4, 16),
]
ARCHITECTURES = """cohere cohere2 deepseek_v2 dots1 ernie4_5 exaone4 gemma gemma2 gemma3_text glm glm4 glm4_moe granite
helium lfm2 llama mamba mamba2 minimax_m2 mistral mixtral olmo2 olmo3 olmoe phi phi3 phimoe qwen2 qwen2_moe qwen3
qwen3_moe qwen3_next seed_oss smollm3 stablelm starcoder2"""
# What mlx-lm requires of a config, and transformers no longer writes.
OLD_KEYS = {
    "deepseek_v2": {"rope_scaling": {"type": "yarn", "factor": 1}},
    "exaone4": {"rope_scaling": None},
    "glm4_moe": {"rope_scaling": None},
    "lfm2": {"block_dim": 64},
    "minimax_m2": {"shared_intermediate_size": 0, "rotary_dim": 32},
    "qwen3_moe": {"num_experts": 4},
}


def convert(original, folder, mode, bits, group, **options):
    """The config comes last, so it marks a finished conversion."""
    if not (folder / "config.json").exists():
        model, config = utils.load_model(original, lazy=True)
        model, config = utils.quantize_model(model, config, group, bits, mode, **options)
        utils.save_model(folder, model)
        for file in original.glob("tokenizer*.json"):
            shutil.copyfile(file, folder / file.name)
        utils.save_config(config, folder / "config.json")
    return folder


def dequantize(stored, module, mode, bits, group):
    """MLX computes in the dtype of the scales, so they are widened first."""
    weight, scales, biases, global_scale = (
        stored.get(f"{module}.{part}") for part in ("weight", "scales", "biases", "global_scale")
    )
    if scales is None:
        return weight.astype(mx.float32)
    if mode == "affine":
        return mx.dequantize(weight, scales.astype(mx.float32), biases.astype(mx.float32), group, bits)
    if global_scale is None:
        return mx.dequantize(weight, scales, mode=mode, dtype=mx.float32)
    experts = zip(weight, scales, global_scale, strict=True)
    return mx.stack([mx.dequantize(w, s, mode=mode, global_scale=g, dtype=mx.float32) for w, s, g in experts])


def assert_equals_mlx(folder, *settings):
    stored = mx.load(str(folder / "model.safetensors"))
    with mounted(folder) as mount:
        listed = mount.manifest["tensors"]
        assert sorted(listed) == sorted(name for name in stored if name.endswith(".weight"))
        for name, entry in listed.items():
            got = np.fromfile(mount / "fp32" / entry["path"], np.float32).reshape(entry["shape"])
            assert_identical(got, np.array(dequantize(stored, name.removesuffix(".weight"), *settings)), name)
        return {entry["encoding"] for entry in listed.values()}


@pytest.mark.parametrize(("mode", "bits", "group"), SETTINGS)
def test_a_real_model_equals_mlx(mode, bits, group, original, workshop):
    folder = convert(original, workshop / f"mlx-{mode}-{bits}", mode, bits, group)
    assert (f"afq{bits}" if mode == "affine" else mode) in assert_equals_mlx(folder, mode, bits, group)


def test_experts_with_global_scales_equal_mlx(original, tmp_path):
    tiny = save_tiny("mixtral", tmp_path / "original", original)
    folder = convert(tiny, tmp_path / "mlx", "nvfp4", 4, 16, global_scale=True)
    assert any(name.endswith(".global_scale") for name in mx.load(str(folder / "model.safetensors")))
    assert "nvfp4" in assert_equals_mlx(folder, "nvfp4", 4, 16)


@pytest.mark.parametrize("model_type", ARCHITECTURES.split())
def test_the_checkpoint_is_the_original(model_type, original, tmp_path):
    tiny = save_tiny(model_type, tmp_path / "original", original, **OLD_KEYS.get(model_type, {}))
    with mounted(convert(tiny, tmp_path / "mlx", "affine", 8, 32)) as mount:
        assert_restores(mount, tiny)


def test_transformers_runs_a_real_model(original, workshop):
    with mounted(convert(original, workshop / "mlx-affine-8", "affine", 8, 64)) as mount:
        result = run_checkpoint(mount, original)
    assert result["error"] < 0.1 and "Paris" in result["text"]
