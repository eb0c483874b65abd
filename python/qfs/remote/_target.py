"""A folder at a URL, as the library's target for an export. It calls these methods through qfs_target."""

from __future__ import annotations

import contextlib
import os
import posixpath
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from qfs.remote._failures import failure_of, naming
from qfs.remote._urls import without_secrets

_UPLOAD_BLOCK_BYTES = 16 << 20


@contextlib.contextmanager
def _as_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise failure_of(error) from None


class _Upload(NamedTuple):
    path: str
    file: Any


class Target:
    def __init__(self, url: str, options: Mapping[str, Any], is_file: bool) -> None:
        """With `is_file`, the URL is that of one file in the folder."""
        with naming(url):
            import fsspec

            self._filesystem, path = fsspec.core.url_to_fs(url, **options)
        self.local_path: str | None = path if "file" in self._filesystem.protocol else None
        self._folder: str = posixpath.dirname(path) if is_file else path.rstrip("/")
        self._shown_early: set[str] = set()  # uploads under way, on a filesystem that shows those as files
        self.file_name: str = posixpath.basename(path)
        shown = without_secrets(url).rstrip("/")
        self.shown = posixpath.dirname(shown) if is_file else shown

    def _path(self, name: bytes) -> str:
        return posixpath.join(self._folder, os.fsdecode(name))

    @_as_failure()
    def names(self) -> list[bytes]:
        self._filesystem.invalidate_cache()
        # Some tools mark a folder of an object store with an empty object, whose name ends in a slash.
        paths = [path for path in self._filesystem.find(self._folder) if not path.endswith("/")]
        return [os.fsencode(posixpath.relpath(path, self._folder)) for path in paths]

    @_as_failure()
    def size(self, name: bytes) -> int | None:
        if self._path(name) in self._shown_early:
            return None
        self._filesystem.invalidate_cache(self._path(name))
        try:
            return int(self._filesystem.size(self._path(name)))
        except FileNotFoundError:
            return None

    @_as_failure()
    def read(self, name: bytes) -> bytes:
        return bytes(self._filesystem.cat_file(self._path(name)))

    @_as_failure()
    def remove(self, name: bytes) -> None:
        self._filesystem.rm_file(self._path(name))

    @_as_failure()
    def create(self, name: bytes) -> _Upload:
        path = self._path(name)
        file = self._filesystem.open(path, "wb", block_size=_UPLOAD_BLOCK_BYTES, autocommit=False)
        if self._filesystem.exists(path):
            self._shown_early.add(path)
        return _Upload(path, file)

    @_as_failure()
    def write(self, upload: _Upload, data: bytes) -> None:
        upload.file.write(data)

    @_as_failure()
    def keep(self, upload: _Upload) -> None:
        upload.file.close()
        upload.file.commit()
        self._shown_early.discard(upload.path)

    @_as_failure()
    def discard(self, upload: _Upload) -> None:
        upload.file.discard()
        if upload.path in self._shown_early:
            self._shown_early.remove(upload.path)
            self._filesystem.rm_file(upload.path)
