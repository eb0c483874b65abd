"""A progress bar with an estimate of the time that is left."""

from __future__ import annotations

import sys
import time

_BAR_WIDTH = 30
_SECONDS_BEFORE_ESTIMATE = 2


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


class Bar:
    """The bar is drawn on standard error, if that is a terminal or a notebook."""

    def __init__(self, is_wanted: bool) -> None:
        self._is_wanted = is_wanted
        self._is_shown = is_wanted and bool(sys.stderr) and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self._line = ""
        self._stage: str | None = None
        self._stage_start = 0.0

    def say(self, line: str) -> None:
        """Prints a line, which unlike the bar also goes to a file or a pipe."""
        if self._is_wanted:
            print(f"qfs: {line}", file=sys.stderr)

    def draw(self, stage: str | None, done: float, total: float) -> None:
        if not self._is_shown or not stage or not total:
            return
        if stage != self._stage:
            self._stage = stage
            self._stage_start = time.monotonic()
        fraction = min(done / total, 1)
        elapsed = time.monotonic() - self._stage_start
        filled = "#" * int(fraction * _BAR_WIDTH)
        line = f"{stage} [{filled:{_BAR_WIDTH}}] {fraction:4.0%}"
        if fraction and elapsed >= _SECONDS_BEFORE_ESTIMATE:
            line += f", {_duration(elapsed / fraction - elapsed)} left"
        self._line = line.ljust(len(self._line))
        print(f"\r{self._line}", end="", file=sys.stderr, flush=True)

    def erase(self) -> None:
        if self._line:
            print(f"\r{' ' * len(self._line)}\r", end="", file=sys.stderr, flush=True)
