"""What a model's checkpoint holds, or why it has none."""

from support.checks import assert_identical
from support.containers import read_checkpoint
from support.library import opened
from support.messages import assert_says
from support.mounting import mounted


def assert_checkpoint(folder, expected, *options):
    with opened(folder, *options) as model:
        tensors = read_checkpoint(model.checkpoint())
    assert sorted(tensors) == sorted(expected)
    for name, values in expected.items():
        assert_identical(tensors[name], values, name)


def assert_withheld(source, *words, options=()):
    """A mount shows the tensors but no checkpoint, and the reason that it gives has the words."""
    with mounted(source, *options) as mount:
        assert not (mount / "checkpoint").exists()
        assert mount.manifest["tensors"]
        assert_says(mount.manifest["checkpoint"]["error"], *words, source=source)
