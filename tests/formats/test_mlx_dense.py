"""Folders that mlx-lm saved without quantization. Their only mark is in the metadata of the safetensors files."""

import numpy as np
import pytest

from support.checks import assert_tensors
from support.containers import write_model
from support.library import opened
from support.translations import assert_checkpoint, assert_withheld

STACK = np.arange(24, dtype=np.float32).reshape(3, 2, 4)
KERNEL = np.arange(8, dtype=np.float32).reshape(2, 4, 1)
NORM = np.float32([1.5, 0.75])
STORED = {"mlp.switch_mlp.up_proj.weight": STACK, "linear_attn.conv1d.weight": KERNEL, "model.norm.weight": NORM}
RESTORED = {f"mlp.experts.{expert}.up_proj.weight": STACK[expert] for expert in range(3)} | {
    "linear_attn.conv1d.weight": KERNEL.swapaxes(1, 2),
    "model.norm.weight": NORM - 1,
}
MATRIX = {"layer.weight": STACK[0]}
LEFT_ALONE = """exaone gemma4_text gpt_bigcode hunyuan_v1_dense internlm3 iquestcoder llama llama4_text minicpm3
ministral3 nemotron"""


def write_dense(folder, tensors, model_type, writer="mlx", shards=1):
    return write_model(folder, tensors, {"model_type": model_type}, shards, metadata={"format": writer})


@pytest.mark.parametrize("shards", [1, 3])
def test_the_checkpoint_is_restored_and_the_views_stay_as_stored(shards, tmp_path):
    write_dense(tmp_path, STORED, "qwen3_next", shards=shards)
    assert_checkpoint(tmp_path, RESTORED)
    with opened(tmp_path) as model:
        assert_tensors(model, STORED)
        assert not model.warning_codes


@pytest.mark.parametrize("model_type", LEFT_ALONE.split())
def test_types_that_mlx_leaves_alone_keep_their_checkpoint(model_type, tmp_path):
    assert_checkpoint(write_dense(tmp_path, MATRIX, model_type), MATRIX)


@pytest.mark.parametrize("model_type", ["gpt2", "novel"])
def test_other_types_have_one_only_if_mlx_did_not_write_them(model_type, tmp_path):
    assert_withheld(write_dense(tmp_path / "mlx", MATRIX, model_type), model_type)
    assert_checkpoint(write_dense(tmp_path / "pt", MATRIX, model_type, writer="pt"), MATRIX)


def test_the_experts_of_gemma4_are_fused_again(tmp_path):
    gate, up = STACK, -STACK
    stored = {"a.experts.switch_glu.gate_proj.weight": gate, "a.experts.switch_glu.up_proj.weight": up}
    fused = {"a.experts.gate_up_proj": np.concatenate([gate, up], axis=1)}
    assert_checkpoint(write_dense(tmp_path, stored, "gemma4_text"), fused)


def test_a_base_supplies_restored_tensors(tmp_path):
    base = write_dense(tmp_path / "base", STORED | MATRIX, "qwen3_next")
    own = {"layer.weight": STACK[1]}
    assert_checkpoint(write_model(tmp_path / "model", own), RESTORED | own, f"base={base}")


def test_a_base_that_cannot_be_restored_withholds_the_checkpoint(tmp_path):
    base = write_dense(tmp_path / "base", MATRIX | {"attn.c_proj.weight": STACK[1]}, "gpt2")
    with opened(write_model(tmp_path / "model", MATRIX), f"base={base}") as model:
        assert "the base has none" in model.manifest["checkpoint"]["error"]
