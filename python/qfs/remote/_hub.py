"""The Hugging Face Hub, through the session that huggingface_hub has set up."""

from __future__ import annotations

import re
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from qfs.remote._backends import REQUESTS_IN_FLIGHT, SILENCE_SECONDS, Backend, Fetched
from qfs.remote._failures import BAD_HUB_NAME
from qfs.remote._http import Reply, range_in


class Hub(Backend):
    """A repository's revision becomes a commit, whose files cannot change. A bucket has no revisions."""

    def _open_filesystem(self, url: str) -> tuple[Any, str]:
        """A shared filesystem would remember that a repository was missing, even after a login."""
        from huggingface_hub import HfFileSystem

        filesystem = HfFileSystem(**{**self._options, "skip_instance_cache": True})
        return filesystem, url.removeprefix("hf://").strip("/")

    def locate(self) -> None:
        from huggingface_hub import HfApi

        path = self._connect()
        if "/" not in path:
            raise BAD_HUB_NAME.copy()
        place = self.filesystem.resolve_path(path)
        if not path.startswith("buckets/"):
            api = HfApi(self.filesystem.endpoint, self.filesystem.token)
            commit = api.repo_info(place.repo_id, repo_type=place.repo_type, revision=place.revision).sha
            kind = "" if place.repo_type == "model" else f"{place.repo_type}s/"
            path = f"{kind}{place.repo_id}@{commit}/{place.path_in_repo}".rstrip("/")
        self.url = f"hf://{path}"
        self._links = [self.url]
        self._set_path(path)

    @property
    def fetches_at_once(self) -> int:
        """The filesystem is not thread-safe, but the session that fetch() uses is."""
        return REQUESTS_IN_FLIGHT

    def _resolve_url(self, path: str) -> str:
        """Gives the URL that redirects to the file's bytes. Each request for it counts against the Hub's rate limit."""
        with self._using() as filesystem:
            return str(filesystem.url(path))

    def fetch(self, path: str, start: int, end: int, target: str | None) -> Fetched:
        from huggingface_hub import utils

        url = target or self._resolve_url(path)
        headers = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        is_on_hub = urlsplit(url)[:2] == urlsplit(self.filesystem.endpoint)[:2]
        if is_on_hub:
            headers |= utils.build_hf_headers(token=self.filesystem.token)
        reply = utils.get_session().get(url, headers=headers, timeout=SILENCE_SECONDS)
        if reply.status_code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            utils.hf_raise_for_status(reply)
        commit = re.match(r"(?!buckets/)[^@]*@(\w+)", path)
        tag = commit[1] if commit else reply.headers.get("ETag")
        version = self._version(path, tag, reply.headers.get("Last-Modified"))
        answer = Reply(status=reply.status_code, headers=reply.headers, body=reply.content, target=str(reply.url))
        return range_in(answer, start, end, version)
