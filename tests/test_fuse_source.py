"""A source on a FUSE filesystem that keeps out of the kernel's cache, so that what is read again is fetched again."""

import errno
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from models.hf import gptq
from support.containers import files_of
from support.gguf_file import write_gguf
from support.llama import write_layers, write_q4_k_m
from support.mounting import mounted, peer_filesystem, wait_until
from support.sized import SizedModel

MIB = 2**20


def uncached(folder):
    return peer_filesystem("slowfs", folder, "direct")


def bytes_read_by(mount):
    """Once its read-ahead has come to rest."""
    counts = []
    while len(counts) < 2 or counts[-1] != counts[-2]:
        time.sleep(0.1)
        counts.append(int(Path(f"/proc/{mount.pid}/io").read_text().split("rchar:")[1].split()[0]))
    return counts[-1]


@pytest.mark.stress
@pytest.mark.parametrize("name", ["gguf", "gptq"])
def test_a_scan_in_another_order_fetches_each_byte_once(name, tmp_path):
    """The checkpoint has layers 10 and 11 last, and the file has them after layer 1."""
    folder = tmp_path / "model"
    if name == "gguf":
        write_q4_k_m(folder / "m.gguf", 512, 2048, 1000, 12)
    else:
        write_layers(folder, gptq, 512, 4096, 12)
    size = sum(path.stat().st_size for path in folder.iterdir())
    with uncached(folder) as point, mounted(point, "threads=4") as mount, mounted(folder) as local:
        before = bytes_read_by(mount)
        assert files_of(mount / "checkpoint/bf16") == files_of(local / "checkpoint/bf16")
        assert size / 2 < bytes_read_by(mount) - before < 1.1 * size


def test_a_scan_does_not_look_far_ahead(tmp_path, rng):
    """The read-ahead covers up to 24 MiB of the tensor, and a distant page would be 64 MiB on."""
    model = SizedModel(tmp_path / "model", "gguf-q4_k", 16384, 4096, rng)
    with uncached(model.folder) as point, mounted(point, "threads=4") as mount:
        before = bytes_read_by(mount)
        with open(mount / model.path, "rb", buffering=0) as file:
            assert all(file.read(MIB) for _ in range(40))
        stored_share = model.source.stat().st_size / (mount / model.path).stat().st_size
        assert 32 * MIB < (bytes_read_by(mount) - before) / stored_share < 80 * MIB


@pytest.mark.parametrize("cache_size", ["1M", "256M"])
def test_reads_in_any_order_give_the_files_bytes(cache_size, tmp_path, rng):
    values = rng.standard_normal(6 * MIB + 333, np.float32)
    write_gguf(tmp_path / "model/m.gguf", {"w": values})
    data = values.tobytes()
    ranges = [(int(rng.integers(len(data))), int(2 ** rng.uniform(0, 21))) for _ in range(100)] + [(len(data) - 5, 9)]
    with (
        uncached(tmp_path / "model") as point,
        mounted(point, f"cache_size={cache_size}", "direct") as mount,
        open(mount / "fp32/w", "rb") as file,
        ThreadPoolExecutor(6) as pool,
    ):
        parts = list(pool.map(lambda span: os.pread(file.fileno(), span[1], span[0]), ranges))
    assert all(part == data[start : start + size] for part, (start, size) in zip(parts, ranges, strict=True))


def test_what_was_read_through_does_not_hide_an_overwrite(tmp_path):
    def write(value):
        return write_gguf(tmp_path / "model/m.gguf", dict.fromkeys("abc", np.full(256, value, np.float32)))

    path = write(1)
    before = path.stat()
    with uncached(path.parent) as point, mounted(point) as mount:
        assert (mount.tensor("a") == 1).all()
        write(2)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        wait_until(lambda: (point / path.name).stat().st_ctime_ns == path.stat().st_ctime_ns, "the change shows")
        with pytest.raises(OSError, match=os.strerror(errno.EIO)):
            mount.tensor("b")
