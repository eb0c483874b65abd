"""HQQ, AQLM, BitNet, Marlin, AWQ's GEMV layouts and sparse bitmasks: other settings, and damage."""

import errno
from functools import partial

import numpy as np
import pytest

from models.hf import MODULE
from models.more_hf import aqlm, bitnet, gemv, hqq, marlin, sparse
from support.layers import assert_decodes
from support.library import assert_refused
from support.mounting import mounted
from support.numbers import from_bf16
from support.translations import assert_withheld


@pytest.mark.parametrize(
    "make_layer",
    [
        *(partial(hqq, bits=bits, axis=0, group=32) for bits in (1, 2, 3, 8)),
        partial(hqq, group=48),
        partial(aqlm, codebooks=3, bits=5, block=(4, 2), dtype="F32"),
        partial(aqlm, codebooks=1, bits=12, block=(1, 16), dtype="BF16"),
        partial(bitnet, linear_class="bitlinear"),
        partial(marlin, group=-1),
        partial(marlin, method="awq"),
        *(partial(gemv, version=version, group=group) for version in ("gemv", "gemv_fast") for group in (32, 64)),
        partial(sparse, form="sparse-bitmask", quantized=True),
    ],
)
def test_other_settings_in_shards(make_layer, tmp_path, rng):
    layer = make_layer(24, 256, rng)
    assert_decodes(layer.write(tmp_path, shards=2), layer)


def test_hqq_codes_that_are_declared_as_floats(tmp_path, rng):
    layer = hqq(8, 64, rng)
    assert_decodes(layer.with_parts({".W_q": layer.parts[".W_q"].view(np.float16)}).write(tmp_path), layer)


def test_marlin_with_one_group_whatever_the_config_says(tmp_path, rng):
    layer = marlin(64, 128, rng)
    assert_decodes(layer.with_parts({".workspace": np.zeros(4, np.int32)}).write(tmp_path), layer)


def test_a_sparse_row_that_is_not_whole_bytes(tmp_path, rng):
    layer = sparse(5, 77, rng, "sparse-bitmask")
    assert_decodes(layer.write(tmp_path), layer)


def test_autobitlinear_scales_its_bias(tmp_path, rng):
    layer, bias = bitnet(8, 8, rng), np.arange(8, dtype=np.float32)
    scaled = {MODULE + ".bias": bias * from_bf16(layer.parts[".weight_scale"].array)}
    assert_decodes(layer.with_parts({".bias": bias}).write(tmp_path), layer, others=scaled)


def test_bitnet_with_norms_of_its_own_has_no_checkpoint(tmp_path, rng):
    assert_withheld(
        bitnet(8, 8, rng).with_parts({".rms_norm.weight": np.ones(8, np.float32)}).write(tmp_path), "rms_norm"
    )


@pytest.mark.parametrize(
    ("make_layer", "parts", "settings", "words"),
    [
        (hqq, {".packing": np.frombuffer(b"5bit_u8", np.uint8)}, {}, ["packing", "5bit_u8"]),
        (hqq, {".shape": np.array([64, 512])}, {}, ["W_q", "[64, 512]"]),
        (hqq, {".axis": np.array(2, np.int32)}, {}, ["axis", "0 to 1"]),
        (hqq, {".scale": np.ones((256, 1), np.uint8)}, {}, ["scale", "U8"]),
        (aqlm, {".codebooks": np.ones((1, 100, 1, 8), np.float16)}, {}, ["codebooks", "power of two"]),
        (aqlm, {".codebooks": np.ones((2, 16, 1, 8), np.float16)}, {}, ["expected 1 codebooks"]),
        (aqlm, {".codebooks": None}, {}, ["codebooks", "missing"]),
        (bitnet, {}, {"linear_class": "other"}, ["linear_class", "other"]),
        (marlin, {".s": np.ones((2, 32), np.float16)}, {}, ["Marlin"]),
        (gemv, {}, {"group_size": 64}, ["padding", "group_size"]),
        (partial(gemv, version="gemv_fast", group=64), {}, {"group_size": 128}, ["padding", "group_size"]),
        (sparse, {".shape": np.array([64, 128])}, {}, ["bitmask", "[64, 16]"]),
    ],
)
def test_refusals(make_layer, parts, settings, words, tmp_path, rng):
    assert_refused(make_layer(64, 256, rng).with_parts(parts).with_settings(**settings).write(tmp_path), *words)


@pytest.mark.parametrize(
    ("form", "parts"),
    [
        ("sparse-24-bitmask", {".bitmask": np.full((4, 8), 255, np.uint8)}),
        ("sparse-bitmask", {".row_offsets": np.array([0, -1, 0, 0])}),
        ("sparse-bitmask", {".row_offsets": np.array([0, 0, 0, 250])}),
    ],
)
def test_a_mask_that_wants_values_which_are_not_there_fails_the_read(form, parts, tmp_path, rng):
    layer = sparse(4, 64, rng, form).with_parts(parts)
    with mounted(layer.write(tmp_path)) as mount, pytest.raises(OSError) as failure:
        mount.tensor(layer.name)
    assert failure.value.errno == errno.EIO
