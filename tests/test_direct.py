"""-o direct: read() goes past the kernel's cache, and mmap still works."""

import mmap

import numpy as np
import pytest

from support.mounting import mounted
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
