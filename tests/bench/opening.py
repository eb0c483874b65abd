"""Whole jobs, timed from before the mount."""

import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import gguf
import numpy as np

from bench.measuring import Row, medians, on_warm_memory, seconds, seconds_with_mount
from support.containers import write_model
from support.gguf_file import random_tensor, write_gguf
from support.mounting import memory_of

# Llama 3.2 1B as Q4_K_M, cut to eight blocks.
WIDTH, HIDDEN, VOCABULARY, BLOCKS = 2048, 8192, 32000, 8
BLOCK = {
    "attn_q": ("q4_k", WIDTH, WIDTH),
    "attn_k": ("q4_k", WIDTH // 4, WIDTH),
    "attn_v": ("q6_k", WIDTH // 4, WIDTH),
    "attn_output": ("q4_k", WIDTH, WIDTH),
    "ffn_gate": ("q4_k", HIDDEN, WIDTH),
    "ffn_up": ("q4_k", HIDDEN, WIDTH),
    "ffn_down": ("q6_k", WIDTH, HIDDEN),
}


def whole_model(only: str) -> Iterator[Row]:
    """Each tensor becomes an fp16 array with all its pages in memory, and is then dropped."""

    def with_qfs(root: Path) -> None:
        for entry in json.loads((root / "manifest.json").read_text())["tensors"].values():
            np.memmap(root / "fp16" / entry["path"], np.uint16, "r", shape=tuple(entry["shape"])).max()

    def copying(root: Path) -> None:
        for path in (root / "fp16").iterdir():
            np.fromfile(path, np.float16)

    def with_gguf_py() -> None:
        for tensor in gguf.GGUFReader(path).tensors:
            gguf.dequantize(tensor.data, tensor.tensor_type).astype(np.float16)

    rng = np.random.default_rng(0)
    plan = {f"blk.{i}.{name}.weight": kind for i in range(BLOCKS) for name, kind in BLOCK.items()}
    plan["token_embd.weight"] = ("q6_k", VOCABULARY, WIDTH)
    with tempfile.TemporaryDirectory() as folder:
        tensors = {name: random_tensor(kind, (rows, columns), rng)[0] for name, (kind, rows, columns) in plan.items()}
        path = write_gguf(Path(folder) / "model.gguf", tensors)
        samplers = [partial(seconds_with_mount, path, work) for work in (with_qfs, copying)]
        samplers.append(partial(seconds, with_gguf_py))
        mapped, copied, peer = medians(*(partial(on_warm_memory, sample) for sample in samplers), rounds=5)
    billions = sum(rows * columns for _, rows, columns in plan.values()) / 1e9
    yield Row("numpy.memmap", billions / mapped, billions / peer, "G/s", 8)
    yield Row("numpy.fromfile", billions / copied, billions / peer, "G/s", 8)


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
