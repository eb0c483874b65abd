"""The open model that a Model and its tensors share, and how it is found again in another process."""

from __future__ import annotations

import enum
import inspect
import os
import warnings
import weakref
from typing import Any, NamedTuple

from qfs._native import Handle
from qfs._options import Options, Source, anchored, library_arguments
from qfs.errors import MisuseError, ModelWarning


class Names(enum.IntEnum):
    """qfs_names."""

    STORED = 0
    CHECKPOINT = 1


class Reference(NamedTuple):
    source: str
    arguments: tuple[bytes, bytes, bytes]
    origin: bytes  # tells one qfs.open() from another, between which the files may have changed


def _open_and_warn(arguments: tuple[bytes, bytes, bytes]) -> Handle:
    handle = Handle(*arguments)
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    for code, message in handle.warnings():
        warning = ModelWarning(message)
        warning.code = code
        warnings.warn(warning, stacklevel=level)
    return handle


class Opened:
    """It has no lock, which a fork could leave held. Threads that race do some work twice.

    An unpickled one opens on first use, since an exception while unpickling hangs a multiprocessing pool."""

    def __init__(self, reference: Reference, handle: Handle | None = None) -> None:
        self.reference = reference
        self.is_closed = False
        self._handle = handle
        self._numbers: dict[Names, dict[str, int]] = {}

    @classmethod
    def now(cls, source: Source, options: Options) -> Opened:
        handle = _open_and_warn(library_arguments(source, options))
        paths = {"base": options.get("base"), "adapter": options.get("adapter"), "mmproj": options.get("mmproj")}
        source = anchored(source)
        arguments = library_arguments(
            source, {**options, **{name: anchored(path) for name, path in paths.items() if path}}
        )
        return cls(Reference(source, arguments, os.urandom(16)), handle)

    def check_open(self) -> None:
        if self.is_closed:
            raise MisuseError("the model is closed")

    @property
    def handle(self) -> Handle:
        self.check_open()
        if not self._handle:
            self._handle = _open_and_warn(self.reference.arguments)
        return self._handle

    def numbers(self, names: Names) -> dict[str, int]:
        """Each tensor's place in the library's list."""
        handle = self.handle
        if names not in self._numbers:
            self._numbers[names] = {name: number for number, name in enumerate(handle.tensor_names(names))}
        return self._numbers[names]

    def close(self) -> None:
        self.is_closed = True
        if self._handle:
            self._handle.close()

    def __reduce__(self) -> tuple[Any, ...]:
        self.check_open()
        return _shared, (self.reference,)


_unpickled: weakref.WeakValueDictionary[Reference, Opened] = weakref.WeakValueDictionary()


def _shared(reference: Reference) -> Opened:
    """One for all the tensors that came from one model. Nobody can close it, and it ends with the last of them."""
    return _unpickled.setdefault(reference, Opened(reference))
