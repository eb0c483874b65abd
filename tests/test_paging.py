"""Every encoding, as a tensor of many pages with a ragged last one, under a cache that evicts."""

import numpy as np
import pytest

from models import all_builders
from support.checks import assert_identical, assert_values
from support.labels import labels_for_mounts
from support.library import opened
from support.mounting import mounted
from support.numbers import from_bf16, to_bf16
from support.readers import read_in_random_order

BUILDERS = all_builders()


@pytest.mark.parametrize("label", BUILDERS)
def test_values_through_the_library(label, tmp_path, rng):
    built = BUILDERS[label](tmp_path, 601, 1280, rng)
    with np.errstate(all="ignore"):
        want = built.expected()
    with opened(built.source, "cache_size=512K", *built.options) as model:
        assert model.manifest["tensors"][built.name]["encoding"] == built.encoding
        fp32 = model.tensor(built.name)
    assert_values(fp32, want, built.tolerance)
    with opened(built.source, "simd=scalar", "threads=1", *built.options) as scalar:
        assert_identical(scalar.tensor(built.name), fp32)


@pytest.mark.parametrize("label", labels_for_mounts())
def test_many_pages(label, tmp_path, rng):
    built = BUILDERS[label](tmp_path, 601, 1280, rng)
    with opened(built.source, *built.options) as model:
        fp32 = model.tensor(built.name)
    with mounted(built.source, "cache_size=512K", *built.options) as mount:
        entry = mount.manifest["tensors"][built.name]
        assert_identical(mount.tensor(built.name), fp32)
        fp16 = np.frombuffer(read_in_random_order(mount / "fp16" / entry["path"], label), np.float16)
        with np.errstate(all="ignore"):
            assert_identical(fp16, fp32.astype(np.float16).ravel())
        bf16 = np.array(np.memmap(mount / "bf16" / entry["path"], np.uint16, "r"))
        assert_identical(from_bf16(bf16), from_bf16(to_bf16(fp32)).ravel())
        assert mount.stats["cache"]["evictions"] > 0
