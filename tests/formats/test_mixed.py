"""Models whose experts have another scheme than the rest: each module is read by its own parts."""

import json

import numpy as np
import pytest

from models import mixed
from models.hf import Layer, fp8, random_exponents, spread
from models.vendors import modelopt_micro
from support.checks import assert_identical, assert_tensors
from support.containers import Typed, read_checkpoint, write_header_and_data, write_json, write_model
from support.layers import assert_decodes
from support.library import assert_refused, opened
from support.mounting import mounted
from support.numbers import E2M1, E4M3, E8M0, nibbles, random_bytes

EXPERT, ATTENTION = "layers.0.mlp.experts.0.up_proj", "layers.0.attn.wq"
ONE = np.float32([1])
MIXED = {"quant_algo": "MIXED_PRECISION", "group_size": 16}
LISTED = MIXED | {"quantized_layers": {"layers.0.mlp.experts": {"quant_algo": "NVFP4", "group_size": 16}}}
DEEPSEEK = LISTED | {"quant_method": "fp8", "moe_quant_algo": "NVFP4", "fmt": "e4m3", "scale_fmt": "ue8m0"}


def write(folder, layers, settings, others=None):
    tensors = {name: part for module, layer in layers.items() for name, part in layer.tensors(module).items()}
    return write_model(folder, tensors | (others or {}), {"quantization_config": settings})


def assert_shows(source, layers, others=None):
    with opened(source) as model:
        assert_tensors(model, {f"{name}.weight": layer.expected() for name, layer in layers.items()} | (others or {}))
        assert [code for code in model.warning_codes if code != "unverified_experts"] == []
        assert not [path for path in model.checkpoint().iterdir() if "quant" in path.name]
        assert "quantization_config" not in json.loads((model.checkpoint() / "config.json").read_text())
        assert len(read_checkpoint(model.checkpoint())) == len(layers) + len(others or {})


def deepseek_fp8(rng, block):
    codes = fp8(100, 96, rng).parts[".weight"]
    exponents = random_exponents(rng, (-(-100 // block), -(-96 // block)))
    parts = {".weight": codes, ".scale": Typed("F8_E8M0", exponents)}
    return Layer(parts, {}, "fp8", lambda: E4M3[codes.array] * spread(E8M0[exponents], (block, block), (100, 96)))


def deepseek_fp4(rng):
    codes, exponents = random_bytes(rng, 5, 32), random_exponents(rng, (5, 2))
    parts = {".weight": codes.view(np.int8), ".scale": Typed("F8_E8M0", exponents)}
    return Layer(parts, {}, "mxfp4", lambda: E2M1[nibbles(codes)] * E8M0[exponents].repeat(32, 1))


@pytest.mark.parametrize("has_file", [True, False])
@pytest.mark.parametrize("block", [32, 128])
def test_nvidias_deepseek(block, has_file, tmp_path, rng):
    layers = {
        EXPERT: modelopt_micro(8, 64, rng).with_parts({".input_scale": ONE}),
        ATTENTION: deepseek_fp8(rng, block),
        "layers.0.engram.embed": mixed.fp8_in_mx_blocks(75, 64, rng),
        "mtp.0.mlp.experts.0.up_proj": deepseek_fp4(rng),
    }
    if has_file:
        write_json(tmp_path / "hf_quant_config.json", {"quantization": LISTED})
    others = {"layers.0.hc_attn_scale": ONE, "layers.0.norm.scale": ONE}
    assert_shows(write(tmp_path, layers, DEEPSEEK | {"weight_block_size": [block, block]}, others), layers, others)


def test_nvidias_minimax(tmp_path, rng):
    attention = mixed.fp8_in_mx_blocks(8, 96, rng, ".weight_scale_inv", "U8")
    layers = {EXPERT: modelopt_micro(8, 64, rng), ATTENTION: attention}
    assert_shows(write(tmp_path, layers, LISTED | {"quant_method": "modelopt"}), layers)


def test_minimaxs_own(tmp_path, rng):
    expert = mixed.packed_expert(8, 64, rng).with_parts({".input_global_scale": ONE})
    layers = {EXPERT: expert, ATTENTION: mixed.fp8_in_mx_blocks(8, 96, rng, ".weight_scale_inv", "U8")}
    assert_shows(write(tmp_path, layers, mixed.PACKED_EXPERTS), layers)


def test_a_second_scale_is_an_unknown_part(tmp_path, rng):
    expert = modelopt_micro(8, 64, rng).with_parts({".scale": Typed("F8_E8M0", random_exponents(rng, (8, 2)))})
    with opened(write(tmp_path, {ATTENTION: expert}, DEEPSEEK)) as model:
        assert model.warning_codes == ["unknown_part"]


def test_only_exponents_can_be_in_other_blocks_than_the_configs(tmp_path, rng):
    layer = mixed.fp8_in_mx_blocks(64, 64, rng)
    assert_refused(layer.with_parts({".scale": np.ones((64, 2), np.float32)}).write(tmp_path), "[64, 2]", "[2, 2]")
    assert_refused(layer.with_parts({".scale": np.ones((64, 4), np.uint8)}).write(tmp_path), "[64, 4]", "[2, 2]")


def test_the_last_row_of_a_table_past_2_to_the_32(tmp_path, rng):
    rows, last = 2**25 + 3, mixed.fp8_in_mx_blocks(1, 256, rng)
    middle, end = rows * 256, rows * 264
    header = {
        "a.weight": {"dtype": "F8_E4M3", "shape": [rows, 256], "data_offsets": [0, middle]},
        "a.scale": {"dtype": "F8_E8M0", "shape": [rows, 8], "data_offsets": [middle, end]},
    }
    write_json(tmp_path / "config.json", {"quantization_config": last.settings})
    write_header_and_data(tmp_path / "model.safetensors", header, b"")
    with (tmp_path / "model.safetensors").open("r+b") as file:
        start = file.seek(0, 2)
        file.seek(start + middle - 256)
        file.write(last.parts[".weight"].array.tobytes())
        file.seek(start + end - 8)
        file.write(last.parts[".scale"].array.tobytes())
    with mounted(tmp_path) as mount:
        path = mount / "fp32" / mount.manifest["tensors"]["a.weight"]["path"]
        assert_identical(np.fromfile(path, np.float32, offset=(middle - 256) * 4), last.expected()[0])


@pytest.mark.parametrize(
    ("settings", "parts", "words"),
    [
        ({"moe_quant_algo": "INT4"}, {}, ["moe_quant_algo", "INT4"]),
        ({"moe_quant_format": "pack-quantized"}, {}, ["moe_quant_format"]),
        ({"group_size": 32}, {}, ["group_size", "32"]),
        ({"moe_quant_algo": None, "moe_quant_format": None}, {}, ["up_proj.weight is missing"]),
        ({}, {".weight_global_scale": None}, ["weight_global_scale is missing"]),
        ({}, {".weight_scale": np.ones((8, 4), np.uint8)}, ["weight_scale", "U8", "F8_E4M3"]),
    ],
)
def test_packed_experts_that_are_refused(settings, parts, words, tmp_path, rng):
    assert_refused(mixed.packed_expert(8, 64, rng).with_settings(**settings).with_parts(parts).write(tmp_path), *words)


@pytest.mark.parametrize("dtype", ["F32", "BF16"])
@pytest.mark.parametrize("settings", [{"quant_method": "w4afp8"}, {"quant_method": "w4afp8", "group_size": 128}, None])
def test_w4afp8(settings, dtype, tmp_path, rng):
    layers = {EXPERT: mixed.w4afp8(6, 256, rng, dtype), ATTENTION: fp8(136, 130, rng)}
    if not settings:
        write_json(tmp_path / "hf_quant_config.json", {"quantization": {"quant_algo": "MIXED_PRECISION"}})
        write_json(tmp_path / "quant_cfg.json", {"quantized_layers": {"layers.0.mlp": {"quant_algo": "W4A8_AWQ"}}})
    input_scales = {f"layers.0.mlp.experts.0.w{number}.input_scale": ONE for number in (1, 2, 3)}
    assert_shows(write(tmp_path, layers, settings, input_scales), layers)


def test_the_scales_dtype_tells_integers_from_fp4(tmp_path, rng):
    integers, floats = mixed.w4afp8(5, 64, rng, group=32), deepseek_fp4(rng)
    floats = floats.with_parts({".scale": None, ".weight_scale_inv": floats.parts[".scale"]})
    for layer in integers, floats._replace(settings=integers.settings):
        assert_decodes(layer.write(tmp_path), layer)


def test_w4afp8_refusals(tmp_path, rng):
    layer = mixed.w4afp8(8, 256, rng)
    assert_refused(layer.with_settings(group_size=64).write(tmp_path), "[8, 2]", "[8, 4]")
    assert_refused(layer.with_parts({".weight_scale_inv": np.ones((1, 2), "f4")}).write(tmp_path), "[1, 2]", "[8, 2]")
    assert_refused(layer.with_settings(quant_method="fp8").write(tmp_path), "BF16", "F8_E8M0")
    assert_refused(layer._replace(settings=None).write(tmp_path), "no config describes")
    for settings, key in ({"quant_algo": "W4A8_AWQ"}, "quant_algo"), (LISTED, "quantized_layers"):
        write_json(tmp_path / "hf_quant_config.json", {"quantization": settings})
        assert_refused(tmp_path, "hf_quant_config.json", key, "W4AFP8")
