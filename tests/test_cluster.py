"""qfs.dask against the command, on a real cluster."""

import json
import os
import signal
import subprocess
import threading

import numpy as np
import pytest

from models.adapters import write_peft
from support.clusters import cluster
from support.containers import files_of, read_checkpoint, write_model
from support.llama import write_q4_k_m
from support.mounting import IS_SANITIZED, QFS, run_qfs, wait_until
from support.servers import serving

if IS_SANITIZED:
    pytest.skip("a worker's interpreter cannot load a sanitized module", allow_module_level=True)

import qfs

QUIET = {"shard_size": "4M", "progress": False}


@pytest.fixture(scope="module")
def client():
    with cluster(2) as client:
        yield client


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("cluster") / "m.gguf"
    write_q4_k_m(path, 512, 2048, 4000, 8)
    return path


@pytest.fixture(scope="module")
def exported(source):
    run_qfs("export", source, source.with_name("dense"), "--shard-size", "4M")
    return files_of(source.with_name("dense"))


def test_workers_merge_each_adapter_at_its_strength(client, tmp_path):
    ones = np.ones((4, 4), np.float32)
    source = write_model(tmp_path / "m", {"w.weight": ones}, {})
    lora = write_peft(tmp_path / "lora", {"w.lora_A.weight": ones, "w.lora_B.weight": ones})
    qfs.dask.export(source, tmp_path / "out", adapter=[(lora, 0.5), f"{lora}@2"], progress=False)
    assert np.array_equal(read_checkpoint(tmp_path / "out")["w.weight"], 21 * ones)


def test_an_export_keeps_plain_tensors_and_expands_a_tilde(client, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    source = write_model(tmp_path / "m", {"a": np.ones(9, np.float16), "b": np.float32([1.001])}, {})
    qfs.dask.export(source, "~/out", progress=False)
    assert read_checkpoint(tmp_path / "out")["b"] == np.float32(1.001)
    with pytest.raises(qfs.MisuseError, match="adapter="):
        qfs.dask.export(qfs.open(source), tmp_path / "other", adapter="lora")


def shard_times(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("*.safetensors")}


def test_an_export_equals_the_commands(client, source, exported, tmp_path, capsys):
    qfs.dask.export(source, tmp_path / "a/b", shard_size="4M")
    assert files_of(tmp_path / "a/b") == exported and len(exported) > 15 and "100%" in capsys.readouterr().out
    with pytest.raises(qfs.MisuseError, match="overwrites nothing"):
        qfs.dask.export(source, tmp_path / "a/b", **QUIET)


def test_a_worker_is_killed_midway(client, source, exported, tmp_path):
    client.wait_for_workers(2, timeout=60)
    pids, seen = list(client.run(os.getpid).values()), []

    def kill():
        wait_until(lambda: shard_times(tmp_path), "a shard is finished")
        os.kill(pids[0], signal.SIGKILL)
        seen.extend(os.listdir(tmp_path))

    with serving(source.parent) as server:
        server.latency = 0.02
        (killer := threading.Thread(target=kill)).start()
        qfs.dask.export(f"{server.url}/m.gguf", tmp_path, **QUIET)
        killer.join()
    assert "config.json" not in seen and ".qfs-export" in seen and files_of(tmp_path) == exported


def test_a_failed_export_resumes(client, source, exported, tmp_path):
    with serving(source.parent) as server:

        def fail():
            wait_until(lambda: shard_times(tmp_path), "a shard is finished")
            server.failure = 403

        server.latency = 0.05
        (failer := threading.Thread(target=fail)).start()
        with pytest.raises(qfs.StorageError, match="403"):
            qfs.dask.export(f"{server.url}/m.gguf", tmp_path, **QUIET)
        failer.join()
        finished, server.failure, server.latency = shard_times(tmp_path), None, 0
        assert finished and not list(tmp_path.glob("*.json"))
        with pytest.raises(qfs.MisuseError, match="other settings"):
            qfs.dask.export(f"{server.url}/m.gguf", tmp_path, "float32", **QUIET)
        qfs.dask.export(f"{server.url}/m.gguf", tmp_path, **QUIET)
    assert files_of(tmp_path) == exported and finished.items() <= shard_times(tmp_path).items()


def test_a_cluster_finishes_what_the_command_began(client, source, exported, tmp_path):
    with subprocess.Popen(
        [QFS, "export", source, tmp_path, "--shard-size", "4M", "-o", "simd=scalar,threads=1"]
    ) as job:
        wait_until(lambda: shard_times(tmp_path), "a shard is finished")
        job.kill()
    finished = shard_times(tmp_path)
    qfs.dask.export(source, tmp_path, **QUIET)
    assert files_of(tmp_path) == exported and finished.items() <= shard_times(tmp_path).items()


def assert_same_diff(a, b):
    got, want = qfs.dask.diff(a, b, progress=False), json.loads(run_qfs("diff", a, b, "--json", status=1).stdout)
    assert got == want and not got["identical"]


def test_diff_agrees_with_the_command(client, source, exported, tmp_path):
    assert_same_diff(source.with_name("dense"), source)
    left = {"nan": np.float32([1, np.nan, np.inf, 2]), "big": np.int64([2**60]), "shape": np.ones(2), "a": np.ones(1)}
    right = {"nan": np.float32([3, np.nan, 1, 2]), "big": np.int64([2**60 + 1]), "shape": np.ones(3), "b": np.ones(1)}
    both = {"empty": np.ones((0, 3)), "scalar": np.ones(())}
    zeros = [{"zeros": np.full(9, value, np.float16)} for value in (0, 5)]
    assert_same_diff(
        write_model(tmp_path / "a", left | both | zeros[0]), write_model(tmp_path / "b", right | both | zeros[1])
    )


def test_a_tensor_as_a_dask_array(client, source):
    with qfs.open(source) as model:
        tensor = model.checkpoint["model.layers.1.self_attn.q_proj.weight"]
        array, want = tensor.dask("float16", chunks=200), tensor.numpy("float16")
        norm = model["output_norm.weight"].dask()
    assert array.chunks == ((200, 200, 112), (512,)) and np.array_equal(array.compute(), want)
    assert np.array_equal(array[150:300:7, 5].compute(), want[150:300:7, 5]) and norm.sum().compute() == 512


def test_workers_refuse_files_that_have_changed(client, tmp_path):
    array = qfs.open(write_model(tmp_path, {"a": np.ones(4, np.float32)}))["a"].dask()
    os.utime(tmp_path / "model.safetensors", ns=(0, 0))
    with pytest.raises(qfs.StorageError, match="changed"):
        array.compute()
