"""One remote file. The library's scheduler chooses the ranges, and this fetches each."""

from __future__ import annotations

import errno
import functools
import os
from typing import Any

from qfs.remote._backends import Backend, Fetched
from qfs.remote._failures import Failure, failure_of
from qfs.remote._requests import Attempt, Requests, start

HEAD_BYTES = 64 << 10


class File:
    """The request that finds its size and version also brings its head, which nearly every reader wants first."""

    def __init__(self, backend: Backend, path: str) -> None:
        self.backend = backend
        self.bytes_read_from_start = 0  # without a gap
        self._path = path
        self._seen: dict[None, tuple[int, str]] = {}  # setdefault() lets the first reply win without a lock
        self._target: Any = None  # where the last redirect led
        self._head: bytes | None = None
        self._bytes_read_of_head = 0
        self._head_attempts: dict[int, Attempt[bytes]] = {}  # by process, since a child would wait for ever

    @property
    def identity(self) -> tuple[int, str]:
        """Its size and version, from the first reply."""
        return self._seen[None]

    def _accept(self, fetched: Fetched, start: int, end: int) -> bytes:
        self.backend.has_answered = True
        identity = fetched.size, fetched.version
        if self._seen.setdefault(None, identity) != identity:
            raise Failure(errno.ESTALE, "the object changed while in use; open the model again")
        expected = max(min(end, fetched.size) - start, 0)
        if len(fetched.data) != expected:
            text = f"the reply was short: {len(fetched.data)} bytes of {expected}"
            raise Failure(errno.EIO, text, is_transient=True)
        self._target = fetched.target
        return fetched.data

    def _fetch(self, start: int, end: int) -> bytes:
        """Makes one attempt at a range. It goes where the last redirect led, until that target fails."""
        target = self._target
        if target:
            try:
                return self._accept(self.backend.fetch(self._path, start, end, target), start, end)
            except Exception as error:
                self._target = None
                # A refusal may only mean that the target has expired, so the file's own URL has the last word.
                if failure_of(error).is_transient:
                    raise
        return self._accept(self.backend.fetch(self._path, start, end, None), start, end)

    def ask_for_head(self, size: int = HEAD_BYTES) -> None:
        """Starts the request of head(), so that those of many files run at once."""
        if self._head is None and os.getpid() not in self._head_attempts:
            self._head_attempts[os.getpid()] = start(functools.partial(self._fetch, 0, size))

    def head(self, requests: Requests) -> bytes:
        if self._head is None:
            started = self._head_attempts.pop(os.getpid(), None)
            self._head = requests.run(self.backend, functools.partial(self._fetch, 0, HEAD_BYTES), started=started)
        return self._head

    def whole(self, requests: Requests) -> bytes:
        """Reads all of a file that the library is about to read too."""
        self.head(requests)
        content = self.read(requests, 0, self.identity[0])
        self._head = content
        self._bytes_read_of_head = 0
        return content

    def read(self, requests: Requests, start: int, end: int) -> bytes:
        """The range lies inside the file."""
        if start <= self.bytes_read_from_start:
            self.bytes_read_from_start = max(self.bytes_read_from_start, end)
        head = self._head or b""
        known = head[start:end]
        # The library keeps what it has read. A long head is not kept twice, since there may be hundreds.
        self._bytes_read_of_head += len(known)
        if HEAD_BYTES < len(head) <= self._bytes_read_of_head:
            self._head = head[:HEAD_BYTES]
        if start + len(known) == end:
            return known
        return known + requests.run(self.backend, functools.partial(self._fetch, start + len(known), end))
