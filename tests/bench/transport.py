"""The mount against a FUSE daemon that does no work, and against `cat` on slow storage."""

import json
import mmap
import random
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench.measuring import Row, by_memmap, by_read, medians, model, peer_filesystem, qfs, seconds, seconds_with_mount
from models import Built
from support.mounting import memory_of

ROWS, COLUMNS = 28672, 8192  # the largest matrix of a 70B Llama
SIZE = 2 * ROWS * COLUMNS
Reader = Callable[[Path, int], None]

BLOCK_FORMATS = ["gguf-q4_k", "gguf-q6_k", "gguf-q8_0", "uqff-afq3", "uqff-afq4", "trellis8-tile-4", "cellpose8"]
IQ_TYPES = ["iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s", "iq4_nl", "iq4_xs"]
# The target for each option.
TARGETS: dict[str, dict[str, float]] = (
    dict.fromkeys(BLOCK_FORMATS, {"nopush": 0.8, "push": 1.1})
    | dict.fromkeys(["gptq4", "awq4", *(f"gguf-{name}" for name in IQ_TYPES)], {"nopush": 0.7})
    | dict.fromkeys(["vptq", "svdquant"], {"nopush": 0.4})
)


def shape_for(label: str) -> tuple[int, int]:
    """The published trellis and Cellpose models have no row over 4096."""
    return (2 * ROWS, COLUMNS // 2) if label.startswith(("trellis", "cellpose")) else (ROWS, COLUMNS)


def null_seconds(read: Reader) -> float:
    with peer_filesystem("nullfs") as root:
        return seconds(lambda: read(root / "data", SIZE))


def qfs_seconds(built: Built, read: Reader, *options: str) -> float:
    with qfs(built.source, *options, *built.options) as root:
        return seconds(lambda: read(root / "fp16" / built.name, SIZE))


def sequential(only: str) -> Iterator[Row]:
    for label, targets in TARGETS.items():
        if only not in label:
            continue
        with model(label, *shape_for(label)) as built:
            for how, read in (("read", by_read), ("memmap", by_memmap)):
                samplers = [partial(qfs_seconds, built, read, option) for option in targets]
                null, *ours = medians(partial(null_seconds, read), *samplers)
                for (option, target), taken in zip(targets.items(), ours, strict=True):
                    yield Row(f"{label}, {how}, {option}", SIZE / taken / 1e9, SIZE / null / 1e9, "GB/s", target)


def adapter(only: str) -> Iterator[Row]:
    """Rank 16 over NF4, in a small cache."""
    peaks = []

    def merged_seconds(read: Reader) -> float:
        with qfs(built.source, "cache_size=64M", *built.options) as root:
            taken = seconds(lambda: read(root / "fp16" / built.name, SIZE))
            peaks.append(memory_of(json.loads((root / "stats.json").read_text())["pid"]))
        return taken

    with model("lora-nf4", ROWS, COLUMNS) as built:
        for how, read in (("read", by_read), ("memmap", by_memmap)):
            null, ours = medians(partial(null_seconds, read), partial(merged_seconds, read))
            yield Row(how, SIZE / ours / 1e9, SIZE / null / 1e9, "GB/s", 0.6)
    yield Row("the daemon's peak, against 192 MiB", max(peaks) / 2**20, 192, "MiB", 1, is_ceiling=True)


def random_faults(only: str) -> Iterator[Row]:
    offsets = random.Random(0).sample(range(2**19, SIZE, 2**20), 400)

    def touch(path: Path, size: int) -> None:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) as mapping:
            for offset in offsets:
                mapping[offset + offset // 2**20 % 16 * 4096]

    for label in (label for label in BLOCK_FORMATS if only in label):
        with model(label, *shape_for(label)) as built:
            ours, null = medians(partial(qfs_seconds, built, touch), partial(null_seconds, touch))
            yield Row(label, 1e6 * ours / len(offsets), 1e6 * null / len(offsets), "µs", 2, is_ceiling=True)


def warm(only: str) -> Iterator[Row]:
    with model("gguf-q4_k", ROWS, COLUMNS) as built, qfs(built.source) as root:
        counts = []
        for _ in range(2):
            by_read(root / "fp16" / built.name, SIZE)
            counts.append(json.loads((root / "stats.json").read_text())["reads"])
        yield Row("second read against the first", counts[1] - counts[0], counts[0], "READs", 0, is_ceiling=True)


def slow_storage(only: str) -> Iterator[Row]:
    """Rates count the source's bytes, and include the mount."""

    def through_cat(file: Path, mode: list[str]) -> float:
        with peer_filesystem("slowfs", file.parent, *mode) as slow:
            return seconds(lambda: subprocess.run(["cat", slow / file.name], stdout=subprocess.DEVNULL, check=True))

    def through_qfs(built: Built, file: Path, mode: list[str]) -> float:
        with peer_filesystem("slowfs", file.parent, *mode) as slow:
            return seconds_with_mount(slow / file.name, lambda root: by_read(root / "fp16" / built.name, SIZE // 4))

    for label in (label for label in ("gguf-q4_k", "mlx-afq4", "gptq4") if only in label):
        with model(label, ROWS // 4, COLUMNS) as built:
            file = built.source if built.source.is_file() else built.source / "model.safetensors"
            megabytes = file.stat().st_size / 1e6
            for name, mode in (("cached", []), ("direct", ["direct"])):
                ours, cat = medians(partial(through_qfs, built, file, mode), partial(through_cat, file, mode), rounds=3)
                yield Row(f"{label}, {name}", megabytes / ours, megabytes / cat, "MB/s", None)
