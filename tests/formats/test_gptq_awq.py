import errno

import numpy as np
import pytest

from models.hf import MODULE, awq, gptq
from support.checks import assert_tensors
from support.containers import write_json, write_model
from support.layers import assert_decodes
from support.library import assert_refused, opened
from support.messages import assert_says
from support.mounting import mounted


@pytest.mark.parametrize("version", ["gptq", "gptq_v2"])
@pytest.mark.parametrize("bits", [2, 3, 4, 8])
def test_every_width_with_zero_points_that_wrap(bits, version, tmp_path, rng):
    layer = gptq(75, 608, rng, bits, group=48, actorder=True, version=version)
    assert_decodes(layer.write(tmp_path, shards=3), layer)


@pytest.mark.parametrize(
    ("rows", "columns", "settings"),
    [(1, 4, {"bits": 8}), (9, 12, {"bits": 8, "group": 5}), (40, 64, {"group": -1, "dtype": "F32"}),
     (33, 64, {"group": 1024, "dtype": "BF16"}), (9000, 8, {"group": 1, "dtype": "F32"})],
)  # fmt: skip
def test_gptq_odd_shapes(rows, columns, settings, tmp_path, rng):
    layer = gptq(rows, columns, rng, **settings)
    assert_decodes(layer.write(tmp_path), layer, "cache_size=512K")


@pytest.mark.parametrize(("rows", "columns", "group"), [(8, 1, 1), (72, 37, 16), (200, 1100, 100)])
def test_awq_odd_shapes(rows, columns, group, tmp_path, rng):
    layer = awq(rows, columns, rng, group)
    assert_decodes(layer.write(tmp_path), layer, "cache_size=512K")


@pytest.mark.parametrize("columns", [64, 1088, 2048 + 32, 3072])
@pytest.mark.parametrize("group", [8, 16, 32, 96, 128, 1024, 4096])
@pytest.mark.parametrize("make", [gptq, awq])
def test_four_bits_with_groups_in_order(make, group, columns, tmp_path, rng):
    """Most of these decode as plain rows. The last tile of GPTQ is short, and so goes in runs of columns."""
    layer = make(44 if make is gptq else 48, columns, rng, group=group)
    assert_decodes(layer.write(tmp_path), layer)


def test_one_column_out_of_order_is_not_taken_for_plain_rows(tmp_path, rng):
    layer = gptq(16, 256, rng, group=128, sym=True)
    in_order = layer.expected()
    scales = layer.parts[".scales"].astype(np.float32)
    groups = np.arange(256, dtype=np.int32) // 128
    groups[255] = 0
    expected = in_order.copy()
    expected[:, 255] = in_order[:, 255] / scales[1] * scales[0]
    with mounted(layer.with_parts({".g_idx": groups}).write(tmp_path)) as mount:
        assert np.array_equal(mount.tensor(f"{MODULE}.weight"), expected)


def test_old_gptq_has_no_method_and_no_g_idx(tmp_path, rng):
    layer = gptq(16, 96, rng, group=32).with_parts({".g_idx": None})
    write_json(tmp_path / "quantize_config.json", {"bits": 4, "group_size": 32, "sym": False})
    assert_decodes(write_model(tmp_path, layer.tensors(), {"model_type": "llama"}), layer)


def test_old_awq_has_other_keys(tmp_path, rng):
    layer = awq(16, 96, rng, group=32)
    write_json(tmp_path / "quant_config.json", {"w_bit": 4, "q_group_size": 32, "version": "GEMM"})
    assert_decodes(write_model(tmp_path, layer.tensors()), layer)


def test_settings_in_text_config(tmp_path, rng):
    layer = awq(16, 128, rng)
    config = {"text_config": {"quantization_config": layer.settings}}
    assert_decodes(write_model(tmp_path, layer.tensors(), config), layer)


def test_overridden_modules_go_by_their_shapes(tmp_path, rng):
    wide, narrow = gptq(16, 128, rng, bits=8, group=16), gptq(16, 128, rng, bits=3, group=64)
    layer = wide.with_settings(bits=4, group_size=128, dynamic={"+:.*up_proj": {"bits": 8}, "other": {"bits": 3}})
    assert_decodes(layer.write(tmp_path, narrow.tensors("other")), wide, others={"other.weight": narrow.expected()})


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize(("version", "other"), [("gptq", "gptq_v2"), ("gptq_v2", "gptq")])
def test_symmetric_zero_points_check_the_label(version, other, bits, tmp_path, rng):
    layer = gptq(700, 32, rng, bits, version=version, sym=True)
    assert_decodes(layer.write(tmp_path), layer)
    mislabelled = layer.with_settings(checkpoint_format=other).write(tmp_path)
    assert_decodes(mislabelled, layer, warnings=["mislabelled_zero_points"])


def test_zero_points_that_are_not_symmetric_as_declared(tmp_path, rng):
    layer = gptq(64, 32, rng).with_settings(sym=True)
    assert_decodes(layer.write(tmp_path), layer, warnings=["asymmetric_zero_points"])


def test_version_in_the_side_file(tmp_path, rng):
    layer = gptq(16, 32, rng, version="gptq_v2")
    write_json(tmp_path / "quantize_config.json", {"format": "gptq_v2"})
    assert_decodes(layer.with_settings(checkpoint_format=None).write(tmp_path), layer)
    assert_refused(layer.with_settings(checkpoint_format="gptq").write(tmp_path), "quantize_config.json", "also")


@pytest.mark.parametrize("group", [-1, 2])
def test_group_out_of_range_fails_the_read(group, tmp_path, rng):
    layer, sound = gptq(16, 256, rng), gptq(16, 256, rng)
    layer.parts[".g_idx"][77] = group
    with mounted(layer.write(tmp_path, sound.tensors("sound"))) as mount:
        with pytest.raises(OSError) as failure:
            mount.tensor(layer.name)
        assert failure.value.errno == errno.EIO
        assert_says(mount.last_error, f"g_idx: element 77 is {group}")
        assert np.array_equal(mount.tensor("sound.weight"), sound.expected())


def test_bias_stays_and_activation_scales_go(tmp_path, rng):
    layer, bias = gptq(16, 32, rng), np.ones(16, np.float16)
    with opened(layer.with_parts({".bias": bias, ".input_scale": np.float32([2])}).write(tmp_path)) as model:
        assert_tensors(model, {layer.name: layer.expected(), f"{MODULE}.bias": bias})
        assert model.manifest["format"] == "gptq"
        assert model.manifest["tensors"][layer.name]["stored_bytes"] == sum(p.nbytes for p in layer.parts.values())


@pytest.mark.parametrize(
    ("make", "settings", "words"),
    [
        (gptq, {"checkpoint_format": "bitblas"}, ["config.json", "bitblas", "gptq_v2"]),
        (gptq, {"checkpoint_format": "bitblas"}, ["bitblas"]),
        (gptq, {"format": "gptq_p"}, ["gptq_p"]),
        (gptq, {"format": "gptq_v2"}, ["also labelled"]),
        (gptq, {"is_marlin_format": True}, ["Marlin"]),
        (gptq, {"awq_gemm_checkpoint": True}, ["awq_gemm_checkpoint"]),
        (gptq, {"bits": 5}, ['"bits" is 5', "2, 3, 4 or 8"]),
        (gptq, {"bits": None}, ['"bits"']),
        (gptq, {"bits": 8}, ["g_idx", "[256]", "[128]"]),
        (gptq, {"bits": 3}, ["qweight", "3-bit"]),
        (gptq, {"group_size": 0}, ["group_size"]),
        (gptq, {"group_size": 64}, ["scales", "[2, 64]", "[4, 64]"]),
        (gptq, {"quant_method": "awq", "checkpoint_format": None}, ["scales"]),
        (awq, {"version": "ipex"}, ["ipex", "gemm"]),
        (awq, {"version": "gemv"}, ["scales: its shape is [2, 64]"]),
        (awq, {"version": "gemv_fast"}, ["qzeros: its dtype is I32"]),
        (awq, {"version": "marlin"}, ["Marlin"]),
        (awq, {"bits": 8}, ['"bits" is 8']),
        (awq, {"group_size": 0}, ["group_size"]),
        (awq, {"group_size": 32}, ["scales", "[8, 64]"]),
        (awq, {"quant_method": "gptq"}, ["scales"]),
    ],
)
def test_refused_settings(make, settings, words, tmp_path, rng):
    assert_refused(make(64, 256, rng).with_settings(**settings).write(tmp_path), *words)


@pytest.mark.parametrize("make", [gptq, awq])
@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({".qweight": np.zeros((32, 128), np.int16)}, ["model.safetensors", "qweight", "I16", "I32"]),
        ({".qweight": np.zeros(64, np.int32)}, ["qweight", "rank 2"]),
        ({".qweight": np.zeros((0, 64), np.int32)}, ["qweight", "empty"]),
        ({".qweight": None}, ["qzeros: it looks like part of a weight"]),
        ({".qzeros": None}, ["qzeros is missing"]),
        ({".qzeros": np.zeros((2, 9), np.int32)}, ["qzeros", "[2, 9]", "[2, 8]"]),
        ({".scales": None}, ["scales is missing"]),
        ({".scales": np.zeros((2, 64), np.int16)}, ["scales", "I16"]),
        ({".weight": np.zeros((64, 256), np.float16)}, ["duplicate"]),
    ],
)
def test_refused_parts(make, parts, words, tmp_path, rng):
    assert_refused(make(64, 256, rng).with_parts(parts).write(tmp_path), *words)


def test_refused_group_indices(tmp_path, rng):
    layer = gptq(64, 256, rng, actorder=True)
    assert_refused(layer.with_parts({".g_idx": None}).write(tmp_path), "g_idx is missing", "desc_act")
    assert_refused(layer.with_parts({".g_idx": np.zeros(256, np.int64)}).write(tmp_path), "g_idx", "I64")
    five_bits = layer.with_parts({".qweight": np.zeros((40, 64), np.int32)}).with_settings(dynamic={".*": {"bits": 5}})
    assert_refused(five_bits.write(tmp_path), "qweight", "1280 bits for 256 inputs")
