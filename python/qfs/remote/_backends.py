"""fsspec's filesystems behind two calls: list a folder, and fetch a range along with its object's version.

fsspec's own reads do not say which version they got, so HTTP and S3 go through the clients that it has set up."""

from __future__ import annotations

import errno
import http
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from html.parser import HTMLParser
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urljoin, urlsplit

from qfs.errors import UnsupportedError

_ERRNOS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 408: errno.ETIMEDOUT, 429: errno.EAGAIN}
_ERRNOS_OF_TYPES: dict[type, int] = {
    FileNotFoundError: errno.ENOENT,
    PermissionError: errno.EACCES,
    NotADirectoryError: errno.ENOTDIR,
}
_LARGEST_WHOLE_REPLY = 16 << 20
_SILENCE_SECONDS = 60


class Fetched(NamedTuple):
    data: bytes
    size: int  # of the object
    version: str


class Failure(OSError):
    """Its text is our own, so it holds no URL."""


def _of_status(status: int) -> Failure:
    phrase = {code.value: code.phrase for code in http.HTTPStatus}.get(status, "")
    return Failure(_ERRNOS.get(status, errno.EIO), f"HTTP {status} {phrase}".strip())


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def failure_of(error: Exception) -> Failure:
    """A client's messages quote URLs and headers, so only its types and numbers are taken."""
    if isinstance(error, Failure):
        return error
    for cause in _causes(error):
        reply = getattr(cause, "response", None)
        metadata = reply.get("ResponseMetadata", {}) if isinstance(reply, Mapping) else {}
        status = getattr(cause, "status", None) or getattr(reply, "status_code", None) or metadata.get("HTTPStatusCode")
        if isinstance(status, int) and status >= http.HTTPStatus.BAD_REQUEST:
            return _of_status(status)
        if "Timeout" in type(cause).__name__:
            return Failure(errno.ETIMEDOUT, "the request timed out")
        if re.search("Payload|Incomplete|ContentLength", type(cause).__name__):
            return Failure(errno.EIO, "the reply was cut short")
    for cause in _causes(error):
        number: int = getattr(cause, "errno", None) or _ERRNOS_OF_TYPES.get(type(cause), 0)
        if number in errno.errorcode:
            return Failure(number, os.strerror(number))
    return Failure(errno.EIO, f"the client raised {type(error).__name__}")


def _size_in(content_range: str, start: int) -> int:
    found = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", content_range)
    if not found or int(found[1]) != start:
        raise Failure(errno.EIO, "the reply is of another range than was asked for")
    return int(found[2])


class Backend:
    """Any filesystem. `url` opens it again in another process, and `shown` is safe to print."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.url, self._options, self._pid = url, options, 0
        self.path: str = self._connect().rstrip("/")
        protocol = re.split("::|://", url)[0]
        self.shown = f"{protocol}://{self.path}"

    def _connect(self) -> str:
        try:
            import fsspec.asyn

            # Older versions of fsspec leave a forked child waiting for its parent's thread.
            if fsspec.asyn.iothread[0] and not fsspec.asyn.iothread[0].is_alive():
                fsspec.asyn.reset_lock()
            self._filesystem, path = fsspec.core.url_to_fs(self.url, **self._options)
        except (ImportError, ValueError) as error:
            needs = error if isinstance(error, ImportError) else "fsspec does not know it, or its options"
            raise UnsupportedError(f"{self.url.partition('://')[0]}:// cannot be read: {needs}") from None
        self._pid = os.getpid()
        return str(path)

    @property
    def filesystem(self) -> Any:
        """fsspec's clients do not survive a fork."""
        if self._pid != os.getpid():
            self._connect()
        return self._filesystem

    def _info(self, path: str) -> dict[str, Any]:
        self.filesystem.invalidate_cache(path)
        return dict(self.filesystem.info(path))

    def is_folder(self, path: str) -> bool:
        return bool(self._info(path)["type"] == "directory")

    def list(self, path: str) -> dict[str, bool]:
        """Whether each name is a folder."""
        self.filesystem.invalidate_cache(path)
        entries = {entry["name"].rstrip("/"): entry for entry in self.filesystem.ls(path, detail=True)}
        return {posixpath.basename(name): entries[name]["type"] == "directory" for name in entries.keys() - {path}}

    def _read(self, path: str, start: int, end: int) -> bytes:
        with self.filesystem.open(path, "rb", cache_type="none") as file:
            file.seek(start)
            return bytes(file.read(end - start))

    def fetch(self, path: str, start: int, end: int) -> Fetched:
        """The range may reach past the object. A version that is the same before and after covers the read."""

        def state() -> tuple[int, str]:
            info = self._info(path)
            keys = ("etag", "ETag", "generation", "mtime", "last_modified", "LastModified", "updated", "created")
            return info["size"], str(next((info[key] for key in keys if info.get(key)), ""))

        before = state() if start == 0 else None
        data, after = self._read(path, start, end), state()
        if before not in (None, after):
            raise Failure(errno.ESTALE, "the object changed while it was read")
        return Fetched(data, *after)


class _Links(HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self.targets: list[str] = []
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.targets += [value for key, value in attrs if (tag, key) == ("a", "href") and value]


class Http(Backend):
    """The URL's login and query go with every request, and appear nowhere else."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        self._parts = urlsplit(url)
        self.path = unquote(self._parts.path).rstrip("/")
        self.shown = f"{self._parts.scheme}://{self._parts.netloc.rpartition('@')[2]}{self.path}"

    def _get(self, path: str, headers: dict[str, str], most: int) -> tuple[int, Mapping[str, str], bytes | None]:
        """A body of more than `most` bytes is left unread."""
        import aiohttp
        from fsspec.asyn import sync
        from yarl import URL

        filesystem = self.filesystem
        # A signature covers the path as it was spelled.
        spelled = self._parts.path if unquote(self._parts.path) == path else quote(path)
        url = URL(self._parts._replace(path=spelled.replace(" ", "%20"), fragment="").geturl(), encoded=True)
        settings = dict(filesystem.kwargs)
        settings["headers"] = {**settings.get("headers", {}), **headers, "Accept-Encoding": "identity"}
        if "timeout" not in filesystem.client_kwargs:
            patience = aiohttp.ClientTimeout(sock_connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS)
            settings.setdefault("timeout", patience)

        async def get() -> tuple[int, Mapping[str, str], bytes | None]:
            async with (await filesystem.set_session()).get(url, **settings) as reply:
                body = bytearray()
                while reply.ok and max(len(body), reply.content_length or 0) <= most:
                    if not (chunk := await reply.content.readany()):
                        return reply.status, reply.headers, bytes(body)
                    body += chunk
                return reply.status, reply.headers, None

        status, reply_headers, body = sync(filesystem.loop, get)
        if status >= http.HTTPStatus.BAD_REQUEST and status != http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            raise _of_status(status)
        return status, reply_headers, body

    def is_folder(self, path: str) -> bool:
        if self._parts.path.endswith("/") or not path:
            return True
        return self._get(path, {"Range": "bytes=0-0"}, 1)[1].get("Content-Type", "").startswith("text/html")

    def list(self, path: str) -> dict[str, bool]:
        page = self._get(path + "/", {}, _LARGEST_WHOLE_REPLY)[2] or b""
        here = f"{self.shown.removesuffix(self.path)}{quote(path)}/"
        links = (urljoin(here, link).partition("?")[0] for link in _Links(page.decode(errors="replace")).targets)
        names = (unquote(link).removeprefix(unquote(here)) for link in links)
        entries = {name.rstrip("/"): name.endswith("/") for name in names if re.fullmatch("[^/#]+/?", name)}
        if not entries:
            raise Failure(errno.ENOENT, "the server lists no files there")
        return entries

    def fetch(self, path: str, start: int, end: int) -> Fetched:
        most = max(end - start, _LARGEST_WHOLE_REPLY)
        status, headers, body = self._get(path, {"Range": f"bytes={start}-{end - 1}"}, most)
        version = headers.get("ETag") or headers.get("Last-Modified", "")
        if status == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return Fetched(b"", 0, version)
        if body is None:
            raise Failure(errno.EOPNOTSUPP, "the server ignores Range requests; download the file")
        if status != http.HTTPStatus.PARTIAL_CONTENT:
            return Fetched(body[start:end], len(body), version)
        return Fetched(body, _size_in(headers.get("Content-Range", ""), start), version)


class S3(Backend):
    def fetch(self, path: str, start: int, end: int) -> Fetched:
        from fsspec.asyn import sync

        filesystem = self.filesystem
        bucket, key, version = filesystem.split_path(path)
        asked = {"Bucket": bucket, "Key": key, "Range": f"bytes={start}-{end - 1}", **filesystem.req_kw}
        try:
            reply = filesystem.call_s3("get_object", **asked, **({"VersionId": version} if version else {}))
        except OSError as error:
            if failure_of(error).strerror != _of_status(http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE).strerror:
                raise
            return Fetched(b"", 0, "")
        body = sync(filesystem.loop, reply["Body"].read)
        size = _size_in(reply["ContentRange"], start) if "ContentRange" in reply or start else len(body)
        return Fetched(body[: end - start], size, reply.get("ETag", ""))


class Hub(Backend):
    """The revision becomes a commit, whose files cannot change."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        from huggingface_hub import HfApi

        super().__init__(url, options)
        filesystem = self.filesystem
        place = filesystem.resolve_path(self.path)
        self._commit = (
            HfApi(filesystem.endpoint, filesystem.token)
            .repo_info(place.repo_id, repo_type=place.repo_type, revision=place.revision)
            .sha
        )
        kind = "" if place.repo_type == "model" else f"{place.repo_type}s/"
        self.path = f"{kind}{place.repo_id}@{self._commit}/{place.path_in_repo}".rstrip("/")
        self.url = self.shown = f"hf://{self.path}"

    def _info(self, path: str) -> dict[str, Any]:
        return dict(self.filesystem.info(path))

    def fetch(self, path: str, start: int, end: int) -> Fetched:
        size = self._info(path)["size"]
        return Fetched(self._read(path, start, min(end, size)) if size else b"", size, str(self._commit))


def backend_for(url: str, options: Mapping[str, Any]) -> Backend:
    kinds: dict[str, type[Backend]] = {"http": Http, "https": Http, "s3": S3, "s3a": S3, "hf": Hub}
    return kinds.get(url.partition("://")[0], Backend)(url, options)
