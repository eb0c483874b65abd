"""Many readers at once, and mounts that end under them. $QFS_SOAK_SECONDS lengthens the soak."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from models import all_builders
from support.checks import assert_values
from support.containers import write_json
from support.mounting import IS_SANITIZED, in_foreground, is_mounted, is_running, memory_of, mounted, wait_until
from support.readers import LOST_THE_MOUNT, read_somewhere, read_through, reading
from support.seekable import Seekable
from support.users import as_ordinary_user

SOAK_SECONDS = float(os.environ.get("QFS_SOAK_SECONDS", "3"))
CLEAN_ENDS = {0, LOST_THE_MOUNT, -signal.SIGBUS}
push_or_not = pytest.mark.parametrize("option", ["nopush", "push"])


@pytest.fixture
def mixed(tmp_path, rng):
    """A model with each kind of cached thing: pages, codebooks, packed bands and zstd frames. Returns it with the
    content of every view, from a quiet mount that is first held to the numpy references."""
    built = {}
    for label in ("uqff-q4_k", "vptq", "gptq4", "mlx-afq3"):
        (tmp_path / label).mkdir()
        built[label] = all_builders()[label](tmp_path / label, 600, 1024, rng)
    plain = tmp_path / "mlx-afq3/model.safetensors"
    plain.with_suffix(".safetensors.zst").write_bytes(bytes(Seekable(plain.read_bytes())))
    plain.unlink()
    write_json(tmp_path / "model_index.json", dict.fromkeys(built, ["a", "B"]))
    with mounted(tmp_path) as quiet:
        for label, model in built.items():
            assert_values(quiet.tensor(f"{label}/{model.name}"), model.expected(), model.tolerance)
        files = [path for path in quiet.root.rglob("*") if path.is_file() and path.stat().st_size > 10**5]
        return tmp_path, {path.relative_to(quiet.root): path.read_bytes() for path in files}


def descriptors_of(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


@pytest.mark.stress
@push_or_not
def test_soak(mixed, option):
    model, contents = mixed
    assert {path.parts[0] for path in contents} == {"fp16", "fp32", "bf16", "npy", "checkpoint", "stored", "single"}
    with in_foreground(model, "cache_size=2M", "threads=4", option) as mount:
        with reading({mount / path: data for path, data in contents.items()}, 32) as readers:
            time.sleep(SOAK_SECONDS / 3)
            memory, descriptors = memory_of(mount.pid), descriptors_of(mount.pid)
            time.sleep(SOAK_SECONDS * 2 / 3)
            assert readers.stop() == {0}
        print(f"{sum(readers.compared) / 1e9:.1f} GB; peak memory {memory} then {memory_of(mount.pid)} bytes")
        assert descriptors_of(mount.pid) == descriptors
        assert IS_SANITIZED or memory_of(mount.pid) < memory + 4 * 2**20
        assert mount.stats["errors"] == [] and mount.stats["cache"]["evictions"] > 0
    assert mount.process.returncode == 0


def test_pushed_pages_are_the_right_ones(big):
    with mounted(big.source, "push") as mount:
        for path in (big.path, f"npy/{big.path}.npy"):
            pushed = mount.stats["pushed_bytes"]
            with open(mount / path, "rb") as file:
                start = file.read(2**21)
                wait_until(lambda before=pushed: mount.stats["pushed_bytes"] > before, "pages are pushed")
                assert (start + file.read()).endswith(big.values.tobytes())


def test_a_file_that_is_read_again_is_pushed_again(big):
    """The streams that earlier passes left must not capture a new one."""
    with mounted(big.source, "push") as mount, open(mount / big.path, "rb", buffering=0) as file:
        for mibs in (3, 2, 2, 2):
            pushed = mount.stats["pushed_bytes"]
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            for offset in range(0, mibs * 2**20, 2**17):
                os.pread(file.fileno(), 2**17, offset)
            wait_until(lambda before=pushed: mount.stats["pushed_bytes"] > before + 2**20, "pages are pushed")


def streams_of(mount, big):
    """Readers that keep the daemon replying and, if it may, pushing."""
    return reading({mount / big.path: big.values.tobytes()}, 4, read_through)


@push_or_not
@pytest.mark.parametrize("read", [read_somewhere, read_through])
def test_readers_killed_in_mid_read(big, option, read):
    with mounted(big.source, option, "cache_size=4M") as mount:
        with reading({mount / big.path: big.values.tobytes()}, 6, read) as readers:
            for process in readers.processes:
                process.kill()
            assert readers.stop() == {-signal.SIGKILL}
        assert (mount / big.path).read_bytes() == big.values.tobytes()


@push_or_not
@pytest.mark.parametrize("ending", ["SIGTERM", "unmount"])
def test_an_orderly_end_under_load(big, option, ending):
    with in_foreground(big.source, option, "cache_size=4M") as mount, streams_of(mount, big) as readers:
        if ending == "SIGTERM":
            mount.process.terminate()
        else:
            subprocess.run(["fusermount3", "-uz", mount.root], check=True)
        assert mount.process.wait(60) == 0
        assert readers.stop() <= CLEAN_ENDS
        assert not is_mounted(mount.root)


def test_an_end_while_stats_are_open(big):
    """Under LeakSanitizer, a snapshot that is left over changes the status."""
    with in_foreground(big.source) as mount:
        descriptor = os.open(mount / "stats.json", os.O_RDONLY)
        mount.process.terminate()
        assert mount.process.wait(60) == 0
        with contextlib.suppress(OSError):
            os.close(descriptor)


def children_of(pid):
    return [int(stat.parent.name) for stat in Path("/proc").glob("[0-9]*/stat") if parent_in(stat) == pid]


def parent_in(stat):
    try:
        return int(stat.read_text().rpartition(")")[2].split()[1])
    except OSError:
        return None


def freeze_in_mid_push(pid):
    """Stops the daemon at a moment when a push waits for a read that is not answered: the state that a SIGKILL
    must not make permanent. Such a thread cannot stop, and stays in uninterruptible sleep."""

    def states():
        return {stat.read_text().rpartition(")")[2].split()[0] for stat in Path(f"/proc/{pid}/task").glob("*/stat")}

    def is_caught():
        os.kill(pid, signal.SIGSTOP)
        try:
            wait_until(lambda: states() <= {"T", "D"}, "the daemon has stopped")
        except AssertionError as error:
            error.add_note(subprocess.getoutput(f"ps -L -o tid,stat,wchan:32,comm -p {pid}"))
            raise
        time.sleep(0.02)
        if "D" in states():
            return True
        os.kill(pid, signal.SIGCONT)
        return False

    wait_until(is_caught, "a push waits for a read", 120)


def kill_under_load(big, option):
    with in_foreground(big.source, option) as mount, streams_of(mount, big) as readers:
        guards = children_of(mount.pid)
        assert len(guards) == (option == "push")
        if guards:
            freeze_in_mid_push(mount.pid)
        mount.process.kill()
        assert readers.stop() <= CLEAN_ENDS
        assert mount.process.wait(60) == -signal.SIGKILL
        wait_until(lambda: not any(map(is_running, guards)), "the guard has gone")


@push_or_not
def test_sigkill_frees_every_reader(big, option):
    kill_under_load(big, option)


@pytest.mark.stress
@push_or_not
def test_sigkill_frees_every_reader_without_root(big, option):
    def run(home):
        big.source = home / big.source.relative_to(big.folder)
        kill_under_load(big, option)

    as_ordinary_user(run, big.folder)
