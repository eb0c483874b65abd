"""An image model read as one file, against the same bytes read through its tensor files."""

import contextlib
import json
import math
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from bench.measuring import Row, by_memmap, by_read, medians, qfs, seconds
from support.containers import write_safetensors
from support.gguf_file import random_tensor, write_gguf
from support.mounting import memory_of

WIDTH, RANK, CACHE_MIB = 3072, 32, 64
DOUBLE_BLOCK = {
    "mod.lin": (6 * WIDTH, WIDTH), "attn.qkv": (3 * WIDTH, WIDTH), "attn.proj": (WIDTH, WIDTH),
    "mlp.0": (4 * WIDTH, WIDTH), "mlp.2": (WIDTH, 4 * WIDTH),
}  # fmt: skip
SINGLE_BLOCK = {"modulation.lin": (3 * WIDTH, WIDTH), "linear1": (7 * WIDTH, WIDTH), "linear2": (WIDTH, 5 * WIDTH)}
# FLUX has 19 double blocks and 38 single ones. One and two of them are 623 million weights.
SHAPES = {f"double_blocks.0.{side}_{name}": shape for side in ("img", "txt") for name, shape in DOUBLE_BLOCK.items()}
SHAPES |= {f"single_blocks.{number}.{name}": shape for number in range(2) for name, shape in SINGLE_BLOCK.items()}
SIZE = sum(2 * (math.prod(shape) + shape[0]) for shape in SHAPES.values())


def write_flux(path: Path, rng: np.random.Generator) -> Path:
    tensors = {}
    for module, shape in SHAPES.items():
        tensors[f"{module}.weight"] = random_tensor("q4_k", shape, rng)[0]
        tensors[f"{module}.bias"] = rng.standard_normal(shape[0], np.float32)
    return write_gguf(path, tensors, {"general.architecture": "flux"})


def write_lora(path: Path, rng: np.random.Generator) -> Path:
    """kohya's format, on every linear layer."""
    tensors = {}
    for module, (rows, columns) in SHAPES.items():
        key = "lora_unet_" + module.replace(".", "_")
        tensors[f"{key}.lora_down.weight"] = rng.normal(0, 0.02, (RANK, columns)).astype(np.float16)
        tensors[f"{key}.lora_up.weight"] = rng.normal(0, 0.02, (rows, RANK)).astype(np.float16)
        tensors[f"{key}.alpha"] = np.array(RANK / 2, np.float16)
    return write_safetensors(path, tensors)


@contextlib.contextmanager
def flux(loras: int) -> Iterator[tuple[Path, list[str]]]:
    """The model, and the options that merge its LoRAs."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        source = write_flux(Path(folder, "model", "flux.gguf"), rng)
        paths = [write_lora(Path(folder, "loras", f"{number}.safetensors"), rng) for number in range(loras)]
        subprocess.run(["sync", "-f", folder], check=True)
        yield source, [f"adapter={path}" for path in paths]


def against_tensor_files(loras: int, target: float) -> Iterator[Row]:
    """The tensor files have no LoRA."""
    peaks = []

    def sample(view: str, read: Callable[[Path, int], None], *options: str) -> float:
        with qfs(source, f"cache_size={CACHE_MIB}M", *options) as root:
            taken = seconds(lambda: [read(path, path.stat().st_size) for path in (root / view).iterdir()])
            stats = json.loads((root / "stats.json").read_text())
            assert stats["decoded_bytes"] > 0.99 * SIZE, stats
            if view != "bf16":
                peaks.append(memory_of(stats["pid"]))
        return taken

    with flux(loras) as (source, adapters):
        for how, read in (("read", by_read), ("memmap", by_memmap)):
            ours, files = medians(partial(sample, "single/bf16", read, *adapters), partial(sample, "bf16", read))
            yield Row(how, SIZE / ours / 1e9, SIZE / files / 1e9, "GB/s", target)
    limit = CACHE_MIB + 64
    yield Row(f"the daemon's peak, against {limit} MiB", max(peaks) / 2**20, limit, "MiB", 1, is_ceiling=True)


def single_file(only: str) -> Iterator[Row]:
    return against_tensor_files(loras=0, target=1)


def single_file_loras(only: str) -> Iterator[Row]:
    return against_tensor_files(loras=2, target=0.5)
