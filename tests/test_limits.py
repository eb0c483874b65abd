"""Past a limit comes a clear refusal, within a cap on memory and CPU time."""

import contextlib
import json
import os
import resource
import struct
import subprocess

import numpy as np
import pytest

from support.containers import write_header_and_data, write_json, write_model, write_safetensors
from support.messages import assert_says
from support.mounting import IS_SANITIZED, memory_of, mounted, refusal

ONE = {"w": np.ones(1, np.float32)}
EMPTY = {"dtype": "F32", "shape": [0], "data_offsets": [0, 0]}


def cap_resources():
    if not IS_SANITIZED:
        resource.setrlimit(resource.RLIMIT_AS, (2**29, 2**29))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60) if IS_SANITIZED else (10, 10))


def sparse(path, start, size):
    path.write_bytes(start)
    os.truncate(path, size)
    return path


def gguf_start(tensors, pairs):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, pairs)


def with_config(folder, text):
    (write_model(folder, ONE) / "config.json").write_text(text)
    return folder


def many_shards(folder):
    for i in range(10_001):
        write_safetensors(folder / f"{i}.safetensors", {})
    return folder


def huge_config(folder):
    return sparse(write_model(folder, ONE) / "config.json", b"{", 2**33).parent


def many_components(folder, config=None):
    write_json(folder / "model_index.json", {f"c{i}": ["a", "b"] for i in range(300)})
    write_model(folder / "c", ONE, config)
    for i in range(300):
        (folder / f"c{i}").symlink_to("c")
    return folder


def many_zstd_bombs(folder):
    for i in range(20):
        path = write_safetensors(folder / f"{i}.safetensors", {f"w{i}": np.zeros(2**23, np.uint8)})
        subprocess.run(["zstd", "-q", "--rm", path], check=True)
    return folder


def header(folder, entries):
    return write_header_and_data(folder / "m.safetensors", entries, [])


CASES = {
    "header size": lambda folder: sparse(folder / "m.safetensors", struct.pack("<Q", 2**32) + b"{", 2**33),
    "JSON size": huge_config,
    "JSON values": lambda folder: with_config(folder, '{"a": [' + "{}," * 20_000_000 + "0]}"),
    "JSON nesting": lambda folder: with_config(folder, '{"a": ' + "[" * 100_000),
    "rank": lambda folder: header(folder, {"w": EMPTY | {"shape": [0] * 9}}),
    "name length": lambda folder: header(folder, {"w" * 1_000_000: EMPTY}),
    "elements beside a zero": lambda folder: header(folder, {"w": EMPTY | {"shape": [2**40, 2**40, 0]}}),
    "tensor count": lambda folder: sparse(folder / "m.gguf", gguf_start(2**24, 0), 2**33),
    "GGUF header size": lambda folder: sparse(
        folder / "m.gguf", gguf_start(0, 1) + struct.pack("<Q1sIIQ", 1, b"k", 9, 8, 2**29), 2**33
    ),
    "shard count": many_shards,
    "components": many_components,
    "JSON values in all": lambda folder: many_components(folder, {"a": [{}] * 200_000}),
    "inflated bytes in all": many_zstd_bombs,
}


@pytest.mark.stress
@pytest.mark.parametrize("case", CASES)
def test_past_a_limit(case, tmp_path):
    if case == "shard count" and resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 10_100:
        pytest.skip("descriptors run out first")
    assert_says(refusal(CASES[case](tmp_path), preexec_fn=cap_resources), "limit")


@pytest.mark.stress
@pytest.mark.skipif(IS_SANITIZED, reason="sanitizers take memory of their own")
def test_variants_share_one_limit_on_metadata(tmp_path):
    """Each variant is within every limit, and gets a copy of the base's config. An open file keeps it in memory."""
    write_json(tmp_path / "base/config.json", {"note": "x" * 30_000_000})
    for i in range(100):
        write_safetensors(tmp_path / f"copy{i}.safetensors", ONE)
    with mounted(tmp_path, f"base={tmp_path}/base") as mount, contextlib.ExitStack() as in_use:
        manifests = [in_use.enter_context(open(mount / f"variants/copy{i}/manifest.json")) for i in range(100)]
        checkpoints = [json.load(manifest)["checkpoint"] for manifest in manifests]
        assert "error" not in checkpoints[0] and "past the limit" in checkpoints[-1]["error"]
        assert memory_of(mount.pid) < 2.25 * 2**30
        assert (mount / "variants/copy0/fp32/w").read_bytes() == ONE["w"].tobytes()
