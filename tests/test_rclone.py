"""Whole-model jobs over `rclone mount`, where each jump drops a request."""

import pytest

from models.hf import gptq
from support.containers import files_of
from support.llama import write_layers, write_q4_k_m
from support.mounting import mounted, run_qfs
from support.rclone import through_rclone


def export(source, scratch):
    run_qfs("export", source, scratch, "-o", "threads=4")
    return files_of(scratch)


def hashes(source, _scratch):
    return run_qfs("ls", "--hash", source, "-o", "threads=4").stdout


def verify(source, _scratch):
    return run_qfs("verify", source, "-o", "threads=4").stdout


def scan_of_the_mount(source, _scratch):
    with mounted(source, "threads=4") as mount:
        return files_of(mount / "checkpoint/bf16")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    write_q4_k_m(folder / "gguf/m.gguf", 1024, 4096, 8000, 12)
    write_layers(folder / "gptq", gptq, 1024, 4096, 12)
    return folder


@pytest.mark.stress
@pytest.mark.parametrize("name", ["gguf", "gptq"])
@pytest.mark.parametrize("job", [export, hashes, verify, scan_of_the_mount])
def test_it_pulls_little_more_than_the_file(job, name, folder, tmp_path):
    size = sum(path.stat().st_size for path in (folder / name).iterdir())
    with through_rclone(folder) as (point, server):
        assert job(point / name, tmp_path / "remote") == job(folder / name, tmp_path / "local")
    assert size <= sum(server.sent) < 1.5 * size
