"""As with `qfs export`, shards get their names when they are whole, beside a marker that says which export they belong
to. What a loader starts from comes last, and then the marker goes."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import functools
import os
import posixpath
import uuid
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple, Unpack

from qfs import _dtypes
from qfs._model import Model
from qfs._native import Handle
from qfs._opened import Reference, reopened
from qfs._options import Options, Source
from qfs.dask._workers import opened_here, run_tasks
from qfs.errors import MisuseError, StorageError
from qfs.remote import is_url, naming, without_secrets

_MARKER, _PARTIAL = ".qfs-export", ".qfs-partial-"
_STEP = 16 << 20
_LAST = {"config.json": 1, "model_index.json": 2}


class _File(NamedTuple):
    name: str
    number: int
    size: int
    is_shard: bool


@dataclasses.dataclass(frozen=True, repr=False)
class _Target:
    url: str
    options: Mapping[str, Any]

    def place(self, name: str = "") -> tuple[Any, str]:
        import fsspec

        filesystem, path = fsspec.core.url_to_fs(self.url, **self.options)
        return filesystem, posixpath.join(path, name).rstrip("/")

    def sizes(self) -> dict[str, int]:
        """Of every file in it."""
        filesystem, path = self.place()
        filesystem.invalidate_cache()
        found = filesystem.find(path, detail=True)
        return {posixpath.relpath(name, path): info["size"] for name, info in found.items() if not name.endswith("/")}

    def has(self, file: _File) -> bool:
        filesystem, path = self.place(file.name)
        filesystem.invalidate_cache(path)
        try:
            return bool(filesystem.size(path) == file.size)
        except FileNotFoundError:
            return False

    def remove(self, name: str) -> None:
        filesystem, path = self.place(name)
        with contextlib.suppress(FileNotFoundError):
            filesystem.rm_file(path)

    @contextlib.contextmanager
    def creating(self, name: str) -> Iterator[BinaryIO]:
        """The file appears whole or not at all."""
        filesystem, path = self.place(name)
        if "file" not in filesystem.protocol:
            upload = filesystem.open(path, "wb", block_size=_STEP, autocommit=False)
            try:
                yield upload
            except BaseException:
                upload.discard()
                raise
            upload.close()
            upload.commit()
            return
        os.makedirs(os.path.dirname(path), exist_ok=True)
        hidden = os.path.join(os.path.dirname(path), _PARTIAL + uuid.uuid4().hex)
        try:
            with open(hidden, "xb", buffering=_STEP // 16) as out:
                yield out
                out.flush()
                os.fsync(out)
            os.rename(hidden, path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(hidden)


def _copy(handle: Handle, dtype: int, target: _Target, file: _File) -> None:
    buffer = memoryview(bytearray(min(_STEP, file.size)))
    with naming(f"{target.url}/{file.name}"), target.creating(file.name) as out:
        for offset in range(0, file.size, _STEP):
            part = buffer[: file.size - offset]
            handle.read_file(dtype, file.number, offset, part)
            out.write(part)


def _write_shard(reference: Reference, dtype: int, target: _Target, file: _File) -> None:
    """The scheduler runs a task again if the worker that finished it has died."""
    with naming(target.url):
        if not target.has(file):
            _copy(reopened(reference).handle, dtype, target, file)


def _claim(target: _Target, identity: bytes, files: list[_File]) -> set[str]:
    """Gives the names that an earlier run finished."""
    shown, sizes = without_secrets(target.url), target.sizes()
    finished = set()
    if _MARKER in sizes:
        filesystem, marker = target.place(_MARKER)
        if filesystem.cat_file(marker) != identity:
            raise MisuseError(f"{shown} has an unfinished export of other files or with other settings; remove it")
        finished = {file.name for file in files if sizes.get(file.name) == file.size}
    for name in sizes.keys() - finished - {_MARKER}:
        if not posixpath.basename(name).startswith(_PARTIAL):
            raise MisuseError(f"{shown} is not empty: it has {name}; qfs overwrites nothing")
    if _MARKER not in sizes:
        with target.creating(_MARKER) as out:
            out.write(identity)
    return finished


def _finish(handle: Handle, dtype: int, target: _Target, files: list[_File]) -> None:
    sizes = target.sizes()
    missing = [file for file in files if sizes.get(file.name) != file.size]
    for file in missing:
        if file.is_shard:
            message = f"{without_secrets(target.url)} lacks {file.name}; do the workers share that folder?"
            raise StorageError(errno.EIO, message)
    for name in sizes:
        if posixpath.basename(name).startswith(_PARTIAL):
            target.remove(name)
    for file in sorted(missing, key=lambda file: _LAST.get(posixpath.basename(file.name), 0)):
        _copy(handle, dtype, target, file)
    target.remove(_MARKER)


def export(
    source: Source | Model,
    folder: Source,
    dtype: Any = None,
    *,
    target_options: Mapping[str, Any] | None = None,
    progress: bool = True,
    **options: Unpack[Options],
) -> None:
    """Writes what `qfs export` does, with a task for each shard. Run it again to resume.

    `folder` is one that the workers share, or a URL. That takes `target_options`, or else `storage_options`."""
    url = (
        os.fsdecode(folder).rstrip("/") if is_url(folder) else os.path.abspath(os.path.expanduser(os.fsdecode(folder)))
    )
    if target_options is None and is_url(url):
        target_options = options.get("storage_options")
    target = _Target(url, target_options or {})
    with opened_here(source, options) as model:
        name = _dtypes.decoded_as(dtype or model.checkpoint.dtype, "float32")
        handle, code = model._opened.handle, _dtypes.CODES[name] if dtype else _dtypes.DEFAULT
        files = [
            _File(path, number, handle.file_size(code, number), is_weights and path.endswith(".safetensors"))
            for number, (path, is_weights) in enumerate(handle.files(code))
        ]
        with naming(url):
            finished = _claim(target, f"{handle.fingerprint()} {name}{'' if dtype else ' lossless'}".encode(), files)
        work = functools.partial(_write_shard, model._opened.reference, code, target)
        run_tasks(work, [file for file in files if file.is_shard and file.name not in finished], "qfs-export", progress)
        with naming(url):
            _finish(handle, code, target, files)
