"""What the benchmarks share: peers take turns, each sample has a fresh mount, and medians are compared."""

import contextlib
import mmap
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from models import Built, all_builders
from support.containers import write_json
from support.mounting import is_running, mounted, wait_until

ROUNDS = 5
WARM_STRIDE = 2**19


class Row(NamedTuple):
    measure: str
    ours: float
    peer: float
    unit: str
    target: float | None  # for the ratio
    is_ceiling: bool = False  # the ratio is to stay below the target

    @property
    def ratio(self) -> float:
        return self.ours / self.peer

    @property
    def is_met(self) -> bool:
        return self.target is None or (self.ratio <= self.target if self.is_ceiling else self.ratio >= self.target)


def on_warm_memory(sample: Callable[[], Any], size: int = 2**29) -> Any:
    """A virtual machine's host may take back large free blocks of memory within seconds. Getting them again costs more
    than what is measured, and would fall on whichever sample follows a slow one. So this touches memory and frees it,
    but for scattered pages that stop the rest from forming such blocks. Huge pages cannot be kept so, and are touched
    last."""
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE) as mapping:
        for start in range(0, size, WARM_STRIDE):
            mapping.madvise(mmap.MADV_DONTNEED, start, WARM_STRIDE - mmap.PAGESIZE)
        with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as huge:
            huge.madvise(mmap.MADV_HUGEPAGE)
            np.frombuffer(huge, np.uint8)[:: mmap.PAGESIZE] = 1
        return sample()


def medians(*samplers: Callable[[], float], rounds: int = ROUNDS) -> list[float]:
    samples = [[sample() for sample in samplers] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@contextlib.contextmanager
def model(label: str, rows: int, columns: int) -> Iterator[Built]:
    """Its file is in the page cache, and not waiting to be written."""
    with tempfile.TemporaryDirectory() as folder:
        built = all_builders()[label](Path(folder), rows, columns, np.random.default_rng(0))
        subprocess.run(["sync", "-f", folder], check=True)
        yield built


@contextlib.contextmanager
def repeated(label: str, rows: int, columns: int, count: int) -> Iterator[tuple[Path, list[str]]]:
    """A model of that many tensors, with their names: a pipeline whose components are links to one."""
    parts = [f"part{number}" for number in range(count)]
    with model(label, rows, columns) as built, tempfile.TemporaryDirectory() as folder:
        write_json(Path(folder) / "model_index.json", dict.fromkeys(parts, ["library", "class"]))
        for part in parts:
            (Path(folder) / part).mkdir()
            for file in (built.source if built.source.is_dir() else built.source.parent).iterdir():
                (Path(folder) / part / file.name).hardlink_to(file)
        yield Path(folder), [f"{part}/{built.name}" for part in parts]


@contextlib.contextmanager
def qfs(source: Path, *options: str) -> Iterator[Path]:
    """Waits for the daemon to go, so that it does not disturb the next sample."""
    with mounted(source, *options) as mount:
        yield mount.root
    wait_until(lambda: not is_running(mount.pid), "the daemon has ended")


def seconds_with_mount(source: Path, work: Callable[[Path], object]) -> float:
    """Counts the mount and the work on it, but not the unmount."""
    start = time.perf_counter()
    with qfs(source) as root:
        work(root)
        return time.perf_counter() - start


def by_read(path: Path, size: int) -> None:
    buffer = bytearray(2**20)
    with open(path, "rb", buffering=0) as file:
        for _ in range(-(-size // len(buffer))):
            file.readinto(buffer)


def by_memmap(path: Path, size: int) -> None:
    np.memmap(path, np.uint8, "r", shape=size).max()
