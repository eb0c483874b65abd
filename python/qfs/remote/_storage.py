"""URLs as the library's storage. The library knows each by a name that holds no login and no query."""

from __future__ import annotations

import builtins
import contextlib
import errno
import hashlib
import json
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import Any

from qfs.errors import Error, MissingFileError, StorageError
from qfs.remote._backends import Backend, Failure, backend_for, failure_of
from qfs.remote._pieces import BLOCK, REQUESTS_IN_FLIGHT, File, Pieces

_INDEX = "model.safetensors.index.json"
# What to ask for where a folder cannot be listed.
_USUAL_NAMES = f"""{_INDEX} model.safetensors config.json generation_config.json quantize_config.json
    hf_quant_config.json tokenizer.json tokenizer_config.json tokenizer.model special_tokens_map.json added_tokens.json
    vocab.json merges.txt vocab.txt chat_template.jinja preprocessor_config.json adapter_config.json
    adapter_model.safetensors""".split()
_NUMBERED = re.compile(r"(.*-)(\d+)(-of-(\d{1,6})\.[^/]*)")
_ABSENT = (errno.ENOENT, errno.EACCES)


def is_url(source: object) -> bool:
    return isinstance(source, str | bytes) and bool(re.match(r"[\w+.-]+(::[\w+.-]+)*://", os.fsdecode(source)))


def without_secrets(url: str) -> str:
    """For a URL that has no backend yet."""
    return re.sub(r"://[^/]*@", "://", url.partition("?")[0]) if is_url(url) else url


@contextlib.contextmanager
def naming(url: str) -> Iterator[None]:
    """Turns a client's exception into one of ours."""
    try:
        yield
        return
    except Error:
        raise
    except Exception as error:
        failure = failure_of(error)
    kind = MissingFileError if failure.errno == errno.ENOENT else StorageError
    raise kind(failure.errno, f"{without_secrets(url)}: {failure.strerror}") from None


class Storage:
    """list(), open() and read() are called by the library, and raise only a Failure."""

    def __init__(self, options: Mapping[str, Any] | None) -> None:
        self.looks_ahead = False  # until the headers are read
        self.warnings: builtins.list[tuple[str, str]] = []
        self._options = options or {}
        self._backends: dict[str, Backend] = {}
        self._is_folder: dict[str, bool] = {}
        self._files: dict[str, File] = {}
        self._own_pieces = Pieces()

    def add(self, url: str) -> Backend:
        """The library may then be given its `shown`."""
        with naming(url):
            backend = backend_for(url, self._options)
        return self._backends.setdefault(backend.shown, backend)

    @property
    def _pieces(self) -> Pieces:
        if self._own_pieces.pid != os.getpid():
            for file in self._files.values():
                file.pieces = []
            self._own_pieces = Pieces()
        return self._own_pieces

    def _locate(self, shown: str) -> tuple[Backend, str]:
        """It is one that was added, or below that, or beside it."""
        for top in sorted(self._backends, key=len, reverse=True):
            if f"{shown}/".startswith(f"{top}/"):
                return self._backends[top], self._backends[top].path + shown.removeprefix(top)
        for top, backend in self._backends.items():
            parent = top.rpartition("/")[0]
            if f"{shown}/".startswith(f"{parent}/"):
                return backend, backend.path.rpartition("/")[0] + shown.removeprefix(parent)
        raise Failure(errno.ENOENT, os.strerror(errno.ENOENT))

    def _file(self, shown: str) -> File:
        return self._files.get(shown) or self._files.setdefault(shown, File(*self._locate(shown)))

    def _identity(self, file: File) -> tuple[int, str]:
        if not file.identity and (head := self._pieces.prefetch(file, BLOCK)):
            head.data.result()
        assert file.identity
        return file.identity

    def _exists(self, shown: str) -> bool:
        try:
            return bool(self._identity(self._file(shown)))
        except Failure as failure:
            if failure.errno not in _ABSENT:
                raise
            return False

    def _guess(self, folder: str, names: builtins.list[str]) -> dict[str, bool]:
        for name in _USUAL_NAMES:
            self._pieces.prefetch(self._file(f"{folder}/{name}"), BLOCK)
        names = names + [name for name in _USUAL_NAMES if self._exists(f"{folder}/{name}")]
        if _INDEX in names:
            index = self._file(f"{folder}/{_INDEX}")
            # The library says what is wrong with an index.
            with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
                shards = json.loads(self.read(index, 0, self._identity(index)[0]))["weight_map"].values()
                names += [name for name in set(shards) if re.fullmatch(r"[^/\0]+", name)]
        message = f"{folder} cannot be listed, so only files with the usual names were looked for"
        self.warnings += [("unlisted_folder", message)] * bool(names)
        return dict.fromkeys(names, False)

    def _entries(self, shown: str) -> dict[str, bool]:
        backend, path = self._locate(shown)
        if shown in self._backends:
            if shown not in self._is_folder:
                self._is_folder[shown] = self._may_be_folder(backend, path)
            if not self._is_folder[shown]:
                raise Failure(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
        named = [posixpath.basename(top) for top in self._backends if top.rpartition("/")[0] == shown]
        # A GGUF file needs nothing that lies beside it, and its neighbours' headers would be fetched as variants.
        if named and shown not in self._backends and all(".gguf" in name for name in named):
            return dict.fromkeys(named, False)
        try:
            return backend.list(path)
        except Exception as error:
            failure = failure_of(error)
        may_guess = failure.errno in _ABSENT and (named or shown in self._backends)
        if guessed := self._guess(shown, named) if may_guess else {}:
            return guessed
        raise failure

    @staticmethod
    def _may_be_folder(backend: Backend, path: str) -> bool:
        """A server may deny that a folder exists, and still serve its files."""
        if re.search(r"\.(gguf|safetensors|uqff|onnx|json|zst|bin|pth?)$", path):
            return False
        try:
            return backend.is_folder(path)
        except Exception as error:
            if failure_of(error).errno not in _ABSENT:
                raise
            return True

    def list(self, path: bytes) -> builtins.list[tuple[bytes, bool]]:
        try:
            entries = self._entries(os.fsdecode(path))
            return [(os.fsencode(name), is_folder) for name, is_folder in entries.items() if "\0" not in name]
        except Exception as error:
            raise failure_of(error) from None

    def _prefetch_later_shards(self, shown: str) -> None:
        """The library opens shards one by one. A header is about as long as the last, unless that is the first."""
        if not (found := _NUMBERED.fullmatch(shown)):
            return
        stem, digits, ending, count = found.groups()
        number = int(digits)

        def shard(other: int) -> File:
            return self._file(f"{stem}{other:0{len(digits)}}{ending}")

        head = min(shard(number - 1).head_bytes * 5 // 4, 16 * BLOCK) if number > 2 else 0
        for later in range(number, min(number + REQUESTS_IN_FLIGHT, int(count) + 1)):
            if not shard(later).head_bytes:
                self._pieces.prefetch(shard(later), max(head, BLOCK))

    def open(self, path: bytes) -> tuple[File, int, int]:
        """The file, its size, and a number for its version."""
        try:
            self._prefetch_later_shards(os.fsdecode(path))
            file = self._file(os.fsdecode(path))
            size, version = self._identity(file)
        except Exception as error:
            raise failure_of(error) from None
        return file, size, int.from_bytes(hashlib.sha256(version.encode(errors="replace")).digest()[:8])

    def read(self, file: File, offset: int, size: int) -> bytes:
        if offset <= file.head_bytes:
            file.head_bytes = max(file.head_bytes, offset + size)
        return self._pieces.read(file, offset, offset + size, self.looks_ahead)
