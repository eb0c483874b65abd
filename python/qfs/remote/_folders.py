"""What a remote folder holds, where its listing may be missing or, as on any web page, only a hint."""

from __future__ import annotations

import errno
import json
import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from qfs.remote._backends import REQUESTS_IN_FLIGHT, Backend
from qfs.remote._failures import Failure
from qfs.remote._files import File
from qfs.remote._requests import Requests

T = TypeVar("T")

_INDEX = "model.safetensors.index.json"
_USUAL_NAMES = f"""{_INDEX} model.safetensors config.json generation_config.json quantize_config.json
    hf_quant_config.json tokenizer.json tokenizer_config.json tokenizer.model special_tokens_map.json added_tokens.json
    vocab.json merges.txt vocab.txt chat_template.jinja preprocessor_config.json adapter_config.json
    adapter_model.safetensors pytorch_lora_weights.safetensors""".split()
_FILE_NAME = re.compile(r"\.(gguf|safetensors|uqff|onnx|json|zst|bin|pth?)$")
_WEB_PAGE = re.compile(rb"\s*<(!doctype html|html)", re.IGNORECASE)


def _is_refusal(failure: Failure) -> bool:
    """Servers have many ways to say that nothing is there."""
    return failure.number in (errno.ENOENT, errno.EACCES) or bool(failure.status and not failure.is_transient)


class Folder:
    def __init__(self, backend: Backend, path: str, requests: Requests, file_of: Callable[[str], File]) -> None:
        self.is_guessed = False  # whether entries() found files that no listing had
        self._backend = backend
        self._path = path
        self._requests = requests
        self._file_of = file_of
        self._why_empty = Failure(errno.ENOENT, "the server lists no files there")

    def _ask(self, question: Callable[[str], T]) -> T | None:
        """Gives None if the server will not say. Where listings are hints, only a file's own reply is an error."""
        is_hint = not self._backend.lists_fully
        try:
            return self._requests.run(self._backend, lambda: question(self._path), is_needed=not is_hint)
        except Failure as failure:
            if failure.number == errno.EACCES:
                self._why_empty = failure.copy()
            if _is_refusal(failure) or (is_hint and failure.number != errno.EINTR):
                return None
            raise

    def may_exist(self) -> bool:
        """A server may deny that a folder exists, and still serve its files."""
        return not _FILE_NAME.search(self._path) and self._ask(self._backend.is_folder) is not False

    def _is_there(self, file: File) -> bool:
        try:
            # Some sites answer every unknown path with a page.
            return not _WEB_PAGE.match(file.head(self._requests))
        except Failure as failure:
            if not _is_refusal(failure):
                raise
            return False

    def _existing(self, names: Iterable[str]) -> set[str]:
        """Gives those of the names that exist, asking for many at once."""
        files = [(name, self._file_of(name)) for name in names]
        found = set()
        for place, (name, file) in enumerate(files):
            for _, later in files[place : place + REQUESTS_IN_FLIGHT]:
                later.ask_for_head()
            if self._is_there(file):
                found.add(name)
        return found

    def _shards(self) -> set[str]:
        """Gives the names in the index. If that is damaged, the library says so."""
        if not self._existing([_INDEX]):
            return set()
        text = self._file_of(_INDEX).whole(self._requests)
        try:
            return {name for name in json.loads(text)["weight_map"].values() if re.fullmatch(r"[^/\0]+", name)}
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return set()

    def entries(self, named: set[str]) -> dict[str, bool]:
        """Says of each name whether it is a folder. `named` are the files in it that the user gave URLs of."""
        listed = self._ask(self._backend.list)
        if listed is not None and self._backend.lists_fully:
            return listed
        hints = listed or {}
        found = named | self._existing(set(_USUAL_NAMES) - hints.keys())
        if _INDEX in found or _INDEX in hints:
            found |= self._existing(self._shards() - hints.keys())
        if listed is None and found:
            # The files may have been waited for through an outage, which also hid the listing.
            hints = self._ask(self._backend.list) or {}
        if not hints and not found:
            raise self._why_empty.copy()
        if found <= hints.keys():
            return hints
        # The page lacks some files, so it is no listing, and its links may lead to anything.
        self.is_guessed = True
        found |= self._existing(name for name, is_folder in hints.items() if not is_folder)
        return {name: True for name, is_folder in hints.items() if is_folder} | dict.fromkeys(found, False)
