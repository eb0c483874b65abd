"""The format of PyTorch before 1.6, also as Python 2 wrote it."""

import os
import re

import numpy as np
import pytest

from support.checks import assert_tensors
from support.library import assert_refused, opened
from support.messages import assert_says
from support.torch_file import Call, Global, Storage, view, write_legacy_torch

VALUES = np.arange(360, dtype=np.float32)
STATE = {"odd": np.arange(3, dtype=np.int8), "a.weight": VALUES.reshape(9, 40), "steps": np.array(7)}


def assert_shows(source, tensors):
    with opened(source) as model:
        assert_tensors(model, tensors)
        assert (model.manifest["format"], model.warning_codes) == ("pytorch", [])


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_unaligned_and_shared_storages_between_those_of_training(protocol, tmp_path):
    storage = Storage(VALUES)
    views = {"whole": view(storage, 0, [360], [1]), "turned": view(storage, 0, [40, 9], [1, 40])}
    saved = {"scaler": np.ones(5, np.float16), "model": STATE | views, "optimizer": [np.ones(3, np.uint8)]}
    path = write_legacy_torch(tmp_path / "without-ending", saved, protocol)
    assert_shows(path, STATE | {"whole": VALUES, "turned": VALUES.reshape(9, 40).T})


@pytest.mark.parametrize("string", [b"U%c", b"T%c\0\0\0"])
def test_as_python_2_wrote_it(string, tmp_path):
    oldest = Call(Global("torch._utils", "_rebuild_tensor"), (Storage(VALUES), 2, (3,), (2,)))
    without_hooks = Call(Global("torch._utils", "_rebuild_tensor_v2"), (Storage(VALUES), 0, (2,), (1,), False, None))
    state = Call(Global("collections", "OrderedDict"), ([["a", oldest], ["b", without_hooks]],), {"_metadata": {}})
    path = write_legacy_torch(tmp_path / "a.pth", state)
    older, strings = re.subn(rb"X([\x01-\x10])\0\0\0", lambda match: string % match[1][0], path.read_bytes())
    assert strings > 8
    path.write_bytes(older)
    assert_shows(path, {"a": VALUES[2:8:2], "b": VALUES[:2]})


def test_what_follows_the_storages_is_named(tmp_path):
    path = write_legacy_torch(tmp_path / "a.pt", STATE)
    data = path.read_bytes()
    path.write_bytes(2 * data)
    with opened(path) as model:
        assert_tensors(model, STATE)
        assert model.warning_codes == ["unused_weights"]
        assert_says(model.manifest["warnings"][0]["message"], f"{len(data)} bytes that follow", source=path)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"version": 1002}, ["version is 1002", "1001"]),
        ({"version": "1001"}, ["version is not a number"]),
        ({"little_endian": False}, ["little_endian"]),
        ({"window": ("9", 0, 1)}, ["view of a storage"]),
        ({"list_keys": tuple}, ["fifth pickle"]),
        ({"list_keys": lambda keys: [int(key) for key in keys]}, ["fifth pickle"]),
        ({"list_keys": lambda keys: ["9", *keys]}, ["storage 9", "no tensor uses"]),
        ({"list_keys": lambda keys: [*keys, "0"]}, ["storage 0 twice"]),
        ({"list_keys": lambda keys: list(keys)[:-1]}, ["tensor odd", "missing"]),
        ({"list_keys": sorted}, ["storage 0 has 1 elements", "expected 3"]),
    ],
)
def test_files_that_are_refused(changes, words, tmp_path):
    assert_refused(write_legacy_torch(tmp_path / "a.pt", STATE, **changes), "a.pt", *words)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (view(Storage(VALUES, 359), 0, [1], [1]), ["has 360 elements", "expected 359"]),
        (view(Storage(VALUES, 2**62), 0, [1], [1]), ["truncated"]),
        (view(Storage(VALUES), 1, [360], [1]), ["past its storage"]),
        (Call(Global("collections", "OrderedDict"), ([["a", VALUES, 1]],)), ["state dict"]),
        (Call(Global("os", "mkdir"), ("never",)), ["os.mkdir", "runs no code"]),
    ],
)
def test_values_that_are_refused(value, words, tmp_path):
    assert_refused(write_legacy_torch(tmp_path / "a.pt", {"x": value}), "a.pt", *words)


def test_every_truncation_is_refused(tmp_path):
    path = write_legacy_torch(tmp_path / "a.pt", {"a": np.ones(2, np.int8)})
    for size in range(path.stat().st_size - 1, 14, -3):
        os.truncate(path, size)
        assert_refused(path, "a.pt", "truncated")


def test_a_pickle_has_a_limit_though_the_file_has_none(tmp_path):
    path, skipped = write_legacy_torch(tmp_path / "a.pt", STATE), 2**27
    os.truncate(path, 15)
    with path.open("ab") as file:
        file.write(b"\x80\x03B" + skipped.to_bytes(4, "little"))
    os.truncate(path, 2 * skipped)
    assert_refused(path, f"limit of {skipped} bytes")
