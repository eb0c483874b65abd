"""fsspec's filesystems behind two calls: list a folder, and fetch a range along with its file's version.

Each call is one attempt, and may raise whatever its client does."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import os
import posixpath
import re
import threading
from collections.abc import Coroutine, Iterator, Mapping
from concurrent.futures import Future
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar

from qfs.errors import UnsupportedError
from qfs.remote._failures import Failure, failure_of
from qfs.remote._urls import CACHE_PROTOCOLS, HTTP_PROTOCOLS, as_one_path, as_spelled, links_of, protocol_of

T = TypeVar("T")

REQUESTS_IN_FLIGHT = 32
SILENCE_SECONDS = 60
_TAG_KEYS = ("etag", "ETag", "generation")
_TIME_KEYS = ("mtime", "last_modified", "LastModified", "Last-Modified", "updated", "modify", "created")

# Two archives on one FTP server share its connection, so a lock belongs to the host at the end of a chain.
# The key has the process as well, since a fork can leave a lock held.
_locks: dict[tuple[int, str], threading.RLock] = {}


class Fetched(NamedTuple):
    data: bytes
    size: int  # of the whole file
    version: str
    target: Any = None  # where a redirect led, for the next fetch to go there at once


def size_in(content_range: str, start: int) -> int:
    found = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", content_range)
    if not found or int(found[1]) != start:
        raise Failure(errno.EIO, "the reply is of another range than was asked for")
    return int(found[2])


def _first_set(info: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((info[key] for key in keys if info.get(key)), None)


def _with_http_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    """URLs and redirects are sent as they were spelled, and only silence times out, however long a reply takes."""
    import aiohttp

    timeout = aiohttp.ClientTimeout(sock_connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS)
    client = {"timeout": timeout, "requote_redirect_url": False, **(options.get("client_kwargs") or {})}
    return {**options, "encoded": True, "client_kwargs": client}


class Backend:
    """One URL on any filesystem.

    The library knows a file as `root` and a relative name. `root` is safe to print, but two URLs that differ in a
    secret have the same one. Only an equal `origin` means that two backends give the same file for the same name."""

    lists_fully = True  # or else list() gives only hints

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.url = url  # opens it again in another process
        self.has_answered = False
        self._links = links_of(url)
        self._options = options
        self._pid = 0
        self._coroutines: set[Future[Any]] = set()

    def locate(self) -> None:
        """Connects, and finds the URL's path and names."""
        self._set_path(self._connect())

    def _set_path(self, path: str) -> None:
        """A filesystem may keep a login or a query in its paths. Those stay out of `relative`."""
        self.path = path.rstrip("/") or path
        self._top, relative = re.findall(r"(?s)(/*(?:[^/]*:[^/]*@)?)(.*)", self.path)[0]
        self.relative = re.sub(r"\?[^/]*=.*", "", relative)
        whole = as_one_path(self.url)
        if not self.relative:
            self.root = whole.removesuffix("/") + "/"
        elif whole.endswith(f"/{self.relative}"):
            self.root = whole.removesuffix(self.relative)
        else:
            protocols = whole.partition("://")[0]
            self.root = f"{protocols}:///" if path.startswith("/") else f"{protocols}://"
        self.origin = repr([self.root, *(link.rstrip("/").removesuffix(self.relative) for link in self._links)])

    @property
    def shown(self) -> str:
        """The library's name for the URL."""
        return re.sub(r"(?<!/)/$", "", self.root + self.relative)

    def path_of(self, relative: str) -> str:
        return self.path if relative == self.relative else self._top + relative

    def _open_filesystem(self, url: str) -> tuple[Any, str]:
        import fsspec

        options = dict(self._options)
        protocol = protocol_of(self._links[-1])
        if protocol in HTTP_PROTOCOLS:
            url = "::".join([*self._links[:-1], as_spelled(links_of(url)[-1])])
            own = options.pop(protocol, {})
            is_chain = len(self._links) > 1
            if is_chain:
                options[protocol] = _with_http_defaults(own)
            else:
                options |= _with_http_defaults(own | options)
        filesystem, path = fsspec.core.url_to_fs(url, **options)
        return filesystem, path

    def _connect(self) -> str:
        try:
            import fsspec.asyn

            with self._lock():
                # Older versions of fsspec leave a forked child waiting for its parent's thread.
                if fsspec.asyn.iothread[0] and not fsspec.asyn.iothread[0].is_alive():
                    fsspec.asyn.reset_lock()
                self._filesystem, path = self._open_filesystem(self.url)
        except (ImportError, ValueError) as error:
            needs = error if isinstance(error, ImportError) else "fsspec does not know it, or its options"
            raise UnsupportedError(f"{protocol_of(self.url)}:// cannot be read: {needs}") from None
        self._pid = os.getpid()
        return path

    @property
    def filesystem(self) -> Any:
        """fsspec's clients do not survive a fork."""
        if self._pid != os.getpid():
            self._connect()
        return self._filesystem

    def _lock(self) -> threading.RLock:
        host = "/".join(self._links[-1].split("/")[:3])
        return _locks.setdefault((os.getpid(), host), threading.RLock())

    @property
    def is_thread_safe(self) -> bool:
        """Most filesystems have one file or connection for all callers."""
        if len(self._links) != 1:
            return False
        return type(self.filesystem).async_impl or protocol_of(self.url) in ("file", "local")

    @property
    def fetches_at_once(self) -> int:
        return REQUESTS_IN_FLIGHT if self.is_thread_safe else 1

    @contextlib.contextmanager
    def _using(self) -> Iterator[Any]:
        """Gives the filesystem, to one thread at a time unless it is thread-safe."""
        if self.is_thread_safe:
            yield self.filesystem
            return
        with self._lock():
            try:
                yield self.filesystem
            except (ConnectionError, EOFError, TimeoutError):
                # Its one connection is dead, so the next attempt makes a new filesystem.
                type(self._filesystem).clear_instance_cache()
                self._pid = 0
                raise

    def _run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Runs it on fsspec's loop, where cancel() can end it."""
        future = asyncio.run_coroutine_threadsafe(coroutine, self.filesystem.loop)
        self._coroutines.add(future)
        try:
            return future.result()
        finally:
            self._coroutines.discard(future)

    def cancel(self) -> None:
        for future in self._coroutines.copy():
            future.cancel()

    def _version(self, path: str, tag: object, time: object) -> str:
        """Without a tag, only the URL tells a file from another of the same size and time."""
        return str(tag or (self.origin, path, str(time)))

    def _behind_caches(self) -> Any:
        """Gives the filesystem that has the files. A cache in front of it cannot say what they are like now."""
        filesystem = self.filesystem
        for link in self._links[:-1]:
            if protocol_of(link) not in CACHE_PROTOCOLS:
                break
            filesystem = filesystem.fs
        return filesystem

    def _info(self, path: str) -> dict[str, Any]:
        with self._using():
            filesystem = self._behind_caches()
            filesystem.invalidate_cache(path)
            return dict(filesystem.info(path))

    def is_folder(self, path: str) -> bool:
        return not self.relative or self._info(path)["type"] == "directory"

    def list(self, path: str) -> dict[str, bool]:
        """Says of each name whether it is a folder."""
        with self._using():
            filesystem = self._behind_caches()
            filesystem.invalidate_cache(path)
            entries = {entry["name"].strip("/"): entry for entry in filesystem.ls(path, detail=True)}
        entries.pop(path.strip("/"), None)
        return {posixpath.basename(name): entry["type"] == "directory" for name, entry in entries.items()}

    def _size_and_version(self, path: str) -> tuple[int, str]:
        info = self._info(path)
        tag = _first_set(info, _TAG_KEYS)
        time = _first_set(info, _TIME_KEYS)
        return info["size"], self._version(path, tag, time)

    def fetch(self, path: str, start: int, end: int, target: Any) -> Fetched:
        """The range may reach past the file. A version that is the same before and after covers the read."""
        before = self._size_and_version(path) if start == 0 else None
        # qfs reads ahead itself. A caching filesystem has its own way, and refuses the option.
        options = {} if protocol_of(self._links[0]) in CACHE_PROTOCOLS else {"cache_type": "none"}
        with self._using() as filesystem, filesystem.open(path, "rb", **options) as file:
            file.seek(start)
            data = bytes(file.read(end - start))
        after = self._size_and_version(path)
        if before not in (None, after):
            raise Failure(errno.ESTALE, "the object changed while it was read")
        size, version = after
        # Older versions of fsspec read on past the end of a tar file's member.
        return Fetched(data[: max(size - start, 0)], size, version)


class S3(Backend):
    """s3fs's own reads do not say which version they got, so this asks its client."""

    def fetch(self, path: str, start: int, end: int, target: Any) -> Fetched:
        filesystem = self.filesystem
        bucket, key, version = filesystem.split_path(path)
        asked = {"Bucket": bucket, "Key": key, "Range": f"bytes={start}-{end - 1}", **filesystem.req_kw}
        if version:
            asked["VersionId"] = version

        async def get() -> Fetched:
            reply = await filesystem._call_s3("get_object", **asked)
            with contextlib.closing(reply["Body"]) as stream:
                body = await stream.read()
            is_partial = "ContentRange" in reply or start
            size = size_in(reply.get("ContentRange", ""), start) if is_partial else len(body)
            return Fetched(body[: end - start], size, self._version(path, reply.get("ETag"), reply.get("LastModified")))

        try:
            return self._run(get())
        except OSError as error:
            if failure_of(error).status != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                raise
            return Fetched(b"", 0, "")
