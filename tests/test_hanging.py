"""A source that hangs holds up only its own readers, and traps nobody. The source is a qfs mount that is stopped."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support.containers import write_model
from support.gguf_file import write_gguf
from support.mounting import in_foreground, is_mounted, mounted, wait_until

VALUES = {f"t{i}": np.full(2**19, i, np.float32) for i in range(24)}


@pytest.fixture
def lower(tmp_path):
    """A mount whose int/slow.gguf is a GGUF file."""
    data = write_gguf(tmp_path / "slow.gguf", VALUES).read_bytes()
    with mounted(write_model(tmp_path / "lower", {"slow.gguf": np.frombuffer(data, np.uint8)})) as mount:
        yield mount


@contextlib.contextmanager
def stopped(mount):
    """Gives a function that starts a process and returns once it waits for an answer, or has ended.

    A process that may wait for other things first says with a line of output that those are behind it.
    """
    started = []

    def start(*command, says_ready=False):
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        started.append(process)
        assert not says_ready or process.stdout.readline()
        places = ("request_wait_answer", "folio_wait", "wait_on_page", "fuse_", "d_alloc_parallel", "filemap")
        wchan = Path(f"/proc/{process.pid}/wchan")
        wait_until(
            lambda: process.poll() is not None or any(place in wchan.read_text() for place in places), "it waits"
        )
        return process

    os.kill(mount.pid, signal.SIGSTOP)
    try:
        yield start
    finally:
        os.kill(mount.pid, signal.SIGCONT)
        for process in started:
            process.communicate(timeout=60)


def promptly(*command):
    """run() would wait for a process that no signal ends."""
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    output = process.communicate(timeout=20)[0]
    assert process.returncode == 0
    return output


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=lambda number: number.name)
def test_readers_end_and_the_rest_answers(number, lower):
    with mounted(lower / "int/slow.gguf") as mount:
        with stopped(lower) as start:
            paths = [mount / "fp32" / name for name in list(VALUES)[1:-1] if name not in ("t11", "t12")]
            readers = [start("dd", "iflag=direct", "bs=1M", f"if={path}") for path in paths]
            assert b"source_bytes_read" in promptly("cat", mount / "stats.json")
            assert b"t23" in promptly("ls", mount / "npy/fp16") and b"t23" in promptly("cat", mount / "manifest.json")
            for reader in readers:
                reader.send_signal(number)
            assert [reader.wait(30) for reader in readers] == [-number] * len(readers)
        assert np.array_equal(mount.tensor("t5"), VALUES["t5"]) and mount.stats["errors"] == []


HANDLING_A_SIGNAL = """
import ctypes, mmap, os, signal, sys
signal.signal(int(sys.argv[1]), lambda *_: None)
if int(sys.argv[1]) == signal.SIGALRM:  # through libc, since Python would try again
    page, descriptor = mmap.mmap(-1, 4096), os.open(sys.argv[2], os.O_RDONLY | os.O_DIRECT)
    print("ready", flush=True)
    ctypes.CDLL(None).read(descriptor, ctypes.byref(ctypes.c_char.from_buffer(page)), 4096)
else:
    page = mmap.mmap(os.open(sys.argv[2], os.O_RDONLY), 0, prot=mmap.PROT_READ)
    page.madvise(mmap.MADV_RANDOM)
    print("ready", flush=True)
sys.exit(page[3])
"""


@pytest.mark.parametrize("number", [signal.SIGALRM, signal.SIGINT], ids=["a timer in a read", "Ctrl-C in a page fault"])
def test_a_signal_that_is_handled_fails_nothing(number, lower):
    with mounted(lower / "int/slow.gguf") as mount:
        assert (mount / "fp32/t5").exists()
        with stopped(lower) as start:
            reader = start(sys.executable, "-c", HANDLING_A_SIGNAL, f"{number:d}", mount / "fp32/t5", says_ready=True)
            reader.send_signal(number)
            with pytest.raises(subprocess.TimeoutExpired):
                reader.wait(0.5)
        assert reader.returncode == VALUES["t5"].tobytes()[3]


@pytest.mark.parametrize("option", ["nopush", "push"])
def test_sigterm_unmounts(option, lower):
    with in_foreground(lower / "int/slow.gguf", option, stderr=subprocess.DEVNULL) as mount, stopped(lower) as start:
        readers = [start("cat", mount / "fp32" / name) for name in ("t3", "t5", "t7")]
        mount.process.terminate()
        wait_until(lambda: not is_mounted(mount.root), "it is unmounted")
        assert [reader.wait(30) for reader in readers] == [1] * 3
    assert mount.process.returncode == 0


@pytest.mark.parametrize("is_open", [False, True], ids=["opening", "reading"])
def test_a_slow_variant_holds_up_no_other(is_open, lower, tmp_path):
    for name in "ab":
        write_gguf(tmp_path / f"folder/{name}.gguf", {"w": np.ones(4, np.float32)})
    (tmp_path / "folder/slow.gguf").symlink_to(lower / "int/slow.gguf")
    with mounted(tmp_path / "folder", "variant=a") as mount:
        slow = mount.variant("slow")
        assert not is_open or slow.manifest
        with stopped(lower) as start:
            readers = [
                start("dd", "iflag=direct", "bs=1M", "of=/dev/null", f"if={slow / 'fp32' / name}") for name in VALUES
            ]
            readers += [start("cat", mount / "manifest.json")]
            for tree in mount, mount.variant("b"):
                assert promptly("cat", tree / "fp32/w") == np.ones(4, np.float32).tobytes()
            assert promptly("cat", mount / "stats.json") and any(reader.poll() is None for reader in readers)
        assert [reader.returncode for reader in readers] == [0] * len(readers)
