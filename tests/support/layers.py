"""Checks on a model that holds one Layer of models.hf."""

from support.checks import assert_tensors
from support.library import opened
from support.mounting import mounted

PAGE_ELEMENTS = 32768  # as in tensor/decode.h


def assert_decodes(source, layer, *options, warnings=(), others=None):
    """The model shows the layer's weight and `others`, and hides the parts."""
    want = layer.expected()
    # Only a mount has a decoder fill several pages in one call.
    show = mounted if want.size > PAGE_ELEMENTS else opened
    with show(source, *options) as model:
        assert_tensors(model, {layer.name: want} | (others or {}), layer.tolerance)
        assert model.manifest["tensors"][layer.name]["encoding"] == layer.encoding
        assert model.warning_codes == list(warnings)
