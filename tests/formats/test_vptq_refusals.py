"""VPTQ models that must not mount."""

import numpy as np
import pytest

from models.vptq import LAYER, config_for, random_layer
from support.containers import write_json, write_model
from support.library import assert_refused
from support.torch_file import write_torch


@pytest.fixture
def layer(rng):
    return random_layer(rng, LAYER, 20, 30, groups=2, outliers=4, bias=True, floats="F16")


def assert_layer_refused(folder, entry, tensors, *words):
    assert_refused(write_model(folder, tensors, config_for({LAYER: entry})), LAYER, *words)


BAD_VALUES = {
    "out_features": [0, -2, 2**62, "20"],
    "in_features": [0, 31],
    "group_num": [0, 2**40],
    "group_size": [0, 13.0, 2**40],
    "outlier_size": [-1],
    "vector_lens": [8, [8], [4, 8, 8], [4, 0], [1, 8], [4, 2**40]],
    "num_centroids": [[50, 0], [50, 1], [50, 255], [50, 131072], [-1, 256], [65537, 256]],
    "num_res_centroids": [[-1, 1], [-1, 12], [-1, 131072], [16, 16]],
    "norm_dim": [2, -1],
    "vector_quant_dim": ["in"],
    "enable_perm": ["yes"],
}


@pytest.mark.parametrize("key, value", [(key, value) for key, values in BAD_VALUES.items() for value in values])
def test_bad_value(tmp_path, layer, key, value):
    entry, tensors = layer
    assert_layer_refused(tmp_path, entry | {key: value}, tensors, "config.json", f'"{key}" is', "expected")


@pytest.mark.parametrize(
    "key", ["vector_lens", "num_centroids", "num_res_centroids", "group_num", "group_size", "outlier_size"]
)
def test_missing_key(tmp_path, layer, key):
    entry, tensors = layer
    del entry[key]
    assert_layer_refused(tmp_path, entry, tensors, f'"{key}" is missing')


def test_rows_unknown(tmp_path, rng):
    entry, tensors = random_layer(rng, LAYER, 16, 30)
    del entry["out_features"]
    assert_layer_refused(tmp_path, entry, tensors, '"out_features" is missing')


PARTS = [
    "centroids.weight", "indices", "res_centroids.weight", "outlier_centroids.weight", "outlier_indices", "perm",
    "weight_scale", "weight_bias", "bias",
]  # fmt: skip


REQUIRED_BY = {
    "indices": "num_centroids",
    "res_centroids.weight": "num_res_centroids",
    "outlier_centroids.weight": "outlier_size",
    "outlier_indices": "outlier_size",
    "perm": "enable_perm",
    "weight_scale": "enable_norm",
    "weight_bias": "enable_norm",
    "bias": "bias",
}


@pytest.mark.parametrize("suffix", PARTS)
def test_missing_part(tmp_path, layer, suffix):
    entry, tensors = layer
    del tensors[f"{LAYER}.{suffix}"]
    if suffix == "centroids.weight":
        words = f"neither tensor {LAYER}.{suffix}"
    else:
        words = f'{LAYER}.{suffix} is missing; expected it because of "{REQUIRED_BY[suffix]}"'
    assert_layer_refused(tmp_path, entry, tensors, words)


@pytest.mark.parametrize("suffix", PARTS)
@pytest.mark.parametrize("aspect", ["shape", "dtype"])
def test_malformed_part(tmp_path, layer, suffix, aspect):
    (entry, tensors), name = layer, f"{LAYER}.{suffix}"
    tensors[name] = tensors[name][..., 1:] if aspect == "shape" else np.zeros(tensors[name].shape, np.uint8)
    assert_layer_refused(tmp_path, entry, tensors, "model.safetensors", f"{name}: its {aspect} is", "expected")


@pytest.mark.parametrize(
    "change, suffix",
    [
        ({"enable_perm": False}, "perm"),
        ({"enable_norm": False}, "weight_bias"),
        ({"num_res_centroids": [-1, -1]}, "res_centroids.weight"),
    ],
)
def test_part_that_is_switched_off(tmp_path, rng, change, suffix):
    entry, tensors = random_layer(rng, LAYER, 20, 30, packed=False)
    assert_layer_refused(tmp_path, entry | change, tensors, f"{LAYER}.{suffix}: it is switched off", *change)


@pytest.mark.parametrize(
    "suffix, words",
    [
        ("weight", "has a codebook too"),
        ("res_indices", "is_indice_packed"),
        ("indices_sign", "does not know"),
        ("a.b", "does not know"),
        ("zeros", "does not know"),
    ],
)
def test_extra_part(tmp_path, layer, suffix, words):
    entry, tensors = layer
    tensors[f"{LAYER}.{suffix}"] = np.zeros((20, 30), np.float16)
    assert_layer_refused(tmp_path, entry, tensors, f"{LAYER}.{suffix}:", words)


@pytest.mark.parametrize("change, words", [({"norm_dim": 1}, "weight_scale"), ({"is_indice_packed": False}, "I32")])
def test_entry_contradicts_the_parts(tmp_path, layer, change, words):
    entry, tensors = layer
    assert_layer_refused(tmp_path, entry | change, tensors, words)


def test_perm_too_narrow_for_the_columns(tmp_path, rng):
    assert_layer_refused(tmp_path, *random_layer(rng, LAYER, 8, 65537), "perm: its dtype is I16; expected I64")


def test_layer_without_an_entry(tmp_path, layer):
    assert_refused(write_model(tmp_path, layer[1], config_for({})), LAYER, "no entry")


def test_entry_without_a_layer(tmp_path, layer):
    entry, tensors = layer
    assert_refused(write_model(tmp_path, tensors, config_for({LAYER: entry, "ghost": entry})), "ghost.weight")


def test_shared_layer_without_its_codebook(tmp_path, layer):
    entry, tensors = layer
    del tensors[f"{LAYER}.centroids.weight"]
    config = {"quantization_config": {"quant_method": "vptq", "shared_layer_config": {"up_proj": entry}}}
    assert_refused(write_model(tmp_path, tensors, config), f"{LAYER}.centroids.weight is missing")


def test_entries_are_not_an_object(tmp_path, layer):
    assert_refused(write_model(tmp_path, layer[1], config_for([])), '"config_for_layers" is []')


def test_parts_of_another_quantization(tmp_path, layer):
    entry, tensors = layer
    tensors["lm_head.qweight"] = np.zeros((4, 8), np.int32)
    assert_refused(write_model(tmp_path, tensors, config_for({LAYER: entry})), "lm_head.qweight")


def test_pickled_weights(tmp_path, layer):
    entry, tensors = layer
    write_json(tmp_path / "config.json", config_for({LAYER: entry}))
    (tmp_path / "pytorch_model.bin").write_bytes(b"PK\x03\x04")
    assert_refused(tmp_path, "pytorch_model.bin", "truncated")
    del tensors[f"{LAYER}.indices"]
    write_torch(tmp_path / "pytorch_model.bin", tensors)
    assert_refused(tmp_path, f"{LAYER}.indices is missing")


def test_small_file_that_claims_a_huge_layer(tmp_path, rng):
    entry, tensors = random_layer(rng, LAYER, 65536, 65536, v=65536, entries=2, residuals=0, perm=False, norm_dim=None)
    assert_layer_refused(tmp_path, entry, tensors, "past the limit")
