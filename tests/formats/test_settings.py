"""A setting or a part that qfs does not know may change the weights, so neither passes in silence."""

import json

import numpy as np
import pytest

from models import all_builders
from models.hf import LAYERS, MODULE, bnb_4bit, gptq
from models.mlx import affine, write_mlx
from support.containers import write_json
from support.layers import assert_decodes
from support.library import opened
from support.mounting import mounted
from support.translations import assert_withheld

ONE_OF_EACH_SCHEME = ["gptq4", "awq4", "compressed-int4", "fp8-block", "bnb-nf4", "gpt-oss-mxfp4", "gptq5-auto-round",
                      "mlx-afq4", "vptq", "sdnq-uint4"]  # fmt: skip


def assert_warns_of(source, key):
    with mounted(source) as mount:
        assert mount.warning_codes == ["unknown_setting"] and f'"{key}"' in mount.stderr


@pytest.mark.parametrize("value", [1, "yes", True, {"a": 1}, [0]], ids=str)
@pytest.mark.parametrize("label", ONE_OF_EACH_SCHEME)
def test_an_unknown_setting(label, value, tmp_path, rng):
    all_builders()[label](tmp_path, 32, 256, rng)
    config = json.loads((tmp_path / "config.json").read_text())
    settings = config.get("quantization") or config["quantization_config"]
    settings |= {"twist": value, "nothing": None, "empty": {}, "dataset": "c4"}
    assert_warns_of(write_json(tmp_path / "config.json", config), "twist")


@pytest.mark.parametrize(("label", "key"), [("gptq4", "pack_method"), ("compressed-fp8", "weight_scale_semantics")])
def test_a_setting_of_another_scheme(label, key, tmp_path, rng):
    assert_warns_of(LAYERS[label](8, 128, rng).with_settings(**{key: "x"}).write(tmp_path), key)


def test_an_unknown_setting_further_in(tmp_path, rng):
    overrides = {f"layers.{i}": {"bits": 4, "twist": 1} for i in range(50)}
    assert_warns_of(gptq(8, 128, rng).with_settings(dynamic=overrides).write(tmp_path / "a"), "twist")
    assert_warns_of(bnb_4bit(8, 128, rng, twist=1).write(tmp_path / "b"), "twist")

    layer = LAYERS["compressed-int4"](8, 128, rng)
    layer.settings["config_groups"]["group_0"]["weights"]["twist"] = 1
    assert_warns_of(layer.write(tmp_path / "c"), "twist")

    module = affine(rng, (2, 64))
    assert_warns_of(write_mlx(tmp_path / "d", module.named("a"), {"a": module.settings | {"twist": 1}}), "twist")

    write_json(tmp_path / "e/quantize_config.json", {"twist": 1})
    assert_warns_of(gptq(8, 128, rng).write(tmp_path / "e"), "twist")


@pytest.mark.parametrize(
    "settings", [{"rotation_configs": [{}]}, {"spinquant_config": {"r1": True}}, {"dynamic": {"a": {"rotation": True}}}]
)
def test_more_ways_to_say_rotated(settings, tmp_path, rng):
    with opened(gptq(8, 128, rng).with_settings(**settings).write(tmp_path)) as model:
        assert model.warning_codes == ["transformed_weights"]
    assert_withheld(tmp_path, "rotated")


def test_layers_with_their_own_numbers_of_experts(tmp_path, rng):
    layer = LAYERS["compressed-fp8"](8, 128, rng).with_settings(moe_sparsity_config={"method": "prune"})
    assert_withheld(layer.write(tmp_path), "moe_sparsity_config")


@pytest.mark.parametrize("label", ["gptq4", "compressed-fp8", "bnb-nf4"])
def test_a_stray_part_of_a_quantized_module(label, tmp_path, rng):
    layer, ones = LAYERS[label](8, 128, rng), np.ones(128, np.float32)
    usual = {f"{MODULE}.{leaf}": ones for leaf in ("bias", "e_score_correction_bias", "k_scale", "norm.weight")}
    assert_decodes(layer.write(tmp_path, usual), layer, others=usual)
    for leaf in "pre_quant_scale", "weight.twist", "weight_twist", "rotation.matrix", "lora_B.bias":
        with mounted(layer.write(tmp_path, {f"{MODULE}.{leaf}": ones})) as mount:
            manifest = mount.manifest
            assert mount.warning_codes == ["unknown_part"]
            assert f"{MODULE}.{leaf}" in manifest["tensors"][layer.name]["error"]
            assert f"{MODULE}.{leaf}" in manifest["checkpoint"]["error"]
            assert np.array_equal(mount.tensor(f"{MODULE}.{leaf}"), ones)
            with pytest.raises(OSError):
                mount.tensor(layer.name)


@pytest.mark.parametrize(
    ("settings", "is_noted"),
    [
        ({}, False),
        ({"act_bits": 16, "kv_cache_scheme": None}, False),
        ({"act_bits": 8}, True),
        ({"kv_cache_scheme": {"num_bits": 8}}, True),
        ({"regex_config": {"q_proj": {"act_bits": 4}}}, True),
    ],
    ids=str,
)
def test_the_manifest_says_whether_activations_are_quantized(settings, is_noted, tmp_path, rng):
    all_builders()["gptq4"](tmp_path, 32, 256, rng)
    config = json.loads((tmp_path / "config.json").read_text())
    config["quantization_config"] |= settings
    write_json(tmp_path / "config.json", config)
    with opened(tmp_path) as model:
        assert model.manifest.get("quantizes_activations", False) == is_noted
