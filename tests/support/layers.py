"""Checks on a model that holds one Layer of models.hf."""

from support.checks import assert_tensors
from support.library import opened


def assert_decodes(source, layer, *options, warnings=(), others=None):
    """The model shows the layer's weight and `others`, and hides the parts."""
    with opened(source, *options) as model:
        assert_tensors(model, {layer.name: layer.expected()} | (others or {}), layer.tolerance)
        assert model.manifest["tensors"][layer.name]["encoding"] == layer.encoding
        assert model.warning_codes == list(warnings)
