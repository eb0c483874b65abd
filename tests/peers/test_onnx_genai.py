"""Tiny random models go through the model builder of onnxruntime-genai."""

import subprocess

import pytest
import torch
import transformers
from onnxruntime_genai.models import builder

from support.model_types import registry_rows
from support.mounting import QFS

MODEL_TYPES = "llama", "mistral", "phi3", "qwen2", "qwen3"
SIZES = {
    "vocab_size": 160, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 3, "num_attention_heads": 4,
    "num_key_value_heads": 2, "max_position_embeddings": 64, "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2,
    "original_max_position_embeddings": 64,
}  # fmt: skip
IDS = torch.arange(3, 27)[None]


def build(folder, tokenizer_folder, model_type, precision, settings, options):
    """Gives the original, whose matrices 4 bits hold exactly: sixteenths from -8 to 7, with -8 in every block."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(model_type, **SIZES | settings)
    )
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.2 * torch.randn_like(parameter)
        else:
            parameter.data = torch.randint(-8, 8, parameter.shape) / 16
            parameter.data[:, ::32] = -0.5
    model.save_pretrained(folder / "original")
    transformers.AutoTokenizer.from_pretrained(tokenizer_folder).save_pretrained(folder / "original")
    (folder / "built").mkdir()
    arguments = "", str(folder / "original"), str(folder / "built"), precision, "cpu", str(folder / "cache")
    builder.create_model(*arguments, **builder.parse_extra_options(*arguments, ["hf_token=false", *options]))
    return model.eval()


def assert_gives_back(folder, model):
    command = [QFS, "export", "--dtype=fp32", "-o", f"base={folder / 'original'}", folder / "built", folder / "out"]
    subprocess.run(command, check=True)
    restored, report = transformers.AutoModelForCausalLM.from_pretrained(folder / "out", output_loading_info=True)
    assert not any(report.values())
    torch.testing.assert_close(restored(IDS).logits, model(IDS).logits)


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("precision", ["fp32", "int4"])
@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_the_checkpoint_computes_what_the_original_does(model_type, precision, is_tied, original, tmp_path):
    assert_gives_back(tmp_path, build(tmp_path, original, model_type, precision, {"tie_word_embeddings": is_tied}, []))


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({"attention_bias": True, "mlp_bias": True, "head_dim": 32}, []),
        ({}, ["disable_qkv_fusion=true"]),
        ({}, ["use_qdq=true"]),
    ],
)
def test_other_settings_and_options(settings, options, original, tmp_path):
    assert_gives_back(tmp_path, build(tmp_path, original, "llama", "int4", settings, options))


def test_the_registry_trusts_only_the_model_types_here():
    assert {name for name, row in registry_rows().items() if ".onnx_genai" in row} == set(MODEL_TYPES)
