"""What gets decoded, when, and in how much memory."""

import mmap
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.checks import assert_identical
from support.containers import write_header_and_data, write_model
from support.mounting import IS_SANITIZED, memory_of, mounted, wait_until
from support.readers import read_only_these
from support.sized import SizedModel

KIB, MIB = 2**10, 2**20
SPARE_CORES = "threads=4"  # with fewer, only a costly decode is done ahead


def test_mounting_and_listing_decode_nothing(big):
    with mounted(big.source) as mount:
        assert sum(path.stat().st_size for path in mount.root.rglob("*")) > 100 * MIB
        assert mount.stats["decoded_bytes"] == 0
        assert mount.stats["source_bytes_read"] < 16 * KIB


@pytest.mark.parametrize("option", ["nopush", "push"])
def test_random_reads_decode_only_their_pages(big, option):
    pages = random.Random(0).sample(range(0, 16 * MIB, 512 * KIB), 20)
    with mounted(big.source, option) as mount:
        read_only_these(mount / big.path, [(page + 100, 100) for page in pages])
        assert mount.stats["decoded_bytes"] == len(pages) * 64 * KIB
        assert mount.stats["pushed_bytes"] == 0


def test_a_sequential_reader_is_read_ahead_of(big):
    with mounted(big.source, SPARE_CORES) as mount:
        read_only_these(mount / big.path, [(offset, 128 * KIB) for offset in range(0, 2 * MIB, 128 * KIB)])
        wait_until(lambda: mount.stats["decoded_bytes"] > 2.5 * MIB, "pages ahead are decoded")
        # A stream looks at most four times as far ahead as it has come, which it does when decoding is slow.
        assert mount.stats["decoded_bytes"] <= 10 * MIB


def read_directly_in_order(path, order):
    """Each piece is one request of the largest size, which the kernel neither splits nor reads ahead of."""
    with open(os.open(path, os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file, mmap.mmap(-1, 512 * KIB) as piece:
        for index in range(path.stat().st_size // len(piece)):
            assert os.preadv(file.fileno(), [piece], order(index) * len(piece)) == len(piece)


def test_a_direct_reader_is_read_ahead_of_even_with_few_threads(big):
    with mounted(big.source, "threads=2") as mount, mmap.mmap(-1, 2 * MIB) as start:
        with open(os.open(mount / big.path, os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file:
            assert file.readinto(start) == len(start)
        wait_until(lambda: mount.stats["decoded_bytes"] > 2.5 * MIB, "pages ahead are decoded")


def count_bytes(file):
    """Reads to the end through one buffer, since filling fresh memory would take longer than the read."""
    buffer = bytearray(MIB)
    return sum(iter(lambda: file.readinto(buffer), 0))


def read_buffered(path):
    with open(path, "rb", buffering=0) as file:
        assert count_bytes(file) == path.stat().st_size


SCANS = {
    "buffered": read_buffered,
    "in order": lambda path: read_directly_in_order(path, lambda index: index),
    "overtaking": lambda path: read_directly_in_order(path, lambda index: index ^ (index >= 8)),
}


@pytest.fixture(scope="module")
def small_and_large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scanned")
    yield write_model(folder, {"small": np.ones(MIB, np.float32), "large": np.zeros(64 * MIB, np.float16)})
    shutil.rmtree(folder)


@pytest.mark.parametrize("threads", ["threads=1", SPARE_CORES])
@pytest.mark.parametrize("scan", SCANS)
def test_a_long_scan_leaves_the_cache_alone(small_and_large, scan, threads):
    with mounted(small_and_large, "cache_size=64M", threads) as mount:
        (mount / "fp16/small").read_bytes()
        SCANS[scan](mount / "fp32/large")
        decoded = mount.stats["decoded_bytes"]
        (mount / "npy/fp16/small.npy").read_bytes()
        assert mount.stats["decoded_bytes"] == decoded


def test_two_streams_in_one_file_are_both_read_ahead_of(big):
    spans = [(start + offset, 128 * KIB) for offset in range(0, 2 * MIB, 128 * KIB) for start in (0, 8 * MIB)]
    with mounted(big.source, SPARE_CORES) as mount:
        read_only_these(mount / big.path, spans)
        wait_until(lambda: mount.stats["decoded_bytes"] > 6.2 * MIB, "more is decoded than one stream could ask for")


def test_a_reader_of_several_tensors_is_followed_into_the_next(tmp_path):
    model = write_model(tmp_path, {f"layer.{i}": np.zeros(MIB // 2, np.float32) for i in range(8)})
    with mounted(model, SPARE_CORES) as mount:
        (mount / "fp16/layer.0").read_bytes()
        assert mount.stats["decoded_bytes"] == MIB
        (mount / "fp16/layer.1").read_bytes()
        wait_until(lambda: mount.stats["decoded_bytes"] > 2 * MIB, "the next tensor is decoded")


def test_views_of_one_dtype_share_pages(tmp_path):
    with mounted(write_model(tmp_path, {"w": np.ones(MIB, np.float32)})) as mount:
        for path in ("fp16/w", "npy/fp16/w.npy", "checkpoint/fp16/model.safetensors"):
            assert (mount / path).read_bytes().endswith(np.ones(MIB, np.float16).tobytes())
            assert mount.stats["decoded_bytes"] == 2 * MIB
        assert mount.stats["cache"]["hits"] > 0


def test_concurrent_readers_share_each_decode(big):
    def read_directly(_):
        descriptor = os.open(mount / big.path, os.O_RDONLY | os.O_DIRECT)
        with open(descriptor, "rb", buffering=0) as file:
            return file.read() == big.values.tobytes()

    with mounted(big.source) as mount, ThreadPoolExecutor(6) as pool:
        assert all(pool.map(read_directly, range(6)))
        assert mount.stats["decoded_bytes"] == 16 * MIB


@pytest.mark.parametrize("label", ["gptq4-actorder", "awq4", "gpt-oss-mxfp4"])
def test_threads_share_the_filling_of_a_band(label, tmp_path, rng):
    """The layer is one band in the larger cache, and two in the smaller."""
    model = SizedModel(tmp_path / "model", label, 4096, 4096, rng)
    for cache in "256M", "32M":
        with mounted(model.source, SPARE_CORES, f"cache_size={cache}") as mount:
            assert_identical(mount.tensor(model.name, "fp16").ravel(), model.values, cache)


def test_a_shared_fill_reports_its_failure(tmp_path, rng):
    model = SizedModel(tmp_path / "model", "awq4", 4096, 4096, rng)
    with mounted(model.source, SPARE_CORES) as mount:
        os.truncate(model.folder / "model.safetensors", MIB)
        with pytest.raises(OSError, match="Input/output"):
            mount.tensor(model.name)
        assert "shrank" in mount.stats["errors"][-1]


def test_a_warm_read_does_not_reach_the_daemon(big):
    with mounted(big.source) as mount:
        # The mapping keeps the kernel from reclaiming the pages in between.
        mapping = np.memmap(mount / big.path, np.uint8, "r")
        first = mapping.tobytes()
        reads = mount.stats["reads"]
        assert (mount / big.path).read_bytes() == first
        assert mount.stats["reads"] == reads > 0


@pytest.mark.parametrize("size", ["0", "1K", "100K"])
def test_any_cache_is_large_enough(big, size):
    with mounted(big.source, f"cache_size={size}", "push") as mount:
        assert (mount / big.path).read_bytes() == big.values.tobytes()
        cache = mount.stats["cache"]
        assert cache["used_bytes"] <= cache["capacity_bytes"]


@pytest.mark.stress
@pytest.mark.skipif(IS_SANITIZED, reason="sanitizers take memory of their own")
@pytest.mark.parametrize("option", ["nopush", "push"])
def test_memory_stays_within_the_budget(tmp_path, option):
    header = {"w": {"dtype": "F8_E4M3", "shape": [2**30], "data_offsets": [0, 2**30]}}
    path = write_header_and_data(tmp_path / "sparse.safetensors", header, [])
    os.truncate(path, path.stat().st_size + 2**30)
    with mounted(path, "cache_size=64M", option) as mount, open(mount / "fp16/w", "rb", buffering=0) as file:
        assert count_bytes(file) == 2**31
        assert memory_of(mount.pid) < 128 * MIB
