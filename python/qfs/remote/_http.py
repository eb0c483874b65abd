"""HTTP. fsspec's own reads do not say which version they got, so requests go through the session that it has set up."""

from __future__ import annotations

import errno
import re
from collections.abc import Mapping
from html.parser import HTMLParser
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urljoin, urlsplit

from qfs.remote._backends import Backend, Fetched, size_in
from qfs.remote._failures import Failure, failure_of_status
from qfs.remote._urls import as_one_path, as_spelled, without_secrets

_LARGEST_WHOLE_REPLY = 16 << 20
_CREDENTIALS = {"auth", "cookies", "headers", "params"}


class Target(NamedTuple):
    """Where a redirect led, with the headers that aiohttp saw fit to send there."""

    url: str
    headers: dict[str, str]


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes | None  # None if it was too long to read
    target: Any


def range_in(reply: Reply, start: int, end: int, version: str) -> Fetched:
    """Takes the range out of the reply to a request for it."""
    if reply.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
        return Fetched(b"", 0, version)
    if reply.status >= HTTPStatus.MULTIPLE_CHOICES:
        raise failure_of_status(reply.status, reply.headers)
    if reply.body is None:
        raise Failure(errno.EOPNOTSUPP, "the server ignores Range requests; download the file")
    if reply.status != HTTPStatus.PARTIAL_CONTENT:
        return Fetched(reply.body[start:end], len(reply.body), version, reply.target)
    return Fetched(reply.body, size_in(reply.headers.get("Content-Range", ""), start), version, reply.target)


async def _body_of(reply: Any, most: int) -> bytes | None:
    chunks: list[bytes] = []
    size = 0
    while reply.ok and max(size, reply.content_length or 0) <= most:
        chunk = await reply.content.readany()
        if not chunk:
            return b"".join(chunks)
        chunks.append(chunk)
        size += len(chunk)
    return None


class _Links(HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self.targets: list[str] = []
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.targets += [value for key, value in attrs if (tag, key) == ("a", "href") and value]


class Http(Backend):
    """The URL's login and query go with every request, and appear nowhere else. A chain may begin with caches."""

    lists_fully = False

    def locate(self) -> None:
        self._parts = urlsplit(self._links[-1])
        self._connect()
        self.path = unquote(self._parts.path).rstrip("/")
        self._top = "/"
        self.relative = self.path.removeprefix("/")
        self.origin = "::".join([*self._links[:-1], self._parts._replace(path="/", fragment="").geturl()])
        self.root = as_one_path(self.origin) + "/"

    def _open_filesystem(self, url: str) -> tuple[Any, str]:
        """One filesystem serves every host, and fsspec would take a "::" in the address for a chain."""
        return super()._open_filesystem(f"{self._parts.scheme}://host")

    def _url_of(self, path: str) -> str:
        spelled = self._parts.path if unquote(self._parts.path) == path else quote(path)
        return as_spelled(self._parts._replace(path=spelled).geturl())

    def _get(self, path: str, headers: dict[str, str], most: int, target: Target | None = None) -> Reply:
        """A body of more than `most` bytes is left unread."""
        from yarl import URL

        filesystem = self._behind_caches()
        url = self._url_of(path)
        settings = dict(filesystem.kwargs)
        if target:
            url = target.url
            settings = {key: settings[key] for key in settings.keys() - _CREDENTIALS} | {"headers": target.headers}
        settings["headers"] = {**settings.get("headers", {}), **headers, "Accept-Encoding": "identity"}
        # A session sends its own credentials with every request, so it must not be pointed at another host.
        may_keep_target = not _CREDENTIALS & filesystem.client_kwargs.keys()
        may_keep_target &= "get_client" not in filesystem.storage_options

        async def get() -> Reply:
            session = await filesystem.set_session()
            async with session.get(URL(url, encoded=True), **settings) as reply:
                reached = target
                if reply.history and may_keep_target:
                    sent = {name: value for name, value in reply.request_info.headers.items() if name != "Host"}
                    reached = Target(str(reply.url), sent)
                return Reply(reply.status, reply.headers, await _body_of(reply, most), reached)

        reply = self._run(get())
        # Some servers leave spaces or accents unescaped in a redirect, and then refuse them in a request.
        if reply.status >= HTTPStatus.BAD_REQUEST and reply.target and not target:
            escaped = as_spelled(reply.target.url)
            if escaped != reply.target.url:
                return self._get(path, headers, most, reply.target._replace(url=escaped))
        return reply

    def is_folder(self, path: str) -> bool:
        """Only a file's bytes prove that a path is no folder, since servers answer for a folder with any status."""
        if self._parts.path.endswith("/") or not path:
            return True
        reply = self._get(path, {"Range": "bytes=0-0"}, 1)
        return reply.status >= HTTPStatus.BAD_REQUEST or reply.headers.get("Content-Type", "").startswith("text/html")

    def list(self, path: str) -> dict[str, bool]:
        """Gives the links on the folder's page that lead into the folder."""
        path = path.rstrip("/") + "/"
        reply = self._get(path, {}, _LARGEST_WHOLE_REPLY)
        if reply.status >= HTTPStatus.BAD_REQUEST:
            raise failure_of_status(reply.status, reply.headers)
        page = (reply.body or b"").decode(errors="replace")
        here = without_secrets(self._url_of(path))
        links = (urljoin(here, link).partition("?")[0] for link in _Links(page).targets)
        names = (unquote(link).removeprefix(unquote(here)) for link in links)
        return {name.rstrip("/"): name.endswith("/") for name in names if re.fullmatch("[^/#]+/?", name)}

    def fetch(self, path: str, start: int, end: int, target: Target | None) -> Fetched:
        is_cached = len(self._links) > 1
        if is_cached:
            return super().fetch(self._url_of(path), start, end, None)
        reply = self._get(path, {"Range": f"bytes={start}-{end - 1}"}, _LARGEST_WHOLE_REPLY, target)
        version = self._version(path, reply.headers.get("ETag"), reply.headers.get("Last-Modified"))
        return range_in(reply, start, end, version)
