"""Whole tensors, dtypes and out=."""

import mmap

import numpy as np
import pytest

import qfs
from support.checks import assert_identical
from support.containers import NUMPY_DTYPES, write_model
from support.numbers import to_bf16

VALUES = np.arange(12, dtype=np.float32).reshape(3, 4) / 7


@pytest.fixture
def tensor(tmp_path):
    with qfs.open(write_model(tmp_path, {"w": VALUES})) as model:
        yield model["w"]


@pytest.mark.parametrize("dtype", ["float16", "fp16", "f2", np.float16, np.dtype("<f2")], ids=str)
def test_a_dtype_has_many_spellings(tensor, dtype):
    assert_identical(tensor.numpy(dtype), VALUES.astype(np.float16))


@pytest.mark.parametrize("dtype", ["longdouble", complex, "int32", ">f4", "nonsense", 7, [1], "bfloat16"], ids=str)
def test_a_wrong_dtype(tensor, dtype):
    with pytest.raises(qfs.MisuseError):
        tensor.numpy(dtype)


def test_a_tensor_is_array_like(tensor):
    assert (tensor.name, tensor.ndim, tensor.size, len(tensor)) == ("w", 2, 12, 3)
    assert_identical(np.asarray(tensor), VALUES)
    assert_identical(np.asarray(tensor, np.float64), VALUES.astype(np.float64))
    assert_identical(np.stack(list(tensor)), VALUES)
    assert np.mean(tensor) == VALUES.mean()


def test_each_result_is_the_callers_own(tensor):
    tensor.numpy()[:] = 0
    tensor[1][:] = 0
    assert_identical(tensor.numpy(), VALUES)


@pytest.mark.parametrize("dtype", [dtype for dtype in NUMPY_DTYPES.values() if "f" not in dtype])
def test_integers_keep_their_dtype(dtype, tmp_path, rng):
    values = rng.integers(0, 2, 40, bool) if dtype == "?" else np.frombuffer(rng.bytes(40), dtype)
    with qfs.open(write_model(tmp_path, {"n": values})) as model:
        for asked in None, dtype, "float16", "bfloat16":
            assert_identical(model["n"].numpy(asked), values)
        assert_identical(model["n"][::-2], values[::-2])
        assert_identical(np.asarray(model["n"], np.float32), values.astype(np.float32))


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2)])
def test_scalars_and_empty_tensors(shape, tmp_path):
    values = np.full(shape, 2.5, np.float32)
    with qfs.open(write_model(tmp_path, {"w": values})) as model:
        assert_identical(model["w"].numpy(), values)
        assert_identical(model["w"][...], values)
        assert_identical(model["w"].numpy(out=np.zeros(shape, np.float32)), values)
        assert_identical(model["w"].numpy(out=bytearray(values.nbytes)), values)


def test_out_is_filled_and_returned(tensor, tmp_path):
    rows = np.full((5, 4), -1, np.float16)
    middle = rows[1:4]
    assert tensor.numpy("float16", out=middle) is middle
    assert_identical(rows, np.vstack([[-1] * 4, VALUES, [-1] * 4]).astype(np.float16))
    assert_identical(tensor.numpy("bfloat16", out=np.empty((3, 4), np.uint16)), to_bf16(VALUES))
    for out in bytearray(48), mmap.mmap(-1, 48), np.memmap(tmp_path / "out", np.float32, "w+", shape=(3, 4)):
        assert_identical(tensor.numpy(out=out), VALUES)
        assert bytes(out) == VALUES.tobytes()


WRONG_OUTS = {
    "too small": np.zeros((2, 4), np.float32),
    "too large": np.zeros((4, 4), np.float32),
    "transposed": np.zeros((4, 3), np.float32),
    "another dtype": np.zeros((3, 4), np.float16),
    "integers": np.zeros((3, 4), np.int32),
    "big-endian": np.zeros((3, 4), ">f4"),
    "objects": np.zeros((3, 4), object),
    "fortran": np.zeros((3, 4), np.float32, "F"),
    "strided": np.zeros((3, 8), np.float32)[:, ::2],
    "reversed": np.zeros((3, 4), np.float32)[::-1],
    "broadcast": np.broadcast_to(np.float32(0), (3, 4)),
    "read-only": np.frombuffer(bytes(48), np.float32).reshape(3, 4),
    "unaligned": np.frombuffer(bytearray(49), np.float32, offset=1).reshape(3, 4),
    "bytes": bytes(48),
    "short buffer": bytearray(47),
    "strided buffer": memoryview(bytearray(96))[::2],
    "list": [0] * 12,
}


@pytest.mark.parametrize("label", WRONG_OUTS)
def test_a_wrong_out_raises_and_is_left_alone(tensor, label):
    with pytest.raises(qfs.MisuseError, match="out"):
        tensor.numpy(out=WRONG_OUTS[label])
    assert not any(np.ravel(list(WRONG_OUTS[label])))


def test_a_tensor_of_many_calls_is_whole(big):
    with qfs.open(big.source) as model:
        assert_identical(model[big.name].numpy("float16").ravel(), big.values)


@pytest.mark.parametrize(
    "arguments", [(0, 1, 1, 0), (0, -1, 1, 0), (2, 0, 1, 0), (0, 0, 0, 0), (0, 0, 99, 0), (0, 0, 1, 1), (0, 0, 1, -1)]
)
def test_the_extension_checks_for_itself(tensor, arguments):
    with pytest.raises(qfs.MisuseError):
        tensor._opened.handle.read(*arguments, np.zeros(12, np.float32))


def test_safe_open(model, demo):
    name = "model.layers.0.self_attn.q_proj.weight"
    with qfs.safe_open(demo, framework="np", dtype="float16", threads=1) as file:
        assert file.keys() == sorted(model.checkpoint) and list(file.get_tensors()) == file.offset_keys()
        assert_identical(file.get_tensor(name), model.checkpoint[name].numpy("float16"))
        part = file.get_slice(name)
        assert (part.get_shape(), part.get_dtype()) == ([256, 256], "F16")
        assert_identical(part[3:9, 1], file.get_tensor(name)[3:9, 1])
        with pytest.raises(qfs.NotFoundError):
            file.get_tensor("blk.0.attn_q.weight")
    with pytest.raises(qfs.MisuseError, match="closed"):
        part[0]
    with pytest.raises(qfs.MisuseError, match="tf"):
        qfs.safe_open(demo, framework="tf")
