"""Python gives exact values, or says that it cannot."""

import warnings

import numpy as np
import pytest

import qfs
from support.containers import write_model


@pytest.fixture
def tensors(tmp_path):
    values = {"double": np.float64([1 + 2**-40]), "large": np.float32([1, 1e5]), "zeros": np.float32([[0, 1], [0, 2]])}
    return qfs.open(write_model(tmp_path, values | {"infinite": np.float32([np.inf]), "ids": np.int64([2**60 + 1])}))


def test_float64_is_exact(tensors):
    assert np.asarray(tensors["double"], np.float64)[0] == tensors["double"].numpy("float64")[0] == 1 + 2**-40
    assert tensors["zeros"].numpy("float64").tolist() == [[0, 1], [0, 2]]


def test_an_overflow_warns_at_the_callers_line(tensors):
    with pytest.warns(qfs.ModelWarning, match="'large'.*float16") as caught:
        assert tensors["large"].numpy("float16").tolist() == [1, np.inf]
    assert (caught[0].message.code, caught[0].filename) == ("overflow", __file__)
    with warnings.catch_warnings(action="error"):
        assert tensors["infinite"].numpy("float16") == np.inf


def test_a_tensor_compares_its_elements_and_is_still_a_key(tensors):
    zeros = tensors["zeros"]
    assert (zeros == 0).tolist() == [[True, False], [True, False]] == (~(zeros != 0)).tolist()
    assert (zeros == zeros).all() and not (tensors["double"] == 1).any() and not (tensors["ids"] == 2**60).any()
    assert {zeros: 1}[zeros] == 1 and zeros not in (None, "zeros")


def test_safe_open_takes_the_arguments_of_safetensors(tmp_path):
    path = write_model(tmp_path, {"w": np.float32([2])})
    for arguments in {"filename": path}, {"source": path}, {"filename": path, "backend": "pread"}:
        assert qfs.safe_open(framework="np", **arguments).get_tensor("w") == 2
    for arguments in {}, {"filename": path, "source": path}, {"filename": path, "backend": "tape"}:
        with pytest.raises(qfs.MisuseError):
            qfs.safe_open(framework="np", **arguments)
