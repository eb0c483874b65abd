"""A Llama of any size with random weights, as GGUF or as a Hugging Face folder."""

import math

import numpy as np

from support.containers import write_model
from support.gguf_file import random_tensor, write_gguf

# The role in GGUF, its module, its type in Q4_K_M, and which sizes it has.
PROJECTIONS = [
    ("attn_q", "self_attn.q_proj", "q4_k", "width", "width"),
    ("attn_k", "self_attn.k_proj", "q4_k", "keys", "width"),
    ("attn_v", "self_attn.v_proj", "q6_k", "keys", "width"),
    ("attn_output", "self_attn.o_proj", "q4_k", "width", "width"),
    ("ffn_gate", "mlp.gate_proj", "q4_k", "hidden", "width"),
    ("ffn_up", "mlp.up_proj", "q4_k", "hidden", "width"),
    ("ffn_down", "mlp.down_proj", "q6_k", "width", "hidden"),
]


def shapes_of(width, hidden):
    sizes = {"width": width, "keys": width // 4, "hidden": hidden}
    return [(role, module, kind, (sizes[rows], sizes[columns])) for role, module, kind, rows, columns in PROJECTIONS]


def write_q4_k_m(path, width, hidden, vocabulary, blocks, seed=0):
    """The tensors lie in the order of their names' text, as llama.cpp writes them. Gives the number of weights."""
    rng, plan = np.random.default_rng(seed), {"token_embd.weight": ("q6_k", (vocabulary, width))}
    norms = ["output_norm.weight"]
    for block in range(blocks):
        plan |= {f"blk.{block}.{role}.weight": (kind, shape) for role, _, kind, shape in shapes_of(width, hidden)}
        norms += [f"blk.{block}.{role}_norm.weight" for role in ("attn", "ffn")]
    tensors = {name: random_tensor(kind, shape, rng)[0] for name, (kind, shape) in plan.items()}
    tensors |= dict.fromkeys(norms, np.ones(width, np.float32))
    settings = {
        "block_count": blocks, "context_length": 4096, "embedding_length": width, "feed_forward_length": hidden,
        "attention.head_count": width // 64, "attention.head_count_kv": width // 256, "vocab_size": vocabulary,
        "attention.layer_norm_rms_epsilon": 1e-5, "rope.dimension_count": 64, "rope.freq_base": 1e4,
    }  # fmt: skip
    metadata = {"general.architecture": "llama", "general.name": "llama"}
    words = {"model": "gpt2", "pre": "llama-bpe", "tokens": [f"{i:x}" for i in range(vocabulary)], "merges": ["1 0"]}
    words |= {"token_type": np.ones(vocabulary, np.int32), "bos_token_id": 0, "eos_token_id": 1}
    metadata |= {f"tokenizer.ggml.{key}": value for key, value in words.items()}
    write_gguf(path, sorted(tensors.items()), metadata | {f"llama.{key}": value for key, value in settings.items()})
    return sum(math.prod(shape) for _, shape in plan.values())


def write_layers(folder, make_layer, width, hidden, blocks):
    """Of Layers of models.hf, in safetensors' own order: by dtype, and then by name. Gives the number of weights."""
    rng, tensors, weights = np.random.default_rng(0), {}, 0
    for _, module, _, shape in shapes_of(width, hidden):
        layer = make_layer(*shape, rng)
        weights += blocks * math.prod(shape)
        for block in range(blocks):
            tensors |= layer.tensors(f"model.layers.{block}.{module}")
    ordered = sorted(tensors, key=lambda name: (str(tensors[name].dtype), name))
    config = {"model_type": "llama", "quantization_config": layer.settings}
    write_model(folder, {name: tensors[name] for name in ordered}, config)
    return weights
