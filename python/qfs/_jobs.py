"""Export, diff and verify, in this process."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from qfs._model import Model
from qfs._native import Job
from qfs._opened import Opened
from qfs._options import Options, Source
from qfs._plans import Globs, Plan, diff_plan, export_plan, planned
from qfs._waiting import interruptibly

_BAR_WIDTH = 30


class _Bar:
    """On standard error, if that is a terminal or a notebook."""

    def __init__(self, is_wanted: bool) -> None:
        self._is_shown = is_wanted and bool(sys.stderr) and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self._line = ""

    def draw(self, stage: str | None, done: int, total: int) -> None:
        if self._is_shown and stage and total:
            fraction = min(done / total, 1)
            line = f"{stage} [{'#' * int(fraction * _BAR_WIDTH):{_BAR_WIDTH}}] {fraction:4.0%}"
            self._line = line.ljust(len(self._line))
            print(f"\r{self._line}", end="", file=sys.stderr, flush=True)

    def erase(self) -> None:
        if self._line:
            print(f"\r{' ' * len(self._line)}\r", end="", file=sys.stderr, flush=True)


def _wait_for(job: Job, models: Sequence[Opened], bar: _Bar) -> str:
    def stop() -> None:
        job.cancel()
        for model in models:
            if model.storage:
                model.storage.interrupt()

    try:
        return interruptibly(job.run, stop, tick=lambda: bar.draw(*job.progress()))
    finally:
        bar.erase()


def _run(plan: Plan, sources: Sequence[Source | Model], options: Options, shows_progress: bool) -> dict[str, Any]:
    with planned(plan, sources, options) as (models, job):
        report: dict[str, Any] = json.loads(_wait_for(job, models, _Bar(shows_progress)))
        return report


def export(
    source: Source | Model,
    folder: Source,
    dtype: Any = None,
    *,
    names: str | None = None,
    only: Globs = None,
    single_file: bool = False,
    target_options: Mapping[str, Any] | None = None,
    progress: bool = True,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Writes what `qfs export` does, and gives the count of files, their bytes and the dtype. Run it again to resume.

    `folder` may be a URL. That takes `target_options`, or else `storage_options`."""
    plan = export_plan(folder, dtype, names, only, single_file, target_options, options)
    return _run(plan, [source], options, progress)


def diff(
    a: Source | Model,
    b: Source | Model,
    *others: Source | Model,
    only: Globs = None,
    sort: str | None = None,
    by: str | None = None,
    html: Source | None = None,
    progress: bool = True,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """What `qfs diff --json` gives. Pass open models to give each its own options."""
    return _run(diff_plan(only, sort, by, html), [a, b, *others], options, progress)


def verify(source: Source | Model, *, progress: bool = True, **options: Unpack[Options]) -> dict[str, Any]:
    """What `qfs verify --json` gives. A checksum that does not match raises DamagedError."""
    return _run(Plan("verify"), [source], options, progress)
