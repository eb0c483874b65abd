"""The files of Ollama's converter. Most tests hold one against the same model as llama.cpp writes it."""

import json

import numpy as np
import pytest

from models.gguf import random_paired_mxfp4
from support import newer_gguf
from support.checks import assert_identical
from support.gguf_file import write_gguf
from support.library import assert_refused, opened
from support.newer_gguf import ROUTING, write_architecture
from support.tiny_gguf import SHAPES, view, write_llama
from support.translations import assert_withheld

EPSILON = "attention.layer_norm_rms_epsilon"
WINDOW = "attention.sliding_window"
NO_MLP = dict.fromkeys(["blk.0.ffn_gate.weight", "blk.0.ffn_up.weight", "blk.0.ffn_down.weight"])
NO_LAYER = {f"{name}.weight": None for name in SHAPES if name.startswith("blk.")}


def in_layers(shapes, layers=1):
    return {f"blk.{layer}.{name}": shape for layer in range(layers) for name, shape in shapes.items()}


def weights(shapes):
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def scaling(**settings):
    return {f"rope.scaling.{key}": value for key, value in settings.items()}


def config_of(folder):
    return view(folder)[1]["config"]


def warnings_of(folder):
    with opened(folder) as model:
        return model.warning_codes


def assert_same_checkpoint(folder, reference):
    tensors, files = view(folder)
    expected_tensors, expected_files = view(reference)
    assert files == expected_files
    assert sorted(tensors) == sorted(expected_tensors)
    for name, values in expected_tensors.items():
        assert_identical(tensors[name], values, name)


@pytest.mark.parametrize("name", ["v.blk.0.attn_q.weight", "a.conv.weight", "mm.0.weight", "mtp.fc.weight"])
def test_towers_are_left_out_of_the_checkpoint_only(tmp_path, name):
    stored = write_llama(tmp_path / "ollama", changes={name: (2, 3)})
    write_llama(tmp_path / "usual")
    assert_same_checkpoint(tmp_path / "ollama", tmp_path / "usual")
    with opened(tmp_path / "ollama") as model:
        assert model.warning_codes == ["projector_left_out"]
        assert_identical(model.tensor(name), stored[name])


@pytest.mark.parametrize(
    "settings",
    [
        {"attention.head_dim": 64, "attention.key_length": 64, "max_position_embeddings": 131072},
        {"audio.block_count": 2, "image_token_id": 4, "spatial_merge_size": 2, "rope.mrope_section": [2, 1, 1]},
        scaling(type="", factor=0.0, original_context_length=0, beta_fast=0.0, mscale=1.0),
        scaling(type="default", factor=0.0),
    ],
)
def test_keys_that_change_nothing(tmp_path, settings):
    write_llama(tmp_path / "ollama", settings=settings)
    write_llama(tmp_path / "usual")
    assert_same_checkpoint(tmp_path / "ollama", tmp_path / "usual")
    assert not warnings_of(tmp_path / "ollama")


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"settings": {"attention.head_dim": 32, "attention.key_length": 64}}, "attention.head_dim"),
        ({"settings": scaling(type="", factor=4.0)}, "a type for that rope scaling"),
        ({"settings": {"rope.local.freq_base": 500.0}}, "llama.rope.local.freq_base"),
        ({"changes": {"vision.weight": (2,)}}, "vision.weight has no counterpart"),
        ({"architecture": "olmo3"}, "the size of the window"),
        ({"architecture": "mistral3", "settings": scaling(mscale_all_dim=1.0)}, "rope.scaling.mscale"),
        ({"architecture": "qwen3vlmoe", "settings": {"norm_top_k_prob": False}}, "norm_top_k_prob"),
        ({"architecture": "gptoss", "settings": scaling(factor=32.0, original_context_length=0)}, "original context"),
    ],
)
def test_withheld(tmp_path, arguments, reason):
    write_llama(tmp_path, **arguments)
    assert_withheld(tmp_path, reason)


def write_gemma3(folder, layers, settings):
    shapes = dict.fromkeys(["attn_norm", "ffn_norm", "post_attention_norm", "post_ffw_norm"], (256,))
    shapes |= {"attn_q": (8, 256), "attn_k": (4, 256), "attn_v": (4, 256), "attn_output": (256, 8)}
    shapes |= {"attn_q_norm": (2,), "attn_k_norm": (2,), "ffn_gate": (6, 256), "ffn_up": (6, 256), "ffn_down": (256, 6)}
    sizes = {"block_count": layers, "attention.key_length": 2, "attention.value_length": 2, WINDOW: 512}
    write_llama(folder, "gemma3", sizes | settings, in_layers(weights(shapes), layers))


OLLAMAS_SIGNS = [{"rope.local.freq_base": 1e4}, {"vision.block_count": 27}, {EPSILON: None}]
CAP = {"final_logit_softcapping": 30.0}


@pytest.mark.parametrize("sign", OLLAMAS_SIGNS)
@pytest.mark.parametrize("layers", [34, 48, 62])
def test_gemma3_gets_its_scaling_back(tmp_path, layers, sign):
    write_gemma3(tmp_path, layers, sign)
    config = config_of(tmp_path)
    assert config["rope_scaling"] == {"rope_type": "linear", "factor": 8}
    assert (config["rope_theta"], config["rope_local_base_freq"]) == (1e6, 1e4)
    assert config["rms_norm_eps"] == (1e-6 if EPSILON in sign else 1e-5)
    assert not warnings_of(tmp_path)


@pytest.mark.parametrize(("layers", "warnings"), [(26, []), (18, ["doubtful_config"])])
def test_gemma3_loses_the_cap_that_ollama_made_up(tmp_path, layers, warnings):
    write_gemma3(tmp_path, layers, CAP | {"rope.local.freq_base": 500.0, "rope.global.freq_base": 2e4})
    config = config_of(tmp_path)
    assert config["final_logit_softcapping"] is None
    assert (config["rope_theta"], config["rope_local_base_freq"]) == (2e4, 500)
    assert "rope_scaling" not in config
    assert warnings_of(tmp_path) == warnings


@pytest.mark.parametrize("layers", [26, 34, 48, 62])
@pytest.mark.parametrize(
    "settings", [{}, {"rope.local.freq_base": 1e4, WINDOW: 131072}], ids=["llama.cpp", "window of the whole context"]
)
def test_other_gemma3_files_are_not_corrected(tmp_path, layers, settings):
    write_gemma3(tmp_path, layers, CAP | {"rope.freq_base": 1e6} | settings)
    config = config_of(tmp_path)
    assert config["final_logit_softcapping"] == 30
    assert "rope_scaling" not in config


def test_gemma3_keeps_a_stated_scaling_and_cap(tmp_path):
    write_gemma3(tmp_path, 34, CAP | {"rope.local.freq_base": 1e4} | scaling(type="linear", factor=2.0))
    config = config_of(tmp_path)
    assert (config["rope_scaling"]["factor"], config["final_logit_softcapping"]) == (2, 30)


def test_gemma3_of_another_size_has_doubtful_rope(tmp_path):
    write_gemma3(tmp_path, 2, {EPSILON: None})
    assert "rope_scaling" not in config_of(tmp_path)
    assert warnings_of(tmp_path) == ["doubtful_config"]


@pytest.mark.parametrize("setting", [{WINDOW: 0}, {"pooling_type": 1}, {"rope.global.freq_base": 2e4}])
def test_gemma3_withheld(tmp_path, setting):
    write_gemma3(tmp_path, 2, {"rope.local.freq_base": 1e4, "rope.freq_base": 1e6} | setting)
    assert_withheld(tmp_path, *setting)


def test_gemma3n(tmp_path):
    shapes = dict.fromkeys(["post_attention_norm", "post_ffw_norm", "altup_correct_scale"], (256,))
    shapes |= dict.fromkeys(["altup_router_norm", "laurel_post_norm"], (256,))
    shapes |= {"attn_q": (8, 256), "attn_k": (4, 256), "attn_v": (4, 256), "attn_output": (256, 8)}
    shapes |= {"attn_q_norm": (2,), "attn_k_norm": (2,), "laurel_l": (3, 256), "laurel_r": (256, 3)}
    shapes |= {"altup_correct_coef": (2, 2), "altup_predict_coef": (4, 2), "altup_router": (2, 256)}
    changes = in_layers(weights(shapes)) | weights(dict.fromkeys(["altup_proj", "altup_unembd_proj"], (1, 256, 256)))
    settings = {WINDOW: 4, "altup.num_inputs": 2, "activation_sparsity_scale": [0.0], "altup.lr_multiplier": 1.0}
    settings |= {"head_dim": 2, "rope.freq_base_local": 500.0, "altup.correct_scale": False}
    write_llama(tmp_path, "gemma3n", settings, changes)
    config = config_of(tmp_path)
    assert (config["head_dim"], config["rope_local_base_freq"], config["altup_correct_scale"]) == (2, 500, False)


GPT_OSS = {"expert_count": 2, "expert_used_count": 1, WINDOW: 4} | scaling(factor=32.0, original_context_length=4096)


def write_gpt_oss_both_ways(folder, rng):
    """Writes one model into usual/ as llama.cpp does. Gives its tensors as Ollama's first release has them."""
    gate_up, gate_up_values = random_paired_mxfp4((2, 12, 256), rng)
    bias = rng.random((2, 12), "f4")
    shapes = {"attn_q.bias": (256,), "attn_k.bias": (128,), "attn_v.bias": (128,), "attn_output.bias": (256,)}
    shapes |= {"attn_sinks.weight": (4,), "ffn_norm.weight": None, "post_attention_norm.weight": (256,)}
    shapes |= {"ffn_gate_inp.weight": (2, 256), "ffn_gate_inp.bias": (2,)}
    shapes |= {"ffn_down_exps.weight": (2, 256, 6), "ffn_down_exps.bias": (2, 256)}
    for first, name in enumerate(["ffn_gate_exps", "ffn_up_exps"]):
        shapes |= {f"{name}.weight": gate_up_values()[:, first::2], f"{name}.bias": bias[:, first::2]}
    settings = GPT_OSS | scaling(type="yarn")
    tensors = write_llama(folder / "usual", "gpt-oss", settings, NO_MLP | in_layers(shapes), {"pre": "gpt-4o"})

    tensors["blk.0.attn_sinks"] = tensors.pop("blk.0.attn_sinks.weight")
    tensors["blk.0.ffn_norm.weight"] = tensors.pop("blk.0.post_attention_norm.weight")
    for part, woven in ("weight", gate_up), ("bias", bias):
        tensors[f"blk.0.attn_out.{part}"] = tensors.pop(f"blk.0.attn_output.{part}")
        tensors[f"blk.0.attn_qkv.{part}"] = np.concatenate([tensors.pop(f"blk.0.attn_{x}.{part}") for x in "qkv"])
        tensors[f"blk.0.ffn_gate_up_exps.{part}"] = woven
        del tensors[f"blk.0.ffn_gate_exps.{part}"], tensors[f"blk.0.ffn_up_exps.{part}"]
    return NO_LAYER | tensors


def test_gpt_oss(tmp_path, rng):
    tensors = write_gpt_oss_both_ways(tmp_path, rng)
    write_llama(tmp_path / "ollama", "gptoss", GPT_OSS, tensors, {"pre": "default"})
    assert_same_checkpoint(tmp_path / "ollama", tmp_path / "usual")
    assert config_of(tmp_path / "ollama")["rope_scaling"]["rope_type"] == "yarn"


def test_a_tensor_under_both_names_is_withheld(tmp_path, rng):
    tensors = write_gpt_oss_both_ways(tmp_path, rng) | {"blk.0.attn_sinks.weight": (4,)}
    write_llama(tmp_path / "ollama", "gptoss", GPT_OSS, tensors)
    assert_withheld(tmp_path / "ollama", "blk.0.attn_sinks", "has no counterpart")


@pytest.mark.parametrize("architecture", ["gptoss", "gpt-oss", "llama", None])
def test_type_4_is_mxfp4_only_in_gptoss(tmp_path, rng, architecture):
    tensor, expected = random_paired_mxfp4((3, 64), rng)
    write_gguf(tmp_path / "m.gguf", {"w": tensor}, {"general.architecture": architecture} if architecture else {})
    with opened(tmp_path) as model:
        if architecture == "gptoss":
            assert_identical(model.tensor("w"), expected())
        assert model.warning_codes == ([] if architecture == "gptoss" else ["undecodable_tensor"])


def test_type_4_needs_whole_blocks(tmp_path, rng):
    tensor = random_paired_mxfp4((2, 32), rng)[0]._replace(shape=(4, 16))
    write_gguf(tmp_path / "m.gguf", {"w": tensor}, {"general.architecture": "gptoss"})
    assert_refused(tmp_path / "m.gguf", "expected a multiple of 32")


EXPERTS = {"ffn_gate_inp": (2, 256), "ffn_gate_exps": (2, 6, 256), "ffn_up_exps": (2, 6, 256)}
EXPERTS |= {"ffn_down_exps": (2, 256, 6)}
SHARED_EXPERT = {"ffn_gate_shexp": (6, 256), "ffn_up_shexp": (6, 256), "ffn_down_shexp": (256, 6)}
EXPERT_COUNTS = {"expert_count": 2, "expert_used_count": 1, "expert_feed_forward_length": 6}


def write_linear_qwen(folder, architecture, is_next, dt_name, settings=None):
    """One layer of linear attention, with two value heads for each of two key heads."""
    shapes = EXPERTS | SHARED_EXPERT | {"ffn_gate_inp_shexp": (1, 256)}
    shapes |= {"attn_norm": (256,), "post_attention_norm": (256,), "attn_qkv": (16, 256), "attn_gate": (8, 256)}
    shapes |= {"ssm_conv1d": (16, 4), "ssm_norm": (2,), "ssm_out": (256, 8)}
    shapes |= {"ssm_ba": (8, 256)} if is_next else {"ssm_beta": (4, 256), "ssm_alpha": (4, 256)}
    changes = NO_LAYER | in_layers(weights(shapes) | {"ssm_a": np.float32([-1, -2, -3, -4]), dt_name: (4,)})
    sizes = {"group_count": 2, "time_step_rank": 4, "inner_size": 8, "state_size": 2, "conv_kernel": 4}
    sizes = {f"ssm.{key}": value for key, value in sizes.items()}
    write_llama(folder, architecture, EXPERT_COUNTS | sizes | (settings or {}), changes)


@pytest.mark.parametrize(
    ("label", "usual_label", "settings"),
    [
        ("qwen35moe", "qwen35moe", {"ssm.v_head_reordered": True}),
        ("qwen35moe", "qwen3next", {}),
        ("qwen3next", "qwen3next", {}),
    ],
)
def test_linear_qwen(tmp_path, label, usual_label, settings):
    is_next = usual_label == "qwen3next"
    settings = settings | {"feed_forward_length": 0, "norm_top_k_prob": True}
    write_linear_qwen(tmp_path / "ollama", label, is_next, "ssm_dt", settings)
    write_linear_qwen(tmp_path / "usual", usual_label, is_next, "ssm_dt.bias")
    assert_same_checkpoint(tmp_path / "ollama", tmp_path / "usual")


@pytest.mark.parametrize("is_next", [False, True])
def test_the_other_order_of_value_heads_is_withheld(tmp_path, is_next):
    write_linear_qwen(tmp_path, "qwen35moe", is_next, "ssm_dt", {"ssm.v_head_reordered": is_next})
    assert_withheld(tmp_path, "ssm.v_head_reordered")


def test_qwen3_moe_may_not_normalize(tmp_path):
    changes = NO_MLP | in_layers(weights(EXPERTS | {"attn_q_norm": (64,), "attn_k_norm": (64,)}))
    write_llama(tmp_path, "qwen3moe", EXPERT_COUNTS | {"norm_top_k_prob": False}, changes)
    assert config_of(tmp_path)["norm_topk_prob"] is False


def test_square_experts_of_ollamas_mixtral_are_withheld(tmp_path):
    changes = NO_MLP | in_layers(weights(dict.fromkeys(EXPERTS, (2, 256, 256)) | {"ffn_gate_inp": (2, 256)}))
    settings = {"expert_count": 2, "expert_used_count": 1, "feed_forward_length": 256}
    write_llama(tmp_path / "usual", "llama", settings, changes)
    assert config_of(tmp_path / "usual")["model_type"] == "mixtral"
    write_llama(tmp_path / "ollama", "llama", settings, changes, {"add_padding_token": False})
    assert_withheld(tmp_path / "ollama", "the up tensors of experts")


def test_qwen25vl(tmp_path):
    biases = in_layers({"attn_q.bias": (256,), "attn_k.bias": (128,), "attn_v.bias": (128,)})
    write_llama(tmp_path / "ollama", "qwen25vl", changes=biases)
    write_llama(tmp_path / "usual", "qwen2vl", changes=biases)
    assert_same_checkpoint(tmp_path / "ollama", tmp_path / "usual")


def test_ministral3(tmp_path):
    yarn = scaling(type="yarn", factor=16.0, original_context_length=8192, beta_fast=16.0, beta_slow=2.0)
    write_llama(tmp_path, "mistral3", yarn | scaling(mscale=0.5, mscale_all_dim=2.0) | {"rope.scaling_beta": 0.1})
    config = config_of(tmp_path)
    assert config["model_type"] == "ministral3"
    expected = {"beta_fast": 16, "beta_slow": 2, "mscale": 0.5, "mscale_all_dim": 2, "llama_4_scaling_beta": 0.1}
    assert config["rope_scaling"].items() >= expected.items()


def test_olmo3(tmp_path):
    shapes = {"attn_norm": None, "ffn_norm": None, "post_attention_norm": (256,), "post_ffw_norm": (256,)}
    shapes |= {"attn_q_norm": (256,), "attn_k_norm": (128,)}
    settings = {WINDOW: 4} | scaling(type="yarn", factor=8.0, original_context_length=8192, attn_factor=1.5)
    write_llama(tmp_path, "olmo3", settings, in_layers(weights(shapes)))
    config = config_of(tmp_path)
    assert (config["model_type"], config["rope_parameters"]["full_attention"]["attention_factor"]) == ("olmo3", 1.5)
    assert not warnings_of(tmp_path)


LLAMA4 = {"interleave_moe_layer_step": 0}


def test_llama4(tmp_path):
    write_llama(tmp_path, "llama4", LLAMA4 | {"use_qk_norm": False, "attention.chunk_size": 64})
    config = config_of(tmp_path)
    assert (config["use_qk_norm"], config["attention_chunk_size"]) == (False, 64)


def test_phi3_with_empty_rope_factors(tmp_path):
    shapes = dict.fromkeys(["attn_q", "attn_k", "attn_v", "ffn_gate"]) | {"attn_qkv": (512, 256), "ffn_up": (12, 256)}
    changes = in_layers(weights(shapes))
    write_llama(tmp_path / "usual", "phi3", changes=changes)
    changes |= weights({"rope_factors_long": (0,), "rope_factors_short": (0,)})
    write_llama(tmp_path / "ollama", "phi3", changes=changes)
    assert_same_checkpoint(tmp_path / "ollama", tmp_path / "usual")


@pytest.mark.parametrize(
    ("architecture", "settings", "pre"), [("mistral3", {}, "tekken"), ("llama4", LLAMA4, "llama4")]
)
def test_default_pretokenizer(tmp_path, architecture, settings, pre):
    write_llama(tmp_path / "ollama", architecture, settings, vocabulary={"pre": "default"})
    write_llama(tmp_path / "usual", architecture, settings, vocabulary={"pre": pre})
    assert_same_checkpoint(tmp_path / "ollama", tmp_path / "usual")
    assert "p{Lu}" in json.dumps(view(tmp_path / "ollama")[1]["tokenizer"]["pre_tokenizer"])


def test_default_pretokenizer_of_another_architecture_is_unknown(tmp_path):
    write_llama(tmp_path, vocabulary={"pre": "default"})
    assert warnings_of(tmp_path) == ["no_tokenizer"]


def test_gemma4s_factors_of_experts_under_the_routers_name(tmp_path):
    norms = dict.fromkeys(["pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2"], (8,))
    experts = in_layers(weights(newer_gguf.EXPERTS | norms) | {"ffn_gate_inp.scale": (8,)}, 2)
    factors = np.float32([2, 3])
    write_architecture(tmp_path, "gemma4", ROUTING, experts | in_layers({"ffn_gate_inp.per_expert_scale": factors}, 2))
    assert_identical(view(tmp_path)[0]["model.layers.1.router.per_expert_scale"], factors)
