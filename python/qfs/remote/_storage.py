"""URLs as the library's storage. The library knows each by a name that holds no login and no query."""

from __future__ import annotations

import atexit
import builtins
import errno
import hashlib
import os
import re
import time
import weakref
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from qfs._native import shut_gate
from qfs.remote._backends import REQUESTS_IN_FLIGHT, S3, Backend
from qfs.remote._failures import Failure, naming
from qfs.remote._files import HEAD_BYTES, File
from qfs.remote._folders import Folder
from qfs.remote._http import Http
from qfs.remote._hub import Hub
from qfs.remote._requests import Requests, attempt_here
from qfs.remote._urls import CACHE_PROTOCOLS, HTTP_PROTOCOLS, links_of, protocol_of

_NUMBERED = re.compile(r"(.*-)(\d+)(-of-(\d{1,6})\.[^/]*)")
_REQUEST_BYTES = 8 << 20  # AWS and Google both advise ranges of about this size.


def _backend_for(url: str, options: Mapping[str, Any]) -> Backend:
    *outer, last = map(protocol_of, links_of(url))
    if last in HTTP_PROTOCOLS and CACHE_PROTOCOLS.issuperset(outer):
        return Http(url, options)
    kinds: dict[str, type[Backend]] = {"s3": S3, "s3a": S3, "hf": Hub}
    kind = Backend if outer else kinds.get(last, Backend)
    return kind(url, options)


class Storage:
    """The library calls list(), open(), read() and interrupt(), from any thread. The first three raise a Failure."""

    def __init__(self, options: Mapping[str, Any] | None) -> None:
        self.warnings: builtins.list[tuple[str, str]] = []
        self._options = options or {}
        self._backends: dict[str, Backend] = {}  # by the library's name for their URL
        self._files: dict[str, File] = {}
        self._own_requests = Requests()
        _in_use.add(self)

    @property
    def _requests(self) -> Requests:
        if self._own_requests.pid != os.getpid():
            self._own_requests = Requests()
        return self._own_requests

    def _is_ambiguous(self, backend: Backend) -> bool:
        """Tells whether a name below its root could also be that of another origin's file."""
        roots = [other.root for other in self._backends.copy().values() if other.origin != backend.origin]
        return any(root.startswith(backend.root) or backend.root.startswith(root) for root in roots)

    def add(self, url: str) -> Backend:
        """Adds a URL. The library knows it by the backend's `shown`, which gets a number if it would clash."""
        with naming(url):
            backend = _backend_for(url, self._options)
            # fsspec keeps a filesystem for each thread that asks, so this one does.
            self._requests.run(backend, backend.locate, started=attempt_here(backend.locate))
        root = backend.root
        number = 1
        while self._is_ambiguous(backend):
            number += 1
            backend.root = f"({number}) {root}"
        return self._backends.setdefault(backend.shown, backend)

    def has(self, url: str) -> bool:
        """Tells whether a file is there, or a folder with something in it."""
        try:
            name = os.fsencode(self.add(url).shown)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.EACCES):
                return False
            raise
        with naming(url):
            for look in self.list, self.open:
                try:
                    if look(name):
                        return True
                except Failure as failure:
                    if failure.is_transient:
                        raise
        return False

    def patiently(self) -> AbstractContextManager[None]:
        """While any thread is inside this, every read outlasts an outage of minutes. It may be nested."""
        return self._requests.patiently()

    def interrupt(self) -> None:
        """The reads that now wait, for a reply or between attempts, fail with EINTR. Later reads work as usual."""
        self._requests.interrupt()
        for backend in self._backends.copy().values():
            backend.cancel()

    def close(self) -> None:
        """Frees the files' heads. The library ends its own requests."""
        self._files = {}

    def _locate(self, name: str) -> tuple[Backend, str]:
        """Gives the backend, and the path in it. Backends that share a root have one origin, so any will do."""
        backend = self._backends.get(name)
        if backend:
            return backend, backend.path
        for backend in self._backends.copy().values():
            if f"{name}/".startswith(backend.root):
                return backend, backend.path_of(name[len(backend.root) :])
        raise Failure.of_errno(errno.ENOENT)

    def _file(self, name: str) -> File:
        file = self._files.get(name)
        if file is None:
            file = self._files.setdefault(name, File(*self._locate(name)))
        return file

    def _entries(self, name: str) -> dict[str, bool]:
        prefix = name.removesuffix("/") + "/"
        folder = Folder(*self._locate(name), self._requests, lambda entry: self._file(prefix + entry))
        if name in self._backends and not folder.may_exist():
            raise Failure.of_errno(errno.ENOTDIR)
        below = (added.removeprefix(prefix) for added in self._backends.copy() if added.startswith(prefix))
        named = {entry for entry in below if entry and "/" not in entry}
        # A GGUF file needs nothing that lies beside it, and its neighbours' headers would be fetched as variants.
        if named and name not in self._backends and all(".gguf" in entry for entry in named):
            return dict.fromkeys(named, False)
        entries = folder.entries(named)
        warning = "unlisted_folder", f"{name} cannot be listed, so only files with the usual names were looked for"
        if folder.is_guessed and warning not in self.warnings:
            self.warnings.append(warning)
        return entries

    def list(self, path: bytes) -> builtins.list[tuple[bytes, bool]]:
        entries = self._entries(os.fsdecode(path))
        return [(os.fsencode(name), is_folder) for name, is_folder in entries.items() if "\0" not in name]

    def _prefetch_later_shards(self, name: str) -> None:
        """The library opens shards one by one. After the first, their headers are about equally long."""
        found = _NUMBERED.fullmatch(name)
        if not found:
            return
        stem, digits, ending, count = found.groups()
        number = int(digits)

        def shard(other: int) -> File:
            return self._file(f"{stem}{other:0{len(digits)}}{ending}")

        if number > 2:
            head = min(shard(number - 1).bytes_read_from_start, 16 * HEAD_BYTES)
            ahead = REQUESTS_IN_FLIGHT
        else:
            # Only the second shard shows how long the headers are, so nothing beyond it is fetched yet.
            head = 0
            ahead = 3 - number
        for later in range(number, min(number + ahead, int(count) + 1)):
            shard(later).ask_for_head(max(head, HEAD_BYTES))

    def open(self, path: bytes) -> tuple[File, int, int, int, int]:
        """Gives the file, its size, a number for its version, and the two members of its qfs_cost."""
        self._prefetch_later_shards(os.fsdecode(path))
        file = self._file(os.fsdecode(path))
        file.head(self._requests)
        size, version = file.identity
        stamp = int.from_bytes(hashlib.sha256(version.encode(errors="replace")).digest()[:8])
        return file, size, stamp, _REQUEST_BYTES, file.backend.fetches_at_once

    def read(self, file: File, offset: int, size: int) -> bytes:
        return file.read(self._requests, offset, offset + size)


_in_use: weakref.WeakSet[Storage] = weakref.WeakSet()


@atexit.register
def _end_requests() -> None:
    """Gets the library's threads out of Python before the interpreter ends. _gate.h says why."""
    while shut_gate() > 0:
        for storage in list(_in_use):
            storage.interrupt()
        time.sleep(0.01)
