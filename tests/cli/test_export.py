"""What qfs export can select and write, and how it resumes."""

import os
import signal
import subprocess

import numpy as np
import pytest

from models.hf import LAYERS
from support.containers import Typed, files_of, read_checkpoint, read_header, read_safetensors, write_model
from support.llama import write_q4_k_m
from support.mounting import QFS, run_qfs, wait_until
from support.tiny_gguf import write_llama


def test_stored_names_need_no_checkpoint(big, tmp_path):
    flags = ["--names", "stored", "--dtype", "float16"]
    assert "--names stored" in run_qfs("export", big.source, tmp_path / "out", status=1).stderr
    run_qfs("export", big.source, tmp_path / "a/b/folder", *flags)
    run_qfs("export", big.source, tmp_path / "c/d/flux.safetensors", *flags, "--single-file")
    piped = run_qfs("export", big.source, "-", *flags, "--single-file", text=False).stdout
    assert sorted(os.listdir(tmp_path / "a/b/folder")) == ["model.safetensors", "model.safetensors.index.json"]
    assert piped == (tmp_path / "c/d/flux.safetensors").read_bytes()
    assert piped == (tmp_path / "a/b/folder/model.safetensors").read_bytes()
    assert np.array_equal(read_checkpoint(tmp_path / "c/d")[big.name].ravel(), big.values)
    again = run_qfs("export", big.source, tmp_path / "c/d/flux.safetensors", *flags, "--single-file", status=1)
    assert "overwrites nothing" in again.stderr


def test_a_selection_does_not_pass_for_a_model(tmp_path):
    write_llama(tmp_path / "m")
    run_qfs("export", tmp_path / "m", tmp_path / "out", "--only", "*.q_proj.*", "--only", "model.norm.weight")
    assert len(read_checkpoint(tmp_path / "out")) == 2 and not (tmp_path / "out/config.json").exists()
    refused = run_qfs("export", tmp_path / "m", tmp_path / "none", "--only", "*", "--only", "typo", status=1)
    assert "no tensor matches typo" in refused.stderr and not (tmp_path / "none").exists()


def test_keep_leaves_plain_tensors_as_stored(tmp_path, rng):
    plain = {"a": np.float32([0.1]), "b": np.float16([0.1]), "c": np.float64([0.1]), "d": np.int32([7])}
    layer = LAYERS["gptq4"](8, 128, rng)
    layer.write(tmp_path / "m", plain | {"e": Typed("BF16", np.uint16([1]))}, dtype="float16")
    run_qfs("export", tmp_path / "m", tmp_path / "out.safetensors", "--single-file", "--dtype", "keep")
    header, tensors = read_header(tmp_path / "out.safetensors")[0], read_safetensors(tmp_path / "out.safetensors")
    assert [header[name]["dtype"] for name in [*"abcde", layer.name]] == ["F32", "F16", "F64", "I32", "BF16", "F16"]
    assert all(np.array_equal(tensors[name], values) for name, values in plain.items())


def test_it_says_what_may_surprise(tmp_path):
    model = write_model(tmp_path / "m", {"w": np.ones(9, np.float32)}, {})
    assert run_qfs("export", model, tmp_path / "default").stderr == ""
    assert run_qfs("export", model, tmp_path / "asked", "--dtype", "bf16").stderr == ""
    assert "--single-file" in run_qfs("export", model, tmp_path / "out.safetensors", "--dtype", "keep").stderr
    assert (tmp_path / "out.safetensors/config.json").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_export_resumes(number, tmp_path):
    source, out, flags = tmp_path / "m.gguf", tmp_path / "out", ["--shard-size", "4M"]
    write_q4_k_m(source, 512, 2048, 4000, 8)
    run_qfs("export", source, tmp_path / "whole", *flags)
    assert max(path.stat().st_size for path in (tmp_path / "whole").iterdir()) <= 2**22 + 4096
    with subprocess.Popen([QFS, "export", source, out, *flags, "-o", "simd=scalar,threads=1"]) as job:
        wait_until(lambda: any(out.glob("*.safetensors")), "a shard is finished")
        job.send_signal(signal.SIGSTOP)
        try:
            assert "another export" in run_qfs("export", source, out, *flags, status=1).stderr
        finally:
            job.send_signal(number)
            job.send_signal(signal.SIGCONT)
    finished = {path: path.stat().st_ino for path in out.glob("*.safetensors")}
    assert not list(out.glob("*.json"))
    assert "other settings" in run_qfs("export", source, out, *flags, "--dtype", "fp16", status=1).stderr
    times = source.stat().st_atime_ns, source.stat().st_mtime_ns
    os.utime(source, ns=(0, 0))
    assert "other files" in run_qfs("export", source, out, *flags, status=1).stderr
    os.utime(source, ns=times)
    assert f"resuming, with {len(finished)} of" in run_qfs("export", source, out, *flags).stderr
    assert files_of(out) == files_of(tmp_path / "whole")
    assert all(path.stat().st_ino == inode for path, inode in finished.items())
