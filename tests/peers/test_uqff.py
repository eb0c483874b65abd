"""UQFF files that mistral.rs wrote."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

from peers.tiny_originals import assert_restores, read_original, relative_error, run_checkpoint, save_tiny
from peers.uqff_originals import load, logits, save_exact
from support.mounting import mounted
from support.numbers import E2M1
from support.translations import assert_withheld

WRITE = """
import os, sys, mistralrs
original, file, quant = sys.argv[1:]
sees = os.path.exists(f"{original}/preprocessor_config.json")
kind = mistralrs.Which.MultimodalPlain if sees else mistralrs.Which.Plain
mistralrs.Runner(which=kind(model_id=original, write_uqff=file), in_situ_quant=quant)
"""
ARCHITECTURES = """deepseek_v2 deepseek_v3 gemma gemma2 gemma3 gemma3_text glm4_moe glm4_moe_lite granitemoehybrid
hunyuan_v1_dense idefics3 lfm2 lfm2_moe llama mistral mistral3 mixtral phi3 phimoe qwen2 qwen2_5_vl qwen2_vl qwen3
qwen3_5 qwen3_5_moe qwen3_moe qwen3_next qwen3_vl smollm3 starcoder2"""
TOLERANCE = 1e-5  # for the logits of a model that was quantized without loss
# The relative error of rounding bell-shaped weights to each encoding, with room for outliers.
ERRORS = {
    "q8_0": 0.01, "q6_k": 0.025, "q5_1": 0.055, "q4_k": 0.09, "q4_1": 0.11, "afq8": 0.012, "afq6": 0.035, "afq4": 0.13,
    "afq3": 0.25, "hqq8": 0.01, "hqq4": 0.12, "fp8": 0.035, "f8q8": 0.035,
    "f16": 1e-4, "bf16": 0, "f32": 0,
    "mxfp4": 0.2,  # mistral.rs rounds the scale down, which clips up to half of a block's range
}  # fmt: skip


def write_uqff(original, folder, quant):
    """The report comes last, so it marks a finished conversion."""
    if not (folder / "uqff_report.json").exists():
        folder.mkdir(exist_ok=True)
        command = [sys.executable, "-c", WRITE, original, folder / f"{quant}.uqff", quant]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
    return folder


def write_tiny_llama(original, workshop, quant):
    tiny = workshop / "uqff-original-llama"
    if not (tiny / "tokenizer_config.json").exists():
        save_tiny("llama", tiny, original)
    return tiny, write_uqff(tiny, workshop / f"uqff-llama-{quant}", quant)


def write_exact(model_type, original, workshop):
    tiny = workshop / f"uqff-exact-original-{model_type}"
    if not (tiny / "tokenizer_config.json").exists():
        save_exact(model_type, tiny, original)
    return tiny, write_uqff(tiny, workshop / f"uqff-exact-{model_type}", "q8_0")


def assert_is_the_original(mount, model_type, tiny):
    """The logits come from text alone, so only the comparison of tensors covers a vision tower."""
    assert_restores(mount, tiny)
    got, want = logits(load(model_type, mount / "checkpoint/fp32")), logits(load(model_type, tiny))
    assert relative_error(got, want) < TOLERANCE
    assert not mount.warning_codes


def assert_only_quantization_error(mount, original):
    """Gives the encodings that it met."""
    want, listed = read_original(original), mount.manifest["tensors"]
    assert sorted(listed) == sorted(want)
    for name, entry in listed.items():
        got = np.fromfile(mount / "fp32" / entry["path"], np.float32).reshape(entry["shape"])
        assert relative_error(got, want[name]) <= ERRORS[entry["encoding"]], (name, entry["encoding"])
    return {entry["encoding"] for entry in listed.values()}


@pytest.mark.parametrize(("quant", "encoding"), [("q4k", "q4_k"), ("q8_0", "q8_0"), ("afq4", "afq4")])
def test_a_real_model(quant, encoding, original, workshop):
    with mounted(write_uqff(original, workshop / f"uqff-{quant}", quant)) as mount:
        assert encoding in assert_only_quantization_error(mount, original)
        assert not mount.warning_codes


@pytest.mark.parametrize("quant", ["afq3", "hqq4", "hqq8", "fp8", "f8q8", "mxfp4"])
def test_the_other_kinds(quant, original, workshop):
    tiny, folder = write_tiny_llama(original, workshop, quant)
    with mounted(folder) as mount:
        assert quant in assert_only_quantization_error(mount, tiny)


@pytest.mark.parametrize("model_type", ARCHITECTURES.split())
def test_the_checkpoint_is_the_original(model_type, original, workshop):
    tiny, folder = write_exact(model_type, original, workshop)
    with mounted(folder) as mount:
        assert_is_the_original(mount, model_type, tiny)


def test_every_type_that_claims_a_comparison_has_one():
    registry = (Path(__file__).parents[2] / "architectures/registry.c").read_text()
    rows = re.split(r'\n    \{"(?=[\w-]+",)', registry)
    claimed = {row.partition('"')[0] for row in rows if re.search(r"\.uqff( = \{|)\.is_compared", row)}
    assert claimed == {*ARCHITECTURES.split(), "phi"}


def test_the_logits_would_show_rows_in_another_order(original, workshop):
    """The mildest of wrong layouts: llama.cpp's order in the keys of one block."""
    model = load("llama", write_exact("llama", original, workshop)[0])
    want, keys = logits(model), model.model.layers[1].self_attn.k_proj.weight
    keys.data = keys.data.reshape(2, 2, 16, -1).transpose(1, 2).reshape(keys.shape)
    assert relative_error(logits(model), want) > 100 * TOLERANCE


@pytest.mark.parametrize("model_type", ARCHITECTURES.split())
def test_without_a_report_a_lost_block_is_told_from_a_whole_model(model_type, original, workshop, tmp_path):
    folder = shutil.copytree(write_exact(model_type, original, workshop)[1], tmp_path / "model")
    (folder / "uqff_report.json").unlink()
    with mounted(folder) as mount:
        assert (mount / "checkpoint").exists()
    shard = folder / "q8_0-0.uqff"
    save_file({name: t.clone() for name, t in load_file(shard).items() if ".layers.1." not in name}, shard)
    assert_withheld(folder, "last .uqff shard missing")


def test_mxfp4_is_the_nearest_code_at_its_scale(original, workshop):
    """The clipping hides small mistakes from a bound on the error."""
    tiny, folder = write_tiny_llama(original, workshop, "mxfp4")
    blocks = read_original(tiny)["lm_head.weight"].reshape(-1, 32, 1)
    choices = E2M1 * 2 ** np.floor(np.log2(np.abs(blocks).max(1, keepdims=True) / 6))
    with mounted(folder) as mount:
        errors = np.abs(mount.tensor("lm_head.weight").reshape(blocks.shape) - blocks)
    assert np.array_equal(errors, np.abs(choices - blocks).min(2, keepdims=True))


def test_phi_needs_a_base_for_the_bias_of_its_head(original, workshop):
    tiny, folder = write_exact("phi", original, workshop)
    with mounted(folder) as mount:
        assert "did not save tensor lm_head.bias" in json.dumps(mount.manifest)
    with mounted(folder, f"base={tiny}") as mount:
        assert_is_the_original(mount, "phi", tiny)


def test_transformers_runs_a_real_model(original, workshop):
    with mounted(write_uqff(original, workshop / "uqff-q8_0", "q8_0")) as mount:
        result = run_checkpoint(mount, original)
    assert result["error"] < 0.1 and "Paris" in result["text"]
