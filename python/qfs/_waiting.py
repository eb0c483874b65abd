"""Calls into the library that may wait for long, and that Ctrl-C must end."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")

_TICK_SECONDS = 0.1


def interruptibly(call: Callable[[], T], stop: Callable[[], None], tick: Callable[[], None] | None = None) -> T:
    """Runs `call` on a thread of its own, since Python handles a signal only while the main thread is in Python.

    After an exception such as KeyboardInterrupt, it repeats `stop` until the call has ended. Once is not enough: one of
    the call's threads may be just about to wait. `tick` runs now and then meanwhile."""
    outcome: Future[T] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(call())
            except BaseException as error:
                outcome.set_exception(error)

    try:
        threading.Thread(target=run, name="qfs-call").start()
        while not wait([outcome], _TICK_SECONDS).done:
            if tick:
                tick()
    except BaseException:
        while not outcome.cancel() and not outcome.done():
            stop()
            wait([outcome], _TICK_SECONDS)
        raise
    return outcome.result()
