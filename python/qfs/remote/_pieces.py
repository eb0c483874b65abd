"""Ranges of remote files, fetched on threads and kept for a while.

A miss fetches more than it needs, and a scan has requests in flight ahead of it, on credit: bytes that were fetched
and never read may come to an eighth of those that were, and 4 MiB. So a slice stays cheap, and any order of reading a
whole model costs little more than its files."""

from __future__ import annotations

import bisect
import dataclasses
import errno
import threading
from collections import defaultdict
from typing import Any

from qfs.remote._backends import Backend, Fetched
from qfs.remote._failures import Failure, failure_of
from qfs.remote._requests import Request, Requests

BLOCK = 64 << 10
_CAPACITY = 64 << 20
_SMALLEST_AHEAD, _LARGEST_REQUEST = 2 << 20, 8 << 20
_CREDIT_SHARE = 8


class File:
    def __init__(self, backend: Backend, path: str) -> None:
        self.backend, self.path = backend, path
        self.head_bytes = 0  # read without a gap from its start
        self._seen: dict[None, tuple[int, str]] = {}  # setdefault() lets the first reply win without a lock
        self._target: Any = None

    @property
    def identity(self) -> tuple[int, str] | None:
        """Its size and version, from the first reply."""
        return self._seen.get(None)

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

    def fetch(self, start: int, end: int) -> bytes:
        """One attempt at a range. It goes where the last redirect led, until that target fails."""
        if target := self._target:
            try:
                return self._accept(self.backend.fetch(self.path, start, end, target), start, end)
            except Exception as error:
                self._target = None
                # A refusal may only mean that the target has expired, so the file's own URL has the last word.
                if failure_of(error).is_transient:
                    raise
        return self._accept(self.backend.fetch(self.path, start, end, None), start, end)


@dataclasses.dataclass(eq=False)
class Piece:
    file: File
    start: int
    end: int
    request: Request[bytes]
    unread: int
    is_on_credit: bool


class Pieces:
    """One process's. A forked child makes its own."""

    def __init__(self, requests: Requests) -> None:
        self.requests = requests
        self._lock = threading.Lock()
        self._of_file: dict[File, list[Piece]] = defaultdict(list)  # in order, and apart
        self._recent: dict[Piece, None] = {}  # the stalest first
        self._bytes = self._demand = self._debt = 0

    def _credit(self) -> int:
        """The bytes that may still be fetched without being asked for."""
        return min(2 * _SMALLEST_AHEAD + self._demand // _CREDIT_SHARE - self._debt, 4 * self._demand)

    def _index_after(self, file: File, position: int) -> int:
        """The index of the file's first piece that ends past the position."""
        return bisect.bisect_right(self._of_file[file], position, key=lambda piece: piece.end)

    def _drop(self, piece: Piece) -> None:
        del self._recent[piece]
        self._of_file[piece.file].remove(piece)
        self._bytes -= piece.end - piece.start

    def _request(self, file: File, index: int, start: int, end: int, is_on_credit: bool) -> None:
        pieces = self._of_file[file]
        if index < len(pieces):
            end = min(end, pieces[index].start)
        end = min(end, start + _LARGEST_REQUEST, file.identity[0] if file.identity else end)
        request = self.requests.submit(lambda: file.fetch(start, end))
        piece = Piece(file, start, end, request, unread=end - start, is_on_credit=is_on_credit)
        pieces.insert(index, piece)
        self._recent[piece] = None
        self._bytes += end - start
        self._debt += (end - start) * is_on_credit

    def _cover(self, file: File, start: int, end: int, extra: int | None) -> list[Piece]:
        """The pieces of a range, with one new request for each gap. A request takes up to `extra` more on credit."""
        pieces, found, index = self._of_file[file], [], self._index_after(file, start)
        while start < end:
            piece = pieces[index] if index < len(pieces) else None
            if piece and piece.request.has_failed():
                self._debt -= piece.unread * piece.is_on_credit
                self._drop(piece)
                continue
            if not piece or piece.start > start:
                first = max(start - start % BLOCK, pieces[index - 1].end if index else 0)
                self._request(file, index, first, end + -end % BLOCK + (extra or 0), extra is not None)
            found.append(pieces[index])
            start, index = pieces[index].end, index + 1
        return found

    def _look_ahead(self, file: File, position: int, size: int) -> None:
        pieces, index, reach = self._of_file[file], self._index_after(file, position), position
        while reach < min(position + 3 * _LARGEST_REQUEST, size):
            if index < len(pieces) and pieces[index].start <= reach:
                reach, index = pieces[index].end, index + 1
            elif self._credit() >= _SMALLEST_AHEAD:
                self._request(file, index, reach, reach + max(self._credit() // 3, _SMALLEST_AHEAD), True)
            else:
                return

    def _make_room(self) -> None:
        while self._bytes > _CAPACITY:
            self._drop(next((piece for piece in self._recent if not piece.unread), next(iter(self._recent))))

    def prefetch(self, file: File, end: int = BLOCK) -> Request[bytes]:
        """Asks for the start of a file, whose size need not be known. Gives the first request."""
        with self._lock:
            pieces = self._cover(file, 0, min(end, file.identity[0]) if file.identity else end, None)
            self._make_room()
        return pieces[0].request if pieces else self.requests.submit(bytes)

    def read(self, file: File, start: int, end: int, looks_ahead: bool) -> bytes:
        """The range lies inside the file. Its pieces that fail are asked for again, as the policy for retries says."""
        with self._lock:
            self._demand += (end - start) * looks_ahead
        return self.requests.retry(file.backend, lambda: self._read_once(file, start, end, looks_ahead))

    def _read_once(self, file: File, start: int, end: int, looks_ahead: bool) -> bytes:
        assert file.identity
        with self._lock:
            extra = max(min(self._credit(), _SMALLEST_AHEAD), 0) if looks_ahead else None
            pieces = self._cover(file, start, end, extra)
            for piece in pieces:
                used = min(min(end, piece.end) - max(start, piece.start), piece.unread)
                piece.unread -= used
                self._debt -= used * piece.is_on_credit
                self._recent[piece] = self._recent.pop(piece)
            if looks_ahead:
                self._look_ahead(file, end, file.identity[0])
            self._make_room()
        return b"".join(
            memoryview(piece.request.result())[max(start - piece.start, 0) : end - piece.start] for piece in pieces
        )
