"""PyTorch's zip files are read as data: views of storages, the choice of a file, and what is refused."""

import os
import pickle
import zipfile
from collections import OrderedDict

import numpy as np
import pytest

from support.checks import assert_tensors
from support.containers import read_checkpoint, write_json, write_model
from support.library import assert_refused, opened
from support.torch_file import Call, Global, Storage, contiguous, view, write_torch

VALUES = np.arange(360, dtype=np.float32)
STATE = {"a.weight": VALUES.reshape(9, 40), "steps": np.array(7)}


def assert_shows(source, tensors=STATE):
    with opened(source) as model:
        assert_tensors(model, tensors)
        return model.manifest


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_a_state_dict(protocol, tmp_path):
    state = OrderedDict(STATE, note="text", numbers=[1.5, -(2**40), None, True])
    state._metadata = {"": {"version": 1}}
    assert assert_shows(write_torch(tmp_path / "a.pth", state, protocol))["format"] == "pytorch"


def test_views_of_one_storage(tmp_path, rng):
    storage, state, expected = Storage(VALUES), {}, {}
    for number in range(200):
        rank = rng.integers(5)
        offset, shape, strides = int(rng.integers(30)), rng.integers(0, 5, rank), rng.integers(0, 25, rank)
        state[number] = view(storage, offset, shape.tolist(), strides.tolist())
        expected[f"views.{number}"] = np.lib.stride_tricks.as_strided(VALUES[offset:], shape, 4 * strides)
    assert_shows(write_torch(tmp_path / "a.pt", {"views": state}), expected)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32])
@pytest.mark.parametrize(
    "rows", [pytest.param(1024, id="whole"), pytest.param(1001, id="gaps"), pytest.param(1500, id="overlapping")]
)
@pytest.mark.parametrize("columns", [70, 2112])
def test_a_transpose_of_lines_that_compete_for_the_cpus_cache(dtype, rows, columns, tmp_path, rng):
    """Such lines are moved apart once they are read, and the larger result is streamed to memory."""
    values = rng.integers(-128, 128, 1024 * columns + rows).astype(dtype)
    expected = np.lib.stride_tricks.as_strided(values, (rows, columns), (values.itemsize, 1024 * values.itemsize))
    state = {"w": view(Storage(values), 0, [rows, columns], [1, 1024])}
    assert_shows(write_torch(tmp_path / "a.pt", state), {"w": expected})


def test_a_training_checkpoint_shows_its_model(tmp_path):
    parameter = Call(Global("torch._utils", "_rebuild_parameter"), (contiguous(VALUES), True, OrderedDict()))
    saved = {"optimizer": {"state": {0: VALUES}}, "model": {"a": parameter, "tied": parameter}}
    assert_shows(write_torch(tmp_path / "last.ckpt", saved), {"a": VALUES, "tied": VALUES})


def test_zip64(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    path = write_torch(tmp_path / "a.pt", STATE)
    assert b"PK\6\6" in path.read_bytes()
    assert_shows(path)


def test_shards_make_a_checkpoint(tmp_path):
    files = {name: f"pytorch_model-{number}-of-2.bin" for number, name in enumerate(STATE, 1)}
    for name, file in files.items():
        write_torch(tmp_path / file, {name: STATE[name]})
    write_json(tmp_path / "pytorch_model.bin.index.json", {"weight_map": files})
    write_json(tmp_path / "config.json", {"model_type": "llama"})
    for source in (tmp_path, tmp_path / files["steps"]):
        assert_shows(source)
    with opened(tmp_path) as model:
        assert read_checkpoint(model.checkpoint()).keys() == STATE.keys()
        assert not list(model.checkpoint().glob("pytorch_model*"))
    (tmp_path / files["steps"]).unlink()
    assert_refused(tmp_path, files["steps"], "missing")


def test_which_file_is_the_model(tmp_path):
    other = {"other": VALUES}
    write_torch(tmp_path / "optimizer.pt", other)
    write_torch(tmp_path / "consolidated.00.pth", STATE)
    assert_shows(tmp_path)
    write_torch(tmp_path / "consolidated.01.pth", STATE)
    assert_refused(tmp_path, "consolidated.00.pth", "consolidated.01.pth")
    write_torch(tmp_path / "pytorch_model.bin", other)
    assert_shows(tmp_path, other)
    assert_shows(write_model(tmp_path, STATE))


def test_no_code_runs(tmp_path):
    marker = tmp_path / "ran"
    path = write_torch(tmp_path / "a.pt", STATE | {"x": Call(Global("os", "mkdir"), (str(marker),))})
    assert_refused(path, "os.mkdir", "runs no code")
    assert not marker.exists()


def doubling(depth, leaf):
    return dict.fromkeys("abcdefgh", doubling(depth - 1, leaf)) if depth else leaf


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ([VALUES], ["state dict"]),
        ({"epoch": 3}, ["state dict"]),
        ({"a": view(Storage(VALUES), 1, [360], [1])}, ["tensor a", "past its storage"]),
        ({"a": view(Storage(VALUES), 0, [2, 2], [2**62, 2**62])}, ["tensor a", "past its storage"]),
        ({"a": view(Storage(VALUES), 0, [2], [-1])}, ["tensor a", "strides"]),
        ({"a": view(Storage(VALUES), 0, [2**30, 2**30], [0, 0])}, ["tensor a", "limit"]),
        ({"a": view(Storage(VALUES, 361), 0, [1], [1])}, ["1440 bytes", "361"]),
        ({"a": view(Storage(VALUES), 0, [1], [1], {"neg": True})}, ["neg"]),
        ({"a.b": VALUES, "a": {"b": VALUES}}, ["a.b", "duplicate"]),
        ({"a": Call(Global("torch._utils", "_rebuild_qtensor"), ())}, ["_rebuild_qtensor"]),
        (doubling(9, {"a": VALUES, "padding": None, "x" * 16000: None}), ["limit", "visited"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) and isinstance(value[0], str) else "",
)
def test_pickles_that_are_refused(value, words, tmp_path):
    assert_refused(write_torch(tmp_path / "a.pt", value), "a.pt", *words)


@pytest.mark.parametrize(
    ("changes", "word"),
    [
        ({"entries": {"constants.pkl": b""}}, "TorchScript"),
        ({"entries": {"byteorder": b"big"}}, "big"),
        ({"entries": {"data/0": None}}, "data/0"),
        ({"entries": {"data.pkl": None}}, "data.pkl"),
        ({"entries": {"data.pkl": b"\x80\x02}h\x05."}}, "memo"),
        ({"entries": {"data.pkl": b"\x80\x02R."}}, "too few values"),
        ({"compression": zipfile.ZIP_DEFLATED}, "compressed"),
    ],
)
def test_archives_that_are_refused(changes, word, tmp_path):
    assert_refused(write_torch(tmp_path / "a.pt", STATE, **changes), "a.pt", word)


def test_other_files_say_what_they_are(tmp_path):
    path = write_torch(tmp_path / "pytorch_model.bin", STATE)
    os.truncate(path, path.stat().st_size - 30)
    assert_refused(tmp_path, "truncated")
    for data, word in (
        (b"././@PaxHeader" + bytes(600), "tar file"),
        (pickle.dumps({}), "bare Python pickle"),
        (b"tjgg" + bytes(20), "before GGUF"),
    ):
        path.write_bytes(data)
        assert_refused(tmp_path, word)
