"""Watching the steps by which the command changes a folder, and stopping it at one."""

import contextlib
import os
import subprocess

from support.mounting import BUILD, QFS, run_qfs


def environment(**more):
    return os.environ | {"LD_PRELOAD": str(BUILD / "tests/library/libfile-steps.so"), **more}


def steps_of(*arguments):
    """Each is (kind, path, new path)."""
    return [tuple(line.split("\t")) for line in run_qfs(*arguments, env=environment()).stderr.splitlines()]


@contextlib.contextmanager
def stopped_before(step, *arguments):
    """The command, stopped before the step of that index. It is killed unless it has ended."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([QFS, *arguments], env=environment(STOP_BEFORE_STEP=str(step + 1)), **quiet) as process:
        try:
            event = os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            assert event.si_code == os.CLD_STOPPED
            yield process
        finally:
            process.kill()
