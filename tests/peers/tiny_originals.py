"""Tiny random models of many architectures, as transformers saves them, and checks of a checkpoint against one."""

import json
import shutil
import subprocess
import sys

import numpy as np
import torch
import transformers
from safetensors.torch import load_file

from support.containers import read_checkpoint, write_json

DENSE = {
    "vocab_size": 256, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2,
    "num_key_value_heads": 2, "head_dim": 32, "max_position_embeddings": 128,
    "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2,
}  # fmt: skip
MOE = {"num_experts": 4, "num_local_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
ROUTED = {
    "n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "first_k_dense_replace": 1,
    "n_group": 1, "topk_group": 1, "n_shared_experts": 1,
}  # fmt: skip
LATENT = (
    ROUTED
    | dict.fromkeys(["kv_lora_rank", "q_lora_rank"], 64)
    | {"qk_rope_head_dim": 32, "qk_nope_head_dim": 32, "v_head_dim": 32}
)
LINEAR = {
    "num_hidden_layers": 4, "linear_key_head_dim": 32, "linear_value_head_dim": 32, "linear_num_key_heads": 2,
    "linear_num_value_heads": 4, "shared_expert_intermediate_size": 64,
}  # fmt: skip
MROPE = {
    "rope_parameters": {
        "rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.25, "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    }
}  # fmt: skip
VISION = {"depth": 1, "hidden_size": 64, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 64}
VISION["deepstack_visual_indexes"] = []
SETTINGS = dict.fromkeys(["minimax_m2", "mixtral", "olmoe", "qwen3_moe"], MOE) | {
    "deepseek_v2": LATENT,
    "deepseek_v3": LATENT | {"topk_method": "noaux_tc"},
    "dots1": ROUTED,
    "exaone4": {"sliding_window": None, "sliding_window_pattern": None, "layer_types": ["full_attention"] * 2},
    "glm4_moe": ROUTED,
    "glm4_moe_lite": LATENT,
    "lfm2": {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
    "mamba2": {"num_heads": 4, "n_groups": 1, "state_size": 32},
    "olmo3": {"layer_types": ["sliding_attention", "full_attention"]},
    "phimoe": MOE | {"attention_bias": True, "lm_head_bias": True},
    "qwen2_moe": MOE | {"shared_expert_intermediate_size": 64},
    "qwen3_5": LINEAR | MROPE,
    "qwen3_5_moe": MOE | LINEAR | MROPE,
    "qwen3_next": MOE | LINEAR,
}
MULTIMODAL = ("qwen3_5", "qwen3_5_moe")


def save_tiny(model_type, folder, tokenizer_folder, **old_keys):
    """`old_keys` are those that published configs have and transformers no longer writes."""
    torch.manual_seed(0)
    settings, auto = DENSE | SETTINGS.get(model_type, {}), transformers.AutoModelForCausalLM
    if model_type in MULTIMODAL:
        settings, auto = {"text_config": settings, "vision_config": VISION}, transformers.AutoModelForImageTextToText
    model = auto.from_config(transformers.AutoConfig.for_model(model_type, **settings))
    for tensor in model.state_dict().values():
        tensor.normal_(0, 0.1)
    model.save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(tokenizer_folder / name, folder / name)
    if model_type in MULTIMODAL:
        write_json(folder / "preprocessor_config.json", {"patch_size": 16, "merge_size": 2, "temporal_patch_size": 2})
    config = json.loads((folder / "config.json").read_text())
    write_json(folder / "config.json", {"rope_theta": 1e4, "partial_rotary_factor": 1.0} | old_keys | config)
    return folder


def read_original(folder):
    return {name: tensor.float().numpy() for name, tensor in load_file(folder / "model.safetensors").items()}


def relative_error(got, want):
    assert got.shape == want.shape
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def assert_restores(mount, original):
    """The checkpoint of an 8-bit model has the original's names, shapes and, within 2%, values."""
    assert (mount / "checkpoint").exists(), mount.manifest["warnings"]
    got, want = read_checkpoint(mount / "checkpoint/fp32"), read_original(original)
    assert sorted(got) == sorted(want)
    for name in want:
        assert relative_error(got[name], want[name]) < 0.02, name


LOAD_AND_RUN = """
import json, sys
sys.modules.update(dict.fromkeys(["mistralrs", "mlx", "mlx_lm"]))  # importing them now fails
import torch, transformers

def load(folder):
    model, info = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32", output_loading_info=True)
    assert not any(info.values()), info
    return model

checkpoint, original, prompt = sys.argv[1:]
model, tokenizer = load(checkpoint), transformers.AutoTokenizer.from_pretrained(checkpoint)
ids = tokenizer(prompt, return_tensors="pt").input_ids % model.config.vocab_size
with torch.no_grad():
    got, want = model(ids).logits, load(original)(ids).logits
text = tokenizer.decode(model.generate(ids, max_new_tokens=6, do_sample=False)[0])
print(json.dumps({"error": float((got - want).norm() / want.norm()), "text": text}))
"""


def run_checkpoint(mount, original):
    """Loads it where no quantization library can be imported. Gives the logits' relative error, and some text."""
    command = [sys.executable, "-c", LOAD_AND_RUN, mount / "checkpoint/fp32", original, "The capital of France is"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])
