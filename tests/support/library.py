"""Models that are opened through the C library, which is much quicker than a mount.

The calls run in tests/library/worker.c. A worker serves one test after another, so it does not see a test's environment
variables or working directory.
"""

import contextlib
import functools
import json
import os
import select
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from support.messages import assert_says
from support.mounting import BUILD, RAW_DTYPES, Manifested

QFS_DTYPES = {"fp32": 1, "fp16": 2, "bf16": 3}  # as in qfs.h
CONTEXT_OPTIONS = ("cache_size=", "threads=")
PATIENCE_SECONDS = 120


class LibraryError(Exception):
    """A call has failed, with this message."""


class Worker:
    def __init__(self):
        # Its sanitizers report on standard error, so that the report is part of the test's failure.
        names = [f"{tool}_OPTIONS" for tool in ("ASAN", "UBSAN", "TSAN")]
        environment = os.environ | {name: os.environ.get(name, "") + ":log_path=stderr" for name in names}
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        self.process = subprocess.Popen([BUILD / "tests/library/library-worker"], env=environment, **pipes)

    def call(self, command, first="", second="", third=""):
        self.process.stdin.write(b"".join(os.fsencode(str(field)) + b"\0" for field in (command, first, second, third)))
        self.process.stdin.flush()
        answering, _, _ = select.select([self.process.stdout, self.process.stderr], [], [], PATIENCE_SECONDS)
        if not answering:
            self.process.kill()
        header = self.process.stdout.readline() if answering == [self.process.stdout] else b""
        if not header:
            status, report = self.end()
            what = f"ended with status {status}" if answering else "did not answer"
            raise AssertionError(f"the library {what} in `{command} {first}`\n{report}")
        outcome, size = header.split()
        reply = self.process.stdout.read(int(size))
        if outcome == b"error":
            raise LibraryError(reply.decode())
        return reply

    def end(self):
        """Gives its exit status and what it has printed."""
        _, report = self.process.communicate(timeout=PATIENCE_SECONDS)
        return self.process.returncode, report.decode(errors="replace")

    @property
    def has_ended(self):
        return self.process.returncode is not None


idle_workers = []


def end_workers():
    """Under AddressSanitizer, this is when leaks show."""
    ends = [worker.end() for worker in idle_workers]
    idle_workers.clear()
    for status, report in ends:
        assert status == 0 and not report, f"the library ended with status {status}\n{report}"


class Model(Manifested):
    def __init__(self, worker, cleanup):
        self.worker = worker
        self.cleanup = cleanup

    @functools.cached_property
    def manifest(self):
        return json.loads(self.worker.call("manifest"))

    @functools.cached_property
    def places(self):
        """A name can hold bytes that the manifest escapes, so the worker is told a tensor's place."""
        return {name: place for place, name in enumerate(self.manifest["tensors"])}

    def tensor(self, name, view="fp32"):
        """A float tensor; bf16 comes as its raw 16 bits. A failed read raises LibraryError."""
        data = self.worker.call("tensor", self.places[name], QFS_DTYPES[view])
        return np.frombuffer(data, RAW_DTYPES[view]).reshape(self.manifest["tensors"][name]["shape"])

    def integers(self, name):
        entry = self.manifest["tensors"][name]
        return np.frombuffer(self.worker.call("tensor", self.places[name]), entry["dtype"]).reshape(entry["shape"])

    def checkpoint(self, view="fp32"):
        """A folder with a copy of the checkpoint's files, which lasts while the model is open."""
        folder = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="qfs-")))
        data, at = self.worker.call("checkpoint", QFS_DTYPES[view]), 0
        while at < len(data):
            start = data.index(b"\0", at) + 1
            size, _, name = data[at : start - 1].partition(b" ")
            at = start + int(size)
            path = folder / os.fsdecode(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data[start:at])
        return folder


@contextlib.contextmanager
def opened(source, *options):
    """Takes what mounted() takes, but a source with several variants needs one to be chosen."""
    of_context = [option for option in options if option.startswith(CONTEXT_OPTIONS)]
    of_model = [option for option in options if option not in of_context]
    worker = idle_workers.pop() if idle_workers else Worker()
    try:
        worker.call("open", source, ",".join(of_model), ",".join(of_context))
        with contextlib.ExitStack() as cleanup:
            yield Model(worker, cleanup)
    finally:
        if not worker.has_ended:
            worker.call("close")
            idle_workers.append(worker)


def refusal(source, *options):
    """Requires that it does not open, with one line of explanation. Returns the line."""
    try:
        with opened(source, *options):
            raise AssertionError(f"{source} was not refused")
    except LibraryError as error:
        (line,) = str(error).splitlines()
        return line


def assert_refused(source, *words, options=()):
    assert_says(refusal(source, *options), *words, source=source)
