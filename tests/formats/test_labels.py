"""Labels that the data can check, and the spellings of particular writers."""

import numpy as np
import pytest

from models.hf import LAYERS, MODULE, Layer, awq, compressed_float, fp8, gptq, random_e4m3, random_exponents
from models.writers import as_old_gptqmodel, auto_round, compressed_stack, gptqmodel_fp8, old_gptqmodel_3bit, quark_awq
from support.containers import Typed, write_json, write_model
from support.layers import assert_decodes
from support.library import assert_refused, opened
from support.numbers import E2M1, E4M3, E8M0, pack_bits, random_bytes, unpack_bits
from support.translations import assert_withheld


def warnings_of(source):
    with opened(source) as model:
        return model.warning_codes


def with_natural_zeros(bits, version, rng):
    """Asymmetric zero points as real weights give them: round the middle, and seldom more than a step from it."""
    layer = gptq(256, 512, rng, bits, version="gptq_v2")
    zeros = np.rint(rng.normal((2**bits - 1) / 2, 2**bits / 18, (4, 256))).clip(1, 2**bits - 1).astype(int)
    words = pack_bits(zeros - (version == "gptq"), bits, 32).view(np.uint32)
    if version == "old":
        words = as_old_gptqmodel(words)
    codes, scales = unpack_bits(layer.parts[".qweight"].T, bits), layer.parts[".scales"].astype(np.float32)
    values = (codes - zeros.repeat(128, 0).T).astype(np.float32) * scales.repeat(128, 0).T
    layer = layer.with_parts({".qzeros": words.view(np.int32)})._replace(expected=lambda: values)
    return layer.with_settings(checkpoint_format=version.replace("old", "gptq"))


@pytest.mark.parametrize("rows", [32, 75, 700])
@pytest.mark.parametrize("writer", ["gptqmodel:0.9.0", ["GPTQModel:6.0.3"]], ids=str)
def test_three_bits_from_old_gptqmodel(writer, rows, tmp_path, rng):
    layer = old_gptqmodel_3bit(rows, 256, rng).with_settings(meta={"quantizer": writer})
    assert_decodes(layer.write(tmp_path), layer, "cache_size=64K")


def test_the_writer_may_be_named_only_in_the_side_file(tmp_path, rng):
    layer = old_gptqmodel_3bit(64, 256, rng)
    write_json(tmp_path / "quantize_config.json", layer.settings)
    assert_decodes(layer.with_settings(meta=None).write(tmp_path), layer)


@pytest.mark.parametrize(("release", "bits"), [("7.0.0", 3), ("10.1", 3), ("2.2.0", 4)])
def test_other_releases_and_widths_are_plain_v1(release, bits, tmp_path, rng):
    layer = gptq(64, 256, rng, bits).with_settings(meta={"quantizer": [f"gptqmodel:{release}"]})
    assert_decodes(layer.write(tmp_path), layer)


def test_zero_points_overrule_the_writers_name(tmp_path, rng):
    claim = {"quantizer": ["gptqmodel:5.0.0"]}
    layers = [
        old_gptqmodel_3bit(64, 256, rng, sym=True).with_settings(meta=None),
        gptq(64, 256, rng, 3, sym=True).with_settings(meta=claim),
        with_natural_zeros(3, "old", rng),
        with_natural_zeros(3, "gptq", rng).with_settings(meta=claim),
    ]
    for layer in layers:
        assert_decodes(layer.write(tmp_path), layer, warnings=["mislabelled_zero_points"])


def test_the_release_that_changed_midway_is_a_doubt(tmp_path, rng):
    layer = old_gptqmodel_3bit(64, 256, rng).with_settings(meta={"quantizer": ["gptqmodel:6.1.0-dev"]})
    assert_decodes(layer.write(tmp_path), layer, warnings=["doubtful_zero_points"])


@pytest.mark.parametrize("bits", [2, 3, 4])
@pytest.mark.parametrize(("version", "other"), [("gptq", "gptq_v2"), ("gptq_v2", "gptq")])
def test_asymmetric_zero_points_cast_doubt_on_a_wrong_label(version, other, bits, tmp_path, rng):
    layer = with_natural_zeros(bits, version, rng)
    assert_decodes(layer.write(tmp_path), layer)
    assert warnings_of(layer.with_settings(checkpoint_format=other).write(tmp_path)) == ["doubtful_zero_points"]


def test_modules_that_disagree_about_the_version(tmp_path, rng):
    other = gptq(64, 128, rng, version="gptq_v2", sym=True).tensors("other")
    assert_refused(gptq(64, 128, rng, sym=True).write(tmp_path, other), "qzeros", "earlier module")


def test_awq_without_a_zero_point_has_them_all_the_same(tmp_path, rng):
    layer = awq(64, 256, rng).with_settings(zero_point=False)
    layer.parts[".qzeros"].view(np.uint32)[:] = 0x88888888
    assert_decodes(layer.write(tmp_path), layer)
    assert_decodes(
        layer.with_settings(pack_method="reorder").write(tmp_path), layer, warnings=["mislabelled_zero_points"]
    )


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("method", ["order", "reorder"])
def test_quarks_awq(method, signed, tmp_path, rng):
    layer = quark_awq(72, 256, rng, method, signed)
    assert_decodes(layer.write(tmp_path), layer)
    assert_refused(layer.with_settings(pack_method="shuffle").write(tmp_path), "pack_method", "shuffle")


def test_signed_awq_shows_itself(tmp_path, rng):
    layer = quark_awq(72, 256, rng, "reorder").with_settings(pack_method=None)
    assert_decodes(layer.write(tmp_path), layer, warnings=["mislabelled_zero_points"])


def test_awq_modules_with_their_own_group_size(tmp_path, rng):
    layer = awq(16, 256, rng, 32).with_settings(group_size=128, dynamic={".*up_proj": {"group_size": 32}})
    assert_decodes(layer.write(tmp_path), layer)


@pytest.mark.parametrize("method", ["row", "block", "tensor"])
def test_gptqmodels_fp8_scale_divides(method, tmp_path, rng):
    layer = gptqmodel_fp8(40, 96, rng, method)
    assert_decodes(layer.write(tmp_path), layer)
    assert_refused(layer.with_settings(weight_scale_semantics="log").write(tmp_path), "weight_scale_semantics")


def test_fp8_scales_that_would_make_absurd_weights_go_the_other_way(tmp_path, rng):
    lost = gptqmodel_fp8(40, 96, rng, "block").with_settings(weight_scale_semantics=None, weight_scale_method=None)
    gained = fp8(256, 256, rng).with_settings(weight_scale_semantics="inverse")
    for layer in lost, gained:
        assert_decodes(layer.write(tmp_path), layer, warnings=["mislabelled_scales"])


def test_fp8_blocks_are_128_unless_the_config_says(tmp_path, rng):
    layer = fp8(300, 130, rng)._replace(settings={"quant_method": "fp8"})
    assert_decodes(layer.write(tmp_path), layer)


@pytest.mark.parametrize("settings", [{}, {"weight_block_size": [1, 32]}])
def test_mxfp8_is_fp8(settings, tmp_path, rng):
    codes, exponents = random_e4m3(rng, 5, 96), random_exponents(rng, (5, 3))
    parts = {".weight": Typed("F8_E4M3", codes), ".weight_scale_inv": exponents}
    layer = Layer(
        parts, {"quant_method": "mxfp8"} | settings, "fp8", lambda: E4M3[codes] * E8M0[exponents].repeat(32, 1)
    )
    assert_decodes(layer.write(tmp_path), layer)


def test_unsigned_bytes_are_fp4_only_in_mx_blocks(tmp_path, rng):
    codes, exponents = random_bytes(rng, 5, 48), random_exponents(rng, (5, 3))
    values = E2M1[unpack_bits(codes, 4)] * E8M0[exponents].repeat(32, axis=1)
    settings = {"quant_method": "fp8", "store_dtype": "mxfp4"}
    layer = Layer({".weight": codes, ".weight_scale": exponents}, settings, "mxfp4", lambda: values)
    assert_decodes(layer.write(tmp_path), layer)
    assert_refused(layer.with_parts({".weight": random_bytes(rng, 5, 96)}).write(tmp_path), "[5, 3]", "[5, 6]")


@pytest.mark.parametrize("piece_rows", [192, 250], ids=["more blocks", "as many blocks"])
def test_mimos_blocks_start_again_for_each_key_head(piece_rows, tmp_path, rng):
    pieces, name = fp8(piece_rows, 130, rng, experts=(2,)), "layers.0.self_attn.qkv_proj.weight"
    codes, scales = pieces.parts[""].array.reshape(-1, 130), pieces.parts["_scale_inv"].reshape(-1, 2)
    config = {
        "attention_projection_layout": "fused_qkv",
        "num_key_value_heads": 2,
        "quantization_config": pieces.settings,
    }
    with opened(write_model(tmp_path, {name: Typed("F8_E4M3", codes), f"{name}_scale_inv": scales}, config)) as model:
        assert np.array_equal(model.tensor(name), pieces.expected().reshape(-1, 130))


def test_mistrals_own_fp8_needs_no_config(tmp_path, rng):
    layer, module = fp8(8, 16, rng, block=None), "layers.0.attention.wq"
    scale = layer.parts[".weight_scale_inv"].reshape(())
    tensors = layer.with_parts({".weight_scale_inv": None, ".qscale_weight": scale, ".qscale_act": scale}).tensors(
        module
    )
    with opened(write_model(tmp_path, tensors)) as model:
        assert list(model.manifest["tensors"]) == [f"{module}.weight"] and not model.warning_codes
        assert np.array_equal(model.tensor(f"{module}.weight"), layer.expected())
    assert_withheld(write_model(tmp_path, tensors, {"model_type": "mistral"}), "Mistral's own name")


def test_a_block_structure_may_be_a_string(tmp_path, rng):
    layer = compressed_float(40, 100, rng, "fp8", (16, 64))
    weights = layer.settings["config_groups"]["group_0"]["weights"]
    weights["block_structure"] = "16x64"
    assert_decodes(layer.write(tmp_path), layer)
    for weights["block_structure"] in "16", "16x", "16x64x1", "0x64", "x":
        assert_refused(layer.write(tmp_path), "block_structure")


@pytest.mark.parametrize(
    ("encoding", "block"),
    [("fp8", (1, None)), ("fp8", (None, None)), ("fp8", (4, 24)), ("mxfp4", None), ("nvfp4", None)],
)
def test_compressed_stacks(encoding, block, tmp_path, rng):
    layer = compressed_stack(30, 64, rng, encoding, block)
    assert_decodes(layer.write(tmp_path), layer)
    assert_refused(layer.with_parts({".weight_zero_point": np.zeros((3, 10, 1), np.int8)}).write(tmp_path), "stack")


@pytest.mark.parametrize("packing", ["auto_round:auto_gptq", "auto_round", "auto_round:gptqmodel"])
@pytest.mark.parametrize("bits", range(2, 9))
def test_auto_round_at_every_width(bits, packing, tmp_path, rng):
    layer = auto_round(64, 160, rng, bits, 64, packing)
    own = {MODULE: {"bits": bits, "group_size": 64}}
    assert_decodes(layer.with_settings(bits=4, group_size=128, extra_config=own).write(tmp_path), layer)


def test_auto_round_does_not_guess_past_a_group_size_that_is_no_integer(tmp_path, rng):
    assert_refused(auto_round(32, 160, rng).with_settings(group_size="128").write(tmp_path), "group_size")


def test_auto_round_goes_by_shapes_where_a_pattern_overrides(tmp_path, rng):
    layer = auto_round(32, 128, rng, 2, 16).with_settings(group_size=128, extra_config={".*up.*": {"group_size": 16}})
    assert_decodes(layer.write(tmp_path), layer)


@pytest.mark.parametrize(("packing", "label"), [("auto_round", "auto"), ("auto_round:gptq", "auto_round")])
def test_auto_rounds_zero_points_overrule_its_label(packing, label, tmp_path, rng):
    layer = auto_round(32, 128, rng, packing=packing, sym=True).with_settings(packing_format=label)
    assert_decodes(layer.write(tmp_path), layer, warnings=["mislabelled_zero_points"])


@pytest.mark.parametrize(
    ("label", "packing", "data_type"),
    [
        ("awq4", "auto_awq", "int"),
        ("compressed-mxfp4", "llm_compressor", "mx_fp"),
        ("compressed-mxfp8", "llm_compressor", "mx_fp8"),
        ("compressed-nvfp4", "llm_compressor", "nv_fp"),
        ("compressed-fp8", "fp8_static", "fp"),
    ],
)
def test_auto_rounds_other_packings(label, packing, data_type, tmp_path, rng):
    settings = {"quant_method": "auto-round", "packing_format": f"auto_round:{packing}", "data_type": data_type}
    layer = LAYERS[label](16, 256, rng)._replace(settings=settings)
    assert_decodes(layer.write(tmp_path), layer)
    for change in {"data_type": "mx_int"}, {"extra_config": {"a": {"bits": 4, "data_type": "mx_int"}}}:
        assert_refused(layer.with_settings(**change).write(tmp_path), "mx_int")
    assert_decodes(layer.with_settings(extra_config={"a": {"bits": 16, "data_type": "float"}}).write(tmp_path), layer)
    assert_refused(layer.with_settings(packing_format="auto_round:mlx").write(tmp_path), "auto_round:mlx")
