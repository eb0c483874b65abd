"""GGUF models in Hugging Face terms. The peer suite runs each architecture."""

import json
import subprocess

import numpy as np
import pytest

from support.checks import assert_identical
from support.containers import read_checkpoint, write_json, write_model
from support.gguf_file import Stored, random_tensor, write_gguf
from support.library import assert_refused, opened
from support.mounting import IS_SANITIZED, memory_of, mounted
from support.readers import read_in_random_order
from support.tiny_gguf import SHAPES, view, write_llama
from support.translations import assert_withheld

GEMMA = {"blk.0.post_attention_norm.weight": (256,), "blk.0.post_ffw_norm.weight": (256,)}


def test_llama(tmp_path):
    biases = {"q": 256, "k": 128, "v": 128, "output": 256}
    stored = write_llama(tmp_path, changes={f"blk.0.attn_{name}.bias": (size,) for name, size in biases.items()})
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
    stored = write_llama(tmp_path, "gemma2", settings, changes)
    tensors, files = view(tmp_path)
    assert_identical(tensors["model.layers.0.pre_feedforward_layernorm.weight"], stored["blk.0.ffn_norm.weight"] - 1)
    assert_identical(tensors["model.norm.weight"], stored["output_norm.weight"] - 1)
    want = {"query_pre_attn_scalar": scalar, "sliding_window": 4096, "final_logit_softcapping": 30}
    assert {key: files["config"][key] for key in want} == want


def test_experts_are_unstacked(tmp_path):
    changes = {"blk.0.ffn_gate_inp.weight": (3, 256), "output.weight": (5, 256)}
    for name in "blk.0.ffn_gate", "blk.0.ffn_up", "blk.0.ffn_down":
        changes |= {f"{name}.weight": None, f"{name}_exps.weight": (3, *SHAPES[name])}
    stored = write_llama(tmp_path, settings={"expert_count": 3, "expert_used_count": 2}, changes=changes)
    tensors, files = view(tmp_path)
    for i, expert in enumerate(stored["blk.0.ffn_up_exps.weight"]):
        assert_identical(tensors[f"model.layers.0.block_sparse_moe.experts.{i}.w3.weight"], expert)
    assert (files["config"]["model_type"], files["config"]["tie_word_embeddings"]) == ("mixtral", False)


def test_early_mixtral_has_a_tensor_for_each_expert(tmp_path):
    names = {"blk.0.ffn_gate": "w1", "blk.0.ffn_down": "w2", "blk.0.ffn_up": "w3"}
    changes = {"blk.0.ffn_gate_inp.weight": (3, 256)} | {f"{name}.weight": None for name in names}
    changes |= {f"{name}.{i}.weight": SHAPES[name] for name in names for i in range(3)}
    stored = write_llama(tmp_path, settings={"expert_count": 3, "expert_used_count": 2}, changes=changes)
    tensors = view(tmp_path)[0]
    assert len(tensors) == len(stored)
    for name, projection in names.items():
        for i in range(3):
            expert = tensors[f"model.layers.0.block_sparse_moe.experts.{i}.{projection}.weight"]
            assert_identical(expert, stored[f"{name}.{i}.weight"])
    write_llama(
        tmp_path, "llama", {"expert_count": 3, "expert_used_count": 2}, changes | {"blk.0.ffn_down.2.weight": None}
    )
    assert_withheld(tmp_path, "blk.0.ffn_down.2.weight is missing")


def test_expert_width_has_a_default(tmp_path):
    changes = {"blk.0.ffn_gate_inp.weight": (3, 256), "blk.0.attn_q_norm.weight": (64,)}
    changes |= {"blk.0.attn_k_norm.weight": (64,)}
    for name in "blk.0.ffn_gate", "blk.0.ffn_up", "blk.0.ffn_down":
        changes |= {f"{name}.weight": None, f"{name}_exps.weight": (3, *SHAPES[name])}
    write_llama(tmp_path, "qwen3moe", {"expert_count": 3, "expert_used_count": 2, "feed_forward_length": 12}, changes)
    assert view(tmp_path)[1]["config"]["moe_intermediate_size"] == 6


def test_settings_without_effect_leave_the_config_alone(tmp_path):
    settings = {"use_parallel_residual": True, "pooling_type": 3, "vision.block_count": 27, "mm.tokens_per_image": 256}
    write_llama(tmp_path / "with", settings=settings | {"expert_group_count": 0, "expert_group_used_count": 0})
    write_llama(tmp_path / "without")
    assert view(tmp_path / "with")[1]["config"] == view(tmp_path / "without")[1]["config"]


def test_yarn_keeps_its_ramp(tmp_path):
    scaling = {"type": "yarn", "factor": 4.0, "original_context_length": 32768}
    scaling |= {"yarn_beta_fast": 64.0, "yarn_ext_factor": 1.0}
    write_llama(tmp_path, settings={f"rope.scaling.{key}": value for key, value in scaling.items()})
    want = {"rope_type": "yarn", "factor": 4, "beta_fast": 64, "beta_slow": 1}
    assert view(tmp_path)[1]["config"]["rope_scaling"] == want | {"original_max_position_embeddings": 32768}


@pytest.mark.parametrize(("factor", "high", "context"), [(8, 4, 8192), (32, 4, 8192), (16, 32, 4096)])
def test_llama3_scaling_is_recovered(tmp_path, factor, high, context):
    ramp = np.clip((context * 5e5 ** -(np.arange(32) / 32) / (2 * np.pi) - 1) / (high - 1), 0, 1)
    divisors = np.float32(1 / ((1 - ramp) / factor + ramp))
    write_llama(tmp_path, settings={"rope.freq_base": 5e5}, changes={"rope_freqs.weight": divisors})
    want = {"rope_type": "llama3", "factor": factor, "low_freq_factor": 1, "high_freq_factor": high}
    assert view(tmp_path)[1]["config"]["rope_scaling"] == want | {"original_max_position_embeddings": context}


def llama3_divisors(factor, high, context):
    """For a head of four pairs, whose frequencies lie far apart."""
    ramp = np.clip((context * 5e5 ** -(np.arange(4) / 4) / (2 * np.pi) - 1) / (high - 1), 0, 1)
    return np.float32(1 / ((1 - ramp) / factor + ramp))


@pytest.mark.parametrize("context", [64, 300])
def test_llama3_scaling_with_at_most_one_frequency_on_its_ramp(tmp_path, context):
    divisors = llama3_divisors(16, 4, context)
    settings = {"rope.freq_base": 5e5, "attention.head_count": 32, "attention.head_count_kv": 16}
    write_llama(tmp_path, settings=settings, changes={"rope_freqs.weight": divisors})
    scaling = view(tmp_path)[1]["config"]["rope_scaling"]
    found = llama3_divisors(
        *(scaling[key] for key in ("factor", "high_freq_factor", "original_max_position_embeddings"))
    )
    np.testing.assert_allclose(found, divisors, rtol=1e-5)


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
    write_llama(tmp_path, **arguments)
    assert_withheld(tmp_path, reason)


def test_base_supplies_the_tokenizer_and_nothing_else(tmp_path):
    stored = write_llama(tmp_path / "gguf", vocabulary={"model": "rwkv"})
    base = write_model(tmp_path / "base", {"extra": np.ones(2, "f4")}, {"model_type": "other"})
    tokenizer = write_json(base / "tokenizer.json", {"from": "base"})
    with opened(tmp_path / "gguf", f"base={base}") as model:
        checkpoint = model.checkpoint()
        assert not model.warning_codes
        assert (checkpoint / "tokenizer.json").read_bytes() == tokenizer.read_bytes()
        assert json.loads((checkpoint / "config.json").read_text())["model_type"] == "llama"
        assert len(read_checkpoint(checkpoint)) == len(stored)


def test_base_supplies_what_the_converter_lost(tmp_path):
    write_llama(tmp_path / "gguf")
    config = {"model_type": "mistral", "hidden_size": 256, "sliding_window": 4096, "hidden_act": "gelu", "head_dim": 1}
    option = f"base={write_json(tmp_path / 'base/config.json', config).parent}"
    assert view(tmp_path / "gguf", option)[1]["config"].items() >= (config | {"head_dim": 64}).items()
    write_json(tmp_path / "base/config.json", config | {"hidden_size": 512})
    assert view(tmp_path / "gguf", option)[1]["config"] == view(tmp_path / "gguf")[1]["config"]
    with opened(tmp_path / "gguf", option) as model:
        assert model.warning_codes == ["unrelated_base"]


def in_each_layer(layers, shapes):
    """The changes that give the tiny Llama these tensors in each layer, and none of its own."""
    changes = {f"{name}.weight": None for name in SHAPES if name.startswith("blk.")}
    return changes | {f"blk.{i}.{name}": shape for i in range(layers) for name, shape in shapes.items()}


def with_suffixes(shapes, *suffixes):
    return {
        f"{name}.{suffix}": shape[:1] if suffix == "bias" else shape
        for name, shape in shapes.items()
        for suffix in suffixes
    }


def config_and_warnings(folder, *options):
    with opened(folder, *options) as model:
        assert "error" not in model.manifest["checkpoint"], model.manifest["checkpoint"]
        return json.loads((model.checkpoint() / "config.json").read_text()), model.warning_codes


def write_deepseek(folder, experts, is_v3, settings=None):
    shapes = dict.fromkeys(["attn_norm", "ffn_norm"], (256,)) | {"attn_kv_a_norm": (2,), "attn_kv_b": (16, 2)}
    shapes |= {"attn_q": (16, 256), "attn_kv_a_mqa": (4, 256), "attn_output": (256, 8), "ffn_gate_inp": (experts, 256)}
    for name, shape in ("gate", (1, 256)), ("up", (1, 256)), ("down", (256, 1)):
        shapes |= {f"ffn_{name}_exps": (experts, *shape), f"ffn_{name}_shexp": shape}
    tensors = with_suffixes(shapes, "weight") | {"exp_probs_b.bias": (experts,) if is_v3 else None}
    keys = {"attention.key_length": 4, "attention.value_length": 2, "attention.kv_lora_rank": 2}
    keys |= {"rope.dimension_count": 2, "expert_count": experts, "expert_used_count": 2, "expert_shared_count": 1}
    write_llama(folder, "deepseek2", keys | (settings or {}), in_each_layer(1, tensors))


@pytest.mark.parametrize(
    ("experts", "is_v3", "groups", "is_doubted"),
    [(256, True, (8, 4), True), (4, True, (1, 1), True), (160, False, (8, 3), True), (64, False, (1, 1), False)],
)
def test_deepseeks_lost_groups(tmp_path, experts, is_v3, groups, is_doubted):
    write_deepseek(tmp_path / "lost", experts, is_v3)
    config, warnings = config_and_warnings(tmp_path / "lost")
    assert (config["n_group"], config["topk_group"]) == groups
    assert warnings == ["doubtful_config"] * is_doubted

    base = write_json(tmp_path / "base/config.json", {"n_group": 2, "topk_group": 1}).parent
    write_deepseek(tmp_path / "stated", experts, is_v3, {"expert_group_count": 2, "expert_group_used_count": 1})
    for arguments in (tmp_path / "lost", f"base={base}"), (tmp_path / "stated",):
        config, warnings = config_and_warnings(*arguments)
        assert (config["n_group"], config["topk_group"], warnings) == (2, 1, [])


ATTENTION = {"attn_q": (256, 256), "attn_k": (128, 256), "attn_v": (128, 256), "attn_output": (256, 256)}
PLAIN_MLP = {"ffn_up": (6, 256), "ffn_down": (256, 6)}
LAYER_NORM = {"attention.layer_norm_rms_epsilon": None, "attention.layer_norm_epsilon": 1e-5}


def test_olmo3s_scaling_is_there_for_both_versions_of_transformers(tmp_path):
    shapes = ATTENTION | PLAIN_MLP | {"ffn_gate": (6, 256), "attn_k_norm": (128,)}
    shapes |= dict.fromkeys(["attn_q_norm", "post_attention_norm", "post_ffw_norm"], (256,))
    settings = {"attention.sliding_window": 4, "rope.scaling.type": "linear", "rope.scaling.factor": 4.0}
    write_llama(tmp_path, "olmo2", settings, in_each_layer(1, with_suffixes(shapes, "weight")))
    config = view(tmp_path)[1]["config"]
    assert config["rope_scaling"] == {"rope_type": "linear", "factor": 4}
    assert config["rope_parameters"]["full_attention"] == config["rope_scaling"] | {"rope_theta": 10000}


@pytest.mark.parametrize(("context", "window"), [(16384, 4096), (4096, None)])
def test_starcoder2s_lost_window(tmp_path, context, window):
    tensors = with_suffixes(ATTENTION | PLAIN_MLP, "weight")
    tensors |= with_suffixes({"attn_norm": (256,), "ffn_norm": (256,)}, "weight", "bias")
    changes = in_each_layer(1, tensors) | {"output_norm.bias": (256,)}
    write_llama(tmp_path, "starcoder2", LAYER_NORM | {"context_length": context}, changes)
    assert view(tmp_path)[1]["config"]["sliding_window"] == window


@pytest.mark.parametrize(("norms", "theta"), [(["attn_norm"], 500042), (["attn_norm", "attn_norm_2"], 10000)])
def test_falcon2s_lost_theta(tmp_path, norms, theta):
    shapes = {"attn_qkv": (16, 8), "attn_output": (8, 8), "ffn_up": (6, 8), "ffn_down": (8, 6)}
    tensors = with_suffixes(shapes, "weight") | with_suffixes(dict.fromkeys(norms, (8,)), "weight", "bias")
    changes = in_each_layer(60, tensors) | with_suffixes({"output_norm": (8,)}, "weight", "bias")
    settings = LAYER_NORM | {"block_count": 60, "embedding_length": 8}
    write_llama(tmp_path, "falcon", settings, changes | {"token_embd.weight": (5, 8)})
    assert view(tmp_path)[1]["config"]["rope_theta"] == theta


def test_gemma3_has_its_own_default_theta(tmp_path):
    write_llama(tmp_path, "gemma3", changes=GEMMA | {f"blk.0.attn_{letter}_norm.weight": (64,) for letter in "qk"})
    assert view(tmp_path)[1]["config"]["rope_theta"] == 1e6


@pytest.mark.parametrize("is_gated", [False, True])
def test_the_first_t5_is_tied_though_its_file_has_a_head(tmp_path, is_gated):
    shapes = {f"attn_{letter}": (256, 256) for letter in "qkvo"} | {"attn_rel_b": (2, 4), "attn_norm": (256,)}
    shapes |= PLAIN_MLP | {"ffn_norm": (256,)} | ({"ffn_gate": (6, 256)} if is_gated else {})
    tensors = {f"{stack}.blk.0.{name}": shape for stack in ("enc", "dec") for name, shape in shapes.items()}
    tensors |= {f"dec.blk.0.cross_{name}": shape for name, shape in shapes.items() if name.startswith("attn_")}
    tensors |= {"enc.output_norm": (256,), "dec.output_norm": (256,), "output": (5, 256), "output_norm": None}
    settings = {"attention.head_count_kv": None, "attention.relative_buckets_count": 2}
    write_llama(tmp_path, "t5", settings, in_each_layer(0, {}) | with_suffixes(tensors, "weight"))
    config, warnings = config_and_warnings(tmp_path)
    assert (config["tie_word_embeddings"], warnings) == ((False, []) if is_gated else (True, ["doubtful_config"]))
    base = write_json(tmp_path / "base/config.json", {"tie_word_embeddings": True, "scale_decoder_outputs": False})
    config, warnings = config_and_warnings(tmp_path / "m.gguf", f"base={base.parent}")
    assert (config["tie_word_embeddings"], warnings) == (False, [])


def test_fused_qkv_and_prediction_layers(tmp_path):
    stored = write_llama(tmp_path / "apart")
    names = [f"blk.0.attn_{letter}.weight" for letter in "qkv"]
    changes = stored | dict.fromkeys(names) | {"blk.0.attn_qkv.weight": np.vstack([stored[name] for name in names])}
    settings = {"block_count": 2, "nextn_predict_layers": 1}
    write_llama(tmp_path / "fused", "llama", settings, changes | {"blk.1.nextn.enorm.weight": (256,)})
    (got, got_files), (want, want_files) = view(tmp_path / "fused"), view(tmp_path / "apart")
    assert got_files == want_files and got.keys() == want.keys()
    for name in want:
        assert_identical(got[name], want[name], name)
    write_llama(tmp_path / "long", changes=changes | {"blk.0.attn_qkv.weight": (513, 256)})
    assert_withheld(tmp_path / "long", "blk.0.attn_qkv.weight")


def test_what_mmproj_refuses(tmp_path):
    write_llama(tmp_path / "gguf")
    keys = {"general.architecture": "clip", "clip.projector_type": "gemma3"}
    vision = write_gguf(tmp_path / "vision.gguf", {"v.post_ln.weight": np.ones(2, "f4")}, keys)
    assert_refused(tmp_path / "gguf", "projector", "gemma3", "llama", options=[f"mmproj={vision}"])
    assert_refused(tmp_path / "gguf", "clip", options=[f"mmproj={tmp_path}/gguf/m.gguf"])
    assert_refused(write_model(tmp_path / "dense", {"w": np.ones(2, "f4")}), "gguf", options=[f"mmproj={vision}"])
    assert_withheld(vision, "mmproj=")


def write_gpt_oss(folder, experts, width, hidden, make):
    """`make` gives a stack of experts for its name and shape."""
    shapes = {"token_embd": (5, hidden), "blk.0.attn_output": (hidden, 8), "blk.0.attn_sinks": (4,)}
    shapes |= dict.fromkeys(["output_norm", "blk.0.attn_norm", "blk.0.post_attention_norm"], (hidden,))
    shapes |= {"blk.0.attn_qkv": (16, hidden), "blk.0.ffn_gate_inp": (experts, hidden)}
    changes = {f"{name}.weight": None for name in SHAPES} | {f"{name}.weight": shape for name, shape in shapes.items()}
    for name, shape in ("gate", (width, hidden)), ("up", (width, hidden)), ("down", (hidden, width)):
        changes[f"blk.0.ffn_{name}_exps.weight"] = make(name, (experts, *shape))
        changes[f"blk.0.ffn_{name}_exps.bias"] = (experts, shape[0])
    settings = {"embedding_length": hidden, "expert_count": experts, "expert_used_count": 1}
    settings |= {"attention.key_length": 2, "attention.value_length": 2, "attention.sliding_window": 8}
    write_llama(folder, "gpt-oss", settings, changes | {"blk.0.ffn_gate_inp.bias": (experts,)})


@pytest.mark.parametrize(("width", "hidden", "cache"), [(96, 160, "512K"), (1056, 1120, "4M"), (1056, 1120, "64M")])
def test_transposed_experts_in_any_order(tmp_path, rng, width, hidden, cache):
    values = {}

    def make(name, shape):
        stored, values[name] = random_tensor("q8_0", shape, rng)
        return stored

    write_gpt_oss(tmp_path, 2, width, hidden, make)
    both = np.stack([values["gate"](), values["up"]()], 2).reshape(2, 2 * width, hidden)
    with mounted(tmp_path, f"cache_size={cache}") as mount:
        (shard,) = (mount / "checkpoint/fp32").glob("*.safetensors")
        (tmp_path / "model.safetensors").write_bytes(read_in_random_order(shard, 0))
    tensors = read_checkpoint(tmp_path)
    assert_identical(tensors["model.layers.0.mlp.experts.gate_up_proj"], both.swapaxes(1, 2))
    assert_identical(tensors["model.layers.0.mlp.experts.down_proj"], values["down"]().swapaxes(1, 2))


@pytest.mark.stress
@pytest.mark.skipif(IS_SANITIZED, reason="a sanitizer has memory of its own")
def test_transposing_gigabytes_of_experts_stays_in_the_budget(tmp_path):
    """The experts of one layer of gpt-oss-20b: 3.2 GB in fp32."""
    write_gpt_oss(tmp_path, 32, 2880, 2880, lambda _, shape: Stored(39, shape, bytes(np.prod(shape) // 32 * 17)))
    with mounted(tmp_path, "cache_size=64M") as mount:
        for shard in (mount / "checkpoint/fp16").glob("*.safetensors"):
            subprocess.run(["dd", f"if={shard}", "of=/dev/null", "bs=1M", "status=none"], check=True)
        assert mount.stats["decoded_bytes"] > 1.5e9 and memory_of(mount.pid) < 128 * 2**20
