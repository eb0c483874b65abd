"""Checks on a model that holds one Layer of models.hf."""

from support.checks import assert_tensors
from support.mounting import mounted


def assert_decodes(source, layer, *options, warnings=(), others=None):
    """The mount shows the layer's weight and `others`, and hides the parts."""
    with mounted(source, *options) as mount:
        assert_tensors(mount, {layer.name: layer.expected()} | (others or {}), layer.tolerance)
        assert mount.manifest["tensors"][layer.name]["encoding"] == layer.encoding
        assert mount.warning_codes == list(warnings)


def assert_withheld(mount, *words):
    assert not (mount / "checkpoint").exists()
    for word in words:
        assert word in (mount / "manifest.json").read_text()
