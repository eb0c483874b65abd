"""Export, diff and verify, in this process."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from qfs._model import Model
from qfs._native import Job
from qfs._opened import Opened
from qfs._options import Options, Source
from qfs._plans import Globs, Plan, diff_plan, export_plan, planned
from qfs._progress import Bar
from qfs._waiting import interruptibly


def _wait_for(job: Job, models: Sequence[Opened], bar: Bar) -> str:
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
        report: dict[str, Any] = json.loads(_wait_for(job, models, Bar(shows_progress)))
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

    With a dtype, `names="stored", single_file=True` gives the bytes of the mount's `single/`.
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
    """Gives what `qfs diff --json` prints. Pass open models to give each its own options."""
    return _run(diff_plan(only, sort, by, html), [a, b, *others], options, progress)


def verify(source: Source | Model, *, progress: bool = True, **options: Unpack[Options]) -> dict[str, Any]:
    """Gives what `qfs verify --json` prints. A checksum that does not match raises DamagedError."""
    return _run(Plan("verify"), [source], options, progress)
