"""A variant that is not in use is let go, and comes back as it was."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from models import all_builders
from support.containers import write_json
from support.gguf_file import write_gguf
from support.mounting import IS_SANITIZED, QFS, memory_of, mounted

MIB, COUNT = 2**20, 16


@pytest.fixture
def heavy(tmp_path, rng):
    """Variants that take over 30 MB each in memory, by their copies of the config."""
    built = all_builders()["uqff-q4_k"](tmp_path, 512, 1024, rng)
    write_json(tmp_path / "config.json", {"model_type": "llama", "note": [0] * 400_000})
    write_json(tmp_path / "chat_templates/tools.json", {})
    write_json(tmp_path / "chat_templates/chat_template.json", {})
    stored = next(tmp_path.glob("*.uqff"))
    for i in range(COUNT):
        os.link(stored, tmp_path / f"copy{i}.uqff")
    return built


def crowd_out_the_first(mount):
    for i in range(1, 6):
        assert mount.variant(f"copy{i}").manifest["checkpoint"] == {"path": "checkpoint"}


def read_past_the_kernels_cache(path):
    return subprocess.run(["dd", "iflag=direct", "bs=1M", f"if={path}"], capture_output=True).stdout


@pytest.mark.stress
@pytest.mark.skipif(IS_SANITIZED, reason="sanitizers take memory of their own")
def test_a_walk_over_all_keeps_only_a_few(heavy, tmp_path):
    with mounted(tmp_path) as mount:
        found = subprocess.check_output(["find", mount.root, "-name", heavy.name], text=True).splitlines()
        assert len(found) == 4 * (COUNT + 1) and memory_of(mount.pid) < 200 * MIB
    command = ["prlimit", f"--data={200 * MIB}", QFS, "info", "--json", tmp_path / "copy3.uqff"]
    variants = json.loads(subprocess.check_output(command))["variants"]
    assert len(variants) == COUNT + 1 and all(variant["tensors"] for variant in variants)


def test_it_comes_back_though_its_files_were_replaced(heavy, tmp_path):
    with mounted(tmp_path) as mount:
        folder = mount / "variants/copy0/fp32"
        inode, handle = (folder / heavy.name).stat().st_ino, os.open(folder, os.O_RDONLY)
        (tmp_path / "copy0.uqff").unlink()
        (tmp_path / "copy0.uqff").write_text("something else")
        (tmp_path / "config.json").touch()
        crowd_out_the_first(mount)
        assert read_past_the_kernels_cache(folder / heavy.name) == heavy.expected().tobytes()
        assert os.stat(heavy.name, dir_fd=handle).st_ino == inode and heavy.name in os.listdir(handle)
        os.close(handle)


def test_so_does_a_side_file_of_its_base(heavy, tmp_path):
    tokenizer = write_json(tmp_path / "base/tokenizer.json", "old")
    with mounted(tmp_path, f"base={tokenizer.parent}") as mount:
        path = mount / "variants/copy0/checkpoint/fp16/tokenizer.json"
        assert path.read_text() == '"old"'
        write_json(tmp_path / "base/new", "newer").replace(tokenizer)
        crowd_out_the_first(mount)
        assert read_past_the_kernels_cache(path) == b'"old"'


def test_side_files_that_have_changed_meanwhile_are_an_error(heavy, tmp_path):
    with mounted(tmp_path) as mount:
        path = mount / "variants/copy0/checkpoint/fp16/chat_templates/chat_template.json"
        assert path.read_text() == "{}"
        write_json(tmp_path / "chat_templates/added.jinja", "")
        crowd_out_the_first(mount)
        assert read_past_the_kernels_cache(path) == b"" and "have changed" in mount.stats["errors"][-1]


@pytest.mark.stress
def test_readers_go_on_while_variants_come_and_go(heavy, tmp_path):
    def read(turn):
        assert read_past_the_kernels_cache(mount / f"variants/copy{turn * 5 % 7}/fp32" / heavy.name) == want

    want = heavy.expected().tobytes()
    with mounted(tmp_path, "threads=4", "cache_size=8M") as mount, ThreadPoolExecutor(3) as pool:
        list(pool.map(read, range(21)))


def test_every_file_of_a_large_variant_is_its_own(tmp_path):
    for name in "ab":
        write_gguf(tmp_path / f"{name}.gguf", {f"t{i}": np.full(1, i, np.float32) for i in range(17_000)})
    with mounted(tmp_path) as mount:
        for i in 0, 126, 127, 128, 255, 16_382, 16_383, 16_384, 16_999:
            assert np.load(mount / f"variants/b/npy/fp32/t{i}.npy") == i
