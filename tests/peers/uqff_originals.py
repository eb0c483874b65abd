"""Tiny models that q8_0 holds exactly, so that any difference in their outputs is a fault and not rounding."""

import copy
import json
import shutil

import torch
import transformers
from safetensors.torch import load_file, save_file

from peers.tiny_originals import DENSE, MOE, SETTINGS, VISION
from support.containers import write_json

SLIDING = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
SIGLIP = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
SIGLIP |= {"image_size": 32, "patch_size": 8}
QWEN_ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [8, 4, 4]}
TEXT = SETTINGS | {
    "gemma3": SLIDING,
    "gemma3_text": SLIDING,
    "granitemoehybrid": MOE | {
        "layer_types": ["mamba", "attention"], "mamba_n_heads": 4, "mamba_d_state": 32, "shared_intermediate_size": 64,
        "position_embedding_type": "nope",
    },
    "lfm2_moe": MOE | {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "mistral3": {"model_type": "mistral"},
    **{name: {"rope_parameters": QWEN_ROPE} for name in ("qwen2_vl", "qwen2_5_vl", "qwen3_vl")},
}  # fmt: skip
# What a model that sees has beside its text_config.
MULTIMODAL = {
    "gemma3": {"vision_config": SIGLIP | {"vision_use_head": False}, "mm_tokens_per_image": 4, "image_token_index": 99},
    "idefics3": {"vision_config": SIGLIP},
    "mistral3": {"vision_config": SIGLIP | {"head_dim": 32}, "tie_word_embeddings": False},
    "qwen2_vl": {
        "vision_config": {"depth": 1, "embed_dim": 64, "hidden_size": 64, "num_heads": 2, "hidden_act": "gelu"}
    },
    "qwen2_5_vl": {"vision_config": VISION | {"fullatt_block_indexes": [0]}},
    "qwen3_vl": {"vision_config": VISION | {"deepstack_visual_indexes": [0]}},
    "qwen3_5": {"vision_config": VISION},
    "qwen3_5_moe": {"vision_config": VISION},
}
PREPROCESSOR = {"patch_size": 16, "merge_size": 2, "temporal_patch_size": 2}
PROCESSOR = {"image_token": "[IMG]", "image_break_token": "[IMG_BREAK]", "image_end_token": "[IMG_END]"}
PROCESSOR |= {"patch_size": 8, "spatial_merge_size": 2}

# mistral.rs reads configs in the form of published ones, which transformers no longer writes.
OLD_KEYS = {"rope_theta": 1e4, "partial_rotary_factor": 1.0, "max_window_layers": 2, "num_experts": 4}
OLD_VALUES = {
    "granitemoehybrid": {"layer_types": ["mamba", "attention"]},
    "phimoe": {"architectures": ["PhiMoEForCausalLM"], "original_max_position_embeddings": 128},
}
OLD_TEXT_KEYS = {
    "idefics3": {"rope_theta": 1e4},
    "mistral3": {"rope_theta": 1e4},
    **{name: {"rope_theta": 1e4, "rope_scaling": QWEN_ROPE} for name in ("qwen2_vl", "qwen2_5_vl", "qwen3_vl")},
}


def as_published(model_type, config):
    config = OLD_KEYS | config | OLD_VALUES.get(model_type, {})
    if model_type in OLD_TEXT_KEYS:
        config["text_config"] |= OLD_TEXT_KEYS[model_type]
    if model_type in ("qwen2_vl", "qwen2_5_vl"):
        config = config.pop("text_config") | config
    return config


def restore_vision_names(path):
    """Published Gemma 3 has one more level in its vision tower than transformers now saves."""
    tensors = {name.replace("vision_tower.", "vision_tower.vision_model."): t for name, t in load_file(path).items()}
    save_file(tensors, path, {"format": "pt"})


def auto_class(model_type):
    return transformers.AutoModelForImageTextToText if model_type in MULTIMODAL else transformers.AutoModelForCausalLM


def exact_values(shape):
    """Signed bytes times a power of two. Every block of 32 reaches 127, so q8_0 chooses that very scale."""
    codes = torch.randint(-127, 128, shape)
    if len(shape) < 2:
        return 1 + codes // 4 / 128
    codes[..., ::32] = torch.where(codes[..., ::32] < 0, -127, 127)
    return codes / 1024


def save_exact(model_type, folder, tokenizer_folder):
    torch.manual_seed(0)
    settings = DENSE | TEXT.get(model_type, {})
    if model_type in MULTIMODAL:
        settings = {"text_config": settings} | MULTIMODAL[model_type]
    model = auto_class(model_type).from_config(transformers.AutoConfig.for_model(model_type, **copy.deepcopy(settings)))
    for tensor in model.state_dict().values():
        tensor.copy_(exact_values(tensor.shape))
    model.save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    write_json(folder / "config.json", as_published(model_type, config))
    if model_type == "gemma3":
        restore_vision_names(folder / "model.safetensors")
    if model_type in MULTIMODAL or model_type == "gemma3_text":
        write_json(folder / "preprocessor_config.json", PREPROCESSOR)
        write_json(folder / "processor_config.json", PROCESSOR)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(tokenizer_folder / name, folder / name)
    return folder


def load(model_type, folder):
    model, info = auto_class(model_type).from_pretrained(folder, dtype="float32", output_loading_info=True)
    assert not any(info.values()), info
    return model.eval()


def logits(model):
    with torch.no_grad():
        return model(input_ids=torch.arange(3, 27)[None]).logits.numpy()
