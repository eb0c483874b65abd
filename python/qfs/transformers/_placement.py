"""Which of a model's weights stay packed, and on which device it runs."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

from qfs.errors import MisuseError

_AUTOMATIC_MAPS = ("auto", "balanced", "balanced_low_0", "sequential")
_OFFLOAD_ARGUMENTS = ("offload_folder", "offload_buffers", "offload_state_dict")


@dataclasses.dataclass(frozen=True)
class Placement:
    device: Any
    dense_modules: tuple[str, ...] = ()  # as a device map names them; "" is the whole model

    def _is_dense(self, name: str) -> bool:
        return any(not module or f"{name}.".startswith(f"{module}.") for module in self.dense_modules)

    def apply(self, model: Any) -> None:
        """Places a model that was loaded with packed weights, on the CPU."""
        import torch

        from qfs.torch import PackedTensor

        # Tied weights are one object, and must stay so.
        made_dense: dict[int, Any] = {}
        weights = model.state_dict(keep_vars=True)
        for name, weight in weights.items():
            if not isinstance(weight, PackedTensor):
                continue
            # A gradient would be as large as the dense weight.
            weight.requires_grad_(False)
            if self._is_dense(name) and id(weight) not in made_dense:
                values = weight.decode().contiguous()
                is_parameter = isinstance(weight, torch.nn.Parameter)
                made_dense[id(weight)] = torch.nn.Parameter(values) if is_parameter else values
        for name, weight in weights.items():
            if id(weight) in made_dense:
                module, _, attribute = name.rpartition(".")
                setattr(model.get_submodule(module), attribute, made_dense[id(weight)])
        model.to(self.device)


def _inferred_map(cls: Any, config: Any, dtype: Any, max_memory: Any) -> Mapping[str, Any]:
    import accelerate
    import torch

    with torch.device("meta"):
        empty = cls._from_config(copy.deepcopy(config), dtype=dtype)
    whole_modules = list(empty._no_split_modules or ())
    places: Mapping[str, Any] = accelerate.infer_auto_device_map(empty, max_memory, whole_modules)
    return places


def _only_device(places: Mapping[str, Any]) -> Any:
    accelerators = {str(place): place for place in places.values() if str(place) not in ("cpu", "disk")}
    if len(accelerators) > 1:
        raise MisuseError(f"packed weights run on one device, but the device map has {', '.join(accelerators)}")
    return next(iter(accelerators.values()), "cpu")


def take_placement(arguments: dict[str, Any], cls: Any, config: Any, dtype: Any, quantizes: bool) -> Placement | None:
    """Removes the arguments that qfs applies itself. None if no weight stays packed, and transformers places them all.

    What a device map puts on the disk stays packed, where transformers would write a dense copy of it. A model that
    transformers `quantizes` anew has other weights than the source's, so it places that one itself."""
    import torch

    from qfs.torch import check_device

    is_lazy = arguments.pop("lazy", False)
    device = arguments.pop("device", None)
    places = arguments.get("device_map")
    if device is not None:
        check_device(device)
    if device is not None and places is not None:
        raise MisuseError("device= and device_map= both place the model; pass one of them")
    if quantizes and is_lazy:
        raise MisuseError("quantization_config= needs dense weights, so it cannot go with lazy=True")
    if device is not None and not is_lazy:
        arguments["device_map"] = device
    if quantizes:
        return None
    for name in _OFFLOAD_ARGUMENTS:
        arguments.pop(name, None)
    if places in _AUTOMATIC_MAPS and is_lazy:
        places = {"": torch.accelerator.current_accelerator() if torch.accelerator.is_available() else "cpu"}
    elif places in _AUTOMATIC_MAPS:
        places = _inferred_map(cls, config, dtype, arguments.get("max_memory"))
    elif places is None:
        places = {"": "cpu" if device is None else device}
    elif not isinstance(places, Mapping):
        places = {"": places}

    if not is_lazy and "disk" not in places.values():
        return None
    arguments.pop("device_map", None)
    arguments.pop("max_memory", None)
    device = _only_device(places)
    if is_lazy:
        return Placement(device)
    return Placement(device, dense_modules=tuple(name for name, place in places.items() if place == device))
