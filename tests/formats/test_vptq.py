"""VPTQ models that mount: values, config layouts and the checkpoint."""

import errno
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.vptq import LAYER, config_for, decode_with_numpy, random_layer
from support.checks import assert_identical, assert_tensors
from support.containers import read_checkpoint, write_json, write_model
from support.library import opened
from support.messages import assert_says
from support.mounting import mounted

WEIGHT = f"{LAYER}.weight"
SIMD = pytest.mark.parametrize("options", [(), ("simd=scalar",)], ids=["best", "scalar"])


def write_layer(folder, entry, tensors, shards=1):
    """Returns the layer's weight."""
    write_model(folder, tensors, config_for({LAYER: entry}), shards)
    return decode_with_numpy(folder, LAYER)


@SIMD
def test_worked_example(tmp_path, rng, options):
    """Codes of 7 + 4 bits, the last of which straddles two words, and a permutation that is not its own inverse."""
    entry, _ = random_layer(rng, LAYER, 2, 3, v=2, entries=128, residuals=16)
    parts = {
        "indices": np.array([[[0xF003F985, 1]]], np.uint32).view(np.int32),  # (5, 3), (127, 0), (64, 15)
        "centroids.weight": np.arange(256, dtype=np.float32)[None],
        "res_centroids.weight": np.arange(32, dtype=np.float32)[None] * 1000,
        "perm": np.array([1, 2, 0], np.int16),
        "weight_scale": np.array([1, 2, 4], np.float32),
        "weight_bias": np.array([0.5, 0.25, 0], np.float32),
    }
    want = np.array([[30128.5, 12020.25, 1016], [31129.5, 14022.25, 5020]], np.float32)
    assert_identical(write_layer(tmp_path, entry, {f"{LAYER}.{key}": part for key, part in parts.items()}), want)
    with opened(tmp_path, *options) as model:
        assert_identical(model.tensor(WEIGHT), want)
        assert model.manifest["format"] == "vptq"
        assert model.manifest["tensors"][WEIGHT]["stored_bytes"] == sum(part.nbytes for part in parts.values())
        assert model.warning_codes == []


@st.composite
def layer_settings(draw):
    packed = draw(st.booleans())
    sizes = st.integers(1, 12).map(lambda bits: 2**bits) if packed else st.integers(1, 300)
    groups, outliers = draw(st.integers(1, 3)), draw(st.sampled_from([0, 1, 11]))
    return {
        "rows": draw(st.integers(1, 70)),
        "columns": outliers + groups * draw(st.integers(1, 400)),
        "v": draw(st.integers(1, 20)),
        "entries": draw(sizes),
        "residuals": draw(st.just(0) | sizes),
        "groups": groups,
        "outliers": outliers,
        "outlier_v": draw(st.integers(2, 25)),
        "packed": packed,
        "perm": draw(st.booleans()),
        "norm_dim": draw(st.sampled_from([None, 0, 1])),
        "floats": draw(st.sampled_from(["F16", "BF16", "F32"])),
        "label": draw(st.sampled_from([np.int16, np.uint16, np.float16])),
    }


@SIMD
@given(layers=st.lists(layer_settings(), min_size=4, max_size=4))
def test_any_settings(tmp_path_factory, options, layers):
    folder, rng, entries, tensors = tmp_path_factory.mktemp("model"), np.random.default_rng(0), {}, {}
    for number, settings in enumerate(layers):
        entries[f"layers.{number}"], parts = random_layer(rng, f"layers.{number}", **settings)
        tensors |= parts
    write_model(folder, tensors, config_for(entries), shards=3)
    with mounted(folder, *options) as mount:
        assert_tensors(mount, {f"{name}.weight": decode_with_numpy(folder, name) for name in entries})


@pytest.mark.parametrize("label", [np.int16, np.float16])
def test_16_bit_numbers_are_unsigned(tmp_path, rng, label):
    layer = random_layer(rng, LAYER, 5, 65536, v=2, outliers=100, outlier_entries=65536, label=label)
    want = write_layer(tmp_path, *layer)
    with mounted(tmp_path) as mount:
        assert_tensors(mount, {WEIGHT: want})


def test_codebooks_may_differ_in_dtype(tmp_path, rng):
    entry, tensors = random_layer(rng, LAYER, 9, 20, outliers=4)
    tensors[f"{LAYER}.res_centroids.weight"] = rng.normal(size=(1, 128)).astype(np.float32)
    tensors[f"{LAYER}.outlier_centroids.weight"] = rng.normal(size=(1, 200)).astype(np.float16)
    want = write_layer(tmp_path, entry, tensors)
    with opened(tmp_path) as model:
        assert_tensors(model, {WEIGHT: want})


def tagged(**members):
    return {"quantization_config": {"quant_method": "vptq", **members}}


LAYOUTS = {
    "old": lambda entry: {"quant_config": {LAYER: entry}},
    "flat": lambda entry: {"quantization_config": {LAYER: entry}},
    "per layer": lambda entry: tagged(config_for_layers={LAYER: entry}, shared_layer_config={}),
    "shared": lambda entry: tagged(config_for_layers={}, shared_layer_config={"up_proj": entry, "lm_head": entry}),
    "own entry wins": lambda entry: tagged(
        config_for_layers={LAYER: entry}, shared_layer_config={"up_proj": entry | {"norm_dim": 1}}
    ),
    "entry of a plain layer": lambda entry: tagged(config_for_layers={LAYER: entry, "lm_head": entry}),
    "text_config": lambda entry: {"text_config": tagged(config_for_layers={LAYER: entry})},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_config_layouts(tmp_path, rng, layout):
    entry, tensors = random_layer(rng, LAYER, 20, 20, bias=True, floats="F32")
    plain = {"lm_head.weight": np.eye(3, dtype=np.float32), f"{LAYER}.bias": tensors[f"{LAYER}.bias"]}
    want = plain | {WEIGHT: write_layer(tmp_path, entry, tensors | plain)}
    write_json(tmp_path / "config.json", {"model_type": "llama"} | LAYOUTS[layout](entry))
    with opened(tmp_path) as model:
        assert_tensors(model, want)
        checkpoint = read_checkpoint(model.checkpoint())
        config = (model.checkpoint() / "config.json").read_text()
    assert sorted(checkpoint) == sorted(want)
    assert_identical(checkpoint[WEIGHT], want[WEIGHT])
    assert json.loads(config)["model_type"] == "llama"
    assert "quant" not in config


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("unstated", [{}, {"in_features": -1, "out_features": -1, "bias": None}])
def test_optional_keys(tmp_path, rng, packed, unstated):
    entry, tensors = random_layer(rng, LAYER, 13, 20, packed=packed, perm=False, norm_dim=None, bias=True, floats="F32")
    want = {WEIGHT: write_layer(tmp_path, entry, tensors), f"{LAYER}.bias": tensors[f"{LAYER}.bias"]}
    required = ("vector_lens", "num_centroids", "num_res_centroids", "group_num", "group_size", "outlier_size")
    write_json(tmp_path / "config.json", config_for({LAYER: {key: entry[key] for key in required} | unstated}))
    with opened(tmp_path) as model:
        assert_tensors(model, want)


def test_outlier_tensors_are_ignored_without_outlier_columns(tmp_path, rng):
    entry, tensors = random_layer(rng, LAYER, 8, 20)
    entry |= {"vector_lens": [4, 8], "num_centroids": [16, 256]}
    tensors[f"{LAYER}.outlier_indices"] = np.zeros((1, 2, 0), np.int16)
    tensors[f"{LAYER}.outlier_centroids.weight"] = np.ones((1, 64), np.float16)
    want = write_layer(tmp_path, entry, tensors)
    with opened(tmp_path) as model:
        assert_tensors(model, {WEIGHT: want})


@pytest.mark.parametrize(
    "shards, source",
    [
        (1, "config.json"),
        (1, "model.safetensors"),
        (2, "model.safetensors.index.json"),
        (2, "model-00002-of-00002.safetensors"),
    ],
)
def test_a_file_as_the_source(tmp_path, rng, shards, source):
    want = write_layer(tmp_path, *random_layer(rng, LAYER, 8, 20), shards)
    with opened(tmp_path / source) as model:
        assert_tensors(model, {WEIGHT: want})


def test_tables_are_read_on_demand_and_once(tmp_path, rng):
    write_layer(tmp_path, *random_layer(rng, LAYER, 1024, 2048, entries=65536, residuals=256))
    codebook, indices = 65536 * 8 * 2, 1024 // 8 * 2048 * 3
    with mounted(tmp_path) as mount:
        assert mount.stats["source_bytes_read"] < codebook / 10
        mount.tensor(WEIGHT, "fp16")
        assert codebook + indices < mount.stats["source_bytes_read"] < 2 * codebook + indices


BAD_DATA = {
    "index": ("indices", 300, "the index 300"),
    "residual index": ("res_indices", 10, "the index 10"),
    "outlier index": ("outlier_indices", -1, "the index 65535"),
    "perm past the end": ("perm", 27, "has 27"),
    "negative perm": ("perm", -1, "has -1"),
    "perm that is valid in 32 bits": ("perm", 2**32 + 1, "has 4294967297"),
    "repeat in perm": ("perm", 1, "has 1 at both"),
}


@SIMD
@pytest.mark.parametrize("place", [0, -1])
@pytest.mark.parametrize("fault", BAD_DATA)
def test_bad_data_fails_the_read(tmp_path, rng, fault, place, options):
    suffix, value, words = BAD_DATA[fault]
    entry, tensors = random_layer(rng, LAYER, 20, 27, entries=300, residuals=10, groups=2, outliers=9, packed=False)
    tensors[f"{LAYER}.perm"] = np.arange(27, dtype=np.int64)
    tensors[f"{LAYER}.{suffix}"].flat[place] = value
    write_model(tmp_path, tensors | {"norm.weight": np.ones(3, np.float32)}, config_for({LAYER: entry}))
    with mounted(tmp_path, *options) as mount:
        with pytest.raises(OSError) as failure:
            mount.tensor(WEIGHT)
        assert failure.value.errno == errno.EIO
        assert_says(mount.last_error, f"{LAYER}.{suffix} has", words)
        assert mount.tensor("norm.weight").tolist() == [1, 1, 1]
