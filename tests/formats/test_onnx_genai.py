"""What the model builder of onnxruntime-genai writes."""

import json

import numpy as np
import pytest

from support.checks import assert_tensors
from support.containers import write_json, write_model
from support.library import assert_refused, opened
from support.numbers import nibbles, random_bytes
from support.onnx_file import node, tensor, write_onnx
from support.translations import assert_checkpoint, assert_withheld

CONFIG = {
    "model_type": "qwen2",
    "num_hidden_layers": 1,
    "vocab_size": 7,
    "hidden_size": 8,
    "intermediate_size": 5,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
LAYER = "model.layers.0."
SHAPES = {
    "model.embed_tokens.weight": (7, 8),
    "model.norm.weight": (8,),
    "lm_head.weight": (7, 8),
    LAYER + "input_layernorm.weight": (8,),
    LAYER + "post_attention_layernorm.weight": (8,),
    LAYER + "self_attn.o_proj.weight": (8, 8),
    LAYER + "mlp.gate_proj.weight": (5, 8),
    LAYER + "mlp.up_proj.weight": (5, 8),
    LAYER + "mlp.down_proj.weight": (8, 5),
}
QKV_ROWS = {"q": 8, "k": 4, "v": 4}


@pytest.fixture
def original(rng):
    shapes = SHAPES | {f"{LAYER}self_attn.{name}_proj.weight": (rows, 8) for name, rows in QKV_ROWS.items()}
    shapes |= {f"{LAYER}self_attn.{name}_proj.bias": (rows,) for name, rows in QKV_ROWS.items()}
    return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def joined_qkv(tensors):
    tensors = dict(tensors)
    for kind in "weight", "bias":
        parts = [tensors.pop(f"{LAYER}self_attn.{name}_proj.{kind}") for name in QKV_ROWS]
        tensors[f"{LAYER}self_attn.qkv_proj.{kind}"] = np.concatenate(parts)
    return tensors


def as_built(name, values):
    name = name.replace("self_attn", "attn").replace("model.norm", "model.layers.1.final_norm_layernorm")
    if values.ndim == 2 and "embed_tokens" not in name:
        return tensor(name.replace(".weight", ".MatMul.weight"), values.T.copy())
    return tensor(name.replace(".bias", ".Add.bias"), values)


def write_built(folder, tensors, config=CONFIG):
    rotations = tensor("cos_cache", np.ones((3, 1), np.float32))
    write_onnx(
        folder / "model.onnx", [], [rotations, *map(as_built, tensors, tensors.values())], producer="onnxruntime-genai"
    )
    if config:
        write_json(folder / "config.json", config)
    return folder


def without(tensors, name):
    return {key: values for key, values in tensors.items() if key != name}


@pytest.mark.parametrize("store", [dict, joined_qkv])
def test_the_checkpoint_is_the_original(store, original, tmp_path):
    assert_checkpoint(write_built(tmp_path, store(original)), original)


def test_phi3_gets_its_projections_joined(original, tmp_path):
    stored = {name: values for name, values in original.items() if not name.endswith(".bias")}
    expected = without(joined_qkv(original), LAYER + "self_attn.qkv_proj.bias")
    parts = [expected.pop(f"{LAYER}mlp.{name}_proj.weight") for name in ("gate", "up")]
    expected[LAYER + "mlp.gate_up_proj.weight"] = np.concatenate(parts)
    assert_checkpoint(write_built(tmp_path, stored, CONFIG | {"model_type": "phi3"}), expected)


def test_a_base_supplies_the_config_and_no_tensor(original, tmp_path):
    base = write_model(tmp_path / "base", original | {"other.weight": np.ones(2, np.float32)}, CONFIG)
    assert_checkpoint(write_built(tmp_path / "built", original, config=None), original, f"base={base}")


def test_a_tied_model_has_the_head_as_its_embedding(original, tmp_path):
    tied = CONFIG | {"tie_word_embeddings": True}
    expected = without(original, "lm_head.weight") | {"model.embed_tokens.weight": original["lm_head.weight"]}
    assert_checkpoint(write_built(tmp_path, without(original, "model.embed_tokens.weight"), tied), expected)
    assert_checkpoint(write_built(tmp_path, original | expected, tied), expected)


def test_a_head_that_differs_from_the_embedding_is_untied(original, tmp_path):
    assert_checkpoint(write_built(tmp_path, original, CONFIG | {"tie_word_embeddings": True}), original)
    with opened(tmp_path) as model:
        assert json.loads((model.checkpoint() / "config.json").read_text())["tie_word_embeddings"] is False


@pytest.mark.parametrize("name", ["model.embed_tokens.weight", "lm_head.weight", LAYER + "mlp.up_proj.weight"])
def test_a_missing_tensor_withholds_the_checkpoint(name, original, tmp_path):
    assert_withheld(write_built(tmp_path, without(original, name)), f"{name} is missing")


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        (None, "does not write the original's config.json"),
        (CONFIG | {"model_type": "gemma2"}, 'cannot restore model type "gemma2"'),
        (CONFIG | {"model_type": "llama"}, "has no counterpart"),
        (CONFIG | {"num_key_value_heads": 4}, "expected floats of shape [24, 8]"),
        (CONFIG | {"num_hidden_layers": 2}, "model.layers.2.final_norm_layernorm.weight is missing"),
        (CONFIG | {"hidden_size": "8"}, "hidden"),
    ],
)
def test_a_config_that_does_not_fit_withholds_the_checkpoint(config, reason, original, tmp_path):
    assert_withheld(write_built(tmp_path, joined_qkv(original), config), reason)


def write_tied_codes(folder, rng, gathered_parts=("scales", "zeros"), **gathered):
    """A quantized head whose codes the embedding reads too. Gives the head's values."""
    codes, zeros, scales = random_bytes(rng, 3, 1, 16), random_bytes(rng, 3, 1), rng.standard_normal((3, 1), np.float32)
    name, sizes = "lm_head.MatMul.weight_Q4G32", {"bits": 4, "block_size": 32}
    nodes = [
        node("Reshape", [name, "shape"], "rows"),
        node("GatherBlockQuantized", ["rows", "ids", *gathered_parts], domain="com.microsoft", **sizes | gathered),
        node("MatMulNBits", ["x", name, "scales", "zeros"], domain="com.microsoft", K=32, N=3, **sizes),
    ]
    tensors = [tensor(name, codes), tensor("scales", scales), tensor("zeros", zeros)]
    write_onnx(folder / "model.onnx", nodes, tensors, producer="onnxruntime-genai")
    return (nibbles(codes).reshape(3, 32).astype(np.float32) - (zeros & 15)) * scales


def test_an_embedding_that_reads_the_heads_codes_is_no_second_tensor(tmp_path, rng):
    head = write_tied_codes(tmp_path, rng)
    with opened(tmp_path) as model:
        assert_tensors(model, {"lm_head.weight": head})


@pytest.mark.parametrize(
    "change", [{"bits": 8}, {"block_size": 16}, {"gather_axis": 1}, {"gathered_parts": ["scales"]}]
)
def test_an_embedding_that_decodes_them_otherwise_is_refused(change, tmp_path, rng):
    write_tied_codes(tmp_path, rng, **change)
    assert_refused(tmp_path, "decodes it otherwise than another node")
