"""A tiny Llama in GGUF, to be changed into other architectures."""

import json

import numpy as np

from support.containers import read_checkpoint
from support.gguf_file import write_gguf
from support.library import opened

SETTINGS = {
    "block_count": 1, "context_length": 131072, "embedding_length": 256, "feed_forward_length": 6,
    "attention.head_count": 4, "attention.head_count_kv": 2, "attention.layer_norm_rms_epsilon": 1e-5,
}  # fmt: skip
SHAPES = {
    "token_embd": (5, 256), "output_norm": (256,), "blk.0.attn_norm": (256,), "blk.0.ffn_norm": (256,),
    "blk.0.attn_q": (256, 256), "blk.0.attn_k": (128, 256), "blk.0.attn_v": (128, 256), "blk.0.attn_output": (256, 256),
    "blk.0.ffn_gate": (6, 256), "blk.0.ffn_up": (6, 256), "blk.0.ffn_down": (256, 6),
}  # fmt: skip
VOCABULARY = {
    "model": "gpt2", "pre": "llama-bpe", "tokens": ["a", '"', 'a"', "<s>", "<think>"], "merges": ['a "'],
    "token_type": np.int32([1, 1, 1, 3, 4]), "bos_token_id": 3, "eos_token_id": 3, "eot_token_id": 4,
}  # fmt: skip


def write_llama(folder, architecture="llama", settings=None, changes=None, vocabulary=None, template="{{ messages }}"):
    """A tensor in `changes` is a shape or an array. None removes a tensor or a setting."""
    rng = np.random.default_rng(0)
    tensors = {f"{name}.weight": shape for name, shape in SHAPES.items()} | (changes or {})
    tensors = {name: rng.random(t, "f4") if type(t) is tuple else t for name, t in tensors.items() if t is not None}
    metadata = {"general.architecture": architecture, "tokenizer.chat_template": template}
    for prefix, keys in (
        (architecture, SETTINGS | (settings or {})),
        ("tokenizer.ggml", VOCABULARY | (vocabulary or {})),
    ):
        metadata |= {f"{prefix}.{key}": value for key, value in keys.items() if value is not None}
    write_gguf(folder / "m.gguf", tensors, metadata)
    return tensors


def view(folder, *options):
    with opened(folder, *options) as model:
        assert "error" not in model.manifest["checkpoint"], model.manifest["checkpoint"]
        checkpoint = model.checkpoint()
        return read_checkpoint(checkpoint), {
            path.stem: json.loads(path.read_text()) for path in checkpoint.glob("*.json")
        }
