"""mount.qfs as a mount(8) helper: flags, options, users, mountpoints and logging."""

import os
import socket
import subprocess

import numpy as np
import pytest

from support.containers import write_model
from support.mounting import MOUNT_QFS, in_foreground, is_mounted, mount_table, mounted, mountpoint, run_mount, unmount
from support.users import as_ordinary_user, become_nobody, needs_root

DATA = b"weights\n"


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model", {"w": np.frombuffer(DATA, np.uint8)}, {})


@pytest.fixture
def point():
    with mountpoint() as point:
        yield point


def mount_table_entry(point):
    return next(line.split() for line in mount_table("/proc/mounts") if f" {point} " in line)


def in_private_namespace(script, *arguments):
    """Runs shell commands with mounts of their own, which end with them."""
    command = ["unshare", "--mount", "sh", "-ec", script, "sh", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    "arguments, words",
    [
        (["-o", "cache_sise=1M"], 'unknown option "cache_sise=1M"; the options are'),
        (["-o", "cache_size=lots"], "such as 64M"),
        (["-o", "cache_size=-1"], "such as 64M"),
        (["-o", "cache_size=99999999999T"], "such as 64M"),
        (["-o", "threads=0"], "from 1"),
        (["-o", "simd=sse"], "scalar, neon, avx2 or avx512"),
        (["-o", "variant"], "needs a value"),
        (["-o", "remount"], "unmount it"),
        (["-o"], "needs a value"),
        (["-N", "/proc/1/ns/mnt"], "nsenter"),
        (["--bogus"], "--bogus"),
        (["third"], "usage"),
    ],
)
def test_usage_errors(model, point, arguments, words):
    result = run_mount(model, point, flags=arguments)
    assert (result.returncode, is_mounted(point)) == (1, False)
    assert words in result.stderr


def test_help_and_version():
    assert "cache_size=SIZE" in subprocess.check_output([MOUNT_QFS, "--help"], text=True)
    assert subprocess.check_output([MOUNT_QFS, "--version"], text=True).startswith("mount.qfs 0.")


@pytest.mark.parametrize("text, size", [("64M", 2**26), ("2g", 2**31), ("512KiB", 2**19), ("1000", 1000)])
def test_cache_sizes(model, text, size):
    with mounted(model, f"cache_size={text}") as mount:
        assert mount.stats["cache"]["capacity_bytes"] == size


def test_threads(model):
    with mounted(model, "threads=5") as mount, mounted(model, "threads=1") as other:
        assert len(os.listdir(f"/proc/{mount.pid}/task")) - len(os.listdir(f"/proc/{other.pid}/task")) == 4


def test_a_fake_mount_checks_but_does_not_mount(model, point):
    result = run_mount(model, point, flags=["-fv"])
    assert (result.returncode, is_mounted(point)) == (0, False)
    assert "would be mounted" in result.stdout
    assert run_mount(model.parent, point, flags=["-f"]).returncode == 32


def test_sloppy_verbose_and_generic_options(model, point):
    options = (
        "rw,nofail,_netdev,user,user=me,noatime,relatime,lazytime,suid,dev,x-systemd.automount,bogus,uid=12,gid=34"
    )
    result = run_mount(model, point, flags=["-o", options, "-s", "-n", "-v"])
    assert result.returncode == 0 and f"mounted on {point}" in result.stdout
    source, _, kind, flags, *_ = mount_table_entry(point)
    assert (source, kind) == (str(model), "fuse.qfs") and {"ro", "nosuid", "nodev"} <= set(flags.split(","))
    assert ((point / "int/w").stat().st_uid, (point / "int/w").stat().st_gid) == (12, 34)


def test_closed_standard_descriptors(model, point):
    subprocess.run(["sh", "-c", '"$0" "$1" "$2" <&- >&- 2>&-', MOUNT_QFS, model, point], check=True)
    assert (point / "int/w").read_bytes() == DATA


@pytest.mark.parametrize("inside", [".", "mnt"])
def test_a_mountpoint_on_or_inside_the_source(model, inside):
    (model / "tokenizer.json").write_bytes(DATA)
    point = (model / inside).resolve()
    point.mkdir(exist_ok=True)
    try:
        assert run_mount(model, point).returncode == 0
        assert (point / "int/w").read_bytes() == (point / "checkpoint/fp16/tokenizer.json").read_bytes() == DATA
    finally:
        unmount(point)


def assert_fails(result, *words):
    assert result.returncode == 32
    assert all(word in result.stderr for word in words), result.stderr


def test_bad_mountpoints(model, tmp_path):
    assert_fails(run_mount(model, tmp_path / "absent"), "absent", "mkdir")
    assert_fails(run_mount(model, model / "config.json"), "expected a folder")
    with in_foreground(model) as mount:
        assert_fails(run_mount(model, mount.root), "busy", "fusermount3 -u")
        mount.process.kill()
        mount.process.wait()
        assert_fails(run_mount(model, mount.root), "stale", "fusermount3 -u")


@needs_root
def test_a_missing_device(model, point):
    script = 'mount -t tmpfs none /dev; mknod /dev/null c 1 3; exec "$@"'
    assert_fails(in_private_namespace(script, MOUNT_QFS, model, point), "/dev/fuse", "modprobe", "qfs export")


@needs_root
def test_the_daemon_logs_to_syslog(model, point, tmp_path):
    script = """
        mount -t tmpfs none /dev; mknod /dev/null c 1 3; mknod /dev/fuse c 10 229; ln -s "$4" /dev/log
        "$1" "$2" "$3"
        trap 'umount "$3"' EXIT
        truncate -s 8 "$2/model.safetensors"
        ! cat "$3/int/w"
    """
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as log:
        log.bind(str(tmp_path / "log"))
        log.settimeout(60)
        assert in_private_namespace(script, MOUNT_QFS, model, point, tmp_path / "log").returncode == 0
        line = log.recv(4096).decode()
    assert "mount.qfs[" in line and "shrank" in line


@needs_root
@pytest.mark.parametrize(
    "arguments", ['-t qfs "$2" "$3" -o cache_size=1M', '--fstab "$4" "$3"', '-snv --fstab "$4" -a']
)
def test_through_mount_and_fstab(model, point, tmp_path, arguments):
    (tmp_path / "sbin").mkdir()
    (tmp_path / "sbin/mount.qfs").symlink_to(MOUNT_QFS)
    (tmp_path / "fstab").write_text(f"{model} {point} qfs defaults,nofail,user,noatime,x-my=1,cache_size=1M 0 0\n")
    script = f"""
        mount --bind "$1" /sbin
        mount {arguments} >&2
        trap 'umount "$3"' EXIT
        cat "$3/int/w" "$3/stats.json"
    """
    result = in_private_namespace(script, tmp_path / "sbin", model, point, tmp_path / "fstab")
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith(DATA.decode()) and '"capacity_bytes": 1048576' in result.stdout


@needs_root
@pytest.mark.parametrize("options", [(), ("allow_other",)])
def test_other_users_read_only_with_allow_other(model, options):
    with mounted(model, *options) as mount:
        result = subprocess.run(["cat", mount / "int/w"], capture_output=True, preexec_fn=become_nobody)
        assert result.stdout == DATA * len(options)
        assert ("default_permissions" in mount_table_entry(mount.root)[3]) == bool(options)


def test_an_ordinary_user_mounts(model):
    def run(copy):
        assert os.geteuid() != 0
        with mounted(copy) as mount:
            assert (mount / "int/w").read_bytes() == DATA
            assert (mount / "int/w").stat().st_uid == os.geteuid()
        assert_fails(run_mount(copy, "/usr"), "can write to")

    as_ordinary_user(run, model)


def test_a_quoted_value_keeps_its_commas(model, point, tmp_path):
    base = write_model(tmp_path / "a,b", {"more": np.ones(1, np.float32), "w": np.ones(1, np.uint8)}, {})
    assert run_mount(model, point, 'context="system_u:object_r:t:s0:c1,c2",noatime', flags=["-f"]).returncode == 0
    with mounted(write_model(tmp_path / "own", {"w": np.ones(1, np.uint8)}), f'base="{base}"', "threads=1") as mount:
        assert "more" in mount.manifest["tensors"]
    assert run_mount(model, point, 'context="a,b', flags=["-f"]).returncode == 1
