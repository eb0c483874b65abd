"""The mounted tree, as ordinary programs meet it."""

import errno
import mmap
import os
import signal
import subprocess
import tarfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.checks import assert_identical, assert_tensors
from support.containers import Typed, write_header_and_data, write_model
from support.mounting import in_foreground, is_mounted, is_running, mounted, wait_until


@pytest.fixture
def tensors(rng):
    return {
        "layer.10.weight": rng.normal(size=(300, 301)).astype(np.float32),
        "layer.2.weight": rng.normal(size=(2, 3, 4)).astype(np.float16),
        "scalar": np.array(1.5, np.float64),
        "empty": np.empty((0, 3), np.float32),
        "positions": np.arange(5) - 2**40,
        "mask": np.array([True, False]),
    }


@pytest.fixture
def model(tmp_path, tensors):
    return write_model(tmp_path / "a model, é", tensors, {"model_type": "x"})


@pytest.fixture
def mount(model):
    with mounted(model) as mount:
        yield mount


def test_the_readme_explains_each_entry(mount):
    text = (mount / "README.txt").read_text()
    entries = [f"{path.name}/" if path.is_dir() else path.name for path in mount.root.iterdir()]
    assert [entry for entry in entries if entry not in text.split()] == ["README.txt"]
    assert "no disk space" in text


def test_the_tree(mount, tensors):
    assert set(os.listdir(mount.root)) == {
        "README.txt",
        "manifest.json",
        "stats.json",
        "fp16",
        "fp32",
        "bf16",
        "int",
        "npy",
        "checkpoint",
        "stored",
        "single",
    }
    assert sorted(os.listdir(mount / "int")) == ["mask", "positions"]
    assert os.listdir(mount / "bf16") == ["empty", "layer.2.weight", "layer.10.weight", "scalar"]
    assert_tensors(mount, tensors)


def test_there_is_no_int_folder_without_integers(tmp_path):
    with mounted(write_model(tmp_path, {"w": np.ones(1, np.float32)})) as mount:
        assert not (mount / "int").exists()


def test_the_manifest(mount):
    manifest = mount.manifest
    assert (manifest["schema"], manifest["format"], manifest["warnings"]) == (1, "safetensors", [])
    assert list(manifest["tensors"]) == ["empty", "layer.2.weight", "layer.10.weight", "mask", "positions", "scalar"]
    entry = {"path": "positions", "shape": [5], "encoding": "i64", "stored_bytes": 40, "dtype": "int64"}
    assert manifest["tensors"]["positions"] == entry | {"checkpoint_names": ["positions"]}


@pytest.mark.parametrize("view, dtype", [("fp16", np.float16), ("fp32", np.float32)])
def test_npy_files(mount, tensors, view, dtype):
    for name, want in tensors.items():
        got = np.load(mount / "npy" / view / f"{name}.npy", mmap_mode="r" if want.size else None)
        assert_identical(np.asarray(got), want.astype(dtype) if want.dtype.kind == "f" else want, name)


def test_extended_attributes(mount):
    def attributes(path):
        return {name: os.getxattr(mount / path, name).decode() for name in os.listxattr(mount / path)}

    shown = {"user.qfs.shape": "[2, 3, 4]", "user.qfs.dtype": "bfloat16", "user.qfs.encoding": "f16"}
    assert attributes("bf16/layer.2.weight") == shown
    assert attributes("npy/fp16/positions.npy")["user.qfs.dtype"] == "int64"
    assert attributes("manifest.json") == attributes("fp16") == {}
    with pytest.raises(OSError, match="No data"):
        os.getxattr(mount / "fp16/scalar", "user.other")


def test_attributes_are_the_sources_and_stable(model):
    os.utime(model / "model.safetensors", ns=(0, 1_500_000_000_123_456_789))
    with mounted(model) as first, mounted(model) as second:
        paths = [path.relative_to(first.root) for path in first.root.rglob("*")]
        inodes = {path: (second / path).stat().st_ino for path in reversed(paths)}
        assert inodes == {path: (first / path).stat().st_ino for path in paths}
        assert len(set(inodes.values())) == len(paths)
        assert {(first / path).stat().st_mtime_ns for path in paths} == {1_500_000_000_123_456_789}
        stat = (first / "fp32/layer.10.weight").stat()
        assert (stat.st_size, stat.st_blocks, stat.st_mode) == (361200, 706, 0o100444)


def test_ordinary_tools(mount, tensors, tmp_path):
    path, want = mount / "fp32/layer.10.weight", tensors["layer.10.weight"].tobytes()
    assert " 361200 " in subprocess.check_output(["ls", "-l", path.parent], text=True)
    assert subprocess.check_output(["hexdump", "-s7", "-n4", "-ve", '1/1 "%02x"', path], text=True) == want[7:11].hex()
    subprocess.run(["cp", path, tmp_path / "copy"], check=True)
    assert (tmp_path / "copy").read_bytes() == want
    subprocess.run(["tar", "--sparse", "-cf", tmp_path / "all.tar", "-C", mount.root, "fp32"], check=True)
    with tarfile.open(tmp_path / "all.tar") as archive:
        assert archive.extractfile("fp32/layer.10.weight").read() == want


def test_pread_at_any_offset(mount, tensors):
    want = tensors["layer.10.weight"].astype(np.float16).tobytes()
    with open(mount / "fp16/layer.10.weight", "rb") as file:

        @given(st.integers(0, len(want) + 10), st.integers(0, 200_000))
        def check(offset, size):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            assert os.pread(file.fileno(), size, offset) == want[offset : offset + size]

        check()


def test_shared_and_private_mappings(mount, tensors):
    want = tensors["layer.10.weight"].tobytes()
    with open(mount / "fp32/layer.10.weight", "rb") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as private:
            private[:4] = b"mine"
            assert private[:] == b"mine" + want[4:]
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as shared:
            assert shared[:] == want


def test_it_is_read_only(mount):
    file = mount / "fp16/scalar"
    for change in (file.unlink, (mount / "new").mkdir, (mount / "new").touch, lambda: file.chmod(0o777)):
        with pytest.raises(OSError) as raised:
            change()
        assert raised.value.errno == errno.EROFS


def test_a_stored_dtype_is_the_stored_bytes(tmp_path):
    every_pattern = np.arange(2**16, dtype=np.uint16)
    tensors = {"fp16": every_pattern.view(np.float16), "bf16": Typed("BF16", every_pattern)}
    with mounted(write_model(tmp_path, tensors)) as mount:
        for view in tensors:
            assert (mount / view / view).read_bytes() == every_pattern.tobytes()


@pytest.mark.parametrize("options", [(), ("simd=scalar",)])
def test_rounding_at_every_boundary(tmp_path, options):
    """Each value that is halfway between two fp16 or two bf16 values, and its neighbours."""
    halves = np.append(np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32), np.float32(65536))
    ties = np.append(((halves[1:] + halves[:-1]) / 2).view(np.uint32), np.arange(2**15, dtype=np.uint32) << 16 | 0x8000)
    bits = np.concatenate([ties - 1, ties, ties + 1])
    tensors = {"w": np.concatenate([bits, bits | 0x80000000]).astype(np.uint32).view(np.float32)}
    with mounted(write_model(tmp_path, tensors), *options) as mount:
        assert_tensors(mount, tensors)
        assert (mount.stats["simd"] == "scalar") >= bool(options)


def test_one_unknown_type_costs_one_tensor(tmp_path):
    header = {
        "odd": {"dtype": "F6_E2M3", "shape": [4], "data_offsets": [0, 3]},
        "good": {"dtype": "U8", "shape": [1], "data_offsets": [3, 4]},
    }
    with mounted(write_header_and_data(tmp_path / "m.safetensors", header, [b"abcd"])) as mount:
        assert "F6_E2M3" in mount.stderr and "F6_E2M3" in mount.manifest["tensors"]["odd"]["error"]
        assert "F6_E2M3" in mount.manifest["checkpoint"]["error"] and not (mount / "checkpoint").exists()
        with pytest.raises(OSError, match="Input/output"):
            os.open(mount / "fp16/odd", os.O_RDONLY)
        assert (mount / "int/good").read_bytes() == b"d"


def test_unmounting_ends_the_daemon(model):
    with in_foreground(model) as mount:
        subprocess.run(["fusermount3", "-u", mount.root], check=True)
        assert mount.process.wait(60) == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_unmounts(model, number):
    with in_foreground(model) as mount, open(mount / "fp16/scalar", "rb"):
        mount.process.send_signal(number)
        assert mount.process.wait(60) == 0
        assert not is_mounted(mount.root)


def test_the_background_daemon_ends_too(model):
    with mounted(model) as mount:
        assert os.getsid(mount.pid) == mount.pid and os.readlink(f"/proc/{mount.pid}/cwd") == "/"
    wait_until(lambda: not is_running(mount.pid), "the daemon has ended")
