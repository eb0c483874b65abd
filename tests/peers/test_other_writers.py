"""A published model as torchao, quanto, HQQ and torch.save write it, and the published ONNX files of another."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoModelForCausalLM, TorchAoConfig

from support.checks import assert_identical
from support.mounting import mounted
from support.torch_models import assert_models_text_like


def load(original, **options):
    return AutoModelForCausalLM.from_pretrained(original, dtype=torch.float32, **options)


def linears(model):
    return {name: module for name, module in model.named_modules() if name.endswith("_proj")}


def by_torchao(name, original, folder):
    from torchao import quantization as ao

    config = {
        "int8": lambda: ao.Int8WeightOnlyConfig(version=2),
        "fp8": ao.Float8WeightOnlyConfig,
        "intx": lambda: ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32), ao.MappingType.ASYMMETRIC),
    }[name]()
    model = load(original, quantization_config=TorchAoConfig(config), device_map="cpu")
    model.save_pretrained(folder)
    return {name: module.weight.dequantize() for name, module in linears(model).items()}


def by_quanto(name, original, folder):
    from optimum.quanto import QuantizedModelForCausalLM

    model = QuantizedModelForCausalLM.quantize(load(original), weights=name, exclude="lm_head")
    model._wrapped.lm_head.weight = torch.nn.Parameter(model._wrapped.lm_head.weight.clone())
    model.save_pretrained(folder)
    return {name: module.weight.dequantize() for name, module in linears(model._wrapped).items()}


def by_hqq(name, original, folder):
    """transformers 5 no longer saves HQQ, so this saves each layer's own state, as it did."""
    from hqq.core.quantize import BaseQuantizeConfig, HQQLinear

    settings = BaseQuantizeConfig(nbits=int(name[0]), group_size=64, axis=int(name[-1]))
    stored, weights = load_file(original / "model.safetensors"), {}
    for module, linear in linears(load(original)).items():
        layer = HQQLinear(linear, settings, compute_dtype=torch.float32, device="cpu")
        del stored[f"{module}.weight"]
        stored |= {f"{module}.{key}": part.contiguous() for key, part in layer.state_dict().items()}
        weights[module] = layer.dequantize()
    save_file(stored, folder / "model.safetensors")
    config = json.loads((original / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "hqq", "quant_config": settings, "skip_modules": ["lm_head"]}
    (folder / "config.json").write_text(json.dumps(config))
    return weights


def by_torch_save(_name, original, folder):
    model = load(original)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    model.config.save_pretrained(folder)
    return {name: module.weight for name, module in linears(model).items()}


def relative_error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


@pytest.mark.parametrize(
    ("write", "name", "error"),
    [
        (by_torchao, "int8", 0.02),
        (by_torchao, "fp8", 0.03),
        (by_torchao, "intx", 0.11),
        (by_quanto, "qint8", 0.02),
        (by_quanto, "qfloat8", 0.03),
        (by_quanto, "qint4", 0.14),
        (by_hqq, "4-axis1", 0.12),
        (by_hqq, "3-axis0", 0.25),
        (by_torch_save, "", 0),
    ],
)
def test_smollm2(write, name, error, original, tmp_path):
    weights, originals = write(name, original, tmp_path), load_file(original / "model.safetensors")
    assert len(weights) == 7 * 30
    with mounted(tmp_path) as mount:
        assert not mount.warning_codes
        for module, weight in weights.items():
            got = mount.tensor(f"{module}.weight")
            assert_identical(got + 0, weight.detach().numpy() + 0, module)
            assert relative_error(got, originals[f"{module}.weight"].float().numpy()) <= error, module
        if error < 0.2:
            assert_models_text_like(mount / "checkpoint/fp32", original)


@pytest.mark.parametrize(("variant", "linear", "embedding"), [("model", 0, 0), ("model_quantized", 0.035, 0.19)])
def test_published_onnx_files(variant, linear, embedding):
    folder = snapshot_download("Xenova/all-MiniLM-L6-v2", allow_patterns=["*.json", f"onnx/{variant}.onnx"])
    patterns = ["config.json", "model.safetensors"]
    original = Path(snapshot_download("sentence-transformers/all-MiniLM-L6-v2", allow_patterns=patterns))
    stored = load_file(original / "model.safetensors")
    originals = {name: part for name, part in stored.items() if part.is_floating_point() and "pooler" not in name}
    assert len(originals) == 101
    with mounted(folder, f"variant={variant}") as mount:
        assert not mount.warning_codes
        for name, want in originals.items():
            error = embedding if "embeddings" in name else linear
            assert relative_error(mount.tensor(name), want.numpy()) <= error, name
        _, report = AutoModel.from_pretrained(mount / "checkpoint/fp32", output_loading_info=True)
        assert sorted(report["missing_keys"]) == ["pooler.dense.bias", "pooler.dense.weight"]
