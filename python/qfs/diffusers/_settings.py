"""The arguments that qfs applies itself when it loads into diffusers, and those that it refuses."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from qfs import _dtypes
from qfs._loading import take_dtype
from qfs.errors import MisuseError

_PLACE_IT = "pass device=, with lazy=True to save memory"
_REFUSED = {
    "quantization_config": "qfs decodes the weights itself. To quantize them anew, load a mount's checkpoint/",
    "device_map": _PLACE_IT,
    "max_memory": _PLACE_IT,
    "offload_folder": _PLACE_IT,
    "offload_state_dict": _PLACE_IT,
    "ignore_mismatched_sizes": "diffusers would fill those weights at random",
    "output_loading_info": "a missing or an unused weight is an error",
    "load_connected_pipeline": "load each of the pipelines by itself",
    "use_flashpack": "the source gives the weights",
    "use_onnx": "the source gives the weights",
}
# They say how diffusers reads files of weights, and it reads none.
_HARMLESS = ("low_cpu_mem_usage", "disable_mmap")
# They say how diffusers reaches the Hub, which it does only for a config or for code that another argument names.
HUB_ARGUMENTS = ("token", "proxies", "local_files_only")


@dataclasses.dataclass(frozen=True)
class Settings:
    dtypes: Mapping[str, str]  # by the name of a pipeline's component, and "default"
    is_lazy: bool
    device: Any  # None if the caller named none
    ignored: tuple[str, ...]  # globs of the tensors that may go unused

    def dtype_of(self, prefix: str) -> str:
        return self.dtypes.get(prefix.removesuffix("/"), self.dtypes["default"])

    def check_dtypes(self, components: Collection[str]) -> None:
        for name in self.dtypes:
            if name != "default" and name not in components:
                raise MisuseError(f"dtype= has the key {name!r}; expected {', '.join([*components, 'default'])}")


def _float_name(dtype: Any) -> str:
    name = _dtypes.name_of(dtype)
    if name not in _dtypes.FLOATS:
        raise MisuseError(f"the dtype is {name}; expected {', '.join(_dtypes.FLOATS)}")
    return name


def take_settings(arguments: dict[str, Any]) -> Settings:
    """Removes from the arguments all that diffusers does not get."""
    for name, advice in _REFUSED.items():
        value = arguments.pop(name, None)
        if value is not None and value is not False:
            raise MisuseError(f"qfs.from_pretrained cannot apply {name}= to a class of diffusers; {advice}")
    if arguments.pop("use_safetensors", None) is False:
        raise MisuseError("qfs.from_pretrained cannot apply use_safetensors=False; name the file as the source")
    for name in _HARMLESS:
        arguments.pop(name, None)
    dtype = take_dtype(arguments) or "float32"
    dtypes = {"default": "float32", **dtype} if isinstance(dtype, Mapping) else {"default": dtype}
    ignored = arguments.pop("ignore_tensors", None) or ()
    return Settings(
        dtypes={name: _float_name(each) for name, each in dtypes.items()},
        is_lazy=bool(arguments.pop("lazy", False)),
        device=arguments.pop("device", None),
        ignored=(ignored,) if isinstance(ignored, str) else tuple(ignored),
    )


def refuse_unknown(arguments: Iterable[str], known: Iterable[str], cls: type) -> None:
    """diffusers passes over an argument that it has no use for, even one that was meant to choose weights."""
    unknown = sorted(set(arguments) - {*known, *HUB_ARGUMENTS})
    if unknown:
        raise MisuseError(f"{unknown[0]}= would have no effect on this {cls.__name__}")
