import numpy as np
import pytest

from models.hf import MODULE, Layer, fp8, random_exponents, spread
from support.containers import Typed
from support.layers import assert_decodes
from support.library import assert_refused
from support.numbers import E2M1, E4M3, E8M0, random_bytes, unpack_bits


def test_block_size_comes_from_the_config(tmp_path, rng):
    layer = fp8(576, 130, rng)
    assert_decodes(layer.write(tmp_path), layer)


@pytest.mark.parametrize("block", [None, [128, 128]])
@pytest.mark.parametrize(("name", "shape"), [(".weight_scale_inv", ()), (".weight_scale", (1,))])
def test_one_scale(name, shape, block, tmp_path, rng):
    layer = fp8(300, 130, rng, block=None).with_settings(weight_block_size=block)
    scale = layer.parts[".weight_scale_inv"].reshape(shape)
    parts = {".weight_scale_inv": None, name: scale, ".input_scale": scale, ".activation_scale": scale}
    assert_decodes(layer.with_parts(parts).write(tmp_path), layer)


@pytest.mark.parametrize(("rows", "block"), [(200, (128, 128)), (3, (2, 7)), (200, None)])
def test_stacked_experts_have_their_own_blocks(rows, block, tmp_path, rng):
    layer = fp8(rows, 150, rng, block, experts=(1000 // rows,))
    assert_decodes(layer.with_parts({"_activation_scale": np.float32([1])}).write(tmp_path), layer)


@pytest.mark.parametrize("dtype", ["F8_E8M0", "U8"])
def test_exponent_scales_named_scale(dtype, tmp_path, rng):
    layer, exponents = fp8(130, 130, rng), random_exponents(rng, (2, 2))
    codes = layer.parts[".weight"].array
    layer = layer.with_parts({".weight_scale_inv": None, ".scale": Typed(dtype, exponents)})
    layer = layer._replace(expected=lambda: E4M3[codes] * spread(E8M0[exponents], (128, 128), codes.shape))
    norm = {"norm.weight": np.ones(4, np.float32), "norm.scale": np.ones(4, np.float32)}
    assert_decodes(layer.write(tmp_path, norm), layer, others=norm)


def test_int8_weight_is_fp4(tmp_path, rng):
    codes, exponents = random_bytes(rng, 5, 48), random_exponents(rng, (5, 3))
    layer = Layer(
        {".weight": codes.view(np.int8), ".scale": Typed("F8_E8M0", exponents)},
        {"quant_method": "fp8", "weight_block_size": [128, 128]},
        "mxfp4",
        lambda: E2M1[unpack_bits(codes, 4)] * E8M0[exponents].repeat(32, axis=1),
    )
    assert_decodes(layer.write(tmp_path), layer)
    assert_refused(layer.with_parts({".scale": np.ones((5, 3), np.float32)}).write(tmp_path), "F32", "F8_E8M0")
    assert_refused(layer.with_parts({".scale": np.ones((5, 5), np.uint8)}).write(tmp_path), "[5, 5]", "whole blocks")


@pytest.mark.parametrize(
    ("block", "words"),
    [
        ([64, 128], ["[2, 2]", "[4, 2]"]),
        (None, ["[2, 2]", "[1, 1]"]),
        ([0, 128], ['"weight_block_size" is [0,128]']),
        ([128], ['"weight_block_size" is [128]']),
    ],
)
def test_refused_block_sizes(block, words, tmp_path, rng):
    assert_refused(fp8(256, 256, rng).with_settings(weight_block_size=block).write(tmp_path), *words)


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({".weight": None}, [f"{MODULE}.weight is missing"]),
        ({".weight": np.zeros((256, 256), np.float16)}, ["F16", "F8_E4M3"]),
        ({".weight": Typed("F8_E4M3", np.zeros(256, np.uint8))}, ["rank 2"]),
        ({".weight_scale_inv": None}, ["scales are missing"]),
        (
            {".weight_scale_inv": None, ".weight": np.ones((2, 2), np.uint8), ".scale": np.float32([1])},
            ["with the scale"],
        ),
        ({".weight_scale_inv": np.zeros((2, 2), np.int32)}, ["weight_scale_inv", "I32"]),
        ({".weight_scale": np.zeros((2, 2), np.float32)}, ["duplicate"]),
    ],
)
def test_refused_parts(parts, words, tmp_path, rng):
    assert_refused(fp8(256, 256, rng).with_parts(parts).write(tmp_path), *words)
