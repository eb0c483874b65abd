"""Where MLX's loaders take a model only in its published form, and save_pretrained writes another.

Each function changes the config in place, and returns the tensors."""

import json
import re

import torch
from safetensors.torch import load_file, save_file

from support.containers import write_json

EXPERT = re.compile(r"(.*\.experts)\.(\d+)\.(\w+)\.weight")


def with_text_keys(*keys):
    """The loader reads these at the top of the config."""

    def publish(config, tensors):
        config |= {key: config["text_config"][key] for key in keys}
        return tensors

    return publish


def gemma3(config, tensors):
    config["text_config"]["mm_tokens_per_image"] = 4
    tensors = {name.replace("vision_tower.", "vision_tower.vision_model."): tensor for name, tensor in tensors.items()}
    return with_text_keys("vocab_size")(config, tensors)


def gemma3n_text(config, tensors):
    """transformers has no small tower for Gemma 3n, and mlx-lm drops the towers anyway."""
    text_config = config | {"rope_theta": 1e6, "rope_local_base_freq": 1e4}
    config.clear()
    config |= {"model_type": "gemma3n", "text_config": text_config}
    return {name.replace("model.", "model.language_model.", 1): tensor for name, tensor in tensors.items()}


def gpt_oss(config, tensors):
    """The experts are MXFP4, which holds the sweep's weights exactly: eighths of -1, 0 and 0.5."""
    config["quantization"] = {"mode": "mxfp4", "group_size": 32, "bits": 4}
    for name in [name for name in tensors if re.search(r"experts\.\w+_proj$", name)]:
        eighths = tensors.pop(name).mT * 8
        codes = (10 * (eighths == -1) + (eighths == 0.5)).to(torch.uint8).unflatten(-1, (-1, 32))
        tensors[f"{name}_blocks"] = (codes[..., ::2] | codes[..., 1::2] << 4).contiguous()
        tensors[f"{name}_scales"] = torch.full(codes.shape[:-1], 127 - 3, dtype=torch.uint8)
    return tensors


def mistral3(config, tensors):
    config["text_config"]["tie_word_embeddings"] = config["tie_word_embeddings"]
    return tensors


def nemotron_h(config, tensors):
    letters = {"linear_attention": "M", "full_attention": "*", "moe": "E", "mlp": "-"}
    config["hybrid_override_pattern"] = "".join(letters[kind] for kind in config.pop("layers_block_type"))
    config["num_hidden_layers"] = len(config["hybrid_override_pattern"])
    return tensors


def qwen2_vl(config, tensors):
    """The language model's keys are at the top."""
    config |= config.pop("text_config") | config
    config["vision_config"]["model_type"] = config["model_type"]
    config["rope_scaling"] = {"type": "mrope", "mrope_section": config.pop("rope_parameters")["mrope_section"]}
    return tensors


def qwen3_vl(config, tensors):
    text_config = config["text_config"]
    config["vision_config"]["model_type"] = config["model_type"]
    text_config["tie_word_embeddings"] = config["tie_word_embeddings"]
    text_config["rope_parameters"] = {"mrope_section": [1, 1, 0]} | text_config["rope_parameters"]
    text_config["rope_scaling"] = text_config["rope_parameters"]
    return tensors


def qwen3_5_moe(config, tensors):
    """The experts are fused."""

    def stack(module, projection):
        experts = range(config["text_config"]["num_experts"])
        return torch.stack([tensors.pop(f"{module}.{number}.{projection}.weight") for number in experts])

    for module in {match[1] for match in map(EXPERT.fullmatch, tensors) if match}:
        tensors[f"{module}.gate_up_proj"] = torch.cat([stack(module, "gate_proj"), stack(module, "up_proj")], dim=1)
        tensors[f"{module}.down_proj"] = stack(module, "down_proj")
    return qwen3_vl(config, tensors)


PUBLISHERS = {
    "gemma3": gemma3,
    "gemma3n_text": gemma3n_text,
    "gemma4": with_text_keys("vocab_size"),
    "gpt_oss": gpt_oss,
    "mistral3": mistral3,
    "nemotron_h": nemotron_h,
    "qwen2_5_vl": qwen2_vl,
    "qwen2_vl": qwen2_vl,
    "qwen3_5": qwen3_vl,
    "qwen3_5_moe": qwen3_5_moe,
    "qwen3_vl": qwen3_vl,
}


def publish_for_mlx(folder):
    """Rewrites the model in the folder, and returns the folder."""
    config = json.loads((folder / "config.json").read_text())
    if publish := PUBLISHERS.get(config["model_type"]):
        tensors = publish(config, load_file(folder / "model.safetensors"))
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        write_json(folder / "config.json", config)
    return folder
