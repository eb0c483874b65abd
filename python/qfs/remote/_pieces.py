"""Ranges of remote files, fetched on threads and kept for a while.

A miss fetches more than it needs, and a scan has requests in flight ahead of it, on credit: bytes that were fetched
and never read may come to an eighth of those that were, and 4 MiB. So a slice stays cheap, and any order of reading a
whole model costs little more than its files."""

from __future__ import annotations

import bisect
import dataclasses
import errno
import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor

from qfs.remote._backends import Backend, Failure, failure_of

BLOCK = 64 << 10
_FIRST_CREDIT, _CREDIT_SHARE = 4 << 20, 8
_SMALLEST_AHEAD, _LARGEST_REQUEST, _FURTHEST_AHEAD = 2 << 20, 8 << 20, 24 << 20
_CAPACITY = 64 << 20
REQUESTS_IN_FLIGHT = 32


class File:
    def __init__(self, backend: Backend, path: str) -> None:
        self.backend, self.path = backend, path
        self.pieces: list[Piece] = []  # in order, and apart
        self.head_bytes = 0  # read without a gap from its start
        self._seen: dict[None, tuple[int, str]] = {}

    @property
    def identity(self) -> tuple[int, str] | None:
        """Its size and version, from the first reply."""
        return self._seen.get(None)

    def fetch(self, start: int, end: int) -> bytes:
        try:
            data, size, version = self.backend.fetch(self.path, start, end)
        except Exception as error:
            raise failure_of(error) from None
        if self._seen.setdefault(None, (size, version)) != (size, version):
            raise Failure(errno.ESTALE, "the object changed while in use; open the model again")
        if len(data) != max(min(end, size) - start, 0):
            raise Failure(errno.EIO, f"the reply was short: {len(data)} bytes of {min(end, size) - start}")
        return data

    def index_after(self, position: int) -> int:
        """Of the first piece that ends past it."""
        return bisect.bisect_right(self.pieces, position, key=lambda piece: piece.end)


@dataclasses.dataclass(eq=False)
class Piece:
    file: File
    start: int
    end: int
    data: Future[bytes]
    unread: int
    is_on_credit: bool

    def has_failed(self) -> bool:
        return self.data.done() and self.data.exception() is not None


class Pieces:
    """One process's. A forked child makes its own."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(REQUESTS_IN_FLIGHT, "qfs-fetch")
        self._recent: dict[Piece, None] = {}  # the stalest first
        self._bytes = self._demand = self._debt = 0

    def _credit(self) -> int:
        return min(_FIRST_CREDIT + self._demand // _CREDIT_SHARE - self._debt, 4 * self._demand)

    def _drop(self, piece: Piece) -> None:
        del self._recent[piece]
        piece.file.pieces.remove(piece)
        self._bytes -= piece.end - piece.start

    def _request(self, file: File, index: int, start: int, end: int, is_on_credit: bool) -> None:
        if index < len(file.pieces):
            end = min(end, file.pieces[index].start)
        end = min(end, start + _LARGEST_REQUEST, file.identity[0] if file.identity else end)
        piece = Piece(file, start, end, self._threads.submit(file.fetch, start, end), end - start, is_on_credit)
        file.pieces.insert(index, piece)
        self._recent[piece] = None
        self._bytes += end - start
        self._debt += (end - start) * is_on_credit

    def _cover(self, file: File, start: int, end: int, extra: int | None) -> list[Piece]:
        """A request takes up to `extra` more on credit."""
        found, index = [], file.index_after(start)
        while start < end:
            piece = file.pieces[index] if index < len(file.pieces) else None
            if piece and piece.has_failed():
                self._debt -= piece.unread * piece.is_on_credit
                self._drop(piece)
            elif piece and piece.start <= start:
                found.append(piece)
                start, index = piece.end, index + 1
            else:
                first = max(start - start % BLOCK, file.pieces[index - 1].end if index else 0)
                self._request(file, index, first, end + -end % BLOCK + (extra or 0), extra is not None)
        return found

    def _look_ahead(self, file: File, position: int, size: int) -> None:
        index, reach = file.index_after(position), position
        while reach < min(position + _FURTHEST_AHEAD, size):
            if index < len(file.pieces) and file.pieces[index].start <= reach:
                reach, index = file.pieces[index].end, index + 1
            elif self._credit() >= _SMALLEST_AHEAD:
                self._request(file, index, reach, reach + max(self._credit() // 3, _SMALLEST_AHEAD), True)
            else:
                return

    def _make_room(self) -> None:
        while self._bytes > _CAPACITY:
            self._drop(next((piece for piece in self._recent if not piece.unread), next(iter(self._recent))))

    def prefetch(self, file: File, end: int) -> Piece | None:
        """Its start, whose size need not be known. Gives the first piece."""
        with self._lock:
            pieces = self._cover(file, 0, min(end, file.identity[0]) if file.identity else end, None)
            self._make_room()
        return pieces[0] if pieces else None

    def read(self, file: File, start: int, end: int, looks_ahead: bool) -> bytes:
        """The range lies inside the file."""
        assert file.identity
        with self._lock:
            self._demand += (end - start) * looks_ahead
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
            memoryview(piece.data.result())[max(start - piece.start, 0) : end - piece.start] for piece in pieces
        )
