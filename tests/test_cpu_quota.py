"""The default of threads= follows a container's quota. Stand-ins for the cgroup's files are mounted privately."""

import os
import subprocess

import numpy as np
import pytest

from support.containers import write_model
from support.mounting import QFS

pytestmark = pytest.mark.skipif(os.geteuid() or len(os.sched_getaffinity(0)) < 2, reason="needs root and two CPUs")


def count_threads(source, groups, line):
    """While the command waits for its reader."""
    (groups / "line").write_text(line)
    script = 'mount --bind "$0" /sys/fs/cgroup && mount --bind "$0/line" /proc/$$/cgroup && exec "$@"'
    command = ["unshare", "--mount", "sh", "-c", script, groups, QFS, "cat", source, "w"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert len(process.stdout.read(4 << 20)) == 4 << 20
        count = len(os.listdir(f"/proc/{process.pid}/task"))
        process.stdout.read()
    return count


@pytest.mark.parametrize(
    ("line", "quota_file", "unlimited", "limited"),
    [
        ("0::/pod/box\n", "pod/cpu.max", "max 100000\n", "50000 100000\n"),
        ("5:cpuset:/\n4:cpu,cpuacct:/pod/box\n", "cpu/pod/cpu.cfs_quota_us", "-1\n", "100000\n"),
    ],
)
def test_a_quota_of_one_cpu_gives_fewer_threads(line, quota_file, unlimited, limited, tmp_path):
    source, groups = write_model(tmp_path / "m", {"w": np.ones(1 << 22, np.float16)}), tmp_path / "groups"
    quota = groups / quota_file
    quota.parent.mkdir(parents=True)
    quota.with_name("cpu.cfs_period_us").write_text("100000\n")
    counts = []
    for text in limited, unlimited:
        quota.write_text(text)
        counts.append(count_threads(source, groups, line))
    assert counts[0] < counts[1]
