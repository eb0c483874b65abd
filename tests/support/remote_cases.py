"""What must hold for any protocol. A test module imports these, and has a `server` fixture over `tmp_path`."""

import errno
import os
import pickle
import subprocess
import sys
import traceback

import numpy as np
import pytest

import qfs
from models.hf import gptq
from support.containers import write_json, write_model
from support.llama import write_layers, write_q4_k_m

MIB = 2**20


def open_remote(server, name, **options):
    return qfs.open(f"{server.url}/{name}", storage_options=server.options, **options)


def run_module(*arguments, status=0):
    """Runs the command that takes URLs."""
    command = [sys.executable, "-m", "qfs", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == status, result.stderr
    return result


def test_ten_rows_cost_little(server, tmp_path):
    write_q4_k_m(tmp_path / "m.gguf", 2048, 2048, 32000, 1)
    rows = np.s_[1000:31000:3000]
    with open_remote(server, "m.gguf") as model, qfs.open(tmp_path / "m.gguf") as local:
        assert sum(server.requests) < 2 * MIB
        for key in rows, np.s_[20000:20010]:
            assert np.array_equal(model["token_embd.weight"][key], local["token_embd.weight"][key])
    assert sum(server.requests) < 8 * MIB


@pytest.mark.stress
@pytest.mark.parametrize(("name", "threads"), [("m.gguf", 2), ("gptq", 2), ("gptq", 8)])
def test_a_whole_read_takes_few_requests_and_little_more_than_the_files(name, threads, server, tmp_path):
    if name == "gptq":
        write_layers(tmp_path / name, gptq, 1024, 4096, 12)
    else:
        write_q4_k_m(tmp_path / name, 1024, 4096, 8000, 12)
    size, server.latency = sum(path.stat().st_size for path in tmp_path.rglob("*")), 0.002
    with open_remote(server, name, cache_size="32M", threads=threads) as model, qfs.open(tmp_path / name) as local:
        for key, tensor in model.items():
            assert tensor.numpy("float16").tobytes() == local[key].numpy("float16").tobytes(), key
    assert size > 80 * MIB and sum(server.requests) < 1.2 * size and np.mean(server.requests) > MIB


def test_a_folder_with_shards_and_side_files(server, tmp_path):
    tensors = {f"layer.{number}": np.full(50_000, number, np.float32) for number in range(40)}
    write_json(write_model(tmp_path / "a b", tensors, {"model_type": "x"}, shards=40) / "tokenizer.json", {"a": 1})
    (tmp_path / "a b/merges.txt").touch()
    with open_remote(server, "a b") as model, qfs.open(tmp_path / "a b") as local:
        assert sum(server.requests) < 41 * MIB / 16
        assert model.manifest == local.manifest and dict(model.checkpoint.files) == dict(local.checkpoint.files)
        assert pickle.loads(pickle.dumps(model["layer.39"]))[-1] == 39


@pytest.mark.parametrize(
    ("failure", "number", "word"),
    [(403, errno.EACCES, "403"), (404, errno.ENOENT, "404"), (429, errno.EAGAIN, "429"), ("short", errno.EIO, "short")],
)
def test_a_failure_names_its_cause_and_passes(failure, number, word, server, big):
    with open_remote(server, "big/model.gguf") as model:
        server.failure = failure
        with pytest.raises(qfs.Error, match=f"big/model.gguf: .*{word}") as raised:
            model[big.name][1000:]
        assert raised.value.errno == number and "SECRET" not in "".join(traceback.format_exception(raised.value))
        server.failure = None
        assert np.array_equal(model[big.name].numpy("float16").ravel(), big.values)


@pytest.mark.parametrize("failure", ["short", "drop", 429, 503])
def test_a_read_gets_over_two_failures(failure, server, big):
    failures = [failure] * 2

    def fail_twice(request):
        request.failure = failures.pop() if failures else None
        request.answer()

    with open_remote(server, "big/model.gguf") as model:
        server.hook = fail_twice
        assert np.array_equal(model[big.name][-1].astype(np.float16), big.values[-4096:])
    assert not failures


def test_an_object_that_changes_is_an_error(server, big):
    with open_remote(server, "big/model.gguf") as model:
        pickled = pickle.dumps(model[big.name])
        os.utime(big.source, ns=(0, 0))
        for tensor in model[big.name], pickle.loads(pickled):
            with pytest.raises(qfs.StorageError, match="model.gguf.*changed") as raised:
                tensor[-1]
            assert raised.value.errno == errno.ESTALE


@pytest.mark.parametrize("name", ["absent.gguf", "absent"])
def test_a_model_that_is_not_there(name, server):
    with pytest.raises(qfs.NotFoundError, match=name):
        open_remote(server, name)
