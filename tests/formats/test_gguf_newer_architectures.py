"""What only the newer GGUF architectures need: their operations, their lost settings and their refusals."""

import numpy as np
import pytest

from support.checks import assert_identical
from support.containers import read_safetensors, write_json
from support.library import assert_refused
from support.mounting import mounted
from support.newer_gguf import write_architecture
from support.readers import read_in_random_order
from support.tiny_gguf import view
from support.translations import assert_withheld

NGRAMS = "model.layers.0.ple."


def base_with(folder, config):
    """The option that gives a base with only this config."""
    write_json(folder / "base/config.json", config)
    return f"base={folder}/base"


def config_of(folder, *options):
    return view(folder, *options)[1]["config"]


def test_deepseek4s_table_of_experts_becomes_int64(tmp_path):
    stored = write_architecture(tmp_path, "deepseek4")
    want = stored["blk.0.ffn_gate_tid2eid.weight"].astype("i8")
    tensors, files = view(tmp_path)
    assert_identical(tensors["layers.0.ffn.gate.tid2eid"], want)
    assert_identical(tensors["layers.1.ffn.gate.bias"], stored["blk.1.exp_probs_b.bias"])
    assert files["config"]["compress_ratios"] == [0, 128]
    with mounted(tmp_path) as mount:
        (tmp_path / "copy").write_bytes(read_in_random_order(mount / "checkpoint/bf16/model.safetensors", 0))
    assert_identical(read_safetensors(tmp_path / "copy")["layers.0.ffn.gate.tid2eid"], want)


def test_deepseek4s_last_block_is_no_prediction_layer(tmp_path):
    write_architecture(tmp_path, "deepseek4", {"nextn_predict_layers": 1})
    assert config_of(tmp_path)["num_hidden_layers"] == 2


def test_qwen4s_hashes_come_exactly_from_the_metadata(tmp_path):
    stored = write_architecture(tmp_path, "qwen4exp")
    tensors, files = view(tmp_path)
    assert_identical(tensors[NGRAMS + "ple_embedding.layer_multipliers"], np.int64([2**62 + 1, 2**53 + 1, 3]))
    assert_identical(tensors[NGRAMS + "ple_embedding.ngram_heads_offsets"], np.int64([0, 23]))
    assert_identical(tensors[NGRAMS + "norm_key.weight"], stored["blk.0.ple_norm_key.weight"] - 1)
    want = {"ple_layer_ids": [1], "ple_embed_dim": 6, "ngram_vocab_size_base": 23, "eos_token_id": [9, 2]}
    assert {key: files["config"][key] for key in want} == want


def test_qwen4s_published_sizes_are_past_the_limit_of_a_count(tmp_path):
    settings = {"ple.head_vocab_sizes": np.uint64([20000003, 20000023]), "ple.eos_token_id": 2}
    write_architecture(tmp_path, "qwen4exp", settings)
    config = config_of(tmp_path)
    assert (config["ngram_vocab_size_base"], config["eos_token_id"]) == (20000003, [2])


@pytest.mark.parametrize("is_joined", [True, False])
def test_qwen4s_hyper_connections(tmp_path, is_joined):
    apart = {"down_inject": None, "down": (5, 16), "inject": (2, 16)}
    changes = {} if is_joined else {f"blk.1.hc_ffn_{name}.weight": shape for name, shape in apart.items()}
    stored = write_architecture(tmp_path, "qwen4exp", changes=changes)
    tensors = view(tmp_path)[0]
    names = "input_mix_weight_down", "block_inject_weight"
    got = [tensors[f"model.layers.1.mlp_hyper_connection.{name}.weight"] for name in names]
    want = [stored[name] for name in (f"blk.1.hc_ffn_{part}.weight" for part in apart) if name in stored]
    assert len(got[0]) == 5
    assert_identical(np.concatenate(got), np.concatenate(want))


def test_qwen4s_lost_ratio_needs_a_base(tmp_path):
    write_architecture(tmp_path / "gguf", "qwen4exp", {"attention.compress_ratios": np.int32([0, 0])})
    assert_withheld(tmp_path / "gguf", "the ratio of the indexer")
    option = base_with(tmp_path, {"text_config": {"indexer_compress_ratio": 3}})
    assert config_of(tmp_path / "gguf", option)["indexer_compress_ratio"] == 3


def test_qwen4s_prediction_layer_keeps_the_ratio_that_the_others_lost(tmp_path):
    settings = {"attention.compress_ratios": np.int32([0, 0, 3]), "block_count": 3, "nextn_predict_layers": 1}
    write_architecture(tmp_path, "qwen4exp", settings)
    assert config_of(tmp_path)["indexer_compress_ratio"] == 3


def test_inkling2(tmp_path):
    stored = write_architecture(tmp_path, "inkling2")
    tensors = {name.removeprefix("model.llm."): tensor for name, tensor in view(tmp_path)[0].items()}
    assert len(tensors) == len(stored)
    assert_identical(tensors["layers.1.attn.k_sconv.static_w"], stored["blk.1.attn_k_conv.weight"].T[::-1])
    assert_identical(tensors["layers.0.attn.k_sconv.weight"], stored["blk.0.attn_k_conv.weight"][:, None])
    assert_identical(tensors["attn_res.attn_queries.0"], stored["blk.1.attn_res_query.weight"])
    assert_identical(tensors["attn_res.mlp_queries.1"], stored["blk.1.ffn_res_query.weight"])
    woven = stored["blk.0.ffn_gate_up_exps.weight"][:, [0, 3, 1, 4, 2, 5]]
    assert_identical(tensors["layers.0.mlp.experts.w13_weight"], woven)


def test_laguna_rotates_a_share_by_layer_type(tmp_path):
    write_architecture(tmp_path, "laguna", {"rope.scaling.type": "linear", "rope.scaling.factor": 2.0})
    config = config_of(tmp_path)
    assert config["rope_parameters"] == {
        "full_attention": {"rope_type": "linear", "factor": 2, "rope_theta": 500, "partial_rotary_factor": 0.5},
        "sliding_attention": {"rope_type": "default", "rope_theta": 90, "partial_rotary_factor": 1},
    }
    assert not {"rope_scaling", "partial_rotary_factor"} & config.keys()
    assert config["layer_types"] == ["full_attention", "sliding_attention", "sliding_attention"]
    assert (config["num_attention_heads_per_layer"], config["gating"]) == ([2, 3, 3], True)


def test_lagunas_heads_can_contradict_the_usual_pattern(tmp_path):
    changes = {"blk.2.attn_q.weight": (8, 8), "blk.2.attn_output.weight": (8, 8), "blk.2.attn_gate.weight": (2, 8)}
    write_architecture(tmp_path / "gguf", "laguna", {"attention.head_count": np.int32([2, 3, 2])}, changes)
    assert_withheld(tmp_path / "gguf", "one number of heads in layers 0, 4, 8")
    kinds = ["full_attention", "sliding_attention", "full_attention"]
    option = base_with(tmp_path, {"layer_types": kinds, "num_attention_heads": 2})
    assert config_of(tmp_path / "gguf", option)["layer_types"] == kinds


def test_glm_5_2_is_known_by_its_context(tmp_path):
    write_architecture(tmp_path, "glm-dsa")
    assert config_of(tmp_path)["indexer_types"] == ["full"] * 3 + ["shared"] * 3 + ["full"]


def test_hunyuans_base_does_not_stretch_the_rope_again(tmp_path):
    write_architecture(tmp_path / "gguf", "hunyuan-dense")
    scaling = {"type": "dynamic", "alpha": 1000.0, "factor": 1.0}
    config = config_of(tmp_path / "gguf", base_with(tmp_path, {"rope_theta": 1e4, "rope_scaling": scaling}))
    assert (config["rope_theta"], config.get("rope_scaling")) == (1e8, None)


def test_exaone4_without_a_window(tmp_path):
    write_architecture(tmp_path, "exaone4")
    config = config_of(tmp_path)
    assert (config["sliding_window"], config["layer_types"]) == (None, ["full_attention"] * 2)


def test_gemma4s_towers(tmp_path):
    write_architecture(tmp_path / "text", "gemma4")
    stored = write_architecture(tmp_path / "towers", "clip")
    tensors, files = view(tmp_path / "text", f"mmproj={tmp_path}/towers/m.gguf")
    patches = stored["v.patch_embd.weight"].transpose(0, 2, 3, 1).reshape(8, 12)
    assert_identical(tensors["model.vision_tower.patch_embedder.input_proj.weight"], patches)
    sound = {name.removeprefix("model.audio_tower.layers.0."): tensor for name, tensor in tensors.items()}
    assert_identical(sound["self_attn.post.input_max"], stored["a.blk.0.attn_out.input_max"].reshape(()))
    assert_identical(sound["lconv1d.conv_norm.weight"], stored["a.blk.0.norm_conv.weight"])
    softplus = np.logaddexp(0, sound["self_attn.per_dim_scale"].astype("f8"))
    np.testing.assert_allclose(softplus, stored["a.blk.0.per_dim_scale.weight"], rtol=2e-6)
    config = files["config"]
    assert config["audio_config"]["subsampling_conv_channels"] == [8, 3]
    assert [config[f"{tower}_config"]["use_clipped_linears"] for tower in ("vision", "audio")] == [False, True]
    assert [config["text_config"][key] for key in ("pad_token_id", "use_bidirectional_attention")] == [0, "vision"]
    option = base_with(tmp_path, {"text_config": {}, "vision_config": {"pooling_kernel_size": 2}})
    files = view(tmp_path / "text", f"mmproj={tmp_path}/towers/m.gguf", option)[1]
    assert files["preprocessor_config"]["pooling_kernel_size"] == 2
    assert files["config"]["vision_config"]["pooling_kernel_size"] == 2


@pytest.mark.parametrize(
    ("settings", "changes", "reason"),
    [
        ({}, {"a.blk.0.per_dim_scale.weight": np.float32([1, -1, 1, 1])}, "expected positive numbers"),
        ({}, {"a.blk.0.ffn_up_1.output_min": None}, "a.blk.0.ffn_up_1.output_min is missing"),
        ({}, {"v.blk.0.ffn_up.input_min": (1,)}, "v.blk.0.ffn_up.input_min has no counterpart"),
        ({"audio.projector_type": "gemma3na"}, {}, "expected gemma4a"),
    ],
)
def test_gemma4s_towers_are_refused(tmp_path, settings, changes, reason):
    write_architecture(tmp_path / "text", "gemma4")
    write_architecture(tmp_path / "towers", "clip", settings, changes)
    assert_refused(tmp_path / "text", reason, options=[f"mmproj={tmp_path}/towers/m.gguf"])


TABLE = "blk.0.ffn_gate_tid2eid.weight"
WITHHELD = [
    ("deepseek4", {"attention.compress_ratios": np.int32([0, 8])}, {}, "0, 4 or 128"),
    ("deepseek4", {"swiglu_clamp_shexp": np.float32([1.5, 2])}, {}, "one limit for all experts"),
    ("deepseek4", {"swiglu_clamp_exp": np.float32([1.5, 0])}, {}, "one limit for all experts"),
    ("deepseek4", {"expert_gating_func": 2}, {}, "the root of the softplus"),
    ("deepseek4", {"expert_weights_norm": False}, {}, "always normalizes"),
    ("deepseek4", {}, {TABLE: (700, 2)}, "expected integers of shape [700, 2]"),
    ("deepseek4", {}, {TABLE: np.zeros((2, 700), "i4")}, "expected integers of shape [700, 2]"),
    ("deepseek4", {}, {TABLE: None}, f"{TABLE} is missing"),
    ("qwen4exp", {"ple.layer_multipliers": np.uint64([1, 2])}, {}, "a list of 3 integers"),
    ("qwen4exp", {"ple.layer_multipliers": np.uint64([1, 2, 2**63])}, {}, "a list of 3 integers"),
    ("qwen4exp", {"ple.head_offsets": np.float32([0, 23])}, {}, "a list of 2 integers"),
    ("qwen4exp", {"ple.head_vocab_sizes": 23}, {}, "a list of sizes"),
    ("qwen4exp", {"ple.layers": np.int32([1])}, {}, "one linear layer"),
    ("qwen4exp", {"ple.layers": np.int32([0, 1])}, {}, "another count of numbers"),
    ("qwen4exp", {"attention.compress_ratios": np.int32([2, 0])}, {}, "a ratio in each layer with attention"),
    ("qwen4exp", {}, {"per_layer_token_embd.weight": None}, "per_layer_token_embd.weight is missing"),
    ("inkling2", {"rope.dimension_count": 4}, {}, "no rotation"),
    ("inkling2", {"vocab_size_unpadded": 701}, {}, "no more tokens than the embedding has"),
    ("inkling2", {}, {"blk.0.attn_res_query.weight": (8,)}, "blk.0.attn_res_query.weight has no counterpart"),
    ("laguna", {"rope.dimension_count_swa": 3}, {}, "expected an even number"),
    ("laguna", {"expert_gating_func": 1}, {}, "the sigmoid"),
    ("laguna", {"expert_group_count": 2}, {}, "laguna.expert_group_count has no counterpart"),
    ("glm-dsa", {"context_length": 4096}, {}, "blk.3.indexer.attn_q_b.weight is missing"),
    ("glm-dsa", {"attention.indexer.types": np.zeros(7, bool)}, {}, "an indexer in the first layer"),
]


@pytest.mark.parametrize(("architecture", "settings", "changes", "reason"), WITHHELD)
def test_withheld(tmp_path, architecture, settings, changes, reason):
    write_architecture(tmp_path, architecture, settings, changes)
    assert_withheld(tmp_path, reason)
