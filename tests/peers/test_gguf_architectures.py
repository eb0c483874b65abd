"""A tiny model of each architecture goes to GGUF. Its checkpoint must compute what llama.cpp and the original do."""

import copy
import json
import subprocess

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from support.gguf_conversion import convert
from support.mounting import mounted

PROMPT = "The quick brown fox jumps over the lazy dog, and then it runs far away into the dark forest"
COMMON = {
    "vocab_size": 49152, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2,
    "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-5, "rope_theta": 500.0, "pad_token_id": None,
}  # fmt: skip
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 6.0, "original_max_position_embeddings": 100}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
LINEAR = {"rope_type": "linear", "factor": 8.0}
LONG = {"type": "longrope", "long_factor": [2.0, 3, 4, 5, 6, 7], "short_factor": [1.0, 1.1, 1.3, 1.5, 2, 2.5]}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 8}
CAPS = {"attn_logit_softcapping": 5.0, "final_logit_softcapping": 3.0}
MODELS = {
    "llama-biases": ("llama", {"attention_bias": True, "mlp_bias": True, "rope_scaling": LINEAR}),
    "llama3": (
        "llama",
        {"head_dim": 32, "tie_word_embeddings": True, "rope_scaling": {"rope_type": "llama3"} | LLAMA3},
    ),
    "mistral": ("mistral", {"sliding_window": 512}),
    "mixtral": ("mixtral", {"num_local_experts": 4, "num_experts_per_tok": 2}),
    "qwen2": ("qwen2", {"rope_scaling": YARN}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "qwen3moe": (
        "qwen3_moe",
        {"num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 32, "norm_topk_prob": True},
    ),
    "gemma2": ("gemma2", GEMMA | CAPS),
    "gemma3": ("gemma3_text", GEMMA | {"num_hidden_layers": 7, "rope_scaling": LINEAR}),
    "phi3": ("phi3", {"partial_rotary_factor": 0.75, "original_max_position_embeddings": 512, "rope_scaling": LONG}),
}


def save_tiny_model(folder, model_type, changes):
    config = COMMON | changes
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **copy.deepcopy(config))).eval()
    for name, parameter in model.named_parameters():
        parameter.data += torch.randn_like(parameter) * (0.3 if "norm" in name else 0.1)
    model.save_pretrained(folder)
    return model, config | {"model_type": model_type}


def llama_cpp_logits(path, folder):
    """The prompt's ids, and the logits after the last."""
    command = ["llama-debug", "-m", path, "-p", PROMPT, "-c", "256", "-t", "1", "-ctk", "f32", "-ctv", "f32"]
    subprocess.run(
        [*command, "-fa", "off", "--save-logits", "--logits-output-dir", folder], check=True, capture_output=True
    )
    stem = folder / f"llamacpp-{path.stem}"
    return np.fromfile(f"{stem}-tokens.bin", np.int32).tolist(), torch.tensor(np.fromfile(f"{stem}.bin", np.float32))


@pytest.mark.parametrize("label", MODELS)
@torch.no_grad()
def test_logits(label, original, tmp_path):
    source, config = save_tiny_model(tmp_path, *MODELS[label])
    path = convert(tmp_path, config, tmp_path / "tiny.gguf", np.float32, original)
    ids, want = llama_cpp_logits(path, tmp_path)
    with mounted(path) as mount:
        model, report = AutoModelForCausalLM.from_pretrained(mount / "checkpoint/fp32", output_loading_info=True)
        assert not any(report.values()), report
        assert type(model) is type(source)
        got = model(torch.tensor([ids])).logits
    torch.testing.assert_close(got, source(torch.tensor([ids])).logits, atol=1e-4, rtol=0)
    # llama.cpp looks GELU up in a table of half floats.
    torch.testing.assert_close(got[0, -1], want, atol=2e-2 if "gemma" in label else 1e-3, rtol=0)


@pytest.mark.parametrize(
    "name", ["gpt-2", "starcoder", "llama-bpe", "dbrx", "qwen2", "tekken", "gpt-4o", "glm4", "deepseek-v3", "tiny_aya"]
)
def test_pretokenizer_splits_as_llama_cpp_does(name, original, tmp_path):
    text = "They'RE sure it's camelCase: 1234567 + 8.9!\n\n  a/b;\n/c   naïve 日本語 🙂<|im_end|>  "
    _, config = save_tiny_model(tmp_path, "llama", {})
    path = convert(tmp_path, config, tmp_path / "tiny.gguf", np.float32, original, name)
    command = ["llama-tokenize", "-m", path, "-p", text, "--ids", "--log-disable"]
    want = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    with mounted(path) as mount:
        assert AutoTokenizer.from_pretrained(mount / "checkpoint/fp32")(text).input_ids == want
