import numpy as np
import pytest

from models.hf import MODULE, compressed_float, packed_int, unpacked_int8
from support.containers import Typed, write_model
from support.layers import assert_decodes
from support.library import assert_refused
from support.messages import assert_says
from support.mounting import mounted
from support.translations import assert_withheld

BLOCKS = [(None, None), (1, None), (1, 24), (16, 64)]


def with_groups(layer, *others):
    groups = [each.settings["config_groups"]["group_0"] for each in (*others, layer)]
    return layer.with_settings(config_groups={f"group_{i}": group for i, group in enumerate(groups)})


def with_scheme(layer, **changes):
    layer.settings["config_groups"]["group_0"]["weights"] |= changes
    return layer


@pytest.mark.parametrize("whole_words", [False, True])
@pytest.mark.parametrize("bits", range(1, 9))
@pytest.mark.parametrize("columns", [10, 1003], ids=["told by version", "told by width"])
def test_both_packings_with_packed_zero_points(columns, bits, whole_words, tmp_path, rng):
    layer = packed_int(77, columns, rng, bits, (1, 8), sym=False, whole_words=whole_words)
    assert_decodes(layer.write(tmp_path), layer)


def test_width_overrules_version(tmp_path, rng):
    layer = packed_int(5, 640, rng, bits=3, whole_words=True).with_settings(version="0.20.0")
    assert_decodes(layer.write(tmp_path), layer)


@pytest.mark.parametrize("block", BLOCKS)
def test_strategies_with_ragged_edges(block, tmp_path, rng):
    shape = (290, 136, rng)
    for layer in (
        packed_int(*shape, block=block, sym=False),
        unpacked_int8(*shape, block=block, sym=False),
        compressed_float(*shape, "fp8", block),
    ):
        assert_decodes(layer.write(tmp_path), layer)


def test_packed_codes_with_a_plain_zero_point(tmp_path, rng):
    layer = packed_int(6, 40, rng, block=(None, None))
    ones = layer.with_parts({".weight_scale": np.ones((), np.float32), ".weight_zero_point": np.int8([-3])})
    codes = layer.parts[".weight_packed"][..., None] >> np.arange(0, 32, 4) & 15
    assert_decodes(ones.write(tmp_path), layer._replace(expected=lambda: np.float32(codes - 8 + 3).reshape(6, 40)))


@pytest.mark.parametrize("sym", [False, True])
def test_activation_order_in_rows_longer_than_a_chunk(sym, tmp_path, rng):
    layer = packed_int(21, 5000, rng, block=(1, 50), sym=sym, actorder=True)
    assert_decodes(layer.write(tmp_path), layer)


def test_unfilled_g_idx_is_ignored_and_a_bad_one_fails(tmp_path, rng):
    layer = packed_int(4, 256, rng)
    assert_decodes(layer.with_parts({".weight_g_idx": np.full(256, -1, np.int32)}).write(tmp_path), layer)
    with mounted(layer.with_parts({".weight_g_idx": np.full(256, 2, np.int32)}).write(tmp_path)) as mount:
        with pytest.raises(OSError):
            mount.tensor(layer.name)
        assert_says(mount.last_error, "weight_g_idx: element 0 is 2")


def test_each_module_gets_the_group_that_fits(tmp_path, rng):
    layer = packed_int(8, 256, rng)
    others = {
        "a": packed_int(8, 256, rng, bits=8),
        "b": packed_int(8, 256, rng, block=(1, 32), sym=False),
        "c": compressed_float(8, 256, rng, "nvfp4"),
    }
    tensors = {name: part for module, other in others.items() for name, part in other.tensors(module).items()}
    source = with_groups(layer, *others.values()).with_settings(format="mixed-precision").write(tmp_path, tensors)
    assert_decodes(source, layer, others={f"{module}.weight": other.expected() for module, other in others.items()})


def test_groups_that_fit_and_disagree(tmp_path, rng):
    layer = with_groups(packed_int(8, 8, rng, bits=4), packed_int(8, 8, rng, bits=3))
    assert_refused(layer.write(tmp_path), "weight_packed", "disagree")


def test_too_many_schemes(tmp_path, rng):
    others = [packed_int(1, 8, rng, block=(1, size)) for size in range(1, 70)]
    assert_refused(with_groups(packed_int(8, 8, rng), *others).write(tmp_path), "limit of 64")


def test_old_name_of_the_settings(tmp_path, rng):
    layer = unpacked_int8(4, 8, rng)
    assert_decodes(write_model(tmp_path, layer.tensors(), {"compression_config": layer.settings}), layer)


def test_weight_that_was_never_compressed(tmp_path, rng):
    weight = rng.standard_normal((4, 8)).astype(np.float16)
    layer = unpacked_int8(4, 8, rng).with_parts({".weight": weight}).with_settings(format="dense")
    layer = layer._replace(encoding="f16", expected=lambda: weight)
    assert_decodes(layer.write(tmp_path), layer, warnings=["uncompressed_weight"])


def test_rotated_weights_make_no_checkpoint(tmp_path, rng):
    layer = packed_int(8, 128, rng).with_settings(transform_config={"config_groups": {"u": {"type": "hadamard"}}})
    assert_decodes(layer.write(tmp_path), layer, warnings=["transformed_weights"])
    assert_withheld(tmp_path, "transform_config")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"format": "marlin-24"}, ["config.json", "marlin-24"]),
        ({"sparsity_config": {"format": "sparse-csr"}}, ["sparsity_config", "sparse-csr"]),
        ({"format": "dense"}, ["weight_packed", "dense"]),
        ({"config_groups": {}}, ["weight_packed", "config groups"]),
        ({"config_groups": {"g": {"format": "marlin-24", "weights": {}}}}, ["group g", "marlin-24"]),
    ],
)
def test_refused_settings(settings, words, tmp_path, rng):
    assert_refused(packed_int(8, 256, rng).with_settings(**settings).write(tmp_path), *words)


@pytest.mark.parametrize(
    ("scheme", "words"),
    [
        ({"num_bits": 8}, ["I32 [8, 32]", "[8, 256]"]),
        ({"num_bits": 0}, ["num_bits"]),
        ({"type": "float"}, ["config groups"]),
        ({"type": "posit"}, ["posit"]),
        ({"group_size": 64}, ["scales of [8, 2]"]),
        ({"group_size": 0}, ["group_size"]),
        ({"strategy": "token"}, ["token"]),
        ({"strategy": "block", "block_structure": [0, 4]}, ["block_structure"]),
        ({"symmetric": False}, ["weight_zero_point is missing"]),
        ({"actorder": "group"}, ["weight_g_idx is missing"]),
    ],
)
def test_refused_schemes(scheme, words, tmp_path, rng):
    assert_refused(with_scheme(packed_int(8, 256, rng), **scheme).write(tmp_path), *words)


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({".weight_packed": np.zeros((2, 4, 32), np.int32)}, ["weight_packed", "rank 2"]),
        ({".weight_packed": np.zeros((8, 64), np.int16)}, ["weight_packed", "I16"]),
        ({".weight_packed": None}, [f"{MODULE}.weight is missing"]),
        ({".weight_scale": None}, ["weight_packed"]),
        ({".weight_scale": np.zeros((8, 2), np.uint8)}, ["weight_scale", "U8"]),
        ({".weight_shape": None}, ["weight_shape is missing"]),
        ({".weight_shape": np.array([9, 256])}, ["weight_shape", "[9, 256]"]),
        ({".weight_shape": np.array([8, -1])}, ["weight_shape", "[8, -1]"]),
        ({".weight_shape": np.array([8, 2**62])}, ["weight_shape"]),
        ({".weight_zero_point": np.zeros((8, 2), np.int32)}, ["weight_zero_point", "[8, 2]", "[1, 2]"]),
        ({".weight_zero_point": np.zeros((8, 1), np.int8)}, ["weight_zero_point", "[8, 2]"]),
        ({".weight_g_idx": np.zeros(255, np.int32)}, ["weight_g_idx", "[256]"]),
        ({".weight": np.zeros((8, 256), np.float16)}, ["duplicate"]),
    ],
)
def test_refused_parts(parts, words, tmp_path, rng):
    assert_refused(packed_int(8, 256, rng).with_parts(parts).write(tmp_path), *words)


@pytest.mark.parametrize(
    ("encoding", "parts", "words"),
    [
        ("nvfp4", {".weight_global_scale": None}, ["weight_global_scale is missing"]),
        ("nvfp4", {".weight_global_scale": np.float32([1, 2])}, ["weight_global_scale", "[2]"]),
        ("nvfp4", {".weight_scale_2": np.float32([1])}, ["ModelOpt"]),
        ("fp8", {".weight_scale": None}, ["scales are missing"]),
        ("fp8", {".weight": Typed("F8_E5M2", np.zeros((8, 64), np.uint8))}, ["F8_E5M2"]),
    ],
)
def test_refused_float_parts(encoding, parts, words, tmp_path, rng):
    assert_refused(compressed_float(8, 64, rng, encoding).with_parts(parts).write(tmp_path), *words)
