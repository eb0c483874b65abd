"""ComfyUI's markers and refusals, and folders of single files."""

import json

import numpy as np
import pytest

from models import comfyui
from models.hf import MODULE, json_bytes
from support.checks import assert_tensors
from support.containers import write_safetensors
from support.layers import assert_decodes
from support.library import assert_refused, opened
from support.mounting import mounted


def listing(settings):
    return {"_quantization_metadata": json.dumps({"format_version": "1.0", "layers": {MODULE: settings}})}


def test_the_header_wins_over_a_marker_and_may_lack_the_prefix(tmp_path, rng):
    layer = comfyui.int8(8, 64, rng, run=16)
    marked = layer.with_parts({".comfy_quant": json_bytes({"format": "int8_tensorwise"})})
    settings = {"format": "int8_tensorwise", "params": {"convrot": True, "convrot_groupsize": 16}}
    prefix = "model.diffusion_model."
    with opened(write_safetensors(tmp_path / "a.safetensors", marked.tensors(prefix + MODULE), listing(settings))) as m:
        assert_tensors(m, {prefix + layer.name: layer.expected()})
    assert_refused(write_safetensors(tmp_path / "a.safetensors", layer.tensors("b"), listing(settings)), "missing")


@pytest.mark.parametrize("run", [4, 16, 64, 1024, 4096])
def test_each_size_of_rotation(run, tmp_path, rng):
    layer = comfyui.int8(3, 4096, rng, run)
    assert_decodes(comfyui.write(tmp_path / "a.safetensors", layer), layer)


def test_a_bias_shows_padded_rows(tmp_path, rng):
    layer, bias = comfyui.micro(32, 64, rng), {MODULE + ".bias": np.ones(20, np.float32)}
    cut = layer._replace(expected=lambda: layer.expected()[:20])
    assert_decodes(comfyui.write(tmp_path / "a.safetensors", layer, bias), cut, others=bias)


def test_flags_and_scales_of_the_input_are_hidden(tmp_path, rng):
    layer, one = comfyui.fp8(4, 4, rng, oldest=True), np.ones(1, np.float32)
    others = {"vae.scaled_fp8": one[:0], MODULE + ".scale_input": one}
    assert_decodes(comfyui.write(tmp_path / "a.safetensors", layer, others), layer)


@pytest.mark.parametrize(
    ("settings", "word"),
    [
        ({"format": "svdquant_w4a4"}, "svdquant_w4a4"),
        ({"format": None}, "format"),
        ({"convrot_groupsize": 32}, "power of 4"),
        ({"convrot_groupsize": 256}, "divides 64"),
        ({"format": "float8_e4m3fn"}, "convrot"),
        ({"padding": "x" * 70000}, "limit"),
    ],
)
def test_markers_that_are_refused(settings, word, tmp_path, rng):
    layer = comfyui.int8(8, 64, rng, run=16).with_settings(**settings)
    assert_refused(comfyui.write(tmp_path / "a.safetensors", layer), MODULE, word)


def test_parts_that_are_refused(tmp_path, rng):
    layer, path = comfyui.micro(32, 64, rng), tmp_path / "a.safetensors"
    assert_refused(comfyui.write(path, layer, {MODULE + ".weight_correction": np.ones(1)}), "weight_correction")
    assert_refused(comfyui.write(path, layer.with_parts({".weight_scale": None})), "weight_scale", "missing")
    assert_refused(comfyui.write(path, layer._replace(metadata={"quantization_config": "{}"})), "ModelOpt")
    assert_refused(comfyui.write(path, layer._replace(settings=[1])), "not a JSON object")


def test_an_unknown_key_is_warned_of(tmp_path, rng):
    layer = comfyui.fp8(4, 4, rng).with_settings(transposed=True)
    assert_decodes(comfyui.write(tmp_path / "a.safetensors", layer), layer, warnings=["unknown_setting"])


def test_unrelated_files_are_variants(tmp_path, rng):
    layer, other = comfyui.fp8(4, 4, rng), {"decoder.weight": np.ones(3, np.float32)}
    comfyui.write(tmp_path / "flux-fp8.safetensors", layer)
    write_safetensors(tmp_path / "vae.safetensors", other)
    with mounted(tmp_path) as mount:
        assert_tensors(mount.variant("flux-fp8"), {layer.name: layer.expected()})
        assert_tensors(mount.variant("vae"), other)
    assert_decodes(tmp_path, layer, "variant=flux-fp8")
