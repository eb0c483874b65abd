"""Running tasks on the current client."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from qfs._model import Model, open
from qfs._options import Options, Source
from qfs.errors import MisuseError

Task = TypeVar("Task")
Result = TypeVar("Result")
_RETRIES = 2
_HARMLESS_BESIDE_A_MODEL = ("cache_size", "threads", "simd", "follow_links", "storage_options")


@contextlib.contextmanager
def opened_here(source: Source | Model, options: Options) -> Iterator[Model]:
    if not isinstance(source, Model):
        with open(source, **options) as model:
            yield model
        return
    for name, value in options.items():
        if value is not None and name not in _HARMLESS_BESIDE_A_MODEL:
            raise MisuseError(f"{name}= cannot change a model that is open already; pass it to qfs.open()")
    yield source


class _Call:
    """dask would search a list or a tuple for tasks of its own, and would log an argument's secrets."""

    def __init__(self, work: Callable[[Any], Any], task: object) -> None:
        self.work, self.task = work, task


def _run(call: _Call) -> Any:
    return call.work(call.task)


def run_tasks(work: Callable[[Task], Result], tasks: Sequence[Task], name: str, shows_progress: bool) -> list[Result]:
    """On the current client. A failure or an interrupt cancels the rest."""
    import distributed

    try:
        client = distributed.get_client()
    except ValueError:
        raise MisuseError("there is no dask client; make one first, as with distributed.Client()") from None
    futures = client.map(
        _run, [_Call(work, task) for task in tasks], key=f"{name}-{uuid.uuid4().hex}", pure=False, retries=_RETRIES
    )
    try:
        if shows_progress and futures:
            distributed.progress(futures, notebook=False)
            print()
        return list(client.gather(futures))
    finally:
        client.cancel(futures)
