"""A model, and its checkpoint, as read-only mappings."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any, Self, Unpack

from qfs import _display, _dtypes
from qfs._opened import Names, Opened, Reference
from qfs._options import Options, Source
from qfs._tensor import Tensor
from qfs.errors import MissingKeyError


class _Tensors(Mapping[str, Tensor]):
    _names: Names

    def __init__(self, opened: Opened) -> None:
        self._opened = opened
        self._made: dict[str, Tensor] = {}

    def __getitem__(self, name: str) -> Tensor:
        self._opened.check_open()
        tensor = self._made.get(name)
        if tensor is None:
            tensor = self._made.setdefault(name, Tensor(self._opened, self._names, name))
        return tensor

    def __iter__(self) -> Iterator[str]:
        return iter(self._opened.numbers(self._names))

    def __len__(self) -> int:
        return len(self._opened.numbers(self._names))

    def state_dict(self, dtype: Any = None, device: Any = None, lazy: bool = False) -> dict[str, Any]:
        """Gives every tensor as one of torch's. With `lazy`, each keeps no values, and decodes them on use."""
        return {name: tensor.torch(dtype, device, lazy=lazy) for name, tensor in self.items()}

    def _ipython_key_completions_(self) -> list[str]:
        return [] if self._opened.is_closed else list(self)

    def __repr__(self) -> str:
        return _display.model_text(self)

    def _repr_html_(self) -> str | None:
        return None if self._opened.is_closed else _display.model_html(self)

    __eq__ = object.__eq__
    __hash__ = object.__hash__


class _SideFiles(Mapping[str, bytes]):
    def __init__(self, opened: Opened) -> None:
        self._opened = opened
        self._dtype = opened.handle.checkpoint_dtype()
        files = opened.handle.files(self._dtype)
        self._numbers = {name: number for number, (name, is_weights) in enumerate(files) if not is_weights}

    def __getitem__(self, name: str) -> bytes:
        if name not in self._numbers:
            raise MissingKeyError(name, self._numbers)
        handle = self._opened.handle
        number = self._numbers[name]
        content = bytearray(handle.file_size(self._dtype, number))
        self._opened.reading(handle.read_file, self._dtype, number, 0, content)
        return bytes(content)

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)

    def __contains__(self, name: object) -> bool:
        return name in self._numbers

    def __iter__(self) -> Iterator[str]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)


class Checkpoint(_Tensors):
    """The tensors in the original's names and row order, as under the mount's checkpoint/."""

    _names = Names.CHECKPOINT

    @property
    def dtype(self) -> str:
        """The float dtype that the config names; or else "bfloat16" if quantized, or the dtype of most weights."""
        return _dtypes.NAMES[self._opened.handle.checkpoint_dtype()]

    @property
    def files(self) -> Mapping[str, bytes]:
        """The config, the tokenizer and every other file that is not weights."""
        return _SideFiles(self._opened)

    @property
    def config(self) -> dict[str, Any] | None:
        """config.json, without quantization settings; None if the model has none."""
        config: dict[str, Any] | None = json.loads(self.files.get("config.json", b"null"))
        return config

    def __reduce__(self) -> tuple[Any, ...]:
        return Checkpoint, (self._opened,)


class Model(_Tensors):
    """The tensors by their stored names. It is safe to use from many threads, and on both sides of a fork."""

    _names = Names.STORED

    def __init__(self, opened: Opened) -> None:
        super().__init__(opened)
        self._checkpoint = Checkpoint(opened)
        self._manifest: dict[str, Any] = {}

    @property
    def manifest(self) -> dict[str, Any]:
        """The mount's manifest.json."""
        handle = self._opened.handle
        if not self._manifest:
            self._manifest = json.loads(handle.manifest())
        return self._manifest

    @property
    def checkpoint(self) -> Checkpoint:
        """Raises UnsupportedError, with the reason, if correct tensors would make a wrong model."""
        self._opened.numbers(Names.CHECKPOINT)
        return self._checkpoint

    @property
    def closed(self) -> bool:
        return self._opened.is_closed

    def close(self) -> None:
        """Frees its files, threads and cache, as dropping it and its tensors does. Arrays already read stay valid."""
        self._opened.close()

    def __enter__(self) -> Self:
        self._opened.check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        self._opened.check_open()
        return _reopen, (self._opened.reference,)


def _reopen(reference: Reference) -> Model:
    return Model(Opened(reference))


def open(source: Source, **options: Unpack[Options]) -> Model:
    """Opens what mount.qfs takes: a file, a folder, a cached model's name or ollama:NAME; or an fsspec URL."""
    return Model(Opened.now(source, options))
