"""Whole models, from Python and with the command, in 10^9 weights a second."""

import contextlib
import json
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from subprocess import PIPE

import numpy as np

import qfs
from bench.measuring import Row, medians, on_warm_memory, repeated, seconds, seconds_with_mount
from support.llama import write_q4_k_m
from support.mounting import QFS

UNIT = "G/s"
WIDTH, HIDDEN = 2048, 8192  # of Llama 3.2 1B
SCHEMES = ["gptq4", "awq4", "mlx-afq4", "bnb-nf4", "fp8-block", "compressed-int4"]

LOAD = """
import os, pathlib, sys, time, torch, qfs
from transformers import AutoModelForCausalLM, LlamaForCausalLM
torch.set_num_threads(len(os.sched_getaffinity(0)))
input("ready\\n")
path, start = pathlib.Path(sys.argv[2]), time.perf_counter()
if sys.argv[1] == "qfs":
    qfs.from_pretrained(path, AutoModelForCausalLM, dtype=torch.bfloat16)
else:
    AutoModelForCausalLM.from_pretrained(path.parent, gguf_file=path.name, dtype=torch.bfloat16)
print([time.perf_counter() - start, int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024])
"""


@contextlib.contextmanager
def llama(blocks: int = 8, vocabulary: int = 32000, seed: int = 0) -> Iterator[tuple[Path, float]]:
    """As Q4_K_M, with its billions of weights."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.gguf"
        billions = write_q4_k_m(path, WIDTH, HIDDEN, vocabulary, blocks, seed) / 1e9
        subprocess.run(["sync", "-f", folder], check=True)
        yield path, billions


def times(*works: Callable[[], object], rounds: int = 9) -> list[float]:
    return medians(*(partial(on_warm_memory, partial(seconds, work)) for work in works), rounds=rounds)


def with_qfs(source: Path, dtype: str) -> None:
    """Each tensor becomes a fresh array, which is then dropped."""
    with qfs.open(source) as opened:
        for tensor in opened.values():
            tensor.numpy(dtype, out=np.empty(tensor.shape, np.uint16) if dtype == "bfloat16" else None)


def whole_model(only: str) -> Iterator[Row]:
    import gguf
    import libgguf

    def with_gguf_py() -> None:
        for tensor in stored:
            gguf.dequantize(tensor.data, tensor.tensor_type).astype(np.float16)

    def with_libgguf() -> None:
        for tensor in stored:
            if tensor.data.dtype == np.uint8:
                libgguf.dequantize_rows(tensor.data, tensor.tensor_type)

    def fill() -> None:
        for shape in shapes:
            np.empty(shape, np.uint16).fill(1)

    def through_mount(root: Path) -> None:
        for file in (root / "fp16").iterdir():
            np.fromfile(file, np.float16)

    with llama() as (path, billions):
        stored = gguf.GGUFReader(path).tensors  # the peers' times leave out the header, which is slow in Python
        shapes = [tensor.shape for tensor in qfs.open(path).values()]
        halves, filled, floats, by_libgguf = times(
            partial(with_qfs, path, "float16"), fill, partial(with_qfs, path, "float32"), with_libgguf
        )
        (by_gguf_py,) = times(with_gguf_py, rounds=1)
        (mounted,) = medians(partial(on_warm_memory, partial(seconds_with_mount, path, through_mount), 2**31))
    yield Row("Python to fp16, against gguf-py and a cast", billions / halves, billions / by_gguf_py, UNIT, 50)
    yield Row("Python to fp16, against filling the arrays", billions / halves, billions / filled, UNIT, 0.75)
    yield Row("Python to f32, against libgguf", billions / floats, billions / by_libgguf, UNIT, 1.3)
    yield Row("the mount to fp16, against gguf-py and a cast", billions / mounted, billions / by_gguf_py, UNIT, 8)


def reused_buffer(only: str) -> Iterator[Row]:
    """As packed torch weights are read: pieces of 8 MiB, one after another, into the same memory."""
    width, hidden = 1024, 2048
    buffer = np.zeros(width * hidden, np.float32)

    def decode() -> None:
        for tensor in pieces:
            tensor.numpy("float32", out=buffer.reshape(tensor.shape))

    def fill() -> None:
        for _ in pieces:
            buffer.fill(1)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.gguf"
        write_q4_k_m(path, width, hidden, hidden, 64, 0)
        subprocess.run(["sync", "-f", folder], check=True)
        with qfs.open(path) as opened:
            pieces = [tensor for tensor in opened.values() if math.prod(tensor.shape) == buffer.size]
            decoded, filled = times(decode, fill)
    billions = len(pieces) * buffer.size / 1e9
    yield Row("Python to a reused f32 buffer, against filling it", billions / decoded, billions / filled, UNIT, 1)


def schemes(only: str) -> Iterator[Row]:
    """Sixteen matrices to bf16, from the open on. The libraries have every core too, and their weights in memory."""
    import torch

    from bench.libraries import library_decoders

    billions = HIDDEN * WIDTH / 1e9
    with tempfile.TemporaryDirectory() as folder, repeated("gguf-q4_k", HIDDEN, WIDTH, 16) as (blocks, _):
        peers = library_decoders(Path(folder), np.random.default_rng(0), HIDDEN, WIDTH, "|".join(SCHEMES))
        libraries = {label: (name, call) for label, name, call in peers}
        torch.set_num_threads(len(os.sched_getaffinity(0)))
        for label in filter(re.compile(only).search, SCHEMES):
            with repeated(label, HIDDEN, WIDTH, 16) as (source, _):
                ours, q4_k = times(partial(with_qfs, source, "bfloat16"), partial(with_qfs, blocks, "bfloat16"))
            name, call = libraries[label]
            target = 0.75 if label in ("gptq4", "awq4") else 0.5
            yield Row(f"{label}, against Q4_K", 16 * billions / ours, 16 * billions / q4_k, UNIT, target)
            yield Row(f"{label}, against {name}", 16 * billions / ours, billions / times(call, rounds=3)[0], UNIT, 1)


def from_pretrained(only: str) -> Iterator[Row]:
    def load(how: str) -> list[float]:
        with subprocess.Popen([sys.executable, "-c", LOAD, how, path], stdin=PIPE, stdout=PIPE) as child:
            assert child.stdout
            child.stdout.readline()
            return json.loads(on_warm_memory(lambda: child.communicate(b"\n")[0], 2**32))

    with llama(16) as (path, billions):
        ours, peer = np.median([[load("qfs"), load("transformers")] for _ in range(3)], axis=0)
    yield Row(
        f"from_pretrained on {billions:.2f} billion weights, against gguf_file=",
        billions / ours[0],
        billions / peer[0],
        UNIT,
        5,
    )
    yield Row("its peak of memory", ours[1], peer[1], "MiB", 1, is_ceiling=True)


def commands(only: str) -> Iterator[Row]:
    def run(*arguments: str | Path) -> None:
        assert subprocess.run([QFS, *arguments], stdout=subprocess.DEVNULL).returncode <= (arguments[0] == "diff")

    def writing(*command: str | Path) -> float:
        taken = on_warm_memory(
            lambda: seconds(lambda: subprocess.run([*command, memory / "out"], stdout=subprocess.DEVNULL, check=True)),
            2**31,
        )
        shutil.rmtree(memory / "out")
        return taken

    with (
        llama() as (path, billions),
        llama(seed=1) as (other, _),
        tempfile.TemporaryDirectory(dir="/dev/shm") as folder,
    ):
        memory = Path(folder)
        run("export", path, memory / "dense")
        exported, copied = medians(
            partial(writing, QFS, "export", path), partial(writing, "cp", "-r", memory / "dense")
        )
        python, verified, compared = times(
            partial(with_qfs, path, "float16"), partial(run, "verify", path), partial(run, "diff", path, other)
        )
    yield Row("export to tmpfs, against cp", billions / exported, billions / copied, UNIT, 0.8)
    yield Row("verify, against Python to fp16", billions / verified, billions / python, UNIT, 1)
    yield Row("diff, counting both sides, against the same", 2 * billions / compared, billions / python, UNIT, 1)
