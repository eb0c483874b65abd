"""What a score shares with a diff: the HTML report, the candidates' labels and the groups of tensors."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from qfs import _native
from qfs._options import Source
from qfs._plans import local_path


def check_path(path: Source) -> None:
    """Raises if the file could not be written, or exists and is no earlier report."""
    _native.check_html_path(os.fsencode(local_path(path)))


def write_score(result: Mapping[str, Any], path: Source) -> None:
    """`result` is as qfs.h describes for qfs_write_score_html(). A missing or infinite figure raises MisuseError."""
    _native.write_score_html(json.dumps(result), os.fsencode(local_path(path)))


def group_of(name: str, by: str) -> str:
    """Gives the layer or the role of a tensor, as `qfs diff --by` has it."""
    return _native.group(name, by).decode()


def labels_of(sources: Sequence[str]) -> list[str]:
    """Gives each candidate a short name that no other has. Leave the original out."""
    return [os.fsdecode(label) for label in _native.labels(*map(os.fsencode, sources))]
