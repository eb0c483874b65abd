"""ModelOpt, torchao, quanto, Quark and fbgemm, beyond the one layer of each that the paging test reads."""

import json
from functools import partial

import numpy as np
import pytest

from models import vendors
from models.hf import MODULE
from support.checks import assert_tensors
from support.containers import Typed, read_checkpoint, write_json, write_model
from support.layers import assert_decodes
from support.library import assert_refused, opened
from support.translations import assert_withheld

F16 = np.ones(4, np.float16)


@pytest.mark.parametrize(
    "make_layer",
    [
        partial(vendors.modelopt_bytes, algorithm="FP8_PER_CHANNEL_PER_TOKEN"),
        partial(vendors.torchao_micro, tiled=False),
        partial(vendors.torchao_micro, encoding="mxfp8"),
        *(
            partial(vendors.quark_nibbles, dtype=dtype, group=group, order=order)
            for dtype in ("int4", "uint4")
            for group in (32, None)
            for order in ("order", "reorder")
        ),
    ],
)
def test_other_settings_in_shards(make_layer, tmp_path, rng):
    layer = make_layer(40, 96, rng)
    assert_decodes(layer.write(tmp_path, shards=2), layer)


@pytest.mark.parametrize("label", vendors.LAYERS)
def test_scales_of_another_shape_are_refused(label, tmp_path, rng):
    layer = vendors.LAYERS[label](8, 256, rng)
    name, part = next((name, part) for name, part in layer.parts.items() if name.endswith("scale"))
    wrong = np.ones((7, 3), part.array.dtype if isinstance(part, Typed) else part.dtype)
    wrong = Typed(part.dtype, wrong) if isinstance(part, Typed) else wrong
    assert_refused(layer.with_parts({name: wrong}).write(tmp_path), f"up_proj{name}:", "expected")


def test_modelopt_by_its_own_file_alone(tmp_path, rng):
    layer = vendors.modelopt_micro(8, 64, rng)
    write_json(tmp_path / "hf_quant_config.json", {"quantization": {"quant_algo": "NVFP4", "group_size": 16}})
    others = {"model.layers.0.self_attn.k_proj.k_scale": np.float32([2])}
    assert_decodes(layer._replace(settings=None).write(tmp_path, others), layer, others=others)
    with opened(tmp_path) as model:
        assert list(read_checkpoint(model.checkpoint())) == [layer.name]
        assert not (model.checkpoint() / "hf_quant_config.json").exists()


def test_modelopt_int4_is_not_multiplied_by_its_second_scale(tmp_path, rng):
    layer = vendors.modelopt_int4(128, 128, rng).with_settings(quant_algo="W4A8_AWQ")
    assert_decodes(layer.with_parts({".weight_scale_2": np.float32([7])}).write(tmp_path), layer)


@pytest.mark.parametrize(
    ("settings", "word"),
    [
        ({"quant_algo": "NVFP4_SVD"}, "NVFP4_SVD"),
        ({"has_zero_point": True}, "has_zero_point"),
        ({"quant_algo": "MIXED_PRECISION", "quantized_layers": {"a": {"quant_algo": "IQ1_S"}}}, "IQ1_S"),
    ],
)
def test_modelopt_settings_that_are_refused(settings, word, tmp_path, rng):
    assert_refused(vendors.modelopt_micro(8, 64, rng).with_settings(**settings).write(tmp_path), "config.json", word)


def test_modelopt_parts_that_are_refused(tmp_path, rng):
    layer = vendors.modelopt_micro(8, 64, rng)
    assert_refused(layer._replace(metadata={"quantization_config": "{}"}).write(tmp_path), "tiled")
    assert_refused(layer.write(tmp_path, {"experts.gate_up_proj_weight_scale": F16}), "stacked experts")
    assert_refused(layer.with_parts({".weight_scale_2": None}).write(tmp_path), "weight_scale_2", "missing")


def with_entry(layer, **changes):
    return layer._replace(metadata={layer.name: json.dumps(json.loads(layer.metadata[layer.name]) | changes)})


def test_torchao_needs_no_config_and_reads_older_names(tmp_path, rng):
    layer = vendors.torchao_int4(8, 256, rng)
    older = {name.replace("._weight_", ".weight:"): part for name, part in layer.parts.items()}
    assert_decodes(layer._replace(parts=older, settings=None).write(tmp_path), layer)


def test_torchao_applies_a_factor_of_the_input(tmp_path, rng):
    layer = vendors.with_input_factors(vendors.torchao_bytes(8, 64, rng), "._weight_act_pre_scale", rng, 64)
    assert_decodes(layer.write(tmp_path), layer)


def test_torchao_refusals(tmp_path, rng):
    layer = vendors.torchao_bytes(8, 64, rng)
    assert_refused(with_entry(layer, _type="Int4TilePackedTo4dTensor").write(tmp_path), "Int4TilePackedTo4dTensor")
    assert_refused(layer.with_parts({"._weight_zero_point": None}).write(tmp_path), "zero_point", "missing")
    mx = vendors.torchao_micro(8, 64, rng, "mxfp8")
    assert_refused(with_entry(mx, _data={"elem_dtype": "fp6_e3m2"}).write(tmp_path), "fp6_e3m2")


def test_quanto_takes_the_shape_from_the_config_or_refuses(tmp_path, rng):
    layer = vendors.quanto_packed(6, 256, rng).with_parts({".bias": None})
    assert_decodes(layer.write(tmp_path, hidden_size=256), layer)
    with opened(layer.write(tmp_path, module="a.down_proj", hidden_size=6)) as model:
        assert_tensors(model, {"a.down_proj.weight": layer.expected()})
    assert_refused(layer.write(tmp_path), "does not store its shape")
    assert_refused(layer.write(tmp_path, hidden_size=1000), "does not store its shape")


def test_quanto_refusals(tmp_path, rng):
    layer = vendors.quanto_packed(8, 128, rng)
    assert_refused(layer.with_parts({".weight._shift": np.ones((8, 1), np.uint8)}).write(tmp_path), "_shift", "U8")
    write_json(tmp_path / "quanto_qmap.json", {MODULE: {"weights": "qint2"}})
    assert_refused(layer.write(tmp_path), "the map")


def test_quark_takes_the_first_pattern_that_matches(tmp_path, rng):
    signed, unsigned = (vendors.quark_nibbles(8, 128, rng, dtype) for dtype in ("int4", "uint4"))
    own, other = (layer.settings["global_quant_config"] for layer in (signed, unsigned))
    for layers in ({"*down_proj": other, "*up_proj": own, MODULE: other}, {MODULE: own, "*": other}):
        settings = unsigned.settings | {"layer_quant_config": layers}
        assert_decodes(signed._replace(settings=settings).write(tmp_path), signed)


@pytest.mark.parametrize(
    ("settings", "word"),
    [
        (vendors.quark_settings("fp6_e3m2", "per_group"), "fp6_e3m2"),
        (vendors.quark_settings("int8", "per_channel", ch_axis=1), "ch_axis"),
        ({"global_quant_config": {"weight": [{}, {}]}}, "one stage"),
        ({"layer_type_quant_config": {"Linear": {}}}, "layer_type_quant_config"),
        ({"export": {"weight_format": "fake_quantized"}}, "fake_quantized"),
    ],
)
def test_quark_settings_that_are_refused(settings, word, tmp_path, rng):
    assert_refused(vendors.quark_int8(8, 8, rng).with_settings(**settings).write(tmp_path), "config.json", word)


def test_quark_rotations(tmp_path, rng):
    layer = vendors.quark_int8(8, 8, rng)
    assert_refused(layer.with_parts({".input_rotation": F16}).write(tmp_path), "input_rotation")
    with opened(layer.with_settings(algo_config=[{"name": "rotation"}]).write(tmp_path)) as model:
        assert model.warning_codes == ["transformed_weights"]
    assert_withheld(tmp_path, "rotated")


def test_fbgemm_refuses_stacked_experts(tmp_path, rng):
    parts = {"e.weight": Typed("F8_E4M3", np.zeros((2, 4, 4), np.uint8)), "e.weight_scale": np.ones((2, 4, 1), "f4")}
    config = {"quantization_config": vendors.fbgemm(1, 1, rng).settings}
    assert_refused(write_model(tmp_path, parts, config), "e.weight", "[2, 4, 4]")
