"""Gemma's mobile checkpoints against transformers' reader, and Black Forest Labs' variants against diffusers'."""

import pytest
import torch
from diffusers.quantizers.bfl import utils as bfl
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, Gemma4TextConfig
from transformers.integrations.gemma_quant import QuantizedEmbedding, QuantizedLinear, replace_with_quant_layers
from transformers.utils.quantization_config import GemmaQuantizationConfig

from models import gemma
from support.checks import assert_identical
from support.containers import write_json
from support.mounting import mounted

PATTERNS = {
    "^lm_head$": 2,
    r"embed_tokens$": 2,
    "down_proj": 8,
    r"layers\.(0|1[0-4])\.mlp\.": 4,
    r"layers\.\d+\.mlp\.": 2,
    r"per_layer_input_gate$": 8,
    r"self_attn(?!.*[kv]_proj)": 2,
}


def write_gemma(folder):
    """transformers chooses each module's width and shapes, and the codes are random."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "head_dim": 8, "hidden_size_per_layer_input": 4}
    config = Gemma4TextConfig(
        vocab_size=24, vocab_size_per_layer_input=24, num_hidden_layers=2, tie_word_embeddings=False, **sizes
    )
    model = AutoModelForCausalLM.from_config(config)
    config.quantization_config = gemma.settings(PATTERNS, quantize_embeddings=True, modules_to_not_convert=[])
    replace_with_quant_layers(model, GemmaQuantizationConfig(**config.quantization_config))
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point():
            tensor.random_(torch.iinfo(tensor.dtype).min, torch.iinfo(tensor.dtype).max + 1)
        elif name.endswith(("weight_scale", "embedding_scale")):
            tensor.uniform_(0.01, 0.03)
    config.save_pretrained(folder)
    save_file(model.state_dict(), folder / "model.safetensors", {"format": "pt"})


def test_gemma(tmp_path):
    write_gemma(tmp_path)
    model, widths = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32), set()
    with mounted(tmp_path) as mount, torch.no_grad():
        assert not mount.warning_codes
        for name, module in model.named_modules():
            if isinstance(module, QuantizedLinear | QuantizedEmbedding):
                want = module._dequantize_weights() if isinstance(module, QuantizedLinear) else module.weight
                assert_identical(mount.tensor(f"{name}.weight"), want.numpy(), name)
                widths.add(module.num_bits)
        assert widths == {2, 4, 8}
        dense, report = AutoModelForCausalLM.from_pretrained(mount / "checkpoint/fp32", output_loading_info=True)
        assert not report["missing_keys"] and not report["unexpected_keys"]
        tokens = torch.arange(20)[None]
        torch.testing.assert_close(dense(tokens).logits, model(tokens).logits)


@pytest.mark.parametrize("kind", ["fp8r", "nvfp4"])
def test_black_forest_labs(kind, tmp_path):
    parts = getattr(bfl, f"quantize_{kind}")(torch.randn(128, 64, generator=torch.Generator().manual_seed(0)))
    names = ["a.weight", "a.weight_scale", "a.weight_scale_2"][: len(parts)]
    save_file(dict(zip(names, parts, strict=True)), tmp_path / "model.safetensors")
    write_json(tmp_path / "config.json", {"quantization": kind})
    with mounted(tmp_path) as mount:
        assert_identical(mount.tensor("a.weight"), getattr(bfl, f"dequantize_{kind}")(*parts).numpy())
