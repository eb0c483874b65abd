"""UQFF in the terms of the original checkpoint."""

import numpy as np
import pytest

from models import uqff
from models.uqff import named_tensors, write_uqff
from support.containers import write_model
from support.mounting import mounted
from support.translations import assert_checkpoint, assert_withheld

PROJECTIONS = ("gate_proj", "up_proj", "down_proj")
ONES = np.ones((2, 32), np.float32)


def write_experts(folder, rng, model_type):
    shape = (3, 5, 64)
    layers = {name: make(rng, shape) for name, make in zip(PROJECTIONS, (uqff.afq, uqff.ggml, uqff.mxfp4), strict=True)}
    write_uqff(folder, named_tensors({f"moe.experts.{name}": layers[name] for name in layers}), model_type=model_type)
    return [layer.expected() for layer in layers.values()]


@pytest.mark.parametrize(("model_type", "names"), [("qwen3_moe", PROJECTIONS), ("mixtral", ("w1", "w3", "w2"))])
def test_experts_are_unstacked(model_type, names, tmp_path, rng):
    stacks = dict(zip(names, write_experts(tmp_path, rng, model_type), strict=True))
    assert_checkpoint(tmp_path, {f"moe.experts.{e}.{name}.weight": stacks[name][e] for name in names for e in range(3)})


@pytest.mark.parametrize("model_type", ["gpt_oss", "llama4", "qwen3_vl_moe", "unheard_of"])
def test_experts_of_other_layouts_are_withheld(model_type, tmp_path, rng):
    write_experts(tmp_path, rng, model_type)
    assert_withheld(tmp_path, "stacked experts")


@pytest.mark.parametrize(
    ("config", "is_tied"),
    [
        ({"tie_word_embeddings": True}, True),
        ({"tie_word_embeddings": False, "model_type": "gemma2"}, False),
        ({"model_type": "gemma2"}, True),
        ({}, False),
        ({"text_config": {"tie_word_embeddings": True}}, True),
        ({"tie_word_embeddings": True, "text_config": {"tie_word_embeddings": False}}, False),
    ],
)
def test_the_quantized_copy_of_a_tied_head_is_left_out(config, is_tied, tmp_path, rng):
    head, residual = uqff.ggml(rng, ONES.shape), {"model.embed_tokens.weight": ONES}
    write_uqff(tmp_path, named_tensors({"lm_head": head}), residual, **config)
    assert_checkpoint(tmp_path, residual | ({} if is_tied else {"lm_head.weight": head.expected()}))


def test_phi_gets_its_final_norm_back(tmp_path, rng):
    head, bias = uqff.ggml(rng, (2, 32)), np.ones(2, np.float32)
    residual = {"model.norm.weight": ONES, "model.norm.bias": -ONES}
    write_uqff(tmp_path, named_tensors({"lm_head": head.changed(bias=bias)}), residual, model_type="phi")
    norm = {"model.final_layernorm.weight": ONES, "model.final_layernorm.bias": -ONES}
    assert_checkpoint(tmp_path, norm | {"lm_head.weight": head.expected(), "lm_head.bias": bias})


@pytest.mark.parametrize(
    ("model_type", "module", "reason"),
    [
        ("phi", "lm_head", "did not save tensor lm_head.bias"),
        ("deepseek_v3", "block.mlp.gate", "did not save tensor block.mlp.gate.e_score_correction_bias"),
        ("glm4", "block.mlp.gate_proj", "fused or split"),
        ("qwen3_5", "block.linear_attn.in_proj_qkvz", "fused or split"),
        ("qwen3_5_moe", "block.linear_attn.in_proj_qkvz", "fused or split"),
        ("qwen3_next", "block.linear_attn.in_proj_qkv", "fused or split"),
    ],
)
def test_dropped_and_relaid_tensors_withhold_it(model_type, module, reason, tmp_path, rng):
    write_uqff(tmp_path, named_tensors({module: uqff.ggml(rng, (2, 32))}), model_type=model_type)
    assert_withheld(tmp_path, reason)


def test_a_base_supplies_what_was_dropped_and_nothing_twice(tmp_path, rng):
    head, bias = uqff.ggml(rng, (2, 32)), np.ones(2, np.float32)
    write_uqff(tmp_path / "model", named_tensors({"lm_head": head}), {"model.norm.weight": ONES}, model_type="phi")
    base = {"lm_head.weight": ONES, "lm_head.bias": bias, "model.final_layernorm.weight": -ONES}
    write_model(tmp_path / "base", base, {"model_type": "phi"})
    expected = {"lm_head.weight": head.expected(), "lm_head.bias": bias, "model.final_layernorm.weight": ONES}
    assert_checkpoint(tmp_path / "model", expected, f"base={tmp_path / 'base'}")


@pytest.mark.parametrize(
    "config",
    [
        {"_mistralrs_qk_rope_layout": "adjacent"},
        {"_mistralrs_gdn_v_head_layout": "tiled"},
        {"text_config": {"_mistralrs_gdn_v_head_layout": "tiled"}},
    ],
)
def test_a_model_made_from_a_gguf_warns_and_is_withheld(config, tmp_path, rng):
    write_uqff(tmp_path, named_tensors({"a": uqff.ggml(rng, (2, 32))}), **config)
    assert_withheld(tmp_path, "llama.cpp's order")
    with mounted(tmp_path) as mount:
        assert "gguf_order" in mount.warning_codes


@pytest.mark.parametrize(("model_type", "warnings"), [("llama", []), ("unheard_of", ["unverified_architecture"])])
def test_an_architecture_that_was_never_compared_warns(model_type, warnings, tmp_path, rng):
    write_uqff(tmp_path, named_tensors({"a": uqff.ggml(rng, (2, 32))}), model_type=model_type)
    with mounted(tmp_path) as mount:
        assert mount.warning_codes == warnings
        assert (mount / "checkpoint").exists()
