"""What the C library offers beyond the Python package."""

import ctypes
import errno
import json
import locale
import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest

from models import all_builders
from support import c_api
from support.c_api import Failure, MemoryStorage, call, opened, read_files, read_tensor
from support.containers import write_json, write_model
from support.gguf_file import write_gguf
from support.mounting import mounted

ONE = {"w": np.ones(3, np.float32)}


def build(label, folder, rng):
    """A model with side files, its source in a MemoryStorage, and its options."""
    built = all_builders()[label](folder, 4, 256, rng)
    for name in "tokenizer.json", "generation_config.json", "additional_chat_templates/tools.json":
        write_json(folder / name, {})
    return built, Path("bucket") / built.source.relative_to(folder), ",".join(built.options)


def everything(source, options, name, storage=None):
    with opened(source, options, storage) as model:
        manifest = json.loads(call("manifest", model))
        files = read_files(model, c_api.FLOAT16) if "path" in manifest["checkpoint"] else None
        return manifest["tensors"], [each["code"] for each in manifest["warnings"]], files, read_tensor(model, name)


@pytest.mark.parametrize("label", all_builders())
def test_a_callers_storage_gives_what_local_files_do(label, tmp_path, rng):
    built, source, options = build(label, tmp_path, rng)
    storage = MemoryStorage(tmp_path)
    got = everything(source, options.replace(str(tmp_path), "bucket"), built.name, storage)
    assert got == everything(built.source, options, built.name)
    assert storage.open_files == 0


@pytest.mark.parametrize("number", [errno.ETIMEDOUT, errno.ESTALE, errno.ENOSPC, errno.EMFILE], ids=errno.errorcode.get)
@pytest.mark.parametrize("label", ["gguf-q4_k", "uqff-afq4", "gptq4", "bnb-nf4", "vptq", "svdquant", "trellis8-tile-4"])
def test_a_passing_fault_is_never_taken_for_a_fact_about_the_model(label, number, tmp_path, rng):
    built, source, options = build(label, tmp_path, rng)
    storage = MemoryStorage(tmp_path)
    want = everything(source, options, built.name, storage)
    storage.failure, failures = number, 0
    for failing_call in range(1, storage.calls + 1):
        storage.calls, storage.failing_call = 0, failing_call
        try:
            assert everything(source, options, built.name, storage) == want, storage.failing_call
        except Failure as failure:
            assert (failure.kind, failure.number) == (c_api.IO, number), failure
            assert "bucket" in str(failure) and "is away" in str(failure) and "\n" not in str(failure)
            failures += 1
        assert storage.open_files == 0
    assert failures > 3


def test_a_read_that_failed_may_be_tried_again(tmp_path, rng):
    built, source, options = build("gptq4", tmp_path, rng)
    storage = MemoryStorage(tmp_path)
    with opened(source, options, storage) as model:
        storage.failing_call, storage.failure = storage.calls + 1, errno.ETIMEDOUT
        with pytest.raises(Failure, match=built.name):
            read_tensor(model, built.name)
        assert read_tensor(model, built.name) == built.expected().tobytes()


@pytest.mark.parametrize(
    ("dtype", "view"), [(c_api.FLOAT32, "fp32"), (c_api.FLOAT16, "fp16"), (c_api.BFLOAT16, "bf16")]
)
def test_the_checkpoints_files_are_the_mounts(dtype, view, demo):
    with mounted(demo) as mount, opened(demo) as model:
        want = {path.name: path.read_bytes() for path in (mount / "checkpoint" / view).iterdir()}
        assert read_files(model, dtype) == want


def test_misuse(tmp_path):
    out, storage = np.zeros(4, np.float32).ctypes, MemoryStorage(tmp_path)
    storage.struct.struct_size = 8
    with opened(write_model(tmp_path, ONE | {"n": np.arange(3)})) as model:
        floats, integers = (call("find_tensor", model, c_api.STORED, name) for name in (b"w", b"n"))
        file = call("checkpoint_files", model, c_api.FLOAT32, c_api.Size())[0]
        misuses = [
            ("context_new", b"variant=a"),
            ("open_in", None, None, b"model", None),
            ("find_tensor", model, 2, b"w"),
            ("read", floats, c_api.FLOAT32, 1, 3, out.data),
            ("read", floats, c_api.FLOAT32, 2**64 - 1, 2, out.data),
            ("read", floats, c_api.FLOAT32, 0, 3, out.data + 1),
            ("read", floats, c_api.FLOAT32, 0, 3, None),
            ("read", floats, c_api.BOOL, 0, 3, out.data),
            ("read", integers, c_api.FLOAT32, 0, 3, out.data),
            ("checkpoint_files", model, c_api.BOOL, c_api.Size()),
            ("file_read", file, 2**64 - 1, 2, out.data),
        ]
        for misuse in misuses:
            with pytest.raises(Failure) as raised:
                call(*misuse)
            assert raised.value.kind == c_api.MISUSE, misuse
        assert call("read", floats, c_api.FLOAT32, 3, 0, None)
    for arguments in ("cache_size=1M",), ("push",), ("", storage):
        with pytest.raises(Failure) as raised, opened(tmp_path, *arguments):
            pass
        assert raised.value.kind == c_api.MISUSE


def test_the_callers_decimal_comma_changes_nothing(demo, tmp_path, monkeypatch):
    subprocess.run(["localedef", "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / "with-comma"], check=True)
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    folder = write_model(tmp_path / "model", ONE, {"rms_norm_eps": 1.5e-6, "rope_theta": 0.25})
    sources = [(demo, "", "output_norm.weight"), (folder, "", "w")]
    want = [everything(*source) for source in sources]
    usual = locale.setlocale(locale.LC_NUMERIC)
    try:
        locale.setlocale(locale.LC_NUMERIC, "with-comma")
        assert [everything(*source) for source in sources] == want
        assert locale.localeconv()["decimal_point"] == ","
    finally:
        locale.setlocale(locale.LC_NUMERIC, usual)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="sets x86's control register")
def test_the_callers_rounding_and_flushing_change_nothing(tmp_path):
    """torch.set_flush_denormal() and libraries built with -ffast-math turn flushing on."""
    values = np.array([1e-40, 1 / 3, -1 / 3])
    path, want = write_gguf(tmp_path / "m.gguf", {"w": values}), values.astype(np.float32).tobytes()
    libm, usual = ctypes.CDLL("libm.so.6"), np.zeros(8, np.uint32)
    libm.fegetenv(usual.ctypes)
    odd = usual.copy()
    odd[7] |= 0xE040  # MXCSR: flush to zero, round towards zero, denormals are zero
    try:
        libm.fesetenv(odd.ctypes)
        with opened(path) as model:
            got = read_tensor(model, "w")
        assert values.astype(np.float32).tobytes() != want
    finally:
        libm.fesetenv(usual.ctypes)
    assert got == want
