"""Requests on threads of their own, the waiting for them, and the one policy for retries.

A thread makes one attempt, and whoever needs the result decides whether to ask again. So read-ahead never adds to the
load of a failing server, and no retry outlives its reader."""

from __future__ import annotations

import collections
import contextlib
import errno
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, InvalidStateError
from typing import Any, Generic, TypeVar

from qfs.errors import Error
from qfs.remote._backends import Backend
from qfs.remote._failures import Failure, failure_of

T = TypeVar("T")

REQUESTS_IN_FLIGHT = 32
# How long after its first failure a read still asks again.
_BRIEF_SECONDS, _PATIENT_SECONDS = 1, 600
_LONGEST_PAUSE = 10


class Request(Generic[T]):
    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._outcome: Future[T | Failure] = Future()

    def run(self) -> None:
        try:
            outcome: T | Failure = self._work()
        except Exception as error:
            outcome = failure_of(error)
        with contextlib.suppress(InvalidStateError):  # It was cancelled meanwhile.
            self._outcome.set_result(outcome)

    def cancel(self) -> None:
        self._outcome.cancel()

    def has_failed(self) -> bool:
        return self._outcome.done() and (self._outcome.cancelled() or isinstance(self._outcome.result(), Failure))

    def result(self) -> T:
        outcome = self._outcome.result()
        if isinstance(outcome, Failure):
            raise outcome.copy()
        return outcome


class Requests:
    """One process's. Its threads are daemons that end with their work, so they never hold up the program's end."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self._lock = threading.RLock()  # A signal handler may call interrupt().
        self._queued: collections.deque[Request[Any]] = collections.deque()
        self._running: set[Request[Any]] = set()
        self._patient_jobs = 0
        self._interruption: Future[None] = Future()  # interrupt() cancels it, which wakes the readers that pause

    def submit(self, work: Callable[[], T]) -> Request[T]:
        request = Request(work)
        with self._lock:
            if len(self._running) >= REQUESTS_IN_FLIGHT:
                self._queued.append(request)
                return request
            threading.Thread(target=self._serve, args=(request,), name="qfs-fetch", daemon=True).start()
            self._running.add(request)
        return request

    def _serve(self, request: Request[Any]) -> None:
        while True:
            request.run()
            with self._lock:
                self._running.discard(request)
                if not self._queued or len(self._running) >= REQUESTS_IN_FLIGHT:
                    return
                request = self._queued.popleft()
                self._running.add(request)

    def cancel(self) -> None:
        """Gives up every request. A reader that still waits for one asks again."""
        with self._lock:
            requests = [*self._queued, *self._running]
            self._queued.clear()
            self._running.clear()
        for request in requests:
            request.cancel()

    def interrupt(self) -> None:
        with self._lock:
            interruption, self._interruption = self._interruption, Future()
        interruption.cancel()
        self.cancel()

    @contextlib.contextmanager
    def patiently(self) -> Iterator[None]:
        with self._lock:
            self._patient_jobs += 1
        try:
            yield
        finally:
            with self._lock:
                self._patient_jobs -= 1

    def _patience(self, backend: Backend, failure: Failure, is_needed: bool) -> float:
        """For how many seconds to go on asking."""
        if not failure.is_transient:
            return 0
        # A server that has never answered is more likely misspelled than away.
        if self._patient_jobs and is_needed and (backend.has_answered or failure.status):
            return _PATIENT_SECONDS
        # A timeout has already taken more than a brief wait.
        return 0 if failure.number == errno.ETIMEDOUT and not failure.status else _BRIEF_SECONDS

    def retry(self, backend: Backend, attempt: Callable[[], T], is_needed: bool = True) -> T:
        """Repeats the attempt while its failure may pass. What is not needed gets no patience."""
        interruption, first_failure = self._interruption, None
        while True:
            try:
                return attempt()
            except Error:
                raise
            except Exception as error:
                failure = failure_of(error)
            if interruption.cancelled():
                raise Failure.of_errno(errno.EINTR)
            first_failure = first_failure or time.monotonic()
            waited = time.monotonic() - first_failure
            # The pauses grow with the outage, so a read goes on soon after a short one.
            pause = max(0.1 + min(waited / 2, _LONGEST_PAUSE), failure.retry_after)
            if waited + pause > self._patience(backend, failure, is_needed):
                raise failure.copy()
            try:
                interruption.result(timeout=pause)
            except CancelledError:
                raise Failure.of_errno(errno.EINTR) from None
            except TimeoutError:
                continue
