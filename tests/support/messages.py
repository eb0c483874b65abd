"""Checks on what a message says."""

import re
from pathlib import Path


def assert_says(message, *words, source=None):
    """Each of the words is there whole, so "is 3" does not pass for "is 32".

    The folders that lead to `source` do not count: they are in nearly every message, whatever went wrong.
    """
    assert words
    if source is not None and Path(source).is_absolute():
        folder = Path(source) if Path(source).is_dir() else Path(source).parent
        message = message.replace(str(folder), "").replace(f"{folder.parent}/", "/")
    for word in words:
        start = "(?<![A-Za-z0-9])" if word[0].isalnum() else ""
        end = "(?![A-Za-z0-9])" if word[-1].isalnum() else ""
        is_there = re.search(start + re.escape(word) + end, message)
        assert is_there, f"{word!r} is not in {message!r}"
