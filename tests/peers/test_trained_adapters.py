"""Adapters that PEFT made, against the output of its unmerged model. Its own merge is wrong where the head is tied."""

import copy
from typing import NamedTuple

import peft
import pytest
import torch
import transformers
from peft.tuners.lora.config import BdLoraConfig, MontecloraConfig, VeloraConfig
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoModelForCausalLM, BitsAndBytesConfig

import qfs
from peers.gguf_variants import DENSE, GEMMA3, LATENT, LOCAL, SHARED, SIGLIP, TIED, WIDE
from support.containers import write_json
from support.llama_cpp import convert_without_vocabulary

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

IDS = torch.arange(3, 27)[None]
BASES = {
    "llama": DENSE | TIED,
    "qwen3": WIDE,
    "gemma3_text": GEMMA3,
    "gpt2": {"vocab_size": 300, "n_embd": 96, "n_layer": 2, "n_head": 3, "n_ctx": 1024},
    "mixtral": DENSE | LOCAL,
    "qwen2_moe": DENSE | SHARED | TIED,
    "deepseek_v3": LATENT,
}
WITHOUT_GGUF = {
    "bloom": {"vocab_size": 300, "hidden_size": 48, "n_layer": 1, "n_head": 3},
    "opt": {"vocab_size": 300, "hidden_size": 48, "ffn_dim": 64, "num_hidden_layers": 1, "num_attention_heads": 3},
    "mamba": {"vocab_size": 300, "hidden_size": 48, "num_hidden_layers": 1},
    "gemma3": {"text_config": GEMMA3, "vision_config": SIGLIP, "mm_tokens_per_image": 4},
}


class Training(NamedTuple):
    model_type: str
    options: dict
    is_tied: bool = False  # afterwards
    added_tokens: int = 0
    is_bare: bool = False


def lora(*modules, **options):
    return {"target_modules": list(modules)} | options


def tokens(indices, *modules):
    return lora("k_proj", *modules, trainable_token_indices=indices)


def saved(*modules, **options):
    return lora("k_proj", modules_to_save=list(modules), **options)


BOTH, ENSURED, ALL = ("embed_tokens", "lm_head"), {"ensure_weight_tying": True}, {"target_modules": "all-linear"}
BLOCKS = BdLoraConfig(
    target_modules_bd_a=["o_proj"], target_modules_bd_b=["q_pr", "up_"], nblocks=3, match_strict=False
)
TRAININGS = {
    "lora-embedding": Training("llama", lora("embed_tokens", use_rslora=True)),
    "lora-head-grown": Training("llama", lora("lm_head"), added_tokens=9),
    "dora-both": Training("llama", lora(*BOTH, use_dora=True, rank_pattern={"lm_head": 2})),
    "lora-ensured": Training("llama", lora(*BOTH, "q_proj", **ENSURED), is_tied=True, added_tokens=2),
    "dora-ensured": Training("llama", lora(*BOTH, use_dora=True, **ENSURED)),
    "head-as-a-parameter": Training("llama", lora("q_proj", target_parameters=["lm_head.weight"])),
    "grown": Training("llama", lora("k_proj"), is_tied=True, added_tokens=20),
    "shrunk": Training("llama", lora("k_proj"), is_tied=True, added_tokens=-20),
    "saved-embedding": Training("llama", saved("embed_tokens")),
    "saved-embedding-lora-head": Training("llama", lora("lm_head", modules_to_save=["embed_tokens"]), added_tokens=1),
    "saved-ensured": Training("llama", saved("lm_head", **ENSURED), is_tied=True, added_tokens=3),
    "tokens-grown": Training("llama", tokens({"embed_tokens": [301, 4, 300]}), is_tied=True, added_tokens=2),
    "tokens-under-lora": Training("llama", tokens([7, 20], "lm_head")),
    "tokens-apart": Training("llama", tokens({"embed_tokens": [7, 20], "lm_head": [20, 299, 0]})),
    "tokens-of-the-head": Training("llama", tokens({"lm_head": [300]}, "embed_tokens"), added_tokens=1),
    "untied-saved-grown": Training("qwen3", saved(*BOTH), added_tokens=5),
    "untied-tokens-grown": Training("qwen3", tokens([300, 9]), added_tokens=1),
    "scaled-lora": Training("gemma3_text", lora("embed_tokens")),
    "scaled-tokens": Training("gemma3_text", tokens([5, 26]), is_tied=True),
    "conv1d": Training("gpt2", lora("wte", "c_proj"), added_tokens=4),
    **{name: Training(name, ALL) for name in ("mixtral", "deepseek_v3")},
    "qwen2_moe": Training("qwen2_moe", ALL | {"use_rslora": True, "alpha_pattern": {"gate.weight": 1}}, is_tied=True),
    "bare": Training("llama", tokens([5, 26]) | {"modules_to_save": ["norm"]}, is_tied=True, is_bare=True),
    "bare-experts": Training("mixtral", ALL, is_bare=True),
    "mica": Training("llama", lora("embed_tokens", "up_proj", init_lora_weights="mica")),
    "nora": Training("qwen3", ALL | {"init_lora_weights": "nora"}),
    "velora": Training("qwen3", ALL | {"velora_config": VeloraConfig(num_groups=3)}),
    "monteclora": Training("qwen3", ALL | {"monteclora_config": MontecloraConfig(num_samples=3, buffer_size=2)}),
    "blocks": Training("qwen3", ALL | {"use_bdlora": BLOCKS}),
    "bloom": Training("bloom", lora("word_embeddings")),
    "opt": Training("opt", lora("embed_tokens")),
    "mamba": Training("mamba", lora("embeddings")),
    "sighted": Training("gemma3", saved("lm_head"), added_tokens=3),
    "sighted-bare": Training("gemma3", lora("embed_tokens", "q_proj"), is_bare=True),
}
QUANTIZED = ["dora-both", "lora-ensured", "saved-embedding", "tokens-grown", "tokens-under-lora", "bare"]
CASES = [
    *((name, "original") for name in TRAININGS),
    *((name, "f32.gguf") for name, training in TRAININGS.items() if training.model_type in BASES),
    *((name, source) for name in QUANTIZED for source in ("q8_0.gguf", "nf4")),
]


@pytest.fixture(scope="module")
def bases(llama_cpp, tmp_path_factory):
    root = tmp_path_factory.mktemp("bases")
    for model_type, settings in (BASES | WITHOUT_GGUF).items():
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(settings))
        AutoModelForCausalLM.from_config(config).save_pretrained(root / model_type / "original")
    # These are published without the prefix of their class.
    for model_type, prefix in ("gpt2", "transformer."), ("bloom", "transformer."), ("opt", "model."):
        path = root / model_type / "original/model.safetensors"
        save_file({name.removeprefix(prefix): tensor.clone() for name, tensor in load_file(path).items()}, path)
    # Gemma's converter cuts the embedding to the tokenizer's size.
    write_json(root / "gemma3_text/original/tokenizer.json", {"model": {"vocab": [""] * 300}, "added_tokens": []})
    jobs = [
        [root / name / "original", "--outtype", kind, "--outfile", root / name / f"{kind}.gguf"]
        for name, kind in [("llama", "q8_0"), *((name, "f32") for name in BASES)]
    ]
    convert_without_vocabulary(llama_cpp, jobs, root)
    settings = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    nf4 = AutoModelForCausalLM.from_pretrained(root / "llama/original", quantization_config=settings, device_map="cpu")
    nf4.save_pretrained(root / "llama/nf4")
    return root


def output_of(model, training):
    with torch.no_grad():
        if training.is_bare:
            return model.eval()(input_ids=IDS, use_cache=False).last_hidden_state
        return model.eval()(input_ids=IDS, use_cache=False).logits


def train(model, training, folder):
    """Saves an adapter with random values, and gives the output of the model that has it."""
    torch.manual_seed(1)
    if training.added_tokens:
        model.resize_token_embeddings(300 + training.added_tokens, mean_resizing=False)
    model = peft.get_peft_model(model, peft.LoraConfig(r=6, lora_alpha=9, **copy.deepcopy(training.options)))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += torch.randn_like(parameter) * 0.05
    model.save_pretrained(folder, save_embedding_layers=True if training.added_tokens else "auto")
    return output_of(model, training)


@pytest.mark.parametrize(("name", "source"), CASES)
def test_the_merge_is_the_trained_model(bases, name, source, tmp_path):
    training = TRAININGS[name]
    folder = bases / training.model_type
    auto = AutoModel if training.is_bare else AutoModelForCausalLM
    if source in ("original", "f32.gguf"):
        base = auto.from_pretrained(folder / "original")
    else:
        base = qfs.from_pretrained(folder / source, auto, dtype=torch.float32)
    want = train(base, training, tmp_path)

    for lazy in False, True:
        model = qfs.from_pretrained(folder / source, adapter=tmp_path, dtype=torch.float32, lazy=lazy)
        got = output_of(model.base_model if training.is_bare else model, training)
        assert got.shape == want.shape and (got - want).abs().max() <= 2e-5 * want.abs().max()
        assert (model.get_output_embeddings().weight is model.get_input_embeddings().weight) == training.is_tied
