"""ONNX: where data may be, how names come back, and what is refused."""

import numpy as np
import pytest

from models import onnx
from support.checks import assert_tensors
from support.containers import read_checkpoint, write_json
from support.layers import assert_withheld
from support.mounting import assert_refused, mounted
from support.numbers import random_bytes
from support.onnx_file import UINT4, external, graph, node, tensor, varint, write_onnx

VALUES = np.arange(-6, 6, dtype=np.float32).reshape(3, 4)
CODES = np.arange(12, dtype=np.uint8).reshape(3, 4)


def assert_mounts(source, tensors, warnings=()):
    with mounted(source) as mount:
        assert_tensors(mount, tensors)
        assert mount.warning_codes == list(warnings)


def test_each_place_of_data(tmp_path, rng):
    integers = rng.integers(-(2**62), 2**62, 5000)
    halves = VALUES.astype(np.float16)
    (tmp_path / "model.onnx_data").write_bytes(b"..." + VALUES.tobytes())
    tensors = [
        tensor("floats", VALUES, data=[(4, VALUES[:1].tobytes()), (4, VALUES[1:].tobytes())]),
        tensor("halves", halves, data=[(5, int(bits)) for bits in halves.view(np.uint16).ravel()]),
        tensor("integers", integers, data=[(7, b"".join(map(varint, integers.tolist())))]),
        tensor("outside", VALUES, data=external("model.onnx_data", offset=3)),
    ]
    nodes = [node("If", ["c"], then_branch=graph([], [tensor("inner", VALUES)]))]
    expected = dict.fromkeys(["floats", "halves", "outside", "inner"], VALUES) | {"integers": integers}
    assert_mounts(write_onnx(tmp_path / "model.onnx", nodes, tensors), expected)


@pytest.mark.parametrize(
    ("stem", "path", "name"),
    [
        ("onnx::MatMul_1", "/layers.0/mlp/mlp.2/MatMul", "layers.0.mlp.2.weight"),
        ("head.weight_Transposed", "MatMul_3", "head.weight"),
        ("pooler.weight", "/pooler/Gemm_MatMul", "pooler.weight"),
    ],
)
def test_a_product_gives_back_the_name_and_the_orientation(stem, path, name, tmp_path):
    write_json(tmp_path / "config.json", {"model_type": "bert"})
    tensors = [tensor(stem, VALUES), tensor("/Constant_output_0", np.int64([1]))]
    write_onnx(tmp_path / "onnx/model.onnx", [node("MatMul", ["x", stem], name=path)], tensors)
    assert_mounts(tmp_path, {name: VALUES.T, "/Constant_output_0": np.int64([1])})
    with mounted(tmp_path) as mount:
        assert list(read_checkpoint(mount / "checkpoint/fp32")) == [name]


def test_a_name_that_is_lost(tmp_path):
    write_json(tmp_path / "config.json", {"model_type": "bert"})
    write_onnx(tmp_path / "model.onnx", [node("MatMul", ["x", "val_1"], name="node_1")], [tensor("val_1", VALUES)])
    assert_mounts(tmp_path, {"val_1": VALUES}, ["unrecovered_name"])
    with mounted(tmp_path) as mount:
        assert_withheld(mount, "val_1")


def test_embeddings(tmp_path, rng):
    scale, zero, table = np.array(0.5, np.float32), np.array(3, np.uint8), random_bytes(rng, 3, 16)
    nodes = [node("Gather", ["a_quantized", "ids"]), node("QuantizeLinear", ["x", "x_scale"])]
    nodes.append(node("GatherBlockQuantized", ["b_Q8", "ids", "s"], domain="com.microsoft", bits=8, block_size=16))
    parts = {"a_quantized": CODES, "a_scale": scale, "a_zero_point": zero, "x_scale": scale}
    parts |= {"b_Q8": table, "s": np.float32([[1], [2], [3]])}
    path = write_onnx(tmp_path / "a.onnx", nodes, [tensor(*part) for part in parts.items()])
    assert_mounts(path, {"a": (np.float32(CODES) - 3) / 2, "b": (np.float32(table) - 128) * parts["s"]})


def test_files_are_variants(tmp_path, rng):
    expected = {}
    for name, make_layer in (("model", onnx.dense), ("model_q4", onnx.nbits)):
        nodes, tensors, _, expected[name] = make_layer(4, 64, rng)
        write_onnx(tmp_path / f"onnx/{name}.onnx", nodes, tensors)
    with mounted(tmp_path) as mount:
        for name, values in expected.items():
            assert_tensors(mount.variant(name), {onnx.NAME: values()})


def nested(depth):
    return [node("If", ["c"], then_branch=graph(nested(depth - 1), []))] if depth else []


@pytest.mark.parametrize(
    ("nodes", "tensors", "words"),
    [
        ([], [tensor("a", VALUES, shape=(4, 4))], ["tensor a", "48"]),
        ([], [tensor("a", VALUES, shape=(-3, -4))], ["tensor a"]),
        ([], [tensor("a", VALUES)] * 2, ["duplicate"]),
        ([], [tensor("a", VALUES, data=external("../data"))], ["../data"]),
        ([], [tensor("a", VALUES, data=external("absent"))], ["absent", "missing"]),
        ([], [tensor("a", CODES, data=[(5, 1)])], ["tensor a"]),
        (nested(100), [], ["limit"]),
        ([node("QLinearMatMul", ["x", "s", "z", "w_quantized"])], [tensor("w_quantized", CODES)], ["QLinearMatMul"]),
        ([node("Cast", ["w"])], [tensor("w", CODES, UINT4, (4, 6))], ["Cast"]),
        ([node("QMoE", ["x"])], [tensor("a", VALUES)], ["QMoE"]),
        ([node("MatMulInteger", ["x", "w_quantized"])], [tensor("w_quantized", CODES)], ["no scale"]),
        (
            [node("DequantizeLinear", ["q", "s"], axis=0), node("DequantizeLinear", ["q", "s"], axis=1)],
            [tensor("q", CODES[:, :3]), tensor("s", VALUES[:, 0])],
            ["otherwise than an earlier node"],
        ),
    ],
)
def test_graphs_that_are_refused(nodes, tensors, words, tmp_path):
    assert_refused(write_onnx(tmp_path / "a.onnx", nodes, tensors), *words)


@pytest.mark.parametrize(
    ("make_layer", "attributes", "word"),
    [
        (onnx.nbits, {"weight_prepacked": 1}, "prepacked"),
        (onnx.nbits, {"K": 128}, "expected"),
        (onnx.nbits, {"block_size": 0}, "positive"),
        (onnx.bnb4, {"transB": 0}, "transB"),
    ],
)
def test_attributes_that_are_refused(make_layer, attributes, word, tmp_path, rng):
    assert_refused(write_onnx(tmp_path / "a.onnx", *make_layer(4, 64, rng, **attributes)[:2]), word)


def test_a_partial_download(tmp_path):
    path = write_onnx(tmp_path / "a.onnx", [], [tensor("a", VALUES)])
    path.write_bytes(path.read_bytes()[:-9])
    assert_refused(path, "a.onnx", "truncated")
