"""Remote storage and a cluster."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import fsspec
import numpy as np

import qfs
from bench.decoding import FULLSIZE
from bench.jobs import llama
from bench.measuring import Row, medians, on_warm_memory, seconds
from bench.opening import write_experts
from models.hf import gptq
from support.clusters import cluster
from support.containers import write_model
from support.llama import write_layers, write_q4_k_m
from support.mounting import memory_of, run_qfs
from support.servers import serving


def remote_open(only: str) -> Iterator[Row]:
    """Each header has 100 kB, as in a model of a trillion weights."""
    names = (f"model.layers.{i // 1000}.mlp.experts.{i % 1000}.up_proj.weight" for i in range(140_000))
    with tempfile.TemporaryDirectory() as folder:
        write_model(Path(folder) / "m", dict.fromkeys(names, np.ones((2, 32), np.float16)), {}, shards=160)
        for protocol in "http", "s3":
            with serving(Path(folder), protocol) as server:
                server.latency = 0.05
                opening = partial(qfs.open, f"{server.url}/m", storage_options=server.options)
                (taken,) = medians(partial(seconds, opening), rounds=3)
            yield Row(f"160 shards at 50 ms by {protocol}, against 3 s", taken, 3, "s", 1, is_ceiling=True)


def remote_read(only: str) -> Iterator[Row]:
    """Whole models by HTTP, with 50 ms before each reply. The peer fetches the files in ranges of 8 MiB, one by one."""

    def download(url: str, folder: Path) -> None:
        for path in folder.iterdir():
            for start in range(0, path.stat().st_size, 8 << 20):
                fsspec.filesystem("http").cat_file(f"{url}/{path.name}", start, start + (8 << 20))

    def each_tensor(url: str) -> None:
        with qfs.open(url) as model:
            for tensor in model.values():
                tensor.numpy("float16")

    with tempfile.TemporaryDirectory() as name, serving(Path(name)) as server:
        server.latency = 0.05
        write_q4_k_m(Path(name) / "gguf/m.gguf", 2048, 8192, 32000, 8)
        write_layers(Path(name) / "gptq", gptq, 2048, 8192, 8)
        for folder in sorted(Path(name).iterdir()):
            url = f"{server.url}/{folder.name}"
            jobs = {"each tensor": partial(each_tensor, url), "verify": partial(qfs.verify, url, progress=False)}
            samplers = [partial(seconds, job) for job in (partial(download, url, folder), *jobs.values())]
            theirs, *ours = medians(*samplers, rounds=3)
            megabytes = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
            for job, taken in zip(jobs, ours, strict=True):
                yield Row(f"{folder.name}, {job}", megabytes / taken, megabytes / theirs, "MB/s", None)


def workers(only: str) -> Iterator[Row]:
    """Each worker decodes on one thread, so that the second has a core to itself."""

    def once() -> float:
        export = partial(qfs.dask.export, path, out, shard_size="256M", threads=1, progress=False)
        taken = on_warm_memory(partial(seconds, export), 2**32)
        shutil.rmtree(out)
        return taken

    def rate(count: int) -> float:
        with cluster(count):
            return billions / medians(once, rounds=3)[0]

    with llama(16, 128256) as (path, billions), tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        out = Path(folder) / "dense"
        one, two = rate(1), rate(2)
    yield Row(f"export of {billions:.2f} billion weights by two workers, against one", two, one, "G/s", None)


def worker_memory(only: str) -> Iterator[Row]:
    """The full-size UQFF model, for which it needs the conformance tools and 20 GB of disk."""
    if not FULLSIZE.exists():
        return
    with tempfile.TemporaryDirectory() as folder, cluster(2) as client:
        subprocess.run([sys.executable, FULLSIZE, "uqff", f"{folder}/m"], check=True)
        with qfs.open(f"{folder}/m", variant="q4k", cache_size="64M") as model:
            billions = sum(tensor.size for tensor in model.values()) / 1e9
            qfs.dask.export(model, f"{folder}/dense", names="stored", progress=False)
            qfs.dask.diff(model, model, progress=False)
        peak = max(map(memory_of, client.run(os.getpid).values())) / 2**20
    yield Row(f"export and diff of {billions:.1f} billion weights", peak, 64 + 256, "MiB", 1, is_ceiling=True)


def scheduling(only: str) -> Iterator[Row]:
    """140,000 tiny tensors, so that all the time is overhead."""
    with tempfile.TemporaryDirectory() as folder, cluster(2) as client:
        source = write_experts(Path(folder) / "m", "safetensors", 140_000)
        jobs = {
            "export in 138 shards": (
                partial(qfs.dask.export, source, f"{folder}/a", shard_size="128K", progress=False),
                partial(run_qfs, "export", source, f"{folder}/b", "--shard-size", "128K"),
            ),
            "diff": (partial(qfs.dask.diff, source, source, progress=False), partial(run_qfs, "diff", source, source)),
        }
        for name, (spread, local) in jobs.items():
            # The scheduler has a thread of this process to itself.
            before = client.run_on_scheduler(time.thread_time)
            taken = seconds(spread)
            scheduler = client.run_on_scheduler(time.thread_time) - before
            yield Row(f"{name}, against the command", taken, seconds(local), "s", None)
            yield Row(f"{name}: the scheduler's CPU, against the whole", scheduler, taken, "s", None)
