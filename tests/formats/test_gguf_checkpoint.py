"""GGUF models in Hugging Face terms. The peer suite runs each architecture."""

import json

import numpy as np
import pytest

from support.checks import assert_identical
from support.containers import read_checkpoint, write_json, write_model
from support.gguf_file import write_gguf
from support.mounting import mounted
from support.translations import assert_withheld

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
GEMMA = {"blk.0.post_attention_norm.weight": (256,), "blk.0.post_ffw_norm.weight": (256,)}


def write(folder, architecture="llama", settings=None, changes=None, vocabulary=None):
    """A tensor in `changes` is a shape or an array. None removes a tensor or a setting."""
    rng = np.random.default_rng(0)
    tensors = {f"{name}.weight": shape for name, shape in SHAPES.items()} | (changes or {})
    tensors = {name: rng.random(t, "f4") if type(t) is tuple else t for name, t in tensors.items() if t is not None}
    metadata = {"general.architecture": architecture, "tokenizer.chat_template": "{{ messages }}"}
    for prefix, keys in (
        (architecture, SETTINGS | (settings or {})),
        ("tokenizer.ggml", VOCABULARY | (vocabulary or {})),
    ):
        metadata |= {f"{prefix}.{key}": value for key, value in keys.items() if value is not None}
    write_gguf(folder / "m.gguf", tensors, metadata)
    return tensors


def view(folder):
    with mounted(folder) as mount:
        assert "error" not in mount.manifest["checkpoint"], mount.manifest["checkpoint"]
        checkpoint = mount / "checkpoint/fp32"
        return read_checkpoint(checkpoint), {
            path.stem: json.loads(path.read_text()) for path in checkpoint.glob("*.json")
        }


def test_llama(tmp_path):
    biases = {"q": 256, "k": 128, "v": 128, "output": 256}
    stored = write(tmp_path, changes={f"blk.0.attn_{name}.bias": (size,) for name, size in biases.items()})
    tensors, files = view(tmp_path)
    assert len(tensors) == len(stored)
    for part in "weight", "bias":
        for letter in "qkv":
            values = stored[f"blk.0.attn_{letter}.{part}"]
            halves = values.reshape(-1, 32, 2, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
            assert_identical(
                tensors[f"model.layers.0.self_attn.{letter}_proj.{part}"], values if letter == "v" else halves
            )
    want = {"model_type": "llama", "rope_theta": 10000, "rms_norm_eps": 1e-5, "head_dim": 64, "vocab_size": 5}
    want |= {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": False, "eos_token_id": [3, 4]}
    assert {key: files["config"][key] for key in want} == want


@pytest.mark.parametrize(("layers", "scalar"), [(1, 2), (46, 64)])
def test_gemma_norms_and_query_scale(tmp_path, layers, scalar):
    narrow = {"attn_q": (8, 256), "attn_k": (4, 256), "attn_v": (4, 256), "attn_output": (256, 8)}
    shapes = {f"{name}.weight": narrow.get(name[6:], shape) for name, shape in SHAPES.items()} | GEMMA
    changes = {name.replace("0", str(i)): shape for name, shape in shapes.items() for i in range(layers)}
    settings = {"block_count": layers, "attention.key_length": 2, "attention.value_length": 2}
    stored = write(tmp_path, "gemma2", settings, changes)
    tensors, files = view(tmp_path)
    assert_identical(tensors["model.layers.0.pre_feedforward_layernorm.weight"], stored["blk.0.ffn_norm.weight"] - 1)
    assert_identical(tensors["model.norm.weight"], stored["output_norm.weight"] - 1)
    want = {"query_pre_attn_scalar": scalar, "sliding_window": 4096, "final_logit_softcapping": 30}
    assert {key: files["config"][key] for key in want} == want


def test_experts_are_unstacked(tmp_path):
    changes = {"blk.0.ffn_gate_inp.weight": (3, 256), "output.weight": (5, 256)}
    for name in "blk.0.ffn_gate", "blk.0.ffn_up", "blk.0.ffn_down":
        changes |= {f"{name}.weight": None, f"{name}_exps.weight": (3, *SHAPES[name])}
    stored = write(tmp_path, settings={"expert_count": 3, "expert_used_count": 2}, changes=changes)
    tensors, files = view(tmp_path)
    for i, expert in enumerate(stored["blk.0.ffn_up_exps.weight"]):
        assert_identical(tensors[f"model.layers.0.block_sparse_moe.experts.{i}.w3.weight"], expert)
    assert (files["config"]["model_type"], files["config"]["tie_word_embeddings"]) == ("mixtral", False)


def test_early_mixtral_has_a_tensor_for_each_expert(tmp_path):
    names = {"blk.0.ffn_gate": "w1", "blk.0.ffn_down": "w2", "blk.0.ffn_up": "w3"}
    changes = {"blk.0.ffn_gate_inp.weight": (3, 256)} | {f"{name}.weight": None for name in names}
    changes |= {f"{name}.{i}.weight": SHAPES[name] for name in names for i in range(3)}
    stored = write(tmp_path, settings={"expert_count": 3, "expert_used_count": 2}, changes=changes)
    tensors = view(tmp_path)[0]
    assert len(tensors) == len(stored)
    for name, projection in names.items():
        for i in range(3):
            expert = tensors[f"model.layers.0.block_sparse_moe.experts.{i}.{projection}.weight"]
            assert_identical(expert, stored[f"{name}.{i}.weight"])
    write(tmp_path, "llama", {"expert_count": 3, "expert_used_count": 2}, changes | {"blk.0.ffn_down.2.weight": None})
    assert_withheld(tmp_path, "blk.0.ffn_down.2.weight is missing")


def test_expert_width_has_a_default(tmp_path):
    changes = {"blk.0.ffn_gate_inp.weight": (3, 256), "blk.0.attn_q_norm.weight": (64,)}
    changes |= {"blk.0.attn_k_norm.weight": (64,)}
    for name in "blk.0.ffn_gate", "blk.0.ffn_up", "blk.0.ffn_down":
        changes |= {f"{name}.weight": None, f"{name}_exps.weight": (3, *SHAPES[name])}
    write(tmp_path, "qwen3moe", {"expert_count": 3, "expert_used_count": 2, "feed_forward_length": 12}, changes)
    assert view(tmp_path)[1]["config"]["moe_intermediate_size"] == 6


def test_settings_without_effect_leave_the_config_alone(tmp_path):
    settings = {"use_parallel_residual": True, "pooling_type": 3, "vision.block_count": 27, "mm.tokens_per_image": 256}
    write(tmp_path / "with", settings=settings | {"expert_group_count": 0, "expert_group_used_count": 0})
    write(tmp_path / "without")
    assert view(tmp_path / "with")[1]["config"] == view(tmp_path / "without")[1]["config"]


def test_yarn_keeps_its_ramp(tmp_path):
    scaling = {"type": "yarn", "factor": 4.0, "original_context_length": 32768}
    scaling |= {"yarn_beta_fast": 64.0, "yarn_ext_factor": 1.0}
    write(tmp_path, settings={f"rope.scaling.{key}": value for key, value in scaling.items()})
    want = {"rope_type": "yarn", "factor": 4, "beta_fast": 64, "beta_slow": 1}
    assert view(tmp_path)[1]["config"]["rope_scaling"] == want | {"original_max_position_embeddings": 32768}


@pytest.mark.parametrize(("factor", "high", "context"), [(8, 4, 8192), (32, 4, 8192), (16, 32, 4096)])
def test_llama3_scaling_is_recovered(tmp_path, factor, high, context):
    ramp = np.clip((context * 5e5 ** -(np.arange(32) / 32) / (2 * np.pi) - 1) / (high - 1), 0, 1)
    divisors = np.float32(1 / ((1 - ramp) / factor + ramp))
    write(tmp_path, settings={"rope.freq_base": 5e5}, changes={"rope_freqs.weight": divisors})
    want = {"rope_type": "llama3", "factor": factor, "low_freq_factor": 1, "high_freq_factor": high}
    assert view(tmp_path)[1]["config"]["rope_scaling"] == want | {"original_max_position_embeddings": context}


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"architecture": "mamba"}, "mamba"),
        ({"architecture": "qwen2"}, "blk.0.attn_q.bias is missing"),
        ({"settings": {"block_count": 2}}, "blk.1.attn_q.weight is missing"),
        ({"settings": {"context_length": None}}, "context_length"),
        ({"settings": {"logit_scale": 0.5}}, "llama.logit_scale"),
        ({"settings": {"attention.causal": False}}, "llama.attention.causal"),
        ({"settings": {"attention.head_count": 0}}, "attention.head_count"),
        ({"settings": {"attention.head_count_kv": 3}}, "equal shares"),
        ({"settings": {"feed_forward_length": 7}}, "expected floats of shape [7, 256]"),
        ({"settings": {"rope.dimension_count": 32}}, "rope.dimension_count"),
        ({"settings": {"rope.scaling.type": "new", "rope.scaling.factor": 2.0}}, "rope.scaling.type"),
        ({"changes": {"blk.0.attn_sinks.weight": (4,)}}, "blk.0.attn_sinks.weight has no counterpart"),
        ({"changes": {"blk.0.attn_q.bias": (256,)}}, "blk.0.attn_k.bias is missing"),
        ({"changes": {"rope_freqs.weight": (32,)}}, "no Llama 3 scaling"),
    ],
)
def test_withheld(tmp_path, arguments, reason):
    write(tmp_path, **arguments)
    assert_withheld(tmp_path, reason)


def test_tokenizer(tmp_path):
    write(tmp_path)
    files = view(tmp_path)[1]
    tokenizer, config = files["tokenizer"], files["tokenizer_config"]
    assert tokenizer["model"]["vocab"] == {token: i for i, token in enumerate(VOCABULARY["tokens"])}
    assert tokenizer["model"]["merges"] == VOCABULARY["merges"]
    assert [(token["id"], token["special"]) for token in tokenizer["added_tokens"]] == [(3, True), (4, False)]
    assert tokenizer["post_processor"]["single"][0]["SpecialToken"]["id"] == config["bos_token"] == "<s>"
    assert config["chat_template"] == "{{ messages }}"


@pytest.mark.parametrize(
    "vocabulary",
    [{"model": "llama"}, {"pre": "new"}, {"merges": None}, {"token_type": np.int32([1])}, {"bos_token_id": 5}],
)
def test_warns_without_a_tokenizer(tmp_path, vocabulary):
    write(tmp_path, vocabulary=vocabulary)
    with mounted(tmp_path) as mount:
        assert mount.warning_codes == ["no_tokenizer"]
        assert next(iter(vocabulary)) in mount.stderr
        assert not list((mount / "checkpoint/fp32").glob("tokenizer*"))


def test_base_supplies_the_tokenizer_and_nothing_else(tmp_path):
    stored = write(tmp_path / "gguf", vocabulary={"model": "llama"})
    base = write_model(tmp_path / "base", {"extra": np.ones(2, "f4")}, {"model_type": "other"})
    tokenizer = write_json(base / "tokenizer.json", {"from": "base"})
    with mounted(tmp_path / "gguf", f"base={base}") as mount:
        checkpoint = mount / "checkpoint/fp32"
        assert not mount.warning_codes
        assert (checkpoint / "tokenizer.json").read_bytes() == tokenizer.read_bytes()
        assert json.loads((checkpoint / "config.json").read_text())["model_type"] == "llama"
        assert len(read_checkpoint(checkpoint)) == len(stored)
