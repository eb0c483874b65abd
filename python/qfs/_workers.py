"""What dask's workers share: a model that they reopen by reference, and keep for the tasks that follow."""

from __future__ import annotations

import contextlib
import functools
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from qfs._model import Model, open
from qfs._opened import Opened, Reference
from qfs._options import Options, Source
from qfs._tensor import Tensor
from qfs.errors import MisuseError, ModelWarning

Task = TypeVar("Task")
Result = TypeVar("Result")
_RETRIES = 2
_HARMLESS_BESIDE_A_MODEL = ("cache_size", "threads", "simd", "follow_links", "storage_options")
_opening = threading.Lock()


@functools.lru_cache(2)  # a diff has two
def _kept(reference: Reference) -> Opened:
    opened = Opened(reference)
    # The client has shown them.
    with warnings.catch_warnings(action="ignore", category=ModelWarning):
        assert opened.handle
    return opened


def reopened(reference: Reference) -> Opened:
    with _opening:
        return _kept(reference)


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


class _Rows:
    """A tensor in one dtype, as dask.array wants it."""

    def __init__(self, tensor: Tensor, dtype: str) -> None:
        self.shape, self.ndim, self.dtype = tensor.shape, tensor.ndim, np.dtype(dtype)
        self._place = tensor._opened.reference, tensor._names, tensor.name

    def __getitem__(self, key: Any) -> Any:
        reference, names, name = self._place
        return np.asarray(Tensor(reopened(reference), names, name)._slicer(self.dtype.name)[key]).view(self.dtype)


def to_dask(tensor: Tensor, dtype: str, chunks: int | str) -> Any:
    import dask.array
    import dask.base

    if dtype == "bfloat16" and dtype not in np.sctypeDict:
        raise MisuseError("numpy has no bfloat16: import ml_dtypes, or use float32")
    rows = _Rows(tensor, dtype)
    reference, names, name = rows._place
    return dask.array.from_array(
        rows,
        chunks=(chunks, *[-1] * tensor.ndim)[: tensor.ndim] if tensor.size else -1,
        name="qfs-" + dask.base.tokenize(reference.origin, int(names), name, dtype, chunks),
        meta=np.empty((0,) * tensor.ndim, dtype),
        inline_array=True,
    )
