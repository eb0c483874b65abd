import numpy as np
import pytest

from models.hf import MODULE, gpt_oss
from support.checks import assert_tensors
from support.containers import write_model
from support.layers import assert_decodes
from support.library import assert_refused, opened


@pytest.mark.parametrize(("inputs", "outputs"), [(64, 64), (32, 1), (480, 1003)])
def test_experts_are_transposed(inputs, outputs, tmp_path, rng):
    layer, bias = gpt_oss(3 * inputs, outputs, rng, experts=3), {f"{MODULE}_bias": np.ones((3, outputs), np.float32)}
    assert layer.expected().shape == (3, inputs, outputs)
    assert_decodes(layer.write(tmp_path, bias), layer, "cache_size=512K", others=bias)


def test_extreme_exponents(tmp_path, rng):
    layer = gpt_oss(64, 8, rng)
    layer.parts["_scales"][0, :4, 0] = [0, 1, 254, 255]
    with np.errstate(all="ignore"):
        assert_decodes(layer.write(tmp_path), layer)


def test_openai_layout_is_not_transposed(tmp_path, rng):
    layer, name = gpt_oss(128, 24, rng), "block.0.mlp.mlp1_weight"
    parts = {f"{name}.blocks": layer.parts["_blocks"], f"{name}.scales": layer.parts["_scales"]}
    with opened(write_model(tmp_path, parts, {"num_experts": 2})) as model:
        assert_tensors(model, {name: layer.expected().swapaxes(1, 2)})


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"_scales": None}, ["_scales is missing"]),
        ({"_scales": np.zeros((2, 8, 3), np.uint8)}, ["[2, 8, 3]", "[2, 8, 2]"]),
        ({"_scales": np.zeros((2, 8, 2), np.float16)}, ["F16", "U8"]),
        ({"_blocks": np.zeros((2, 8, 2, 8), np.uint8)}, ["[2, 8, 2, 16]"]),
        ({"_blocks": np.zeros((2, 8, 32), np.uint8)}, ["rank 4"]),
        ({"_blocks": None}, ["_scales", "missing"]),
        ({"": np.zeros(1, np.float32)}, ["duplicate"]),
    ],
)
def test_refused_parts(parts, words, tmp_path, rng):
    assert_refused(gpt_oss(128, 8, rng).with_parts(parts).write(tmp_path), *words)
