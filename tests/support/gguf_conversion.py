"""Converts Hugging Face models to GGUF with the gguf package, making the changes that llama.cpp's converter makes."""

import json
import math
import re
import subprocess

import gguf
import numpy as np
from safetensors.torch import load_file

ARCHITECTURES = {"mistral": "llama", "mixtral": "llama", "qwen3_moe": "qwen3moe", "gemma3_text": "gemma3"}
COUNTS = {
    "num_hidden_layers": "block_count",
    "max_position_embeddings": "context_length",
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "sliding_window": "attention.sliding_window",
    "num_local_experts": "expert_count",
    "num_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "moe_intermediate_size": "expert_feed_forward_length",
    "original_max_position_embeddings": "rope.scaling.original_context_length",
    "vocab_size": "vocab_size",
}
REALS = {
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "rope_theta": "rope.freq_base",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
}


def add_rope_scaling(writer, config, width):
    scaling = config["rope_scaling"]
    kind = scaling.get("rope_type", scaling.get("type"))
    if kind == "llama3":
        turns = config["rope_theta"] ** -(np.arange(0, width, 2) / width) / (2 * np.pi)
        low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
        ramp = np.clip((turns * scaling["original_max_position_embeddings"] - low) / (high - low), 0, 1)
        writer.add_tensor("rope_freqs.weight", np.float32(1 / ((1 - ramp) / scaling["factor"] + ramp)))
    elif kind == "longrope":
        original = config["original_max_position_embeddings"]
        stretch = config["max_position_embeddings"] / original
        writer.add_rope_scaling_attn_factors(math.sqrt(1 + math.log(stretch) / math.log(original)))
        for length in "long", "short":
            writer.add_tensor(f"rope_factors_{length}.weight", np.float32(scaling[f"{length}_factor"]))
    else:
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(scaling["factor"])
        if kind == "yarn":
            writer.add_rope_scaling_orig_ctx_len(scaling["original_max_position_embeddings"])


def add_settings(writer, config, width):
    for keys, add in (COUNTS, writer.add_uint32), (REALS, writer.add_float32):
        for name, key in keys.items():
            if config.get(name):
                add(f"{writer.arch}.{key}", config[name])
    if "head_dim" in config:
        writer.add_key_length(width)
        writer.add_value_length(width)
    writer.add_rope_dimension_count(int(width * config.get("partial_rotary_factor", 1)))
    if config.get("rope_scaling"):
        add_rope_scaling(writer, config, width)


def add_tokenizer(writer, folder, pretokenizer):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary, special = tokenizer["model"]["vocab"], {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pretokenizer)
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    types = gguf.TokenType
    writer.add_token_types([types.CONTROL if i in special else types.NORMAL for i in range(len(vocabulary))])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def stack_experts(tensors):
    stacked = {}
    for name in sorted(tensors, key=lambda name: [int(number) for number in re.findall(r"\d+", name)]):
        stacked.setdefault(re.sub(r"experts\.\d+\.", "experts.", name), []).append(tensors[name])
    return {name: np.stack(parts) if ".experts." in name else parts[0] for name, parts in stacked.items()}


def convert(folder, config, path, matrix_dtype, tokenizer=None, pretokenizer="smollm"):
    """`config` has the keys of transformers 4. `tokenizer` is a folder."""
    architecture = ARCHITECTURES.get(config["model_type"], config["model_type"])
    width = config.get("head_dim", config["hidden_size"] // config["num_attention_heads"])
    writer = gguf.GGUFWriter(path, architecture)
    add_settings(writer, config, width)
    if tokenizer:
        add_tokenizer(writer, tokenizer, pretokenizer)
    else:
        writer.add_tokenizer_model("none")

    number = next(number for number, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(number, config["num_hidden_layers"])
    tensors = {name: tensor.float().numpy() for name, tensor in load_file(folder / "model.safetensors").items()}
    for name, values in stack_experts(tensors).items():
        if architecture == "llama" and re.search("[qk]_proj", name):
            values = values.reshape(-1, 2, width // 2, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
        if architecture.startswith("gemma") and name.endswith("norm.weight"):
            values = values + 1
        dtype = matrix_dtype if values.ndim > 1 else np.float32
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), values.astype(dtype))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def smollm2(original, workshop, mixture):
    """The published model as F16 or as one of llama-quantize's mixtures, made on first use."""
    path, unfinished = workshop / f"smollm2-{mixture}.gguf", workshop / f"smollm2-{mixture}.unfinished"
    if path.exists():
        return path
    if mixture == "F16":
        convert(original, json.loads((original / "config.json").read_text()), unfinished, np.float16, original)
    else:
        command = ["llama-quantize", smollm2(original, workshop, "F16"), unfinished, mixture]
        subprocess.run(command, check=True, capture_output=True)
    return unfinished.rename(path)
