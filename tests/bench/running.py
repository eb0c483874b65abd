"""Models that run in torch with packed weights, and their scores."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.measuring import Row, medians, seconds
from support.gguf_conversion import smollm2
from support.gguf_file import random_tensor, write_gguf
from support.llama import shapes_of
from support.mounting import BUILD

WIDTH, HIDDEN = 4096, 14336  # of Llama 3 8B, and of Mixtral's experts
TEXT = "/usr/share/common-licenses/GPL-3"
# The benchmark gives its peers one thread, and these jobs have every core.
ALL_CORES = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}

PRELUDE = """
import json, statistics, sys, time, qfs, torch
torch.set_grad_enabled(False)
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024
"""
FORWARD = """
qfs.from_pretrained(sys.argv[1], dtype="float32", lazy=True)(torch.arange(32)[None])
print(peak())
"""
SCORE = """
qfs.score(*sys.argv[1:], tokens=range(64), context=32)
print(peak())
"""
PASSES = """
def timed(model):
    start = time.perf_counter()
    model(torch.arange(512)[None])
    return time.perf_counter() - start
models = [qfs.from_pretrained(sys.argv[1], dtype="float32", lazy=lazy) for lazy in (True, False)]
print([statistics.median(column) for column in zip(*([timed(model) for model in models] for _ in range(5)))])
"""


def printed_by(program: str, *arguments: Path) -> Any:
    command = [sys.executable, "-c", PRELUDE + program, *arguments]
    return json.loads(subprocess.run(command, env=ALL_CORES, check=True, capture_output=True).stdout)


@contextlib.contextmanager
def q4_0_model(blocks: int, vocabulary: int, experts: int = 0) -> Iterator[Path]:
    """Every block has the same random weights, which makes a large model quick to write."""
    rng = np.random.default_rng(0)

    def weight(*shape: int) -> Any:
        stored = random_tensor("q4_0", shape, rng)[0]
        return stored._replace(data=stored.data.tobytes())

    block = {f"{role}_norm": np.ones(WIDTH, np.float32) for role in ("attn", "ffn")}
    for role, _, _, shape in shapes_of(WIDTH, HIDDEN):
        has_experts = experts and role.startswith("ffn")
        block |= {f"{role}_exps": weight(experts, *shape)} if has_experts else {role: weight(*shape)}
    if experts:
        block["ffn_gate_inp"] = rng.standard_normal((experts, WIDTH), np.float32)
    tensors = {f"blk.{number}.{role}.weight": tensor for number in range(blocks) for role, tensor in block.items()}
    tensors |= dict.fromkeys(["token_embd.weight", "output.weight"], weight(vocabulary, WIDTH))
    tensors["output_norm.weight"] = np.ones(WIDTH, np.float32)
    settings = {
        "block_count": blocks, "context_length": 4096, "embedding_length": WIDTH, "feed_forward_length": HIDDEN,
        "attention.head_count": 32, "attention.head_count_kv": 8, "vocab_size": vocabulary,
        "attention.layer_norm_rms_epsilon": 1e-5, "rope.dimension_count": 128, "rope.freq_base": 5e5,
    } | ({"expert_count": experts, "expert_used_count": 2} if experts else {})  # fmt: skip
    metadata = {"general.architecture": "llama"} | {f"llama.{key}": value for key, value in settings.items()}
    with tempfile.TemporaryDirectory() as folder:
        yield write_gguf(Path(folder) / "model.gguf", tensors, metadata)


def packed_memory(only: str) -> Iterator[Row]:
    """The peak of the whole process, torch and transformers included."""
    with q4_0_model(32, 128256) as path:
        yield Row("a pass over 32 tokens, 8 billion weights", printed_by(FORWARD, path), 1024, "MiB", 1, True)
        yield Row("a score of two such models, context 32", printed_by(SCORE, path, path), 1536, "MiB", 1, True)
    with q4_0_model(4, 32000, experts=8) as path:
        yield Row("a pass through four of Mixtral's layers", printed_by(FORWARD, path), 1536, "MiB", 1, True)


def packed_pass(only: str) -> Iterator[Row]:
    with q4_0_model(2, 16000) as path:
        packed, dense = printed_by(PASSES, path)
    yield Row("512 tokens through two layers of the 8-billion model", packed, dense, "s", 1.15, is_ceiling=True)


def scoring(only: str) -> Iterator[Row]:
    """Both read F16 and Q4_K_M in GGUF. qfs's time includes importing torch."""
    from huggingface_hub import snapshot_download

    def run(*commands: list[Any]) -> None:
        for command in commands:
            subprocess.run([*command, "--chunks", "12"], env=ALL_CORES, check=True, capture_output=True)

    patterns = ["*.json", "*.txt", "model.safetensors"]
    original = Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=patterns))
    workshop = Path(os.environ.get("QFS_WORKSHOP", BUILD / "workshop"))
    workshop.mkdir(parents=True, exist_ok=True)
    reference, candidate = (smollm2(original, workshop, mixture) for mixture in ("F16", "Q4_K_M"))
    with tempfile.TemporaryDirectory() as folder:
        threads = str(len(os.sched_getaffinity(0)))
        llama = ["llama-perplexity", "-f", TEXT, "-c", "512", "-t", threads, "--kl-divergence-base", f"{folder}/logits"]
        ours = partial(run, [sys.executable, "-m", "qfs", "score", reference, candidate, "--text", TEXT])
        theirs = partial(run, [*llama, "-m", reference], [*llama, "-m", candidate, "--kl-divergence"])
        times = medians(partial(seconds, ours), partial(seconds, theirs), rounds=3)
    yield Row("SmolLM2's Q4_K_M on twelve chunks", *times, "s", 1, is_ceiling=True)
