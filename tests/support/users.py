"""Running part of a test without root."""

import os
import pwd
import shutil
import tempfile
from pathlib import Path

import pytest

from support import mounting
from support.forking import assert_passes_in_forked_child

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def become_nobody():
    nobody = pwd.getpwnam("nobody")
    os.setgroups([])
    os.setgid(nobody.pw_gid)
    os.setuid(nobody.pw_uid)


def as_ordinary_user(body, folder):
    """Calls `body(copy of the folder)` in a child process. Root becomes nobody, and gets its own copy of mount.qfs."""
    if os.geteuid() == 0 and Path("/dev/fuse").stat().st_mode & 0o666 != 0o666:
        pytest.skip("/dev/fuse lacks its usual mode, 0666")

    def run():
        mounting.MOUNT_QFS = program
        if os.geteuid() == 0:
            become_nobody()
        for tool in ("ASAN", "UBSAN", "TSAN"):
            os.environ.pop(f"{tool}_OPTIONS")
        body(copy)

    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o755)
        program, copy = shutil.copy(mounting.MOUNT_QFS, home), Path(shutil.copytree(folder, Path(home) / "files"))
        copy.chmod(0o755)
        assert_passes_in_forked_child(run)
