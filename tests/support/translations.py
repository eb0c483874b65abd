"""What a model's checkpoint/ holds, for formats that translate their tensors."""

from support.checks import assert_identical
from support.containers import read_checkpoint
from support.mounting import mounted


def assert_checkpoint(folder, expected, *options):
    with mounted(folder, *options) as mount:
        tensors = read_checkpoint(mount / "checkpoint/fp32")
    assert sorted(tensors) == sorted(expected)
    for name, values in expected.items():
        assert_identical(tensors[name], values, name)


def assert_withheld(folder, reason):
    with mounted(folder) as mount:
        assert not (mount / "checkpoint").exists()
        assert reason in (mount / "manifest.json").read_text()
        assert mount.manifest["tensors"]
