"""Running a program on a terminal."""

import contextlib
import os
import pty
import subprocess


def on_terminal(command, stop_at=None):
    """What it prints on either stream. It is terminated once it has printed `stop_at`."""
    ours, theirs = pty.openpty()
    output = b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):  # EIO is the end
            while piece := os.read(ours, 65536):
                output += piece
                if stop_at and stop_at.encode() in output:
                    process.terminate()
    os.close(ours)
    return output.decode()
