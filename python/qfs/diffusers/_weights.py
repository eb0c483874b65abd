"""Puts a source's tensors into a model of diffusers.

Every tensor starts out packed and unrounded, also for a dense model. So diffusers can rename, cut and join them at no
cost, each result still tells which tensors it came from, and it is decoded once, in the dtype that its place needs."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import accelerate
import torch

from qfs._indexing import Slicer
from qfs._loading import Request
from qfs._tensor import Tensor
from qfs.diffusers._settings import Settings
from qfs.diffusers._unused import check_unused
from qfs.errors import DamagedError
from qfs.torch import PackedTensor


class _Watched(Tensor):
    """A converter that computes with a tensor gives a dense one, so only the read shows that it was used."""

    was_read = False

    def _slicer(self, dtype: str) -> Slicer:
        self.was_read = True
        return super()._slicer(dtype)


@contextlib.contextmanager
def _default_dtype(name: str) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(getattr(torch, name))
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def empty_model(cls: Any, config: Mapping[str, Any], dtype: str, /, **changes: Any) -> Any:
    """Makes a model whose parameters have no memory. The dtype is for the buffers that it computes itself."""
    with _default_dtype(dtype), accelerate.init_empty_weights(include_buffers=False):
        return cls.from_config(config, **changes)


def _source_names(value: torch.Tensor) -> set[str]:
    return value.source_names if isinstance(value, PackedTensor) else set()


class Weights:
    """The tensors of one model, on their way into it."""

    def __init__(self, request: Request, tensors: Mapping[str, Tensor], settings: Settings) -> None:
        self._request = request
        self._settings = settings
        self._tensors = {name: _Watched(each._opened, each._names, each.name) for name, each in tensors.items()}
        # diffusers takes tensors out of this dict as it converts them.
        self.packed = {name: tensor.torch(tensor._exact_dtype, lazy=True) for name, tensor in self._tensors.items()}

    def fill(self, model: Any, values: Mapping[str, torch.Tensor]) -> Any:
        """`values` are made from `packed`, and have the empty model's names."""
        places = model.state_dict()
        self._check_places(model, places, values)
        self._check_rest(model, places, values)
        final = {name: self._final(model, name, place, values[name]) for name, place in places.items()}
        model.load_state_dict(final, assign=True)
        for parameter in model.parameters():
            if isinstance(parameter, PackedTensor):
                # A gradient would be as large as the dense weight.
                parameter.requires_grad_(False)
        if self._settings.device is not None:
            model.to(self._settings.device)
        model.register_to_config(_name_or_path=self._request.shown)
        return model.eval()

    def _where(self, model: Any) -> str:
        return f"{self._request.shown}: {type(model).__name__}"

    def _check_places(self, model: Any, places: Mapping[str, Any], values: Mapping[str, torch.Tensor]) -> None:
        missing = [name for name in places if values.get(name) is None]
        if missing:
            raise DamagedError(
                f"{self._where(model)} lacks {len(missing)} of its {len(places)} weights, such as {missing[0]!r}; is "
                "it the right class and a whole model? A model under its original names needs config="
            )
        for name, place in places.items():
            value = values[name]
            if value.shape != place.shape:
                raise DamagedError(
                    f"{self._where(model)} gets {name!r} with the shape {list(value.shape)}; its config expects "
                    f"{list(place.shape)}"
                )
            if place.is_floating_point() and not value.is_floating_point():
                raise DamagedError(f"{self._where(model)} gets {name!r} as {value.dtype}; expected floats")

    def _check_rest(self, model: Any, places: Mapping[str, Any], values: Mapping[str, torch.Tensor]) -> None:
        def is_obsolete(name: str) -> bool:
            return any(re.search(pattern, name) for pattern in model._keys_to_ignore_on_load_unexpected or ())

        used = {tensor.name for tensor in self._tensors.values() if tensor.was_read}
        unused = set()
        obsolete = set()
        for name, value in values.items():
            if name in places:
                used |= _source_names(value)
            elif is_obsolete(name):
                obsolete |= _source_names(value)
            else:
                unused |= _source_names(value) or {name}
        names = {tensor.name for tensor in self._tensors.values() if tensor.size and not is_obsolete(tensor.name)}
        lost = names - used - unused - obsolete
        # A converter leaves behind what it does not know, and takes out what it knows the model does not need.
        left_behind = {name for value in self.packed.values() for name in _source_names(value)}
        check_unused(
            used=used,
            unused=unused | (lost & left_behind),
            discarded=lost - left_behind,
            ignored=self._settings.ignored,
            where=self._where(model),
        )

    def _dtype_of(self, model: Any, name: str, place: torch.Tensor) -> torch.dtype:
        if not place.is_floating_point():
            return place.dtype
        kept_wide = model._keep_in_fp32_modules or ()
        if isinstance(kept_wide, str):
            kept_wide = [kept_wide]
        if set(name.split(".")) & set(kept_wide):
            return torch.float32
        return getattr(torch, self._settings.dtype_of(self._request.prefix))

    def _final(self, model: Any, name: str, place: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        dtype = self._dtype_of(model, name, place)
        # As a copy, a part of a fused tensor can be written to without making the other parts dense.
        value = value.to(self._settings.device, dtype, copy=True, memory_format=torch.contiguous_format)
        # Vectors, such as norms and biases, are too small to be worth packing.
        stays_packed = self._settings.is_lazy and value.ndim > 1 and value.is_floating_point()
        if isinstance(value, PackedTensor) and not stays_packed:
            return value.decode().contiguous()
        return value
