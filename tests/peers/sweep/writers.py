"""The programs that write a model, each with the runtime that reads what it wrote."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import bitsandbytes
import mlx.core as mx
import numpy as np
import transformers
from mlx_lm import utils as mlx_utils
from mlx_lm.models.cache import make_prompt_cache
from mlx_vlm import utils as vlm_utils
from transformers.pytorch_utils import Conv1D

from peers.sweep.originals import TOKENS, TOLERANCE, load, logits_of
from peers.sweep.published_for_llama_cpp import prepare_for_llama_cpp
from peers.sweep.published_for_mlx import publish_for_mlx
from peers.sweep.sizes import LAYERS, VOCABULARY
from support.containers import write_json
from support.convert_all import import_converter

ROUTING = {"scoring_func": "sigmoid", "topk_method": "noaux_tc", "moe_layer_freq": 1, "first_k_dense_replace": 1}
PREDICTING = {"mtp_num_hidden_layers": 1}
# What a writer requires of one model type's config, and transformers writes otherwise or not at all.
PUBLISHED_KEYS = {
    "afmoe": {"route_norm": True, "score_func": "sigmoid", "n_group": 1, "topk_group": 1},
    "apertus": {"mlp_bias": False, "post_norm": False, "qk_norm": True},
    "bamba": {"attn_rotary_emb": 8},
    "cohere2": {"rotary_pct": 1.0},
    "deepseek_v3": ROUTING,
    "deepseek_v32": ROUTING,
    "exaone": {"num_layers": LAYERS, "layer_norm_epsilon": 1e-5},
    "exaone4": {"sliding_window_pattern": "LLLG"},
    "falcon": {"num_kv_heads": 1},
    "glm4_moe_lite": ROUTING,
    "glm_moe_dsa": ROUTING,
    "gpt2": {"n_ctx": 1024},
    "gpt_neox": {"rotary_pct": 0.25, "rotary_emb_base": 10000},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 2},
    "lfm2": {"block_dim": 64, "block_ff_dim": 128},
    "mamba2": {"intermediate_size": 128},
    "minimax_m2": {"shared_intermediate_size": 0, "rotary_dim": 16, "scoring_func": "sigmoid"},
    "olmo3": {"rope_theta": 500000.0},
    "qwen3_5_moe_text": PREDICTING,
    "qwen3_5_text": PREDICTING,
    "qwen3_next": PREDICTING,
}


def older_keys(config):
    """Keys that published configs have, and that transformers no longer writes."""
    keys = {}
    heads, width = config.get("num_attention_heads"), config.get("hidden_size")
    if isinstance(heads, int) and width:
        keys["head_dim"] = width // heads
    for old, new in ("num_experts", "num_local_experts"), ("num_local_experts", "num_experts"):
        if new in config:
            keys[old] = config[new]
    rope = dict(config.get("rope_parameters") or {})
    if "rope_theta" in rope:
        keys["rope_theta"] = rope.pop("rope_theta")
        keys["partial_rotary_factor"] = rope.pop("partial_rotary_factor", 1.0)
        keys["rope_scaling"] = None if rope["rope_type"] == "default" else rope | {"type": rope["rope_type"]}
    return keys


def published_config(config):
    return older_keys(config) | config | PUBLISHED_KEYS.get(config.get("model_type"), {})


def as_published(original, folder):
    """A copy of the original, with the config that the converters expect."""
    shutil.copytree(original, folder)
    config = json.loads((folder / "config.json").read_text())
    if config.get("text_config"):
        config["text_config"] = published_config(config["text_config"])
    write_json(folder / "config.json", published_config(config))
    write_json(
        folder / "tokenizer.json", {"model": {"type": "WordPiece", "vocab": [""] * VOCABULARY}, "added_tokens": []}
    )
    return folder


class Writer:
    """`write(original, folder)` makes the folder, and `run(original, folder)` gives the writer's own logits."""

    tolerance = TOLERANCE
    keeps_every_weight = False  # then the weights are compared too, since text alone does not reach a tower


class Plain(Writer):
    """save_pretrained, which has written the original."""

    def write(self, original, folder):
        shutil.copytree(original, folder)

    def run(self, original, folder):
        return logits_of(load(folder))


class LlamaCpp(Writer):
    tolerance = 2e-3  # llama.cpp looks GELU up in a table of half floats

    def __init__(self, source, scratch):
        self.converter = import_converter(source)
        self.program = scratch / "llama_logits"
        code, prefix = Path(__file__).with_name("llama_logits.c"), sys.prefix
        libraries = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lllama", "-lggml", "-lggml-base"]
        subprocess.run(["cc", code, f"-I{prefix}/include", "-o", self.program, *libraries], check=True)

    def write(self, original, folder):
        published = as_published(original, folder / "published")
        prepare_for_llama_cpp(published)
        sys.argv[1:] = [str(published), "--outtype", "f32", "--outfile", str(folder / "model.gguf")]
        self.converter.main()
        shutil.rmtree(published)

    def run(self, original, folder):
        command = [self.program, folder / "model.gguf", str(VOCABULARY), *map(str, TOKENS)]
        result = subprocess.run(command, capture_output=True)
        if result.returncode:
            raise RuntimeError(f"llama.cpp cannot run it: {result.stderr[-200:]}")
        return np.frombuffer(result.stdout, np.float32).reshape(len(TOKENS), VOCABULARY)


class MlxLm(Writer):
    """The steps of mlx_lm.convert, without the tokenizer."""

    def __init__(self, quantizes):
        self.quantizes = quantizes

    def write(self, original, folder):
        published = publish_for_mlx(as_published(original, folder / "published"))
        model, config = mlx_utils.load_model(published)
        if self.quantizes:
            model, config = mlx_utils.quantize_model(model, config, group_size=32, bits=4)
        mlx_utils.save_model(folder, model)
        mlx_utils.save_config(config, folder / "config.json")
        shutil.rmtree(published)

    def run(self, original, folder):
        model, _ = mlx_utils.load_model(folder)
        return np.array(model(mx.array([TOKENS]), cache=make_prompt_cache(model))[0].astype(mx.float32))


class MlxVlm(Writer):
    """The steps of mlx_vlm.convert, without quantization and the processor."""

    keeps_every_weight = True

    def write(self, original, folder):
        published = publish_for_mlx(as_published(original, folder / "published"))
        vlm_utils.save_weights(folder, vlm_utils.load_model(published))
        vlm_utils.save_config(vlm_utils.load_config(published), folder / "config.json")
        shutil.rmtree(published)

    def run(self, original, folder):
        output = vlm_utils.load_model(folder).language_model(mx.array([TOKENS]))
        return np.array(output.logits[0].astype(mx.float32))


class Bitsandbytes(Writer):
    def quantize(self, original):
        settings = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
        return load(original, quantization_config=settings, device_map="cpu")

    def write(self, original, folder):
        self.quantize(original).save_pretrained(folder)

    def run(self, original, folder):
        """Not every model runs in 4 bits, so the original gets the weights that the library dequantizes."""
        model = load(original)
        for name, module in self.quantize(original).named_modules():
            if isinstance(module, bitsandbytes.nn.Linear4bit):
                weight = bitsandbytes.functional.dequantize_4bit(module.weight.data, module.weight.quant_state)
                layer = model.get_submodule(name)
                layer.weight.data = weight.T if isinstance(layer, Conv1D) else weight
        return logits_of(model)


def all_writers(llama_cpp, scratch):
    return {
        "plain": Plain(),
        "gguf": LlamaCpp(llama_cpp, scratch),
        "mlx": MlxLm(quantizes=False),
        "mlx-q": MlxLm(quantizes=True),
        "mlx-vlm": MlxVlm(),
        "nf4": Bitsandbytes(),
    }
