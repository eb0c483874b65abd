"""qfs export and compress: whole files or none."""

import os
import resource
import signal
import subprocess

import numpy as np
import pytest

from support.containers import files_of, read_checkpoint, write_header_and_data, write_json, write_model
from support.mounting import QFS, mounted, run_qfs, wait_until
from support.terminal import on_terminal
from support.users import needs_root


@pytest.fixture
def model(tmp_path, rng):
    folder = write_model(tmp_path / "model", {"w": rng.normal(size=2**20).astype(np.float32)}, {"dtype": "float32"})
    write_json(folder / "chat_templates/a.jinja", "template")
    return folder


def sparse_model(folder, size):
    header = {"w": {"dtype": "F16", "shape": [size // 2], "data_offsets": [0, size]}}
    path = write_header_and_data(folder / "model.safetensors", header, [])
    os.truncate(path, path.stat().st_size + size)
    write_json(folder / "config.json", {})
    return path


@pytest.mark.parametrize("flags, view", [([], "fp32"), (["--dtype", "bf16"], "bf16")])
def test_an_export_is_the_mounted_checkpoint(model, tmp_path, flags, view):
    run_qfs("export", model, tmp_path / "dense", *flags)
    with mounted(model) as mount:
        assert files_of(tmp_path / "dense") == files_of(mount / "checkpoint" / view)


def test_an_export_overwrites_nothing(model, tmp_path):
    (tmp_path / "dense").mkdir()
    run_qfs("export", model, tmp_path / "dense")
    before = files_of(tmp_path / "dense")
    assert "overwrites nothing" in run_qfs("export", model, tmp_path / "dense", "--dtype", "fp16", status=1).stderr
    assert files_of(tmp_path / "dense") == before
    assert read_checkpoint(tmp_path / "dense")["w"].dtype == np.float32


def test_there_is_no_export_without_a_faithful_checkpoint(big, tmp_path):
    assert "no faithful checkpoint" in run_qfs("export", big.source, tmp_path / "dense", status=1).stderr
    assert not (tmp_path / "dense").exists()


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))


def test_a_failed_write_leaves_nothing(model, tmp_path):
    before = sorted(tmp_path.rglob("*"))
    for command in (["export", model, tmp_path / "dense"], ["compress", model / "model.safetensors"]):
        assert "File too large" in run_qfs(*command, status=1, preexec_fn=limit_file_size).stderr
        assert sorted(tmp_path.rglob("*")) == before


def test_an_export_that_runs_out_of_descriptors_is_whole_or_fails(model, tmp_path):
    for name in "tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt":
        write_json(model / name, {})
    run_qfs("export", model, tmp_path / "whole")
    statuses = set()
    for limit in range(8, 24):
        command = ["prlimit", f"--nofile={limit}", QFS, "export", model, tmp_path / str(limit)]
        result = subprocess.run(command, capture_output=True, text=True)
        statuses.add(result.returncode)
        if result.returncode:
            assert "Too many open files" in result.stderr and not (tmp_path / str(limit)).exists()
        else:
            assert files_of(tmp_path / str(limit)) == files_of(tmp_path / "whole")
    assert statuses == {0, 1}


@needs_root
def test_a_full_disk_leaves_nothing(model, tmp_path):
    script = 'mount -t tmpfs -o size=1M none "$3"; "$1" export "$2" "$3/dense"; echo "status $?"; ls -A "$3"'
    (tmp_path / "disk").mkdir()
    command = ["unshare", "--mount", "sh", "-c", script, "sh", QFS, model, tmp_path / "disk"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout == "status 1\n" and "No space left" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupt_leaves_nothing_that_looks_complete(tmp_path, number):
    source, dense = sparse_model(tmp_path / "model", 2**30).parent, tmp_path / "dense"
    with subprocess.Popen([QFS, "export", source, dense, "-o", "simd=scalar"]) as process:
        wait_until(lambda: any(dense.glob(".qfs-partial-*")), "it writes")
        process.send_signal(number)
    assert process.returncode == -number
    if number == signal.SIGKILL:
        assert all(name.startswith(".qfs-partial-") for name in set(os.listdir(dense)) - {".qfs-export"})
    else:
        assert not dense.exists()


def test_long_work_shows_progress_on_a_terminal(tmp_path):
    assert "verifying [" in on_terminal([QFS, "verify", sparse_model(tmp_path, 2**36)], stop_at="%")


def test_compress(model, tmp_path):
    plain = model / "model.safetensors"
    plain.chmod(0o640)
    original, packed = plain.read_bytes(), model / "model.safetensors.zst"
    assert run_qfs("compress", plain, model / "config.json").stderr == ""
    assert plain.read_bytes() == original and packed.stat().st_mode & 0o777 == 0o640
    assert subprocess.check_output(["zstd", "-dc", packed]) == original
    assert "overwrites nothing" in run_qfs("compress", plain, status=1).stderr
    assert "compressed already" in run_qfs("compress", packed, status=1).stderr
    assert "not a regular file" in run_qfs("compress", model, status=1).stderr

    plain.unlink()
    for source in (model, packed, plain):
        with mounted(source) as mount:
            assert mount.warning_codes == [] and mount.stats["source_bytes_read"] < len(original) / 2
            assert original.endswith((mount / "fp32/w").read_bytes())


def test_a_file_that_is_not_seekable_suggests_compress(model):
    subprocess.run(["zstd", "-q", "--rm", model / "model.safetensors"], check=True)
    with mounted(model) as mount:
        assert mount.warning_codes == ["zstd_not_seekable"] and "qfs compress" in mount.stderr


def writing(command, folder):
    process = subprocess.Popen([QFS, *command], stdout=subprocess.DEVNULL)
    wait_until(lambda: any(path.stat().st_size for path in folder.glob(".qfs-partial*")), "it writes")
    return process


@pytest.mark.parametrize("command", ["export", "compress"])
def test_a_rerun_sweeps_what_a_killed_run_left_and_not_what_a_live_one_has(command, model, tmp_path):
    endless = sparse_model(tmp_path / "endless", 2**33)
    write_json(endless.parent / "chat_templates/a.jinja", "")
    small = endless.with_name("small")
    small.write_text("text")
    folder = tmp_path / "dense" if command == "export" else endless.parent
    first, second = ([endless, folder], [model, folder]) if command == "export" else ([endless], [small])

    with writing([command, *first], folder) as process:
        try:
            process.send_signal(signal.SIGSTOP)
            hidden = list(folder.rglob(".qfs-partial*"))
            run_qfs(command, *second, status=int(command == "export"))
            assert all(path.exists() for path in hidden)
        finally:
            process.kill()
    small.with_name("small.zst").unlink(missing_ok=True)
    run_qfs(command, *second)
    assert not list(folder.rglob(".qfs-partial*"))


def test_a_part_of_a_gguf_file_is_not_compressed_alone(tmp_path):
    (tmp_path / "m.gguf.part1of2").write_text("GGUF")
    assert "join the parts" in run_qfs("compress", tmp_path / "m.gguf.part1of2", status=1).stderr
