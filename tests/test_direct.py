"""-o direct: read() goes past the kernel's cache, and mmap still works. Threads stay awake only while it is read."""

import mmap
import time
from pathlib import Path

import numpy as np
import pytest

from support.mounting import mounted, wait_until
from support.readers import read_in_random_order


@pytest.mark.parametrize("options", [("direct",), ("direct", "push")])
def test_reads_bypass_the_cache_and_mappings_work(options, big):
    with mounted(big.source, *options) as mount:
        if "Linux 6.6" in mount.stderr:
            pytest.skip("this kernel cannot do both")
        counts = []
        for _ in range(2):
            assert (mount / big.path).read_bytes() == big.values.tobytes()
            counts.append(mount.stats["reads"])
        assert counts[1] == 2 * counts[0] and not mount.stats["pushed_bytes"]
        assert read_in_random_order(mount / big.path, "direct") == big.values.tobytes()
        for mode in "rc":
            assert np.array_equal(np.memmap(mount / big.path, np.float16, mode), big.values)


def test_a_read_of_a_mib_is_one_request(big):
    with mounted(big.source, "direct") as mount, open(mount / big.path, "rb", buffering=0) as file:
        if "Linux 6.6" in mount.stderr:
            pytest.skip("this kernel reads through the cache")
        with mmap.mmap(-1, 2**20) as aligned:
            file.readinto(aligned)
            assert aligned[:] == big.values.tobytes()[: 2**20]
        assert mount.stats["reads"] == 1


def times_scheduled(pid):
    """How often the process's threads have been given a core, and for how long."""
    return sorted(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))


@pytest.mark.parametrize("options", [("threads=2",), ("threads=2", "direct"), ("threads=4",)], ids=",".join)
def test_threads_that_polled_for_a_fast_reader_go_to_sleep(options, big):
    def is_asleep():
        before = times_scheduled(mount.pid)
        time.sleep(0.1)
        return times_scheduled(mount.pid) == before

    with mounted(big.source, *options) as mount:
        with open(mount / big.path, "rb", buffering=0) as file:
            pieces = list(iter(lambda: file.read(2**17), b""))
        assert b"".join(pieces) == big.values.tobytes()
        assert times_scheduled(mount.pid)
        wait_until(is_asleep, "every thread sleeps")
