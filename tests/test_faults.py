"""Sources that change, and allocations and reads that fail, and threads that are held up, while mounted."""

import contextlib
import errno
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from models import all_builders
from support.containers import write_json, write_model
from support.mounting import BUILD, REPOSITORY, in_foreground, mounted, mountpoint, run_mount, wait_until
from support.readers import read_only_these
from support.seekable import Seekable

FAULTY = BUILD / "tests" / "mount.qfs-faulty"
ALLOCATION_PERIOD, SHORT_READ_PERIOD, FAILED_READ_PERIOD, FAILING_ALLOCATION, ALLOCATIONS = range(5)
HOLDS_READ_AHEAD, HELD_JOBS = 5, 6
FIRST_AFTER_THE_OPTIONS = 5  # before that, a failure has the status of a usage error
OLD, NEW = np.ones(2**21, np.float32), np.full(2**21, 2, np.float32)


def read_or_none(path, offset=0, size=2**30):
    """None stands for an error that a fault may cause."""
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(min(size, path.stat().st_size))
    except OSError as error:
        assert error.errno in (errno.EIO, errno.ENOMEM)
        return None


def rewrite(path, new):
    with open(path, "r+b") as file:
        file.write(new.read_bytes())


def rewrite_and_restore_the_time(path, new):
    before = path.stat()
    rewrite(path, new)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def copy_with_the_same_time_and_another_mode(path, new):
    rewrite_and_restore_the_time(path, new)
    path.chmod(0o400)


def rename_and_rewrite(path, new):
    rewrite_and_restore_the_time(path.rename(path.with_name("other")), new)


def patch_what_was_served(path, _):
    before = path.stat()
    with open(path, "r+b") as file:
        file.seek(1000)
        file.write(b"\x01")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def back_up(path, _):
    os.link(path, path.with_name("other"))
    path.with_name("other").unlink()
    os.utime(path, ns=(path.stat().st_atime_ns, path.stat().st_mtime_ns))


BREAKING = [
    (rename_and_rewrite, "changed"),
    (patch_what_was_served, "changed"),
    (lambda path, _: os.truncate(path, 1000), "shrank"),
    (lambda path, new: shutil.copyfile(new, path), "changed"),
    (rewrite, "changed"),
    (rewrite_and_restore_the_time, "changed"),
    (copy_with_the_same_time_and_another_mode, "changed"),
]
HARMLESS = {
    "replaced": lambda path, new: new.replace(path),
    "deleted": lambda path, _: shutil.rmtree(path.parent),
    "renamed": lambda path, _: path.rename(path.with_name("other")),
    "backed up": back_up,
    "chmod": lambda path, _: path.chmod(0o400),
    "renamed back": lambda path, _: path.rename(path.with_name("other")).rename(path),
    "rewritten": lambda path, _: rewrite_and_restore_the_time(path, Path(shutil.copy(path, path.with_name("other")))),
    "linked": lambda path, _: os.link(path, path.with_name("other")),
}


@contextlib.contextmanager
def changed_under_a_mount(tmp_path, change):
    path = write_model(tmp_path / "old", {"w": OLD}) / "model.safetensors"
    new = write_model(tmp_path / "new", {"w": NEW}) / "model.safetensors"
    with mounted(path.parent) as mount:
        # A read-ahead could arrive in the middle of the change, and see an mtime that has yet to be put back.
        assert read_only_these(mount / "fp32/w", [(0, 4096)]) == [OLD[:1024].tobytes()]
        change(path, new)
        yield mount


@pytest.mark.parametrize("change, cause", BREAKING)
def test_a_source_that_changes_fails_its_reads(change, cause, tmp_path):
    with changed_under_a_mount(tmp_path, change) as mount:
        assert read_or_none(mount / "fp32/w", 2**22) is None
        assert read_or_none(mount / "fp16/w") is None
        assert all(word in mount.stats["errors"][-1] for word in ("tensor w", "model.safetensors", cause))


@pytest.mark.parametrize("change", HARMLESS)
def test_a_source_whose_bytes_stay_is_still_served(change, tmp_path):
    with changed_under_a_mount(tmp_path, HARMLESS[change]) as mount:
        assert read_or_none(mount / "fp32/w") == OLD.tobytes()
        assert mount.stats["errors"] == []


def test_a_write_that_a_read_has_seen_is_not_undone_by_putting_the_time_back(tmp_path):
    """The write misses every range that was summed, so only its mtime gave it away."""
    path = write_model(tmp_path, {"w": OLD}) / "model.safetensors"
    before = path.stat()
    with mounted(path) as mount:
        with open(path, "r+b") as file:
            file.seek(2**21)
            file.write(NEW[:256].tobytes())
        assert read_or_none(mount / "fp32/w", size=4096) is None
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert read_or_none(mount / "fp32/w", 2**20) is None


def test_a_shard_that_is_overwritten_before_its_weights_are_read(tmp_path):
    old, new = (write_model(tmp_path / f"{w[0]}", {"a": w, "b": w}, shards=2) for w in (OLD, NEW))
    with mounted(old) as mount:
        assert read_or_none(mount / "fp32/a") == OLD.tobytes()
        rewrite_and_restore_the_time(*(folder / "model-00002-of-00002.safetensors" for folder in (old, new)))
        assert read_or_none(mount / "fp32/b") is None


def test_a_change_is_seen_after_thousands_of_reads_and_harmless_stamps_between_them(tmp_path):
    tensors = {f"t{i:04}": np.full(256, i, np.float32) for i in range(3000)}
    path = write_model(tmp_path / "old", tensors) / "model.safetensors"
    new = write_model(tmp_path / "new", tensors | {f"t{i}": NEW[:256] for i in range(2000, 2100)}) / path.name
    with mounted(path) as mount:
        for i, name in enumerate(tensors):
            assert i % 100 or not path.chmod(0o600 + i // 100 % 2)
            assert read_or_none(mount / "fp32" / name) == tensors[name].tobytes()
        rewrite_and_restore_the_time(path, new)
        assert read_or_none(mount / "fp16/t0005") is None


@pytest.fixture
def faults(tmp_path, monkeypatch):
    """The counters of tests/faults/inject.c."""
    monkeypatch.setenv("QFS_FAULTS", str(tmp_path / "faults"))
    return np.memmap(tmp_path / "faults", np.uint64, "w+", shape=7)


def build(label, folder, rows, rng):
    folder.mkdir()
    built = all_builders()[label.removesuffix(".zst")](folder, rows, 256, rng)
    for path in folder.glob("*.safetensors") if label.endswith(".zst") else ():
        path.with_suffix(".safetensors.zst").write_bytes(bytes(Seekable(path.read_bytes())))
        path.unlink()
    return built


LABELS = ["gguf-q4_k", "uqff-afq4", "uqff-legacy-hqq4", "vptq", "svdquant", "gptq4", "trellis8-tile-4", "mlx-afq4.zst"]
LABELS += ["lora-dora-columns", "lora-experts", "lora-tied-head"]


@pytest.mark.parametrize("label", LABELS)
@pytest.mark.parametrize("fault", [ALLOCATION_PERIOD, SHORT_READ_PERIOD, FAILED_READ_PERIOD])
def test_a_fault_gives_an_error_or_the_right_bytes(fault, label, faults, tmp_path, rng):
    built = build(label, tmp_path / "model", 1024, rng)
    with mounted(built.source, *built.options) as clean:
        want = contents_of(clean.root)

    options = ["cache_size=300K", *built.options]
    with in_foreground(built.source, *options, program=FAULTY, stderr=subprocess.DEVNULL) as mount:
        assert mount.stats["errors"] == []
        failures = 0
        for faults[fault] in (2, 5, 30, 0):
            for path, data in want.items():
                got = read_or_none(mount / path)
                assert got == data or (got is None and faults[fault]), path
                failures += got is None
        assert (failures == 0) == (fault == SHORT_READ_PERIOD)
    assert mount.process.returncode == 0


def test_a_passing_fault_is_not_held_against_a_variant(faults, tmp_path, rng):
    built = build("gguf-q4_k", tmp_path / "model", 4, rng)
    for name in "abc":
        shutil.copy(built.source, tmp_path / f"{name}.gguf")
    with in_foreground(tmp_path, program=FAULTY, stderr=subprocess.DEVNULL) as mount:
        faults[FAILED_READ_PERIOD] = 1
        assert read_or_none(mount / "manifest.json") is None
        faults[FAILED_READ_PERIOD] = 0
        assert [variant.get("error") for variant in mount.manifest["variants"]] == [None] * 4
        assert mount.variant("c").tensor(built.name).tobytes() == built.expected().tobytes()


@pytest.mark.stress
@pytest.mark.parametrize("label", [*LABELS, "cellpose8", "bnb-nf4", "compressed-int4"])
def test_each_allocation_of_a_mount_may_fail(label, faults, tmp_path, rng):
    built = build(label, tmp_path / "model", 4, rng)
    for name in "tokenizer.json", "chat_templates/tools.jinja":
        write_json(tmp_path / "model" / name, {})
    assert_each_allocation_may_fail(built.source, built.options, faults, 100)


@pytest.mark.stress
def test_each_allocation_of_a_gguf_checkpoint_may_fail(faults, tmp_path):
    path = tmp_path / "llama/tiny.gguf"
    subprocess.run([REPOSITORY / "scripts/make_demo_model.py", path, "--width=64", "--layers=1"], check=True)
    assert_each_allocation_may_fail(path, [], faults, 200)


def contents_of(root):
    files = [path for path in root.rglob("*") if path.is_file() and path.name != "stats.json"]
    return {path.relative_to(root): path.read_bytes() for path in files}


def assert_each_allocation_may_fail(source, options, faults, most_runs):
    """A mount that succeeds all the same shows the same tree, with the same warnings."""

    def mount_and_read(failing_allocation):
        with mountpoint() as point:
            faults[ALLOCATIONS], faults[FAILING_ALLOCATION] = 0, failing_allocation
            result = run_mount(source, point, *options, program=FAULTY)
            allocations, faults[FAILING_ALLOCATION] = int(faults[ALLOCATIONS]), 0
            return result, contents_of(point), allocations

    clean, want, total = mount_and_read(0)
    assert clean.returncode == 0 and want
    refusals = 0
    for failing in range(FIRST_AFTER_THE_OPTIONS, total + 1, 1 + total // most_runs):
        result, got, _ = mount_and_read(failing)
        if result.returncode:
            assert result.returncode == 32 and "memory" in result.stderr and not got, (failing, result.stderr)
            refusals += 1
        else:
            assert (result.stderr, got) == (clean.stderr, want), failing
    assert refusals


@pytest.mark.stress
def test_every_allocation_of_the_json_reader_may_fail(faults, tmp_path):
    """Tokens of these lengths make jansson grow its buffer at their last character."""
    config = {"k" * (2**power - 2): [10**15 + 1, "v" * (2**power - 2)] for power in range(4, 9)}
    assert_each_allocation_may_fail(write_model(tmp_path / "model", {"w": OLD[:1]}, config), [], faults, 1000)


def test_a_read_ahead_that_was_overtaken_decodes_nothing(tmp_path, faults):
    """Past 2 MiB the pages of the scan are spent, so those of the held jobs are gone when the jobs go on."""
    model = write_model(tmp_path, {"before": OLD, "scanned": np.tile(NEW, 4)})
    spans = [(offset, 2**17) for offset in range(0, 2**24, 2**17)]
    with in_foreground(model, "cache_size=8M", "threads=4", program=FAULTY) as mount:
        read_only_these(mount / "fp16/scanned", spans[:32])
        faults[HOLDS_READ_AHEAD] = 1
        try:
            read_only_these(mount / "fp16/scanned", spans[32:64])
            wait_until(lambda: faults[HELD_JOBS], "the read-ahead is held")
            read_only_these(mount / "fp16/scanned", spans[64:])
            decoded = mount.stats["decoded_bytes"]
        finally:
            faults[HOLDS_READ_AHEAD] = 0
        wait_until(lambda: not faults[HELD_JOBS], "the read-ahead has gone on")
        assert mount.stats["decoded_bytes"] == decoded
