"""Requests that can be interrupted, and the one policy for retries.

The policy is here, and not in the library, because only a client's exception tells whether a failure may pass."""

from __future__ import annotations

import contextlib
import errno
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from typing import Any, TypeAlias, TypeVar

from qfs.errors import Error
from qfs.remote._backends import Backend
from qfs.remote._failures import Failure, failure_of

T = TypeVar("T")
Attempt: TypeAlias = "Future[T | Failure | Error]"

# A read goes on asking for one of these times after its first failure.
_BRIEF_SECONDS = 1
_PATIENT_SECONDS = 600
_LONGEST_PAUSE = 10


def _settle(attempt: Attempt[T], work: Callable[[], T]) -> None:
    try:
        attempt.set_result(work())
    except Error as error:
        attempt.set_result(error)
    except Exception as error:
        attempt.set_result(failure_of(error))


def start(work: Callable[[], T]) -> Attempt[T]:
    """Runs it on a daemon thread, which can be left behind, since most clients cannot be interrupted."""
    attempt: Attempt[T] = Future()
    threading.Thread(target=_settle, args=(attempt, work), name="qfs-request", daemon=True).start()
    return attempt


def attempt_here(work: Callable[[], T]) -> Attempt[T]:
    attempt: Attempt[T] = Future()
    _settle(attempt, work)
    return attempt


class Requests:
    """Each process has its own, since a fork can leave a future's lock held."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self._patient_jobs: list[None] = []  # A list counts without a lock.
        self._interruption: Future[None] = Future()

    def interrupt(self) -> None:
        interruption = self._interruption
        self._interruption = Future()
        with contextlib.suppress(InvalidStateError):  # Another thread was first.
            interruption.set_result(None)

    @contextlib.contextmanager
    def patiently(self) -> Iterator[None]:
        self._patient_jobs.append(None)
        try:
            yield
        finally:
            self._patient_jobs.pop()

    def _patience(self, backend: Backend, failure: Failure, is_needed: bool) -> float:
        """Gives the number of seconds for which to go on asking."""
        if not failure.is_transient:
            return 0
        # A server that has never answered is more likely misspelled than away.
        if self._patient_jobs and is_needed and (backend.has_answered or failure.status):
            return _PATIENT_SECONDS
        # A timeout has already taken more than a brief wait.
        if failure.number == errno.ETIMEDOUT and not failure.status:
            return 0
        return _BRIEF_SECONDS

    def run(
        self, backend: Backend, work: Callable[[], T], is_needed: bool = True, started: Attempt[T] | None = None
    ) -> T:
        """Repeats the work while its failure may pass. What is not needed gets no patience.

        `started` is its first attempt, if that was made ahead of time."""
        interruption = self._interruption
        attempt = started or start(work)
        first_failure = None
        while True:
            either: list[Future[Any]] = [attempt, interruption]
            wait(either, return_when=FIRST_COMPLETED)
            if interruption.done():
                raise Failure.of_errno(errno.EINTR)
            outcome = attempt.result()
            if isinstance(outcome, Error):
                raise outcome
            if not isinstance(outcome, Failure):
                return outcome

            first_failure = first_failure or time.monotonic()
            waited = time.monotonic() - first_failure
            # The pauses grow with the outage, so a read goes on soon after a short one.
            pause = max(0.1 + min(waited / 2, _LONGEST_PAUSE), outcome.retry_after)
            if waited + pause > self._patience(backend, outcome, is_needed):
                raise outcome.copy()
            if wait([interruption], timeout=pause).done:
                raise Failure.of_errno(errno.EINTR)
            attempt = start(work)
