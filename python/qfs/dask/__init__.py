"""Whole-model jobs on the current `dask.distributed` client, with a task for each of a job's parts. No weights pass
through the scheduler: each worker reopens the models from a shared folder or a URL."""

from __future__ import annotations

import json
import threading
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from qfs._model import Model
from qfs._native import Job
from qfs._opened import Opened, Reference, reopened
from qfs._options import Options, Source
from qfs._plans import Globs, Plan, diff_plan, export_plan, patiently, planned
from qfs.errors import MisuseError

__all__ = ["diff", "export", "verify"]

_RETRIES = 2


class _Task:
    """This is a plain class, since dask would search a list, a tuple or a dataclass for tasks of its own, and would log
    an argument's secrets."""

    def __init__(self, run: str, plan: Plan, references: Sequence[Reference], part: int) -> None:
        self.run = run  # the same for all the tasks of one call
        self.plan = plan
        self.references = references
        self.part = part


_planning = threading.Lock()
_latest: dict[str, tuple[list[Opened], Job]] = {}


def _planned(task: _Task) -> tuple[list[Opened], Job]:
    """A worker keeps its latest plan, since making one takes as long as the model has tensors."""
    with _planning:
        if task.run not in _latest:
            _latest.clear()
            models = [reopened(reference) for reference in task.references]
            with patiently(models):
                _latest[task.run] = models, task.plan.job(models)
        return _latest[task.run]


def _run_part(task: _Task) -> str:
    models, job = _planned(task)
    with patiently(models):
        return job.run_part(task.part)


def _current_client() -> Any:
    import distributed

    try:
        return distributed.get_client()
    except ValueError:
        raise MisuseError("there is no dask client; make one first, as with distributed.Client()") from None


def _run_tasks(client: Any, tasks: list[_Task], run: str, shows_progress: bool) -> list[str]:
    """A failure or an interrupt cancels the rest."""
    import distributed

    futures = client.map(_run_part, tasks, key=run, pure=False, retries=_RETRIES)
    try:
        if shows_progress and futures:
            distributed.progress(futures, notebook=False)
            print()
        return list(client.gather(futures))
    finally:
        client.cancel(futures)


def _run(plan: Plan, sources: Sequence[Source | Model], options: Options, shows_progress: bool) -> dict[str, Any]:
    with planned(plan, sources, options) as (models, job):
        client = _current_client()
        job.begin()
        references = [model.reference for model in models]
        run = f"qfs-{plan.kind}-{uuid.uuid4().hex}"
        tasks = [_Task(run, plan, references, part) for part, is_done in enumerate(job.parts_done()) if not is_done]
        for task, result in zip(tasks, _run_tasks(client, tasks, run, shows_progress), strict=True):
            job.add_result(task.part, result)
        report: dict[str, Any] = json.loads(job.run())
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
    """Runs `qfs.export` with a task for each shard. `folder` is one that the workers share, or a URL."""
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
    """Runs `qfs.diff` with a task for each run of tensors."""
    return _run(diff_plan(only, sort, by, html), [a, b, *others], options, progress)


def verify(source: Source | Model, *, progress: bool = True, **options: Unpack[Options]) -> dict[str, Any]:
    """Runs `qfs.verify` with a task for each file with checksums and each run of tensors."""
    return _run(Plan("verify"), [source], options, progress)
