"""UQFF in the terms of the original checkpoint."""

import re

import numpy as np
import pytest

from models import uqff
from models.uqff import named_tensors, write_uqff
from support.containers import write_model
from support.library import opened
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


def test_pixtrals_table_of_rotations_is_left_out(tmp_path, rng):
    layer, table = uqff.ggml(rng, (2, 32)), {"vision_tower.patch_positional_embedding.cos": ONES}
    assert_checkpoint(write_uqff(tmp_path, named_tensors({"a": layer}), table), {"a.weight": layer.expected()})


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
    with opened(tmp_path) as model:
        assert "gguf_order" in model.warning_codes


@pytest.mark.parametrize("model_type", ["unheard_of", None])
def test_a_model_type_that_was_never_compared_has_none(model_type, tmp_path, rng):
    write_uqff(tmp_path, named_tensors({"a": uqff.ggml(rng, (2, 32))}), model_type=model_type)
    assert_withheld(tmp_path, "never compared")


def write_hybrid(folder, rng, lost):
    """Block 0 is dense. The others have experts, and routers in the residual. Layers that match `lost` are left out."""
    shapes, residual = dict.fromkeys(["model.embed_tokens", "lm_head"], (2, 32)), {}
    for number in range(3):
        block = f"model.layers.{number}"
        shapes |= {f"{block}.self_attn.{letter}_proj": (2, 32) for letter in "qkvo"}
        residual[f"{block}.input_layernorm.weight"] = ONES[0]
        if number:
            shapes |= {f"{block}.mlp.experts.{name}": (2, 2, 32) for name in PROJECTIONS}
            residual[f"{block}.mlp.gate.weight"] = ONES
        else:
            shapes |= {f"{block}.mlp.{name}": (2, 32) for name in PROJECTIONS}
    layers = {name: uqff.ggml(rng, shape) for name, shape in shapes.items() if not re.search(lost, name)}
    return write_uqff(folder, named_tensors(layers), residual, model_type="qwen3_moe", tie_word_embeddings=False)


def test_blocks_of_different_kinds_are_whole(tmp_path, rng):
    with mounted(write_hybrid(tmp_path, rng, "nothing")) as mount:
        assert (mount / "checkpoint").exists() and not mount.warning_codes


@pytest.mark.parametrize(
    ("lost", "reason"),
    [
        (r"\.2\.", "lacks model.layers.2.self_attn.q_proj.weight"),
        (r"\.2\..*down", "lacks model.layers.2.mlp.experts.down_proj.weight"),
        (r"\.[12]\.", "model.layers.1.* has norms and only 1 matrices"),
        ("lm_head", "lacks lm_head.weight"),
        ("embed_tokens", "lacks embed_tokens.weight"),
    ],
)
def test_a_lost_last_shard_withholds_it(lost, reason, tmp_path, rng):
    assert_withheld(write_hybrid(tmp_path, rng, lost), reason)
    assert_withheld(tmp_path, "last .uqff shard missing")
