"""The qfs command. It is a program in the package's folder, and runs in this process only to read URLs, or to score."""

import contextlib
import os
import re
import signal
import sys
from pathlib import Path
from typing import NoReturn

from qfs._adapters import joined, split
from qfs._native import run_command
from qfs.errors import Error
from qfs.remote import Storage, is_url
from qfs.scoring._command import main as score_command

_IN_OPTIONS = re.compile(r"((?:^|^-o|,)(?:base|adapter|mmproj)=)([\w+.:-]+://[^,]*)")


def _run_with(storage: Storage, words: list[str]) -> int:
    def shown_option(found: re.Match[str]) -> str:
        if found[1].endswith("adapter="):
            url, strength = split(found[2], None)
            value = joined(storage.add(url).shown, strength)
        else:
            value = storage.add(found[2]).shown
        return found[1] + value.replace(",", r"\,")

    def shown(word: str) -> str:
        if is_url(word):
            return storage.add(word).shown
        return _IN_OPTIONS.sub(shown_option, word)

    try:
        arguments = tuple(os.fsencode(shown(word)) for word in ["qfs", *words])
    except Error as error:
        print(f"qfs: {getattr(error, 'strerror', error)}", file=sys.stderr)
        return 1
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    status = run_command(arguments, storage)
    for _, message in storage.warnings:
        print(f"qfs: warning: {message}", file=sys.stderr)
    return status


def _run_here(words: list[str]) -> int:
    reads_whole_model = any(word in ("export", "diff", "verify", "--hash") for word in words)
    storage = Storage(None)
    patience = storage.patiently() if reads_whole_model else contextlib.nullcontext()
    with contextlib.closing(storage), patience:
        return _run_with(storage, words)


def main() -> NoReturn:
    words = sys.argv[1:]
    if words[:1] == ["score"]:
        sys.exit(score_command(words[1:]))
    if any(is_url(word) or _IN_OPTIONS.search(word) for word in words):
        sys.exit(_run_here(words))
    # Python ignores these, and the program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).with_name("qfs"), ["qfs", *words])


if __name__ == "__main__":
    main()
