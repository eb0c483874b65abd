"""Real mounts of the programs in $QFS_BUILD, which defaults to build/."""

import contextlib
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from support.messages import assert_says

REPOSITORY = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("QFS_BUILD", REPOSITORY / "build")).resolve()
SHARED = Path(os.environ.get("QFS_SHARED", REPOSITORY.parent / "shared"))
MOUNT_QFS = BUILD / "mount.qfs"
QFS = BUILD / "qfs"
IS_SANITIZED = MOUNT_QFS.exists() and any(name in MOUNT_QFS.read_bytes() for name in (b"__asan_init", b"__tsan_init"))
RAW_DTYPES = {"fp16": "<f2", "fp32": "<f4", "bf16": "<u2"}


class Manifested:
    """What a mount and a model of the library both tell from their `manifest`."""

    @property
    def warning_codes(self):
        return [warning["code"] for warning in self.manifest["warnings"]]

    def warning(self, code):
        """The message of the only warning with that code."""
        (message,) = (warning["message"] for warning in self.manifest["warnings"] if warning["code"] == code)
        return message


class Mount(Manifested):
    """A mounted tree: the top, or one variant of it."""

    def __init__(self, root, stderr=""):
        self.root = Path(root)
        self.stderr = stderr

    def __truediv__(self, path):
        return self.root / path

    @property
    def manifest(self):
        return json.loads((self.root / "manifest.json").read_bytes())

    @property
    def stats(self):
        return json.loads((self.root / "stats.json").read_bytes())

    @property
    def last_error(self):
        return self.stats["errors"][-1]

    def variant(self, name):
        return Mount(self.root / "variants" / name)

    def tensor(self, name, view="fp32"):
        """A copy of a float tensor; bf16 comes as its raw 16 bits. A failed read raises OSError."""
        entry = self.manifest["tensors"][name]
        data = (self.root / view / entry["path"]).read_bytes()
        return np.frombuffer(data, RAW_DTYPES[view]).reshape(entry["shape"])

    def integers(self, name):
        entry = self.manifest["tensors"][name]
        return np.frombuffer((self.root / "int" / entry["path"]).read_bytes(), entry["dtype"]).reshape(entry["shape"])


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def memory_of(pid, field="VmHWM"):
    """Bytes; by default the most that the process has had resident."""
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) * 1024


def wait_until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.005)


def run_qfs(*arguments, status=0, text=True, **popen):
    result = subprocess.run([QFS, *arguments], capture_output=True, text=text, timeout=120, **popen)
    assert result.returncode == status, (result.returncode, result.stderr)
    return result


def run_mount(source, point, *options, flags=(), program=None, **popen):
    command = [program or MOUNT_QFS, source, point, *flags] + (["-o", ",".join(options)] if options else [])
    return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120, **popen)


def mount_table(path):
    """Its lines. Another program's mount may have a name that is not UTF-8."""
    return Path(path).read_text(errors="surrogateescape").splitlines()


def is_mounted(point):
    """Asks the mount table, because a stale mount fails stat()."""
    escaped = str(point).replace("\\", "\\134").replace(" ", "\\040")
    return any(line.split(" ")[4] == escaped for line in mount_table("/proc/self/mountinfo"))


def unmount(point):
    if is_mounted(point):
        subprocess.run(["fusermount3", "-uz", point], check=True)


@contextlib.contextmanager
def mountpoint():
    point = Path(tempfile.mkdtemp(prefix="qfs-"))
    try:
        yield point
    finally:
        unmount(point)
        point.rmdir()


@contextlib.contextmanager
def peer_filesystem(program, *arguments):
    """Mounts one of the small daemons in tests/bench."""
    with mountpoint() as point:
        subprocess.run([BUILD / "tests" / program, point, *arguments], check=True)
        point.stat()
        yield point


@contextlib.contextmanager
def mounted(source, *options, **popen):
    """Mounts for the length of the block, and requires that the daemon outlives it."""
    with mountpoint() as point:
        result = run_mount(source, point, *options, **popen)
        assert result.returncode == 0, result.stderr
        mount = Mount(point, result.stderr)
        mount.pid = mount.stats["pid"]
        yield mount
        assert is_running(mount.pid), "the daemon died"


@contextlib.contextmanager
def in_foreground(source, *options, program=None, **popen):
    """A mount whose daemon is a child, in `.process`, for tests of how it ends."""
    with mountpoint() as point:
        command = [program or MOUNT_QFS, source, point, "--foreground"] + (["-o", ",".join(options)] if options else [])
        with subprocess.Popen(command, **popen) as process:
            try:
                wait_until(lambda: is_mounted(point) or process.poll() is not None, "it is mounted")
                assert process.poll() is None
                mount = Mount(point)
                mount.process, mount.pid = process, process.pid
                yield mount
            finally:
                process.terminate()
                process.wait(60)


def refusal(source, *options, **popen):
    """Requires exit status 32, one line of explanation and no mount. Returns the line."""
    with mountpoint() as point:
        result = run_mount(source, point, *options, **popen)
        assert result.returncode == 32, (result.returncode, result.stderr)
        assert not is_mounted(point)
    assert len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr


def assert_refused(source, *words, options=()):
    assert_says(refusal(source, *options), *words, source=source)
