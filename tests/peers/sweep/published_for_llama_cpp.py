"""Turns what save_pretrained wrote into what a model's makers published, where llama.cpp's converter takes only that.

Each function changes a config in place, and returns the tensors."""

import json
import re

import torch
from safetensors.torch import load_file, save_file

from support.containers import write_json


def renamed(tensors, *changes):
    for pattern, replacement in changes:
        tensors = {re.sub(pattern, replacement, name): tensor for name, tensor in tensors.items()}
    return tensors


def leading_dense_layers(config):
    return config["mlp_layer_types"].index("sparse")


def hide_from_transformers(config):
    """The converter reads a config through its class if it can, and some classes drop the keys that it needs."""
    config["model_type"] = "published_" + config["model_type"]


def as_mxfp4(weight):
    """The codes and scales of a matrix whose values are all -1/8, 0 or 1/16."""
    codes = torch.where(weight < 0, 0b1010, weight > 0).to(torch.uint8)
    scales = torch.full((weight.shape[0], weight.shape[1] // 32), 127 - 3, dtype=torch.uint8)
    return codes[:, ::2] | codes[:, 1::2] << 4, scales


def deepseek_v4(config, tensors):
    hide_from_transformers(config)
    ratios = config["compress_rates"] | {"sliding_attention": 0}
    config["compress_ratios"] = [ratios[kind] for kind in config["layer_types"]]
    config["num_hash_layers"] = config["mlp_layer_types"].count("hash_moe")
    config["qk_rope_head_dim"] = int(config["head_dim"] * config["partial_rotary_factor"])
    config["rope_scaling"] = config.pop("rope_parameters")["compress"] | {"rope_theta": config["rope_theta"]}
    tensors = renamed(
        tensors,
        (r"^model\.", ""),
        ("^embed_tokens", "embed"),
        (r"^hc_head\.hc_", "hc_head_"),
        (r"\.attn\.norm\.", ".attn.kv_norm."),
    )
    for name in [name for name in tensors if ".experts." in name]:
        tensors[name], tensors[name.replace(".weight", ".scale")] = as_mxfp4(tensors[name])
    return tensors


def kimi_linear(config, tensors):
    config["first_k_dense_replace"] = leading_dense_layers(config)
    config["moe_router_activation_func"] = "sigmoid"
    config["linear_attn_config"] = {
        "full_attn_layers": [i + 1 for i, kind in enumerate(config["layer_types"]) if kind == "full_attention"],
        "head_dim": config["linear_head_dim"],
        "short_conv_kernel_size": config["linear_conv_kernel_dim"],
    }
    return renamed(tensors, (r"block_sparse_moe\.(\w+_proj)", r"mlp.\1"))


def minimax_m3(config, tensors):
    hide_from_transformers(config)
    config["architectures"] = ["MiniMaxM3SparseForCausalLM"]
    config |= {"n_shared_experts": 1, "scoring_func": "sigmoid"}
    config["moe_layer_freq"] = [int(kind == "sparse") for kind in config["mlp_layer_types"]]
    config["sparse_attention_config"] = {
        "sparse_num_index_heads": config["index_n_heads"],
        "sparse_index_dim": config["index_head_dim"],
        "sparse_topk_blocks": config["index_topk_blocks"],
        "sparse_block_size": config["index_block_size"],
        "sparse_local_block": config["index_local_blocks"],
        "sparse_attention_freq": [int(kind == "indexed_attention") for kind in config["layer_types"]],
    }
    config["rotary_dim"] = int(config["head_dim"] * config["partial_rotary_factor"])
    for name in [name for name in tensors if "gate_up_proj" in name]:
        gate, up = tensors.pop(name).chunk(2, dim=-2)
        tensors |= {name.replace("gate_up", "gate"): gate, name.replace("gate_up", "up"): up}
    for name in [name for name in tensors if ".experts." in name]:
        layer, _, projection = name.partition("mlp.experts.")
        letter = {"gate_proj": "w1", "down_proj": "w2", "up_proj": "w3"}[projection]
        for i, expert in enumerate(tensors.pop(name)):
            tensors[f"{layer}block_sparse_moe.experts.{i}.{letter}.weight"] = expert
    return renamed(
        tensors,
        (r"mlp\.gate\.e_score", "block_sparse_moe.e_score"),
        (r"mlp\.(gate|shared_experts)\.", r"block_sparse_moe.\1."),
        (r"indexer\.([qk])_", r"index_\1_"),
    )


def mistral4(config, tensors):
    config["architectures"] = ["Mistral3ForConditionalGeneration"]
    return tensors


def qwen4_exp(config, tensors):
    """With transformers' own name for these layers, the converter loses the indexer's ratio."""
    hide_from_transformers(config)
    config["layer_types"] = [kind.replace("indexed", "full") for kind in config["layer_types"]]
    config["mtp_num_hidden_layers"] = 1
    return tensors


CHANGES = {
    "deepseek_v4": deepseek_v4,
    "kimi_linear": kimi_linear,
    "minimax_m3_vl_text": minimax_m3,
    "mistral4": mistral4,
    "qwen4_exp_text": qwen4_exp,
}


def prepare_for_llama_cpp(folder):
    config = json.loads((folder / "config.json").read_text())
    change = CHANGES.get(config.get("model_type"))
    if change:
        tensors = change(config, load_file(folder / "model.safetensors"))
        save_file({name: tensor.clone() for name, tensor in tensors.items()}, folder / "model.safetensors")
        write_json(folder / "config.json", config)
