"""Each value in a PyTorch file is shown, or is harmless, or is named in a warning, or refuses the file."""

import collections
import datetime
import decimal
import enum
import types
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest

from support.checks import assert_tensors
from support.library import assert_refused, opened
from support.messages import assert_says
from support.torch_file import Call, Global, Numpy, Storage, contiguous, write_torch

WEIGHT, OTHER, SCALAR = np.ones((4, 4), np.float32), np.full(3, 7, np.float32), np.array(0.5, np.float32)
MODEL = {"weight": WEIGHT}
OPTIMIZER = {"state": {0: {"exp_avg": OTHER}}, "param_groups": [{"lr": 0.1, "params": [0]}]}
SUBCLASS = Call(Global("torch._tensor", "_rebuild_from_type_v2"), (Global("torchao", "Int4Tensor"), (OTHER,)))


class Mode(enum.Enum):
    TRAIN = 1


class Custom:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Keyworded:
    def __getnewargs_ex__(self):
        return (), {"table": OTHER}


class Settings(dict):
    pass


def assert_shows(path, tensors, *omissions):
    with opened(path) as model:
        assert_tensors(model, tensors)
        assert model.warning_codes == ["unused_weights"] * len(omissions)
        for warning, words in zip(model.manifest["warnings"], omissions, strict=True):
            assert_says(warning["message"], words, path.name, source=path)


def nested(depth, value):
    return [nested(depth - 1, value)] if depth else value


def plain_values():
    knot = ([],)
    knot[0].append(knot)
    long_knot = ([], 1, 2, 3)
    long_knot[0].append(long_knot)
    shared = [0]
    for _ in range(30):
        shared = [shared] * 8
    return [
        np.float64(0.5), np.dtype("f2"), Namespace(lr=0.1, mean=Numpy(np.ones(3))), types.SimpleNamespace(a=1), {"a"},
        frozenset("b"), b"\xff\0", b"x" * 300, bytearray(3), "long" * 9999, Path("runs/1"), 1 << 127, 1 << 3000, 1j,
        datetime.datetime(2024, 1, 2, tzinfo=datetime.UTC), decimal.Decimal(1), range(3), slice(2), Mode.TRAIN,
        collections.defaultdict(list, a=[1]), collections.Counter("aab"), collections.deque([1]), Settings(a=1),
        Custom(a=[1]), Custom, {Custom: 1, (1, 2): 3}, Call(Global("torch", "device"), ("cpu",)),
        knot, long_knot, shared, nested(100, 1),
    ]  # fmt: skip


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_plain_values_are_passed_over(protocol, is_wrapped, tmp_path):
    saved = dict(enumerate(plain_values())) | ({"model": MODEL, "mean": Numpy(OTHER)} if is_wrapped else MODEL)
    assert_shows(write_torch(tmp_path / "a.pt", saved, protocol), MODEL)


def test_tensors_in_lists_and_tuples_are_numbered(tmp_path):
    saved = {"codebooks": [OTHER, None, (WEIGHT,)], "blocks": [collections.defaultdict(None, MODEL)]}
    expected = {"codebooks.0": OTHER, "codebooks.2.0": WEIGHT, "blocks.0.weight": WEIGHT}
    assert_shows(write_torch(tmp_path / "a.pt", saved), expected)


def test_a_dict_that_contains_itself_shows_its_tensors_once(tmp_path):
    saved = dict(MODEL)
    saved["again"] = [saved]
    assert_shows(write_torch(tmp_path / "a.pt", saved), MODEL)


def test_settings_named_model_are_not_the_model(tmp_path):
    assert_shows(write_torch(tmp_path / "a.pt", {"model": {"depth": 2}, "net": MODEL}), {"net.weight": WEIGHT})


def test_training_state_is_quiet(tmp_path):
    weight = contiguous(WEIGHT)
    model = {"weight": weight}
    saved = {
        "state_dict": model, "same_again": model, "optimizer_states": [OTHER], "adam": OPTIMIZER, "g_optim": OTHER,
        "lr_scheduler": Custom(base=OTHER), "scaler": {"scale": OTHER}, "cuda_rng_state_all": [OTHER], "loss": SCALAR,
        "trainer": {"optimizer_state_dict": {"moment": OTHER}}, "callbacks": {"best_model_score": SCALAR},
        "numpy": Numpy(np.zeros(624, np.uint32)), "hook": Call(Global("some_library", "make_hook"), (1,)),
    }  # fmt: skip
    assert_shows(write_torch(tmp_path / "a.pt", saved), MODEL)
    assert_shows(write_torch(tmp_path / "b.pt", MODEL | {"scheduler": Custom(base=OTHER)}), MODEL)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model_ema", {"weight": OTHER}), ("module", {"weight": OTHER}), ("temperature", SCALAR), ("teacher", SUBCLASS),
        ("callbacks", {"EMA": [OTHER]}), ("args", Namespace(table=OTHER)), ("whole", Custom(a=Custom(b=OTHER))),
        ("queue", collections.deque([OTHER])), ("mapping", Settings(a=OTHER)), ("keyworded", Keyworded()),
        ("deep", nested(100, OTHER)), ("opt_model", OTHER), ("weight_scaler", OTHER), ("head.pre_optim", OTHER),
    ],
)  # fmt: skip
def test_weights_beside_the_model_are_named(key, value, tmp_path):
    path = write_torch(tmp_path / "a.pt", {"model": MODEL, key: value}, 4)
    assert_shows(path, MODEL, f'1 tensor under "{key}", which is beside')


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_numpy_arrays_that_may_be_weights_are_named(protocol, tmp_path):
    saved = {"model": MODEL | {"bias": Numpy(OTHER)}, "table": [Numpy(np.zeros((64, 128)))]}
    path = write_torch(tmp_path / "a.pt", saved, protocol)
    assert_shows(path, MODEL, 'numpy array under "bias"', 'numpy array under "table"')


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (Namespace(table=OTHER), "x"), ({Storage(OTHER)}, "x"), (Storage(OTHER), "x"), ({(1, 2): OTHER}, "x.?"),
        ({None: {"a": OTHER}}, "x.?"), ({Storage(OTHER): 1}, "x.?"), (nested(100, OTHER), "x" + ".0" * 64),
        (Call(Global("collections", "OrderedDict"), (), {"table": OTHER}), "x"),
    ],
    ids=["namespace", "set", "storage", "odd key", "below an odd key", "as a key", "deep", "attribute"],
)  # fmt: skip
def test_tensors_in_the_model_that_can_have_no_name_are_named_by_their_place(value, name, tmp_path):
    assert_shows(write_torch(tmp_path / "a.pt", MODEL | {"x": value}, 4), MODEL, f'1 tensor under "{name}"')


def test_a_parameters_own_tensors_are_named(tmp_path):
    rebuild = Global("torch._utils", "_rebuild_parameter_with_state")
    saved = {
        "weight": Call(rebuild, (WEIGHT, False, {}, {"scales": OTHER})),
        "b": Call(rebuild, (OTHER, False, {}, {})),
    }
    assert_shows(write_torch(tmp_path / "a.pt", saved), MODEL | {"b": OTHER}, '1 tensor under "weight"')


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        (MODEL | {"q": SUBCLASS}, ["entry q", "_rebuild_from_type_v2"]),
        ({"model": MODEL | {"args": Namespace(q=SUBCLASS), "q": [SUBCLASS]}}, ["entry q.0"]),
        (Custom(weight=WEIGHT), ["what it holds", "Custom"]),
        ({"model": Custom(weight=WEIGHT), "anchors": OTHER}, ["entry model", "Custom"]),
        (MODEL | {"meta": Call(Global("torch._utils", "_rebuild_meta_tensor_no_storage"), ())}, ["entry meta"]),
        (MODEL | {"moved": contiguous(OTHER)._replace(state=(Storage(WEIGHT), 0, (3,), (1,)))}, ["entry moved"]),
    ],
)
def test_a_model_that_needs_code_is_refused(saved, words, tmp_path):
    assert_refused(write_torch(tmp_path / "a.pt", saved), "a.pt", "runs no code", *words)
