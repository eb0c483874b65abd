"""The mount against a FUSE daemon that does no work, and against `cat` on slow storage."""

import json
import mmap
import random
import re
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from bench.measuring import (
    Row,
    by_memmap,
    by_read,
    medians,
    model,
    qfs,
    repeated,
    seconds,
    seconds_with_mount,
)
from models import Built
from support.mounting import memory_of, peer_filesystem

ROWS, COLUMNS = 28672, 8192  # the largest matrix of a 70B Llama
SIZE = 2 * ROWS * COLUMNS
Reader = Callable[[Path, int], None]

BLOCK_FORMATS = ["gguf-q4_k", "gguf-q6_k", "gguf-q8_0", "uqff-afq3", "uqff-afq4", "trellis8-tile-4", "cellpose8"]
IQ_TYPES = ["iq1_m", "iq2_xs", "iq3_s", "iq4_xs"]
# One label for each way that the other formats decode.
TRANSPOSED_LAYOUTS = [
    "quark-uint4", "quark-int4-channels", "exl2", "pytorch-transposed", "onnx-int8", "onnx-int4-blocked", "marlin4",
    "awq4_gemv_fast",
]  # fmt: skip
OTHER_LAYOUTS = [
    "modelopt-nvfp4", "modelopt-fp8", "modelopt-int4", "torchao-int8", "torchao-int4", "torchao-nvfp4", "quanto-int4",
    "comfyui-mxfp8", "comfyui-convrot_int8", "comfyui-convrot_w4a8", "ik-iq4_k", "ik-iq2_ks", "ik-iq6_k", "ik-iq2_kt",
    "pytorch-f16", "onnx-nbits4", "hqq4", "hqq3", "hqq4-axis0", "bitnet", "awq4_gemv", "sparse-24", "gguf-pq2_0",
    "gguf-ptq1_0", "gguf-mxfp4_paired", "w4afp8", "gemma-int2", "sdnq-int5", "sdnq-uint4", "sdnq-int4-hadamard",
    "comfyui-convrot_w6a8", "mlx-prism",
]  # fmt: skip
# The target for each option.
TARGETS: dict[str, dict[str, float]] = (
    dict.fromkeys(BLOCK_FORMATS, {"nopush": 0.85, "push": 1.0, "direct": 1.5})
    | dict.fromkeys(["gptq4", "awq4"], {"nopush": 0.75})
    | dict.fromkeys(TRANSPOSED_LAYOUTS, {"nopush": 0.6})
    | dict.fromkeys([*(f"gguf-{name}" for name in IQ_TYPES), *OTHER_LAYOUTS], {"nopush": 0.7})
    | dict.fromkeys(["vptq", "svdquant", "exl3", "nunchaku-int4", "aqlm-1x16"], {"nopush": 0.4})
)
FAMILIES = [
    "gguf-q4_k",
    "gptq4",
    "awq4",
    "gpt-oss-mxfp4",
    "marlin4",
    "exl2",
    "exl3",
    "nunchaku-int4",
    "onnx-int8",
    "hqq4",
]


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
    for label, all_targets in TARGETS.items():
        if not re.search(only, label):
            continue
        with model(label, *shape_for(label)) as built:
            for how, read in (("read", by_read), ("memmap", by_memmap)):
                targets = {option: all_targets[option] for option in all_targets if option != "direct" or how == "read"}
                samplers = [partial(qfs_seconds, built, read, option) for option in targets]
                null, *ours = medians(partial(null_seconds, read), *samplers)
                for (option, target), taken in zip(targets.items(), ours, strict=True):
                    yield Row(f"{label}, {how}, {option}", SIZE / taken / 1e9, SIZE / null / 1e9, "GB/s", target)


def readers(only: str) -> Iterator[Row]:
    """Sixteen tensors, whose packed bytes are twice the cache, shared out among the readers."""
    rows, columns = 14336, 4096

    def rate(count: int) -> float:
        with qfs(source) as root, ThreadPoolExecutor(count) as pool:
            paths = [root / "fp16" / name for name in names]
            taken = seconds(lambda: list(pool.map(partial(by_read, size=2 * rows * columns), paths)))
        return len(names) * 2 * rows * columns / taken / 1e9

    for label in filter(re.compile(only).search, FAMILIES):
        with repeated(label, rows, columns, 16) as (source, names):
            alone, *rates = medians(*(partial(rate, count) for count in (1, 2, 4, 8, 16)), rounds=3)
        for count, together in zip((2, 4, 8, 16), rates, strict=True):
            yield Row(f"{label}, {count} readers", together, alone, "GB/s", 0.7)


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

    for label in filter(re.compile(only).search, BLOCK_FORMATS):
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

    for label in filter(re.compile(only).search, ("gguf-q4_k", "mlx-afq4", "gptq4")):
        with model(label, ROWS // 4, COLUMNS) as built:
            file = built.source if built.source.is_file() else built.source / "model.safetensors"
            megabytes = file.stat().st_size / 1e6
            for name, mode in (("cached", []), ("direct", ["direct"])):
                ours, cat = medians(partial(through_qfs, built, file, mode), partial(through_cat, file, mode), rounds=3)
                yield Row(f"{label}, {name}", megabytes / ours, megabytes / cat, "MB/s", None)
