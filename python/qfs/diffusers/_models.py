"""Loads one model of diffusers, from a folder or from a single file."""

from __future__ import annotations

import inspect
from typing import Any

from qfs._loading import Request
from qfs.diffusers._settings import HUB_ARGUMENTS, Settings, refuse_unknown
from qfs.diffusers._single_file import load_single_file
from qfs.diffusers._weights import Weights, empty_model


def load_model(request: Request, cls: Any, settings: Settings, arguments: dict[str, Any]) -> Any:
    for name in "config", "original_config":
        if arguments.get(name) is None:
            arguments.pop(name, None)
    config = request.settings("config.json")
    if "_class_name" not in config or "config" in arguments or "original_config" in arguments:
        return load_single_file(request, cls, settings, arguments)

    refuse_unknown(arguments, inspect.signature(cls.__init__).parameters, cls)
    changes = {name: value for name, value in arguments.items() if name not in HUB_ARGUMENTS}
    model = empty_model(cls, config, settings.dtype_of(request.prefix), **changes)
    weights = Weights(request, request.tensors(), settings)
    # Old VAEs have other names for their attention.
    model._fix_state_dict_keys_on_load(weights.packed)
    return weights.fill(model, weights.packed)
