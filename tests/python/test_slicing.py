"""Indexing agrees with numpy's, and decodes little more than it touches."""

import math
import random
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import qfs
from models import all_builders
from support.checks import assert_identical
from support.containers import write_model
from support.in_process import keywords

SHAPES = [(), (1,), (9,), (5, 7), (3, 1, 4), (4, 3, 2, 5), (2, 0, 3), (50_000,), (40, 3000), (5, 6000), (3, 20, 1500)]
pytestmark = pytest.mark.filterwarnings("ignore::qfs.ModelWarning", "ignore:Out of bound index found")


def any_index(length, chooser):
    """For one axis. It may not fit."""

    def position(margin=0):
        low, high = -length - 1 - margin, length + margin
        return chooser.choice([low, -length, -1, 0, length - 1, high, *(chooser.randint(low, high) for _ in range(9))])

    kind = chooser.choice(["integer", "slice", "list", "array", "mask"])
    if kind == "integer":
        return position()
    if kind == "slice":
        start, stop = (chooser.choice([None, position(2)]) for _ in range(2))
        return slice(start, stop, chooser.choice([None, 1, -1, 2, -3, 1100, -2500, 2**70]))
    if kind == "list":
        return [position() for _ in range(chooser.randint(0, 3))]
    if kind == "array":
        shape = chooser.choice([(), (0,), (1,), (3,), (2, 1), (2, 3)])
        return np.array([position() for _ in range(math.prod(shape))], np.int32).reshape(shape)
    return np.random.default_rng(chooser.randrange(100)).random(length) < 0.3


def keys(shape, count, seed):
    """Any mix of numpy's indices."""
    chooser = random.Random(seed)
    for _ in range(count):
        items = [any_index(length, chooser) for length in shape[: chooser.randint(0, len(shape))]]
        for extra in chooser.choices([None, Ellipsis, True, False, np.True_], k=chooser.choice([0, 0, 1, 2])):
            items.insert(chooser.randint(0, len(items)), extra)
        yield items[0] if len(items) == 1 and chooser.random() < 0.5 else tuple(items)


def assert_agrees(tensor, values, key):
    try:
        want = values[key]
    except IndexError:
        with pytest.raises(IndexError) as raised:
            tensor[key]
        assert isinstance(raised.value, qfs.MisuseError)
    else:
        got = tensor[key]
        assert type(got) is type(want) and got.flags.c_contiguous
        assert_identical(np.asarray(got), want)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("in_tiny_batches", [False, True])
def test_any_key(shape, in_tiny_batches, tmp_path, monkeypatch):
    if in_tiny_batches:
        for name, value in ("_BATCH", 2000), ("_SHORT", 2), ("_INDICES_AT_ONCE", 999):
            monkeypatch.setattr(qfs._indexing, name, value)
    values = np.arange(math.prod(shape), dtype=np.float32).reshape(shape)
    with qfs.open(write_model(tmp_path, {"w": values})) as model:
        for key in keys(shape, 200, seed=in_tiny_batches):
            assert_agrees(model["w"], values, key)
        for axes in range(len(shape) + 1):
            assert_agrees(model["w"], values, (..., np.random.default_rng(axes).random(shape[axes:]) < 0.5))


@pytest.mark.parametrize("label", all_builders())
def test_every_encoding(label, tmp_path, rng):
    built = all_builders()[label](tmp_path, 150, 1280, rng)
    with qfs.open(built.source, **keywords(built.options)) as model:
        tensor = model[built.name]
        values = tensor.numpy()
        for key in keys(tensor.shape, 12, seed=label):
            assert_agrees(tensor, values, key)
        assert_agrees(tensor, values, np.s_[7:140:3, 5:1111])


@pytest.mark.parametrize("key", [1.5, "a", 2**70, [0.5], (0, 0, 0), (..., ...), int, [None], {}], ids=repr)
def test_a_key_that_is_no_index(key, model):
    with pytest.raises(IndexError):
        model["token_embd.weight"][key]


@pytest.mark.parametrize("key", [np.s_[::0], np.s_[0.5:], np.s_["a":], [[0], [0, 1]]], ids=repr)
def test_other_bad_keys_raise_as_in_numpy(key, model):
    tensor = model["token_embd.weight"]
    with pytest.raises((TypeError, ValueError)) as numpys:
        tensor.numpy()[key]
    with pytest.raises(numpys.type) as ours:
        tensor[key]
    assert isinstance(ours.value, qfs.MisuseError)


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.parametrize("key", [np.s_[100:110], np.s_[::200, ::2], np.s_[[2000, 3, 3], 7], np.s_[-1, -1]], ids=repr)
def test_only_the_rows_that_it_touches_are_read(key, big):
    with qfs.open(big.source) as model:
        tensor = model[big.name]
        before = bytes_read()
        got = tensor[key]
        assert bytes_read() - before < 12 * tensor.stored_bytes / len(tensor)
        assert_identical(np.asarray(got), tensor.numpy()[key])


def test_a_column_is_not_cut_from_the_whole(tmp_path, rng):
    built = all_builders()["gguf-q4_k"](tmp_path, 16384, 2048, rng)
    with qfs.open(built.source) as model:
        tensor = model[built.name]
        tracemalloc.start()
        column = tensor[:, 5]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 4 * tensor.size / 6
        assert_identical(column, tensor.numpy()[:, 5])
