"""How long a model takes to open."""

import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import gguf
import numpy as np

from bench.measuring import Row, medians, seconds, seconds_with_mount
from support.containers import write_model
from support.gguf_file import random_tensor, write_gguf
from support.mounting import memory_of


def first_row(only: str) -> Iterator[Row]:
    def with_qfs(root: Path) -> None:
        shape = json.loads((root / "manifest.json").read_text())["tensors"]["token_embd.weight"]["shape"]
        np.memmap(root / "fp16/token_embd.weight", np.float16, "r", shape=tuple(shape))[0].copy()

    def with_gguf_py() -> None:
        tensor = gguf.GGUFReader(path).tensors[0]
        gguf.dequantize(tensor.data[0], tensor.tensor_type).astype(np.float16)

    tokens = [f"token{i}" for i in range(150_000)]
    vocabulary = {
        "tokens": tokens,
        "merges": [f"{token} s" for token in tokens],
        "token_type": np.ones(len(tokens), "i4"),
    }
    with tempfile.TemporaryDirectory() as folder:
        tensors = {"token_embd.weight": random_tensor("q4_k", (len(tokens), 1024), np.random.default_rng(0))[0]}
        metadata = {f"tokenizer.ggml.{key}": value for key, value in vocabulary.items()}
        path = write_gguf(Path(folder) / "model.gguf", tensors, metadata)
        ours, peer = medians(partial(seconds_with_mount, path, with_qfs), partial(seconds, with_gguf_py), rounds=3)
    yield Row("150,000 tokens", 1 / ours, 1 / peer, "a second", 20)


def write_experts(folder: Path, container: str, count: int) -> Path:
    names = (f"model.layers.{i // 1000}.mlp.experts.{i % 1000}.up_proj.weight" for i in range(count))
    tensors = dict.fromkeys(names, np.ones((2, 32), np.float16))
    if container == "gguf":
        return write_gguf(folder / "model.gguf", tensors)
    return Path(write_model(folder, tensors, {}, shards=count // 2000))


def many_tensors(only: str) -> Iterator[Row]:
    """100,000 tensors against 10,000: mounting, then reading the manifest's bytes and one tensor."""
    peaks = {}

    def mount(source: Path) -> float:
        def work(root: Path) -> None:
            (root / "manifest.json").read_bytes()
            (root / "fp16/model.layers.0.mlp.experts.0.up_proj.weight").read_bytes()
            peaks[source] = memory_of(json.loads((root / "stats.json").read_text())["pid"]) / 2**20

        return seconds_with_mount(source, work)

    for container in ("safetensors", "gguf"):
        with tempfile.TemporaryDirectory() as folder:
            large, small = (write_experts(Path(folder) / str(count), container, count) for count in (100_000, 10_000))
            times = medians(partial(mount, large), partial(mount, small), rounds=9)
        yield Row(f"{container}, time", 1000 * times[0], 1000 * times[1], "ms", 12, is_ceiling=True)
        yield Row(f"{container}, peak memory", peaks[large], peaks[small], "MiB", 12, is_ceiling=True)
