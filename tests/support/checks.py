"""Comparisons of what a mount or an open model shows with what it should."""

import numpy as np

from support.numbers import from_bf16, to_bf16


def assert_identical(got, want, label=""):
    """Equal bit for bit, except that any NaN stands for any other."""
    want = np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), label
    got, want, bits = got.ravel(), want.ravel(), f"u{want.itemsize}"
    # Only these are tested for NaN, since numpy is slow to compare 16-bit floats.
    unequal = np.flatnonzero(got.view(bits) != want.view(bits))
    wrong = unequal[~(np.isnan(got[unequal]) & np.isnan(want[unequal]))]
    assert not wrong.size, f"{label}: {wrong.size} differ; [{wrong[0]}] is {got[wrong[0]]}, not {want[wrong[0]]}"


def assert_values(got, want, tolerance=0, label=""):
    """A tolerance is a fraction of the largest value."""
    if tolerance:
        assert got.shape == want.shape, label
        assert np.abs(got - want).max() <= tolerance * np.abs(want).max(), label
    else:
        assert_identical(got, want, label)


def assert_tensors(model, expected, tolerance=0):
    """It holds exactly these tensors; the 16-bit views are the f32 values rounded once."""
    assert sorted(model.manifest["tensors"]) == sorted(expected)
    for name, want in expected.items():
        if want.dtype.kind != "f":
            assert_identical(model.integers(name), want, name)
            continue
        fp32 = model.tensor(name)
        with np.errstate(all="ignore"):
            assert_values(fp32, want.astype(np.float32), tolerance, name)
            assert_identical(model.tensor(name, "fp16"), fp32.astype(np.float16), name)
        assert_identical(from_bf16(model.tensor(name, "bf16")), from_bf16(to_bf16(fp32)), name)
