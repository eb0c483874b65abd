"""SVDQuant overlays: values, refusals, and the base model that completes them."""

import errno
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.svdquant import (
    CONFIG_FILE,
    LAYER,
    TOLERANCE,
    WEIGHTS_FILE,
    config_for,
    decode_with_numpy,
    key_of,
    random_layer,
    write_overlay,
)
from support.checks import assert_identical, assert_tensors, assert_values
from support.containers import read_checkpoint, write_json, write_model, write_safetensors
from support.library import assert_refused, opened
from support.messages import assert_says
from support.mounting import mounted

KEY, WEIGHT, BIAS = key_of(LAYER), f"{LAYER}.weight", f"{LAYER}.bias"
PARTS = ["qweight_packed", "weight_scales", "smooth_scale", "l1", "l2"]


@pytest.fixture
def layer(rng):
    return random_layer(rng, LAYER, 7, 40, bias=True, floats="F32")


def write_layer(folder, entry, tensors, **settings):
    return write_overlay(folder, tensors, config_for({LAYER: entry}) | settings)


def dense(folder, tensors):
    return {WEIGHT: decode_with_numpy(folder, LAYER), BIAS: tensors[f"{KEY}.bias"]}


@pytest.mark.parametrize("options", [(), ("simd=scalar",)])
def test_worked_example(tmp_path, options):
    """The second row has nibbles 0 and 15 under a subnormal scale, and the third has a scale of zero."""
    parts = {
        "qweight_packed": np.array([[0x3A], [0xF0], [0x12]], np.uint8),
        "weight_scales": np.array([[0.5], [2**-24], [0]], np.float16),
        "smooth_scale": np.array([2, 2], np.float16),
        "l1": np.array([[0.5], [0], [3]], np.float16),
        "l2": np.array([[0.5, 0.5]], np.float16),
    }
    want = np.array([[0.625, -1.125], [-4 * 2**-24, 3.5 * 2**-24], [0.75, 0.75]], np.float32)
    write_layer(tmp_path, {"shape": [3, 2], "group_size": 2}, {f"{KEY}.{key}": part for key, part in parts.items()})
    assert_identical(decode_with_numpy(tmp_path, LAYER), want)
    with opened(tmp_path, *options) as model:
        assert_tensors(model, {WEIGHT: want})
        assert model.manifest["format"] == "svdquant"
        assert model.manifest["tensors"][WEIGHT]["stored_bytes"] == sum(part.nbytes for part in parts.values())


FLOATS = st.sampled_from(["F16", "BF16", "F32"])
SETTINGS = st.fixed_dictionaries(
    {
        "rows": st.integers(1, 40),
        "columns": st.integers(1, 1100),
        "rank": st.integers(1, 20),
        "group": st.integers(1, 40) | st.sampled_from([128, 2001]),
        "floats": FLOATS,
        "scales": FLOATS,
    }
)


@given(layers=st.lists(SETTINGS, min_size=4, max_size=4))
def test_any_settings(tmp_path_factory, layers):
    folder, rng, entries, tensors = tmp_path_factory.mktemp("model"), np.random.default_rng(0), {}, {}
    for number, settings in enumerate(layers):
        entries[f"my__blocks.{number}"], parts = random_layer(rng, f"my__blocks.{number}", **settings)
        tensors |= parts
    write_overlay(folder, tensors, config_for(entries))
    with mounted(folder) as mount, mounted(folder, "simd=scalar") as scalar:
        assert_tensors(mount, {f"{name}.weight": decode_with_numpy(folder, name) for name in entries}, TOLERANCE)
        assert_tensors(scalar, {f"{name}.weight": mount.tensor(f"{name}.weight") for name in entries})


@pytest.mark.parametrize("group, settings", [(128, {}), (24, {"group_size": 24, "format": "krea2-svdquant-v1"})])
def test_defaults_and_a_rank_above_the_stored_one(tmp_path, rng, group, settings):
    entry, tensors = random_layer(rng, LAYER, 7, 200, group=group, bias=True, floats="F32")
    write_layer(tmp_path, {"shape": entry["shape"], "rank": 64}, tensors, **settings)
    with opened(tmp_path) as model:
        assert_tensors(model, dense(tmp_path, tensors), TOLERANCE)


@pytest.mark.parametrize("source", [CONFIG_FILE, WEIGHTS_FILE])
def test_a_file_as_the_source(tmp_path, layer, source):
    with opened(write_layer(tmp_path, *layer) / source) as model:
        assert_tensors(model, dense(tmp_path, layer[1]), TOLERANCE)


def test_another_file_in_the_folder_is_not_claimed(tmp_path, layer):
    other = write_safetensors(write_layer(tmp_path, *layer) / "lora.safetensors", {"a": np.ones(2, np.float32)})
    with opened(other) as model:
        assert model.manifest["format"] == "safetensors"


def test_extra_tensors_pass_through(tmp_path, layer):
    (entry, tensors), extra = layer, {"norm.weight": np.ones(3, np.float32)}
    with opened(write_layer(tmp_path, entry, tensors | extra)) as model:
        assert_tensors(model, dense(tmp_path, tensors) | extra, TOLERANCE)
        assert "unknown_part" not in model.warning_codes


def test_a_layer_with_an_unknown_part_is_undecodable(tmp_path, layer):
    entry, tensors = layer
    with opened(write_layer(tmp_path, entry, tensors | {f"{KEY}.zeros": np.ones(3, np.float32)})) as model:
        assert f"{KEY}.zeros" in model.manifest["tensors"][WEIGHT]["error"]
        assert "unknown_part" in model.warning_codes


def test_factors_are_read_on_demand_and_once(tmp_path, rng):
    entry, tensors = random_layer(rng, LAYER, 128, 4096, rank=128, group=128)
    right, size = 128 * 4096 * 2, (write_layer(tmp_path, entry, tensors) / WEIGHTS_FILE).stat().st_size
    with mounted(tmp_path) as mount:
        assert mount.stats["source_bytes_read"] < right / 10
        mount.tensor(WEIGHT, "fp16")
        assert size <= mount.stats["source_bytes_read"] < size + right


@pytest.mark.parametrize("value", [0, np.inf, np.nan])
def test_bad_smoothing_fails_the_read(tmp_path, layer, value):
    entry, tensors = layer
    tensors[f"{KEY}.smooth_scale"][39] = value
    with mounted(write_layer(tmp_path, entry, tensors)) as mount:
        with pytest.raises(OSError) as failure:
            mount.tensor(WEIGHT)
        assert failure.value.errno == errno.EIO
        assert_says(mount.last_error, f"{KEY}.smooth_scale has {value} at 39")
        assert_identical(mount.tensor(BIAS), tensors[f"{KEY}.bias"])


@pytest.mark.parametrize(
    "key, value",
    [("format", "krea2-svdquant-fp4-v2"), ("format", None), ("weight_bits", 8), ("group_size", 0), ("layers", [])],
)
def test_bad_setting(tmp_path, layer, key, value):
    assert_refused(write_layer(tmp_path, *layer, **{key: value}), CONFIG_FILE, f'"{key}" is {json.dumps(value)}')


@pytest.mark.parametrize(
    "key, value",
    [("shape", None), ("shape", [7]), ("shape", [0, 40]), ("shape", [7, 2**62]), ("group_size", 0)],
)
def test_bad_entry(tmp_path, layer, key, value):
    entry, tensors = layer
    assert_refused(write_layer(tmp_path, entry | {key: value}, tensors), CONFIG_FILE, LAYER, f'"{key}" is')


@pytest.mark.parametrize("suffix", PARTS)
def test_missing_part(tmp_path, layer, suffix):
    entry, tensors = layer
    del tensors[f"{KEY}.{suffix}"]
    assert_refused(write_layer(tmp_path, entry, tensors), f"{KEY}.{suffix} is missing")


@pytest.mark.parametrize("suffix", [*PARTS, "bias"])
@pytest.mark.parametrize("aspect", ["shape", "dtype"])
def test_malformed_part(tmp_path, layer, suffix, aspect):
    (entry, tensors), name = layer, f"{KEY}.{suffix}"
    tensors[name] = tensors[name][1:] if aspect == "shape" else np.zeros(tensors[name].shape, np.int8)
    assert_refused(write_layer(tmp_path, entry, tensors), WEIGHTS_FILE, f"{name}: its {aspect} is", "expected")


def test_rank_of_zero(tmp_path, rng):
    assert_refused(write_layer(tmp_path, *random_layer(rng, LAYER, 7, 40, rank=0)), f"{KEY}.l1", "[7, 0]")


def test_two_layers_with_one_key(tmp_path, layer):
    entry, tensors = layer
    assert_refused(write_overlay(tmp_path, tensors, config_for({LAYER: entry, KEY: entry})), "would both be stored")


def test_layer_without_an_entry(tmp_path, layer):
    assert_refused(write_overlay(tmp_path, layer[1], config_for({})), f"{KEY}.qweight_packed", "no entry")


@pytest.mark.parametrize("file", [CONFIG_FILE, WEIGHTS_FILE])
def test_missing_file(tmp_path, layer, file):
    (write_layer(tmp_path, *layer) / file).unlink()
    assert_refused(tmp_path, file)


def test_layer_names_are_escaped(tmp_path, rng):
    entry, tensors = random_layer(rng, "../up", 2, 2)
    with mounted(write_overlay(tmp_path, tensors, config_for({"../up": entry}))) as mount:
        assert [path.name for path in (mount / "fp32").iterdir()] == ["..%2Fup.weight"]


def test_no_checkpoint_without_a_base(tmp_path, layer):
    with mounted(write_layer(tmp_path, *layer)) as mount:
        assert "overlay_without_base" in mount.warning_codes
        assert "acme/base" in mount.stderr
        assert mount.manifest["metadata"]["base_model"] == "acme/base"
        assert not (mount / "checkpoint").exists()


NORM = {"norm.weight": np.arange(5, dtype=np.float32)}


def write_base(folder, component, shape=(7, 40)):
    """A transformer's folder, or a pipeline with it as that component."""
    if component:
        classes = {component: ["diffusers", "Transformer"], "vae": ["diffusers", "Autoencoder"]}
        write_json(folder / "model_index.json", {"_class_name": "Pipeline"} | classes)
        write_model(folder / "vae", {"conv.weight": np.ones(2, np.float32)}, {"_class_name": "Autoencoder"})
    write_json(folder / component / "config.json", {"_class_name": "Transformer"})
    tensors = NORM | {WEIGHT: np.zeros(shape, np.float32), BIAS: np.zeros(7, np.float32)}
    write_safetensors(folder / component / "diffusion_pytorch_model.safetensors", tensors)
    return folder


@pytest.mark.parametrize("component, settings", [("", {}), ("transformer", {}), ("unet", {"target_component": "unet"})])
def test_base_completes_the_transformer(tmp_path, layer, component, settings):
    overlay, base = write_layer(tmp_path / "overlay", *layer, **settings), write_base(tmp_path / "base", component)
    want = dense(overlay, layer[1]) | NORM
    with opened(overlay, f"base={base}") as model:
        assert_tensors(model, want, TOLERANCE)
        assert model.warning_codes == []
        folder = model.checkpoint()
        assert json.loads((folder / "config.json").read_text())["_class_name"] == "Transformer"
        assert (folder / "diffusion_pytorch_model.safetensors").exists() or any(folder.glob("diffusion*.index.json"))
        checkpoint = read_checkpoint(folder)
    assert sorted(checkpoint) == sorted(want)
    for name in want:
        assert_values(checkpoint[name], want[name], TOLERANCE, name)


@pytest.mark.parametrize("component", ["", "transformer"])
def test_base_of_another_shape(tmp_path, layer, component):
    base = write_base(tmp_path / "base", component, shape=(40, 7))
    assert_refused(write_layer(tmp_path / "overlay", *layer), WEIGHT, "[7, 40]", "[40, 7]", options=[f"base={base}"])


def test_base_pipeline_without_the_component(tmp_path, layer):
    base = write_base(tmp_path / "base", "unet")
    assert_refused(write_layer(tmp_path / "overlay", *layer), "transformer", options=[f"base={base}"])
