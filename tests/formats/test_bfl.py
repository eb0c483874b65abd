"""Black Forest Labs' variants, and what may be read without any mark: FP8, but never NVFP4."""

import json

import numpy as np
import pytest

from models import bfl, comfyui
from models.hf import MODULE, fp8
from models.vendors import modelopt_bytes
from support.checks import assert_tensors
from support.containers import write_json, write_model, write_safetensors
from support.layers import assert_decodes
from support.library import assert_refused, opened

ONE = np.float32([1])


def test_the_checkpoint_is_dense_and_has_no_mark(tmp_path, rng):
    packed, rows = bfl.nvfp4(8, 48, rng).with_parts({".input_scale": ONE}), bfl.fp8r(8, 48, rng)
    tensors = packed.tensors("a") | rows.tensors("b") | {"c.norm.scale": ONE}
    with opened(write_model(tmp_path, tensors, {"model": "flux", "quantization": "nvfp4"})) as model:
        assert_tensors(model, {"a.weight": packed.expected(), "b.weight": rows.expected(), "c.norm.scale": ONE})
        assert (model.manifest["format"], model.warning_codes) == ("bfl", [])
        config = json.loads((model.checkpoint() / "config.json").read_text())
        assert config["model"] == "flux" and "quantization" not in config


def test_the_weights_may_be_a_link_to_a_blob(tmp_path, rng):
    layer = bfl.nvfp4(8, 48, rng)
    (tmp_path / "model.safetensors").symlink_to(write_safetensors(tmp_path / "0123abcd", layer.tensors()).name)
    write_json(tmp_path / "config.json", {"quantization": "nvfp4"})
    assert_decodes(tmp_path, layer)


@pytest.mark.parametrize(
    "config", [None, {}, {"quantization": None}, {"quantization": "fp8r"}, {"quantization": "fp4"}]
)
def test_unmarked_nvfp4_is_refused(config, tmp_path, rng):
    """At this size, tiled scales have the shape of plain ones."""
    tensors = bfl.nvfp4(128, 64, rng).tensors("a")
    for others in {}, bfl.fp8r(8, 16, rng).tensors("b"):
        assert_refused(write_model(tmp_path, tensors | others, config), "a.weight_scale_2", "no config describes")


def test_the_config_speaks_only_for_its_own_unmarked_file(tmp_path, rng):
    write_json(tmp_path / "config.json", {"quantization": "nvfp4"})
    tensors = bfl.nvfp4(128, 64, rng).tensors()
    assert_refused(write_safetensors(tmp_path / "flux2-nvfp4.safetensors", tensors), "no config describes")
    path = tmp_path / "model.safetensors"
    assert_refused(write_safetensors(path, tensors, {"quantization_config": "{}"}), "metadata")
    tiled = comfyui.micro(128, 64, rng)
    assert_decodes(comfyui.write(path, tiled), tiled)


def test_scales_of_another_shape_are_refused(tmp_path, rng):
    padded = bfl.nvfp4(8, 64, rng).with_parts({".weight_scale": bfl.nvfp4(128, 64, rng).parts[".weight_scale"]})
    assert_refused(write_model(tmp_path, padded.tensors(), {"quantization": "nvfp4"}), "[128, 4]", "[8, 4]")


@pytest.mark.parametrize("shape", [(), (1,), (8,), (8, 1)])
def test_fp8_in_a_lone_file(shape, tmp_path, rng):
    layer = (bfl.fp8r if 8 in shape else modelopt_bytes)(8, 16, rng)
    parts = {".weight_scale": layer.parts[".weight_scale"].reshape(shape), ".input_scale": ONE}
    assert_decodes(write_safetensors(tmp_path / "a.safetensors", layer.with_parts(parts).tensors()), layer)


def test_undeclared_fp8_that_is_refused(tmp_path, rng):
    layer = bfl.fp8r(8, 8, rng)
    for scales in np.ones((1, 8), "f4"), np.ones((2, 2), "f4"), np.ones(8, "u1"):
        assert_refused(write_model(tmp_path, layer.with_parts({".weight_scale": scales}).tensors()), "no config")
    unscaled = {"b.weight": fp8(8, 8, rng).parts[".weight"]}
    assert_refused(write_model(tmp_path, layer.tensors() | unscaled), "b.weight", "scales are missing")
    unknown = {"quantization_config": {"quant_method": "eetq"}}
    for config in unknown, {"llm_config": unknown}:
        assert_refused(write_model(tmp_path, layer.tensors(), config), "eetq")
    with opened(write_model(tmp_path, layer.tensors() | {f"{MODULE}.weight_zero_point": ONE}, {})) as model:
        assert model.warning_codes == ["unknown_part"]
