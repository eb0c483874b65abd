"""ONNX: where data may be, how names come back, and what is refused."""

import itertools

import numpy as np
import pytest

from models import onnx
from support.checks import assert_tensors
from support.containers import read_checkpoint, write_json, write_model
from support.library import assert_refused, opened
from support.mounting import mounted
from support.numbers import pack_bits, random_bytes
from support.onnx_file import (
    BOOL,
    E4M3,
    FLOAT,
    FLOATS,
    INT4,
    SPARSE_TENSOR,
    STRING,
    TENSOR,
    UINT4,
    Attribute,
    constant,
    external,
    graph,
    node,
    tensor,
    varint,
    write_onnx,
)
from support.translations import assert_withheld

VALUES = np.arange(-6, 6, dtype=np.float32).reshape(3, 4)
CODES = np.arange(12, dtype=np.uint8).reshape(3, 4)


def assert_shows(source, tensors, warnings=()):
    with opened(source) as model:
        assert_tensors(model, tensors)
        assert model.warning_codes == list(warnings)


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
    assert_shows(write_onnx(tmp_path / "model.onnx", nodes, tensors), expected)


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
    assert_shows(tmp_path, {name: VALUES.T, "/Constant_output_0": np.int64([1])})
    with opened(tmp_path) as model:
        assert list(read_checkpoint(model.checkpoint())) == [name]


@pytest.mark.parametrize(("model_type", "reason"), [("resnet", '"resnet"'), (None, "gives its model type")])
def test_a_checkpoint_needs_a_model_type_that_was_compared(model_type, reason, tmp_path):
    write_json(tmp_path / "config.json", {"model_type": model_type, "architectures": ["ResNetModel"]})
    write_onnx(tmp_path / "model.onnx", [], [tensor("conv.weight", VALUES)])
    assert_shows(tmp_path, {"conv.weight": VALUES})
    assert_withheld(tmp_path, reason)


def test_a_name_that_is_lost(tmp_path):
    write_json(tmp_path / "config.json", {"model_type": "bert"})
    write_onnx(tmp_path / "model.onnx", [node("MatMul", ["x", "val_1"], name="node_1")], [tensor("val_1", VALUES)])
    assert_shows(tmp_path, {"val_1": VALUES}, ["unrecovered_name"])
    assert_withheld(tmp_path, "val_1")


def test_weights_that_an_optimizer_fused_are_not_the_originals(tmp_path):
    write_json(tmp_path / "config.json", {"model_type": "bert"})
    nodes = [node("Attention", ["x", "Attention_0_qkv_weight"], domain="com.microsoft")]
    write_onnx(tmp_path / "model.onnx", nodes, [tensor("Attention_0_qkv_weight", VALUES)])
    assert_withheld(tmp_path, "Attention_0_qkv_weight")


def test_embeddings(tmp_path, rng):
    scale, zero, table = np.array(0.5, np.float32), np.array(3, np.uint8), random_bytes(rng, 3, 16)
    nodes = [node("Gather", ["a_quantized", "ids"]), node("QuantizeLinear", ["x", "x_scale"])]
    nodes.append(node("GatherBlockQuantized", ["b_Q8", "ids", "s"], domain="com.microsoft", bits=8, block_size=16))
    parts = {"a_quantized": CODES, "a_scale": scale, "a_zero_point": zero, "x_scale": scale}
    parts |= {"b_Q8": table, "s": np.float32([[1], [2], [3]])}
    path = write_onnx(tmp_path / "a.onnx", nodes, [tensor(*part) for part in parts.items()])
    assert_shows(path, {"a": (np.float32(CODES) - 3) / 2, "b": (np.float32(table) - 128) * parts["s"]})


@pytest.mark.parametrize(("data_type", "low", "high"), [(INT4, -8, 8), (UINT4, 0, 16), (None, -128, 128)])
def test_each_way_to_divide_a_product_into_blocks(data_type, low, high, tmp_path, rng):
    def stored(name, codes):
        return tensor(name, pack_bits(codes.ravel(), 4) if data_type else np.int8(codes), data_type, codes.shape)

    nodes, tensors, expected = [], [], {}
    shapes = [(70, 38), (69, 2), (33, 7), (1, 4)]
    for i, (shape, axis, block, has_zeros) in enumerate(itertools.product(shapes, (0, 1), (0, 16, 128), (0, 1))):
        grid = [size if block else 1 for size in shape]
        grid[axis] = -(-shape[axis] // (block or 1))
        codes, zeros = rng.integers(low, high, shape), rng.integers(low, high, grid) * has_zeros
        scales = rng.random(grid, np.float32) + 1
        shown = (lambda part: part) if block else np.ravel
        inputs = [f"onnx::MatMul_{i}_DQ_Q4", f"s{i}", f"z{i}"][: 2 + has_zeros]
        tensors += [stored(inputs[0], codes), tensor(inputs[1], shown(scales))]
        tensors += [stored(name, shown(zeros)) for name in inputs[2:]]
        nodes.append(node("DequantizeLinear", inputs, f"w{i}", axis=axis, block_size=block))
        nodes.append(node("MatMul", ["x", f"w{i}"], name=f"/layer{i}/MatMul"))
        zeros, scales = (part.take(np.arange(shape[axis]) // (block or 1), axis) for part in (zeros, scales))
        expected[f"layer{i}.weight"] = (np.float32(codes - zeros) * scales).T
    assert_shows(write_onnx(tmp_path / "model.onnx", nodes, tensors), expected)


SCALE = np.array(0.5, np.float32)
CAST = [node("Cast", ["w"], "f", to=FLOAT), node("Mul", ["f", "s"])]


def dequantized_after(operator):
    return [node(operator, ["w"], "moved"), node("DequantizeLinear", ["moved", "s"])]


@pytest.mark.parametrize(
    ("nodes", "codes", "reader"),
    [
        (dequantized_after("Transpose"), tensor("w", CODES), "DequantizeLinear"),
        (dequantized_after("Gather"), tensor("w", np.int8(CODES)), "DequantizeLinear"),
        (dequantized_after("Identity"), tensor("w", np.int32(CODES).ravel()), "DequantizeLinear"),
        (CAST, tensor("w", np.int16(CODES)), "Cast"),
        (CAST, tensor("w", CODES, E4M3), "Cast"),
        ([node("Reshape", ["flat"], "w"), *CAST], tensor("flat", CODES.ravel()), "Cast"),
        ([node("Cast", ["w"], "mask", to=BOOL), *CAST], tensor("w", CODES), "Cast"),
        ([node("Own", ["x", "w", "s"], domain="local")], tensor("w", CODES), "Own"),
        ([node("Own", ["x", "w", "s"], domain="local")], tensor("w", np.int32(CODES)), "Own"),
        ([node("BitShift", ["w", "n"])], tensor("w", np.int32(CODES)), "BitShift"),
        ([], tensor("w", CODES, E4M3), "no operator"),
    ],
)
def test_codes_that_reach_no_known_operator_are_undecodable(nodes, codes, reader, tmp_path):
    write_json(tmp_path / "config.json", {"model_type": "bert"})
    write_onnx(tmp_path / "a.onnx", nodes, [codes, tensor("s", SCALE)])
    with opened(tmp_path) as model:
        assert reader in model.manifest["tensors"][dict(codes)[8]]["error"]
        assert model.tensor("s") == SCALE
        assert model.warning_codes == ["undecodable_tensor"]
    # Exporters write an Identity for a second name of one tensor, which is a reason that comes first.
    is_renamed = nodes == dequantized_after("Identity")
    assert_withheld(tmp_path, "stored w and moved once" if is_renamed else f"{reader}, and qfs cannot tell their scale")


@pytest.mark.parametrize(
    ("nodes", "array"),
    [
        ([node("Cast", ["w"], to=BOOL)], CODES),
        ([node("Slice", ["w"], "part"), node("Cast", ["part"], to=BOOL), node("Shape", ["w"])], CODES),
        ([node("Equal", ["w", "zero"])], CODES),
        ([node("Gather", ["table", "w"]), *CAST], np.int32(CODES)),
        (CAST, CODES.ravel()),
    ],
)
def test_masks_and_indices_are_no_codes(nodes, array, tmp_path):
    assert_shows(write_onnx(tmp_path / "a.onnx", nodes, [tensor("w", array)]), {"w": array})


def test_constants_are_shown_unless_they_are_the_graphs_own(tmp_path):
    nodes = [constant("shape", np.int64([3, 4])), constant("half", SCALE), constant("onnx::MatMul_1", VALUES)]
    nodes += [node("MatMul", ["x", "onnx::MatMul_1"], name="/fc/MatMul")]
    nodes += [node("Own", ["x"], "own", domain="local", table=Attribute(TENSOR, tensor("", VALUES)))]
    path = write_onnx(tmp_path / "a.onnx", nodes, [], function_nodes=[constant("inner", VALUES)])
    assert_shows(path, {"fc.weight": VALUES.T, "own.attribute": VALUES, "inner.attribute": VALUES})


def test_each_branch_has_its_own_constants(tmp_path):
    def branch(name, scale):
        return graph([constant("s", scale), constant(name, CODES), node("DequantizeLinear", [name, "s"])], [])

    nodes = [node("If", ["c"], then_branch=branch("a", SCALE), else_branch=branch("b", np.array(2, np.float32)))]
    assert_shows(write_onnx(tmp_path / "a.onnx", nodes, []), {"a": np.float32(CODES) / 2, "b": np.float32(CODES) * 2})


def test_codes_inside_a_function_are_undecodable(tmp_path):
    with opened(write_onnx(tmp_path / "a.onnx", [], [tensor("a", VALUES)], [constant("w", CODES), *CAST])) as model:
        assert "codes" in model.manifest["tensors"]["w.attribute"]["error"]


@pytest.mark.parametrize("field", [STRING, FLOATS, SPARSE_TENSOR])
@pytest.mark.parametrize(("size", "warnings"), [(16, []), (400, ["unread_attribute"])])
def test_other_data_in_an_attribute_is_named(field, size, warnings, tmp_path):
    nodes = [node("Own", ["x"], "scores", coefficients=Attribute(field, bytes(size)))]
    with mounted(write_onnx(tmp_path / "a.onnx", nodes, [tensor("a", VALUES)])) as mount:
        assert mount.warning_codes == warnings
        assert ("scores" in mount.stderr) == bool(warnings)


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
        (onnx.nbits, {"K": 128}, "its shape is [4, 2, 16]; expected [4, 4, 16]"),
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


def side_files(source):
    with opened(source) as model:
        return {path.name for path in model.checkpoint().iterdir() if "safetensors" not in path.name}


@pytest.mark.parametrize(("subfolder", "belongs"), [("onnx", True), ("downloads", False), ("not_onnx", False)])
def test_a_file_named_in_onnx_has_the_config_above(subfolder, belongs, tmp_path):
    write_json(tmp_path / "config.json", {"model_type": "bert"})
    write_json(tmp_path / "tokenizer.json", {})
    file = write_onnx(tmp_path / subfolder / "model.onnx", [], [tensor("a.weight", VALUES)])
    assert side_files(file) == ({"config.json", "tokenizer.json"} if belongs else set())


def test_a_config_inside_onnx_comes_first(tmp_path):
    write_json(tmp_path / "config.json", {"model_type": "bert"})
    file = write_onnx(tmp_path / "onnx/model.onnx", [], [tensor("a.weight", VALUES)])
    write_json(tmp_path / "onnx/config.json", {"model_type": "resnet"})
    assert_withheld(file, '"resnet"')


def test_a_base_gives_no_checkpoint_to_a_model_of_unknown_type(tmp_path):
    file = write_onnx(tmp_path / "model/model.onnx", [], [tensor("a.weight", VALUES)])
    base = write_model(tmp_path / "base", {"a.weight": VALUES}, {"model_type": "resnet"})
    assert_withheld(file, "gives its model type", options=[f"base={base}"])
