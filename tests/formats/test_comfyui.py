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


@pytest.mark.parametrize("bits", [4, 5, 6])
def test_the_shapes_tell_the_width_of_codes_without_a_codebook(bits, tmp_path, rng):
    layer = comfyui.grouped(3, 4160, rng, bits, has_codebook=False, run=64).with_settings(format="asym_w4a8_int8")
    assert_decodes(comfyui.write(tmp_path / "a.safetensors", layer), layer)


@pytest.mark.parametrize(
    ("bits", "columns", "has_codebook", "settings", "words"),
    [
        (3, 64, False, {}, ["weight_codebook", "missing"]),
        (5, 64, True, {}, ["codes of 5 bits have no codebook"]),
        (6, 64, True, {}, ["codes of 6 bits have no codebook"]),
        (4, 64, True, {"format": "w6a8_int8"}, ["256 bits", "64 inputs", "expected 6 bits"]),
        (2, 64, True, {}, ["128 bits", "expected 3, 4, 5 or 6 bits"]),
        (7, 64, False, {}, ["448 bits", "expected 3, 4, 5 or 6 bits"]),
        (5, 64, False, {"group_size": 15}, ["60 inputs", "expected 3, 4, 5 or 6 bits"]),
        (3, 96, True, {}, ["96 inputs", "a multiple of 64"]),
        (5, 96, False, {}, ["96 inputs", "a multiple of 64"]),
        (6, 48, False, {}, ["48 inputs", "a multiple of 32"]),
    ],
)
def test_widths_that_are_refused(bits, columns, has_codebook, settings, words, tmp_path, rng):
    layer = comfyui.grouped(2, columns, rng, bits, has_codebook, run=16).with_settings(**settings)
    assert_refused(comfyui.write(tmp_path / "a.safetensors", layer), MODULE, *words)


def test_a_codebook_has_a_level_for_each_code(tmp_path, rng):
    layer = comfyui.grouped(2, 64, rng, 3, run=16).with_parts({".weight_codebook": np.ones(16, np.float32)})
    assert_refused(comfyui.write(tmp_path / "a.safetensors", layer), "weight_codebook", "8")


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
