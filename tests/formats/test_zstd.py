"""Weight files stored as NAME.zst: seekable ones, read in place, and others, inflated once."""

import errno
import os
import resource
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from models import all_builders
from support import mounting
from support.checks import assert_identical, assert_tensors, assert_values
from support.containers import write_safetensors
from support.library import assert_refused, opened
from support.messages import assert_says
from support.mounting import mounted
from support.readers import read_only_these
from support.seekable import FRAME, Seekable, zstd_frames

BUILDERS = all_builders()
ONE_OF_EACH_FORMAT = sorted({label.split("-")[0]: label for label in BUILDERS}.values())
SKIPPABLE = struct.pack("<II", 0x184D2A50, 4) + b"note"


def run(program, data, *flags):
    return subprocess.run([program, "-q", "-c", *flags], input=data, capture_output=True, check=True).stdout


COMPRESSORS = {
    "seekable": lambda data: bytes(Seekable(data)),
    "zstd": lambda data: run("zstd", data),
    "pzstd": lambda data: run("pzstd", data, "-1", "-p", "2"),
}


class Model:
    """One tensor, whose values repeat nowhere, so that bytes from a wrong place show."""

    def __init__(self, folder, elements=200_000):
        self.tensors = {"weight": np.arange(elements, dtype=np.float32)}
        plain = write_safetensors(folder / "model.safetensors", self.tensors)
        self.data = plain.read_bytes()
        plain.unlink()
        self.path = folder / "model.safetensors.zst"

    def store(self, compressed):
        self.path.write_bytes(bytes(compressed))
        return self.path.parent


@pytest.fixture
def model(tmp_path):
    return Model(tmp_path)


def with_tmpdir(folder):
    return {"env": os.environ | {"TMPDIR": str(folder)}}


NO_TEMPORARY_FILES = with_tmpdir("/nonexistent")


def pread(path, offset, size):
    return read_only_these(path, [(offset, size)])[0]


@pytest.mark.parametrize(
    "label, compressor",
    [(label, "seekable") for label in BUILDERS]
    + [(label, compressor) for label in ONE_OF_EACH_FORMAT for compressor in ("zstd", "pzstd")],
)
def test_every_format(label, compressor, tmp_path, rng):
    built = BUILDERS[label](tmp_path, 130, 1024, rng)
    with np.errstate(all="ignore"):
        want = built.expected()
    weight_files = [path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".json"]
    assert weight_files
    for path in weight_files:
        Path(f"{path}.zst").write_bytes(COMPRESSORS[compressor](path.read_bytes()))
        path.unlink()

    with opened(built.source if built.source.exists() else f"{built.source}.zst", *built.options) as model:
        assert model.manifest["tensors"][built.name]["encoding"] == built.encoding
        assert_values(model.tensor(built.name), want, built.tolerance)


def with_skippable_frames(data):
    file = Seekable(data)
    for index in (0, 3, len(file.frames) + 2):
        file.frames.insert(index, SKIPPABLE)
        file.entries.insert(index, [len(SKIPPABLE), 0, 0])
    return file


SEEKABLE_KINDS = {
    "no checksums": lambda data: Seekable(data, "--no-check", checksums=False),
    "no sizes in the frames": lambda data: Seekable(data, "--no-content-size"),
    "one frame": lambda data: Seekable(data, cuts=[]),
    "ragged and empty frames": lambda data: Seekable(data, cuts=[1, 7, 7, 7, 4096, 300_001, 300_002, len(data)]),
    "small frames": lambda data: Seekable(data, cuts=range(1000, len(data), 1000)),
    "skippable frames": with_skippable_frames,
}


@pytest.mark.parametrize("kind", SEEKABLE_KINDS)
def test_seekable_files_are_read_in_place(kind, model):
    folder = model.store(SEEKABLE_KINDS[kind](model.data))
    assert run("zstd", model.path.read_bytes(), "-d") == model.data
    with mounted(folder, **NO_TEMPORARY_FILES) as mount:
        assert_tensors(mount, model.tensors)


def test_only_the_frames_that_are_needed_are_read(tmp_path):
    model = Model(tmp_path, 4_000_000)
    with mounted(model.store(Seekable(model.data))) as mount:
        assert pread(mount / "fp32/weight", 4 * 3_000_000, 4) == struct.pack("<f", 3_000_000)
        assert mount.stats["source_bytes_read"] < model.path.stat().st_size / 10


@pytest.mark.parametrize("frame", [FRAME, 1 << 20])
def test_many_readers_under_a_tiny_cache(frame, tmp_path, rng):
    model = Model(tmp_path, 2_000_000)
    folder = model.store(Seekable(model.data, cuts=range(frame, len(model.data), frame)))
    want = model.tensors["weight"].tobytes()
    offsets = rng.integers(len(want), size=100).tolist()
    with mounted(folder, "cache_size=512K", **NO_TEMPORARY_FILES) as mount, ThreadPoolExecutor(8) as pool:
        pieces = pool.map(lambda offset: pread(mount / "fp32/weight", offset, 20_000), offsets)
        assert all(piece == want[offset : offset + 20_000] for offset, piece in zip(offsets, pieces, strict=True))
        assert_tensors(mount, model.tensors)
        assert mount.stats["cache"]["evictions"] > 0


def flip_a_bit(file):
    file.frames[8][len(file.frames[8]) // 2] ^= 4


def change_a_checksum(file):
    file.entries[8][2] ^= 1


def swap_frames(file):
    file.frames[7:9] = file.frames[8], file.frames[7]
    file.entries[7][0], file.entries[8][0] = file.entries[8][0], file.entries[7][0]


def shorten_a_frame(file):
    file.frames[8] = zstd_frames([bytes(FRAME - 1)])[0]
    file.entries[8][0] = len(file.frames[8])


def lengthen_a_frame(file):
    file.frames[8] = zstd_frames([bytes(FRAME + 1)])[0]
    file.entries[8][0] = len(file.frames[8])


@pytest.mark.parametrize(
    "damage, flag, checksums",
    [
        (flip_a_bit, "--check", False),
        (flip_a_bit, "--no-check", True),
        (change_a_checksum, "--check", True),
        (swap_frames, "--check", True),
        (shorten_a_frame, "--no-check", False),
        (lengthen_a_frame, "--no-check", False),
    ],
)
def test_a_corrupt_frame_fails_its_own_reads(damage, flag, checksums, model):
    file = Seekable(model.data, flag, checksums=checksums)
    damage(file)
    with mounted(model.store(file)) as mount:
        for _ in range(2):
            with pytest.raises(OSError) as failure:
                pread(mount / "fp32/weight", 8 * FRAME + 1000, 4)
            assert failure.value.errno == errno.EIO
        assert_says(mount.last_error, "model.safetensors.zst: the zstd frame at byte")
        assert pread(mount / "fp32/weight", 4 * 190_000, 4) == struct.pack("<f", 190_000)


@pytest.mark.parametrize("flag", ["--content-size", "--no-content-size"])
@pytest.mark.parametrize("changes", [{5: 4}, {5: 4, 9: -4}, {5: -FRAME, 16: FRAME}, dict.fromkeys(range(1, 16), 4)])
def test_a_wrong_size_cannot_shift_later_frames(changes, flag, model):
    file = Seekable(model.data, flag)
    for index, change in changes.items():
        file.entries[index][1] += change
    assert_refused(model.store(file), "model.safetensors.zst", "the zstd frame at byte")


TABLE_BYTES = 8 + 17 * 12 + 9


@pytest.mark.parametrize(
    "from_end, replacement, words",
    [
        (5, b"\x84", "reserved"),
        (5, b"\x00", "magic number"),
        (9, struct.pack("<I", 16), "magic number"),
        (9, struct.pack("<I", 2**32 - 1), "do not fit"),
        (TABLE_BYTES, b"\x50", "magic number 0x184D2A50"),
        (TABLE_BYTES - 4, b"\x00", "the size 0"),
        (TABLE_BYTES - 8, struct.pack("<I", 0), "frame 0 takes 0 bytes"),
        (TABLE_BYTES - 8, struct.pack("<I", 2**32 - 1), "its frames take"),
    ],
)
def test_a_damaged_table_is_refused(from_end, replacement, words, model):
    data = bytearray(bytes(Seekable(model.data)))
    data[len(data) - from_end : len(data) - from_end + len(replacement)] = replacement
    assert_refused(model.store(data), "model.safetensors.zst", "seek table", words)


def test_too_many_frames_are_refused(model):
    with open(model.path, "wb") as file:
        file.write(SKIPPABLE)
        file.seek(100 << 20)
        file.write(struct.pack("<IBI", 2**22 + 1, 0, 0x8F92EAB1))
    assert_refused(model.path.parent, "4194305 frames", "limit")


def test_a_seekable_file_that_changes_fails(model):
    with mounted(model.store(Seekable(model.data))) as mount:
        os.truncate(model.path, 1000)
        with pytest.raises(OSError):
            mount.tensor("weight")
        assert_says(mount.last_error, "shrank")


@pytest.mark.parametrize("compressor", ["zstd", "pzstd"])
def test_other_files_are_inflated_once_and_leave_nothing(compressor, tmp_path):
    model = Model(tmp_path / "model", 3_000_000)
    folder = model.store(COMPRESSORS[compressor](model.data))
    os.utime(model.path, (1_000_000, 1_000_000))
    (tmp_path / "tmp").mkdir()
    with mounted(folder, **with_tmpdir(tmp_path / "tmp")) as mount:
        assert mount.stats["source_bytes_read"] < 1.5 * model.path.stat().st_size
        assert not list((tmp_path / "tmp").iterdir())
        assert (mount / "fp32/weight").stat().st_mtime == 1_000_000
        assert_identical(mount.tensor("weight"), model.tensors["weight"])


def test_oversized_frames_are_inflated_and_checked(tmp_path):
    model = Model(tmp_path, 3_000_000)
    file = Seekable(model.data, "--no-check", cuts=[9 << 20])
    assert "/nonexistent" in mounting.refusal(model.store(file), **NO_TEMPORARY_FILES)
    with mounted(tmp_path) as mount:
        assert_identical(mount.tensor("weight"), model.tensors["weight"])
    file.entries[1][2] ^= 1
    assert_refused(model.store(file), f"frame at byte {len(file.frames[0])}", "checksum")


STREAM_DAMAGE = {
    "is corrupt": lambda data: data[:5000] + bytes([data[5000] ^ 4]) + data[5001:],
    "is truncated": lambda data: data[:-1],
    "frame at byte": lambda data: data + b"trailing text",
    "not a zstd file": lambda data: b"\x1f\x8b" + data,
}


@pytest.mark.parametrize("compressor", ["zstd", "pzstd"])
@pytest.mark.parametrize("words", STREAM_DAMAGE)
def test_a_damaged_stream_is_refused(words, compressor, model):
    damaged = STREAM_DAMAGE[words](COMPRESSORS[compressor](model.data))
    assert_refused(model.store(damaged), "model.safetensors.zst", words)


def test_a_half_downloaded_seekable_file_is_refused(model):
    data = bytes(Seekable(model.data))
    assert_refused(model.store(data[: len(data) // 2]), "model.safetensors.zst", "is truncated")


def test_the_window_is_limited(model):
    with opened(model.store(run("zstd", model.data, "--long=27"))) as shown:
        assert_tensors(shown, model.tensors)
    assert_refused(model.store(run("zstd", model.data, "--long=28")), "window is past the limit")


def zeros_frame(size, declared):
    """A frame of run-length blocks, each of 128 KiB."""
    header = b"\xc0\x50" + struct.pack("<Q", size) if declared else b"\x00\x50"
    return b"\x28\xb5\x2f\xfd" + header + b"\x02\x00\x10\x00" * ((size >> 17) - 1) + b"\x03\x00\x10\x00"


@pytest.mark.parametrize("declared", [True, False])
def test_a_tiny_file_cannot_fill_the_disk(declared, model):
    assert_refused(model.store(zeros_frame(1 << 30, declared)), "inflates past the limit")


def test_a_tiny_seekable_file_cannot_stall_the_mount(model):
    file = Seekable(b"", checksums=False)
    sizes = [8 << 20, 7 << 20] * 500
    file.frames = [zeros_frame(size, False) for size in sizes]
    file.entries = [[len(frame), size] for frame, size in zip(file.frames, sizes, strict=True)]
    assert_refused(model.store(file), "inflates past the limit")


@pytest.mark.parametrize("declared", [True, False])
def test_room_is_checked_before_and_while_inflating(declared, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, 2 << 20))

    model = Model(tmp_path, 1_000_000)
    folder = model.store(run("zstd", model.data, *[f"--stream-size={len(model.data)}"] * declared))
    message = mounting.refusal(folder, preexec_fn=limit_file_size)
    assert "no room" in message and "TMPDIR" in message
    assert (f"{len(model.data)} bytes" in message) == declared
