"""The open model that a Model and its tensors share, and how it is found again in another process."""

from __future__ import annotations

import dataclasses
import enum
import errno
import functools
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from qfs._adapters import joined, with_adapter_pairs
from qfs._native import Handle, list_variants
from qfs._options import PATH_OPTIONS, Options, Source, anchored, library_arguments, with_single_paths
from qfs._waiting import interruptibly
from qfs.errors import MisuseError, ModelWarning, StorageError, _warn
from qfs.remote import Storage, is_url

T = TypeVar("T")
VARIANT = "is this variant of a candidate"  # set among the options of such a model, so that it is reopened alike


class Names(enum.IntEnum):
    """These are the values of qfs_names."""

    STORED = 0
    CHECKPOINT = 1


@dataclasses.dataclass(frozen=True)
class Reference:
    """A reference opens the same model anywhere. Its URLs and options may hold secrets, so print only `shown`."""

    shown: str
    origin: bytes  # tells one qfs.open() from another, between which the files may have changed
    fingerprint: str  # that the model must still have
    source: str = dataclasses.field(compare=False, repr=False)
    options: dict[str, Any] = dataclasses.field(compare=False, repr=False)
    host: str | None = None
    local_fingerprint: str | None = None  # that it must also have on that host

    def describes(self, handle: Handle) -> bool:
        if self.host == os.uname().nodename:
            return self.local_fingerprint == handle.local_fingerprint()
        return self.fingerprint == handle.fingerprint()


def _paths(source: Source, options: Mapping[str, Any]) -> dict[str, Source]:
    """Gives the source and each path among the options. An adapter's is under "adapter 0" and so on."""
    single = {name: options[name] for name in PATH_OPTIONS if options.get(name)}
    adapters = {f"adapter {place}": path for place, (path, _) in enumerate(options.get("adapter") or ())}
    return {"source": source} | single | adapters


def _with_paths(options: Mapping[str, Any], paths: Mapping[str, Source]) -> dict[str, Any]:
    """Undoes _paths(): gives the options and "source", with these paths."""
    changed = {**options, **paths}
    if options.get("adapter"):
        adapters = []
        for place, (_, strength) in enumerate(options["adapter"]):
            adapters.append((changed.pop(f"adapter {place}"), strength))
        changed["adapter"] = adapters
    return changed


def _storage_for(source: Source, options: Mapping[str, Any]) -> Storage | None:
    has_urls = any(map(is_url, _paths(source, options).values()))
    return Storage(options.get("storage_options")) if has_urls else None


def _call(storage: Storage | None, function: Callable[..., T], *arguments: Any) -> T:
    """Only a server can keep the library waiting for long, and only the main thread gets Ctrl-C."""
    if storage and threading.current_thread() is threading.main_thread():
        return interruptibly(functools.partial(function, *arguments), storage.interrupt)
    return function(*arguments)


def _as_shown(
    source: Source, options: Mapping[str, Any], storage: Storage | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Gives the options and "source" with each URL as the library names it, and the backend for each URL."""
    paths = _paths(source, options)
    urls = {name: os.fsdecode(path) for name, path in paths.items() if is_url(path)}
    backends = {name: storage.add(url) for name, url in urls.items()} if storage else {}
    shown = _with_paths(options, paths | {name: backend.shown for name, backend in backends.items()})
    if shown.get("adapter"):
        shown["adapter"] = [joined(path, strength) for path, strength in shown["adapter"]]
    return shown, backends


def _open(source: Source, options: Mapping[str, Any], storage: Storage | None) -> tuple[Handle, Reference]:
    paths = _paths(source, options)
    given, backends = _as_shown(source, options, storage)
    variant = [os.fsencode(given.pop(VARIANT))] if VARIANT in given else []
    try:
        arguments = library_arguments(given.pop("source"), given)
        handle = _call(storage, Handle, *arguments, storage, *variant)
    except BaseException:
        if storage:
            storage.close()
        raise
    storage_warnings = storage.warnings if storage else []
    for code, message in [*storage_warnings, *handle.warnings()]:
        _warn(code, message)
    lasting_paths = {name: backends[name].url if name in backends else anchored(paths[name]) for name in paths}
    kept = _with_paths(options, lasting_paths)
    shown = backends["source"].shown if "source" in backends else kept["source"]
    return handle, Reference(
        shown=shown,
        origin=os.urandom(16),
        fingerprint=handle.fingerprint(),
        source=kept.pop("source"),
        options=kept,
        host=os.uname().nodename,
        local_fingerprint=handle.local_fingerprint(),
    )


class Opened:
    """An open model has no lock, which a fork could leave held. Threads that race do some work twice.

    An unpickled one opens on first use, since an exception while unpickling hangs a multiprocessing pool."""

    def __init__(self, reference: Reference, handle: Handle | None = None, storage: Storage | None = None) -> None:
        self.reference = reference
        self.storage = storage or _storage_for(reference.source, reference.options)  # None without URLs
        self.is_closed = False
        self._handle = handle
        self._numbers: dict[Names, dict[str, int]] = {}

    @classmethod
    def now(cls, source: Source, options: Options) -> Opened:
        single = with_adapter_pairs(with_single_paths(options))
        storage = _storage_for(source, single)
        handle, reference = _open(source, single, storage)
        return cls(reference, handle, storage)

    def check_open(self) -> None:
        if self.is_closed:
            raise MisuseError("the model is closed")

    @property
    def handle(self) -> Handle:
        self.check_open()
        if not self._handle:
            reference = self.reference
            handle = _open(reference.source, reference.options, self.storage)[0]
            if not reference.describes(handle):
                message = f"{reference.shown}: its files, or the version of qfs, changed since it was first opened"
                raise StorageError(errno.ESTALE, message)
            self._handle = handle
        return self._handle

    @property
    def name(self) -> str:
        """What a diff calls it: its source without secrets, or the path of its file if it is one variant of several."""
        return self.handle.source()

    def variants_to_compare(self, source: Source, options: Options) -> list[str]:
        """Lists the variants that a source stands for as a candidate, where this model is the original."""
        single = with_adapter_pairs(with_single_paths(options))
        storage = _storage_for(source, single)
        try:
            given, _ = _as_shown(source, single, storage)
            path, of_context, of_model, _ = library_arguments(given.pop("source"), given)
            return _call(storage, list_variants, self.handle, path, of_context, of_model, storage)
        finally:
            if storage:
                storage.close()

    def reading(self, method: Callable[..., T], *arguments: Any) -> T:
        """Calls a method of the handle that reads the model's files."""
        return _call(self.storage, method, *arguments)

    def numbers(self, names: Names) -> dict[str, int]:
        """Gives each tensor's place in the library's list."""
        handle = self.handle
        if names not in self._numbers:
            self._numbers[names] = {name: number for number, name in enumerate(handle.tensor_names(names))}
        return self._numbers[names]

    def close(self) -> None:
        self.is_closed = True
        if self._handle:
            self._handle.close()
        if self.storage:
            self.storage.close()

    def __reduce__(self) -> tuple[Any, ...]:
        self.check_open()
        return _shared, (self.reference,)


_unpickled: weakref.WeakValueDictionary[Reference, Opened] = weakref.WeakValueDictionary()


def _shared(reference: Reference) -> Opened:
    """All tensors that came from one model share one Opened. Nobody can close it, and it ends with the last of them."""
    return _unpickled.setdefault(reference, Opened(reference))


_opening = threading.Lock()


@functools.lru_cache(2)  # a diff has two
def _kept(reference: Reference) -> Opened:
    opened = Opened(reference)
    # The client has already shown the model's warnings.
    with warnings.catch_warnings(action="ignore", category=ModelWarning):
        assert opened.handle
    return opened


def reopened(reference: Reference) -> Opened:
    """Opens the model on a worker of a cluster, which keeps it for the tasks that follow."""
    with _opening:
        return _kept(reference)
