"""SDNQ: how a module's type and shape are found, and what is refused."""

import json

import numpy as np
import pytest

from models import sdnq
from models.hf import MODULE
from support.checks import assert_tensors, assert_values
from support.containers import Typed, read_checkpoint, write_json
from support.layers import assert_decodes
from support.library import assert_refused, opened

NAME = MODULE + ".weight"


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize("dtype", [f"{kind}{bits}" for kind in ("int", "uint") for bits in range(2, 9)])
def test_packing_runs_across_the_ends_of_rows(dtype, tmp_path, rng):
    layer = sdnq.layer(8, 21, rng, dtype, group=7)
    assert_decodes(layer.write(tmp_path), layer)


def test_six_bits_may_end_with_four_codes(tmp_path, rng):
    layer = sdnq.layer(3, 12, rng, "int6")
    assert_decodes(layer.write(tmp_path), layer)


@pytest.mark.parametrize("version", ["0.1.4", "0.2.1", "0.2.2", "0.10.0"])
@pytest.mark.parametrize("dtype", ["float4_e2m1fn", "float4_e2m2fnu", "float6_e5m0fn", "float8_e4m3fn_sdnq"])
def test_the_version_decides_the_smallest_floats(dtype, version, tmp_path, rng):
    layer = sdnq.layer(16, 128, rng, dtype, group=32, version=version)
    assert_decodes(layer.write(tmp_path), layer)


def test_a_type_may_have_a_short_name(tmp_path, rng):
    layer = sdnq.layer(4, 32, rng, "float5_e2m3fnu").with_settings(weights_dtype="ufp5")
    assert_decodes(layer.write(tmp_path), layer)


@pytest.mark.parametrize("version", ["0.1.9", "0.2.0"])
@pytest.mark.parametrize(("columns", "run"), [(6, 256), (12, 256), (24, 256), (48, 256), (64, 32), (16384, 16384)])
def test_the_columns_and_the_version_decide_the_rotation(columns, run, version, tmp_path, rng):
    layer = sdnq.layer(4, columns, rng, "uint4", rank=2, run=run, version=version)
    assert_decodes(layer.write(tmp_path), layer)


@pytest.mark.parametrize("dtype", ["uint3", "int8"])
@pytest.mark.parametrize("group", [None, 8])
@pytest.mark.parametrize("kernel", [(1,), (3,), (1, 1), (3, 3), (1, 3, 3)])
def test_convolutions(kernel, group, dtype, tmp_path, rng):
    layer = sdnq.layer(5, 24, rng, dtype, group, kernel, rank=2, run=256)
    assert_decodes(layer.write(tmp_path), layer)


@pytest.mark.parametrize(("dtype", "rank"), [("int8", 0), ("uint8", 3), ("float8_e4m3fn", 16), ("int4", 32)])
def test_what_quantized_products_transpose(dtype, rank, tmp_path, rng):
    layer = sdnq.layer(16, 32, rng, dtype, rank=rank, transposed=True)
    assert_decodes(layer.write(tmp_path), layer)


def test_one_scale_for_unpacked_codes(tmp_path, rng):
    layer = sdnq.layer(4, 8, rng, "int8").with_parts({".scale": ones(1, 1) / 4})
    layer = layer._replace(expected=lambda: np.float32(layer.parts[".weight"]) / 4)
    assert_decodes(layer.write(tmp_path), layer)
    assert_refused(layer.with_settings(use_quantized_matmul=True).write(tmp_path), "single scale", "transposed")


@pytest.mark.parametrize(
    ("usual", "types", "dtype"),
    [
        ("uint4", {"int5": [NAME]}, "int5"),
        ("uint4", {"INT5": "up_proj"}, "int5"),
        ("uint4", {"int5": [".model.lay"]}, "int5"),
        ("uint4", {"int5": ["model.*.mlp"]}, "int5"),
        ("uint4", {"int5": ["*up_proj"]}, "int5"),
        ("uint4", {"int5": ["model.layers.0.mlp.up.proj*"]}, "int5"),
        ("uint4", {"int5": ["up", "mlp.up_proj", ".layers", "layers*", "model.layer.*", MODULE]}, "uint4"),
        ("uint4", {"int6": ["mlp"], "int5": [NAME]}, "int6"),
        ("uint4", {"minimum_6bit": ["mlp"]}, "int6"),
        ("uint4", {"minimum-uint6": ["mlp"]}, "uint6"),
        ("int2", {"4bits": ["mlp"]}, "uint4"),
        ("int7", {"minimum_6bit": ["mlp"]}, "int7"),
        ("int7", {"minimum_6bit": ["mlp"], "int3": ["mlp"]}, "int3"),
        ("int16", {"float16": ["other"], "int3": ["mlp"]}, "int3"),
    ],
)
def test_the_first_entry_that_matches_gives_the_type(usual, types, dtype, tmp_path, rng):
    layer = sdnq.layer(4, 32, rng, dtype).with_settings(weights_dtype=usual, modules_dtype_dict=types)
    assert_decodes(layer.write(tmp_path), layer)


def test_a_modules_own_settings_come_first(tmp_path, rng):
    own = {"weights_dtype": "int3", "use_hadamard": True, "hadamard_group_size": 8, "scale_dtype": None}
    overrides = {"other": {}, "*.mlp": own, NAME: {"weights_dtype": "int5"}}
    layer = sdnq.layer(4, 32, rng, "int3", run=8).with_settings(
        weights_dtype="uint4", use_hadamard=False, scale_dtype="int8", modules_quant_config=overrides
    )
    assert_decodes(layer.write(tmp_path), layer)
    own["twist"] = 1
    assert_decodes(layer.write(tmp_path), layer, warnings=["unknown_setting"])


def test_a_dense_module_may_have_a_scale(tmp_path, rng):
    layer, dense = sdnq.layer(4, 32, rng), {"router.weight": ones(4, 4), "router.scale": ones(4, 1)}
    assert_refused(layer.write(tmp_path, dense), "router.weight", "F32", "expected U8")
    assert_decodes(layer.with_settings(modules_to_not_convert=["router"]).write(tmp_path, dense), layer, others=dense)


def test_the_checkpoint_has_the_embedding_and_its_own_head_and_no_settings(tmp_path, rng):
    embedding, head = sdnq.layer(4, 32, rng), sdnq.layer(4, 32, rng)
    embedding.write(tmp_path, head.tensors("lm_head"), "model.embed_tokens", tie_word_embeddings=True)
    write_json(tmp_path / "quantization_config.json", embedding.settings)
    expected = {"model.embed_tokens.weight": embedding.expected(), "lm_head.weight": head.expected()}
    with opened(tmp_path) as model:
        assert_tensors(model, expected)
        folder = model.checkpoint()
        config, tensors = json.loads((folder / "config.json").read_text()), read_checkpoint(folder)
        assert not (folder / "quantization_config.json").exists() and not model.warning_codes
    assert "quantization_config" not in config and config["tie_word_embeddings"] is False
    for name, values in expected.items():
        assert_values(tensors[name], values)


@pytest.mark.parametrize("change", [{"weights_dtype": "uint2"}, {"modules_dtype_dict": {"uint2": ["mlp"]}}])
def test_the_copy_of_the_settings_must_agree(change, tmp_path, rng):
    layer = sdnq.layer(4, 32, rng)
    write_json(layer.write(tmp_path) / "quantization_config.json", layer.settings | change)
    assert_refused(tmp_path, "quantization_config.json", *change, "expected a copy")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"weights_dtype": "uint1"}, ["uint1", "2 to 8 bits"]),
        ({"weights_dtype": "int12"}, ["int12", "2 to 8 bits"]),
        ({"weights_dtype": "float16"}, ["float16", "2 to 8 bits"]),
        ({"weights_dtype": "float4_e2m2fn"}, ["float4_e2m2fn", "2 to 8 bits"]),
        ({"weights_dtype": None}, ["weights_dtype"]),
        ({"weights_dtype": "int8"}, ["U8", "expected I8"]),
        ({"weights_dtype": "uint3"}, ["expected rows of 3 bytes"]),
        ({"weights_dtype": "uint8"}, ["[64]", "expected [4, 16]"]),
        ({"weights_dtype": "int4"}, ["has a zero point"]),
        ({"weights_dtype": "float4_e2m2fnu", "sdnq_version": None}, ["floats", "sdnq_version"]),
        ({"weights_dtype": "float4_e2m2fnu", "sdnq_version": "0.2.2.dev0"}, ["floats", "sdnq_version"]),
        ({"weights_dtype": "float4_e1m3fnu", "sdnq_version": "0.2.1"}, ["float4_e1m3fnu", "0.2.2"]),
        ({"use_hadamard": True, "hadamard_group_size": 16, "sdnq_version": None}, ["rotation", "sdnq_version"]),
        ({"use_hadamard": True, "hadamard_group_size": 24}, ["hadamard_group_size", "a power of 2"]),
        ({"use_hadamard": True, "hadamard_group_size": None}, ["hadamard_group_size"]),
        ({"use_codebook": True}, ["use_codebook"]),
        ({"modules_quant_config": {"mlp": {"use_codebook": True}}}, ["use_codebook"]),
        ({"scale_dtype": "int8"}, ["scale_dtype"]),
        ({"zero_point_dtype": "int8"}, ["zero_point_dtype"]),
        ({"quant_conv": True, "use_quantized_matmul_conv": True}, ["use_quantized_matmul_conv"]),
        ({"modules_dtype_dict": ["int4"]}, ["modules_dtype_dict", "an object"]),
        ({"modules_dtype_dict": {"int4": [1]}}, ["int4", "a list of names"]),
        ({"modules_dtype_dict": {"minimum_12bit": ["mlp"]}}, ["minimum_12bit"]),
        ({"modules_dtype_dict": {"int4": ["(up|down)*"]}}, ["the pattern"]),
        ({"modules_dtype_dict": {"int4": [f".{i}" for i in range(257)]}}, ["limit of 256 patterns"]),
        ({"modules_dtype_dict": dict.fromkeys("ab", [".x"] * 200)}, ["its lists", "limit of 256 patterns"]),
        ({"modules_dtype_dict": {f"type{i}": [] for i in range(257)}}, ["limit of 256 types"]),
        ({"modules_dtype_dict": {"ufp4": ["language." + NAME]}}, ["another name"]),
        ({"modules_quant_config": {"mlp": 1}}, ["mlp", "an object"]),
    ],
)
def test_settings_that_are_refused(settings, words, tmp_path, rng):
    assert_refused(sdnq.layer(4, 32, rng).with_settings(**settings).write(tmp_path), *words)


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({".scale": None}, ["U8 codes", "scale is missing"]),
        ({".zero_point": None}, ["zero_point", "missing"]),
        ({".zero_point": ones(4)}, ["zero_point", "expected [4, 1]"]),
        ({".scale": Typed("F8_E4M3", np.ones((4, 1), np.uint8))}, ["scale", "F8_E4M3"]),
        ({".scale": ones(1, 1)}, ["single scale", "shape is lost"]),
        ({".scale": ones(3, 1)}, ["128 codes", "[3, 1]"]),
        ({".scale": ones(0, 1)}, ["128 codes", "[0, 1]"]),
        ({".scale": ones(4)}, ["128 codes", "[4]"]),
        ({".scale": ones(1, 4)}, ["128 codes", "[1, 4]"]),
        ({".scale": ones(1, 4, 2, 2)}, ["128 codes", "[1, 4, 2, 2]"]),
        ({".weight": np.ones((4, 16), np.uint8)}, ["expected a vector"]),
        ({".weight": np.ones(0, np.uint8)}, ["no empty axis"]),
        ({".svd_up": ones(4, 2)}, ["svd_down", "missing"]),
        ({".svd_up": ones(4, 2), ".svd_down": ones(3, 32)}, ["[4, 2]", "[3, 32]", "factors of [4, 32]"]),
    ],
)
def test_parts_that_are_refused(parts, words, tmp_path, rng):
    assert_refused(sdnq.layer(4, 32, rng).with_parts(parts).write(tmp_path), MODULE, *words)


def test_a_second_level_of_scales_is_never_ignored(tmp_path, rng):
    with opened(sdnq.layer(4, 32, rng).with_parts({".scale_2": ones(1)}).write(tmp_path)) as model:
        assert "scale_2" in model.manifest["tensors"][NAME]["error"]


def test_square_factors_are_refused_if_they_may_be_transposed(tmp_path, rng):
    layer = sdnq.layer(8, 8, rng, rank=8)
    assert_decodes(layer.write(tmp_path), layer)
    assert_refused(layer.with_settings(use_quantized_matmul=True).write(tmp_path), "its factors are square")


@pytest.mark.parametrize("scale", [(1, 4, 1, 1), (8, 1, 2, 2)])
def test_transposed_convolutions_are_refused(scale, tmp_path, rng):
    layer = sdnq.layer(4, 32, rng, "int4").with_parts({".scale": ones(*scale)})
    assert_refused(layer.with_settings(quant_conv=True, group_size=0).write(tmp_path), "transposed convolution")
