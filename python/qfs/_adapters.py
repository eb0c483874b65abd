"""Turns adapter= into paths and strengths. Each path must stand alone, to be anchored or handed to fsspec."""

import contextlib
import math
import numbers
import os
import re
from collections.abc import Mapping
from typing import Any

from qfs._options import is_path
from qfs.errors import MisuseError
from qfs.remote import Storage, is_url

_WITH_STRENGTH = re.compile(r"(.+)@([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)", re.DOTALL)
# A URL that has a query or a file's ending is complete, so what follows is a strength.
# A server may even ignore the end of a query, and so seem to have the whole URL.
_COMPLETE_URL = re.compile(r"\?|\.(safetensors|gguf|bin|json|zst)$")


def split(text: str, storage_options: Mapping[str, Any] | None) -> tuple[str, float]:
    """Splits PATH@STRENGTH, unless the whole text names something, as hf://ORG/NAME@1.0 may."""
    found = _WITH_STRENGTH.fullmatch(text)
    if not found or not math.isfinite(float(found[2])) or is_path(text):
        return text, 1.0
    if is_url(text) and not _COMPLETE_URL.search(found[1]):
        with contextlib.closing(Storage(storage_options)) as storage:
            if storage.has(text):
                return text, 1.0
    return found[1], float(found[2])


def joined(path: str, strength: float) -> str:
    """Gives the text that the library splits into just these two."""
    if strength == 1 and (is_path(path) or not _WITH_STRENGTH.fullmatch(path)):
        return path
    text = f"{path}@{strength!r}"
    if is_path(text):
        raise MisuseError(f"option adapter: {path} at strength {strength} cannot be told from {text}, which exists")
    return text


def _is_pair(value: Any) -> bool:
    is_two = isinstance(value, list | tuple) and len(value) == 2
    return is_two and isinstance(value[1], numbers.Real) and not isinstance(value[1], bool)


def _as_pair(item: Any, storage_options: Mapping[str, Any] | None) -> tuple[str, float]:
    path = item[0] if _is_pair(item) else item
    if not isinstance(path, str | bytes | os.PathLike):
        raise MisuseError(f"option adapter has a {type(path).__name__}; expected a path, or (path, strength)")
    if not _is_pair(item):
        return split(os.fsdecode(path), storage_options)
    if not math.isfinite(item[1]):
        raise MisuseError(f"option adapter has the strength {item[1]}; expected a finite number")
    return os.fsdecode(path), float(item[1])


def with_adapter_pairs(options: Mapping[str, Any]) -> dict[str, Any]:
    """Gives the options, with "adapter" as a list of (path, strength)."""
    given = options.get("adapter")
    if given is None:
        return dict(options)
    items = given if isinstance(given, list | tuple) and not _is_pair(given) else [given]
    return {**options, "adapter": [_as_pair(item, options.get("storage_options")) for item in items]}
