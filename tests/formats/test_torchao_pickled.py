"""torchao's tensor subclasses in PyTorch files are read as data."""

from functools import partial

import numpy as np
import pytest

from models.torchao_pickled import NAME, affine_float8, affine_int8, domain, int8, subclass
from support.checks import assert_tensors
from support.containers import Typed, read_checkpoint, write_json
from support.library import assert_refused, opened
from support.torch_file import Call, Global, Storage, view, write_legacy_torch, write_torch

ONES = np.ones(64, np.float32)


def write(folder, tensor):
    return write_torch(folder / "pytorch_model.bin", {NAME: tensor})


@pytest.mark.parametrize(
    "make",
    [
        partial(int8, _is_param=True),
        partial(affine_int8, kind="QDQTensorImpl", zero_type=np.int8),
        partial(affine_int8, zero_type=np.int32),
        partial(affine_int8, zero_type=None),
        partial(affine_int8, zero_type=None, zero_point_domain=domain(3)),
        partial(affine_int8, zero_type=None, zero_point_domain=None),
        *(partial(affine_float8, grid=grid) for grid in [(), (1, 1), (8,), (2, 4)]),
    ],
)
@pytest.mark.parametrize("write_file", [write_torch, write_legacy_torch])
def test_other_settings(make, write_file, tmp_path, rng):
    pickled = make(8, 64, rng)
    with opened(write_file(tmp_path / "a.bin", {NAME: pickled.tensor, "tied": pickled.tensor, "norm": ONES})) as model:
        assert_tensors(model, {NAME: pickled.expected(), "tied": pickled.expected(), "norm": ONES})
        assert (model.manifest["format"], model.warning_codes) == ("torchao", [])


def test_shards_with_an_index_make_a_dense_checkpoint(tmp_path, rng):
    pickled = {"a.weight": int8(8, 64, rng), "b.weight": affine_int8(8, 64, rng)}
    files = {name: f"pytorch_model-{number}-of-2.bin" for number, name in enumerate(pickled, 1)}
    for name, file in files.items():
        write_torch(tmp_path / file, {name: pickled[name].tensor})
    write_json(tmp_path / "pytorch_model.bin.index.json", {"weight_map": files})
    write_json(tmp_path / "config.json", {"quantization_config": {"quant_method": "torchao"}})
    with opened(tmp_path) as model:
        assert_tensors(model, {name: each.expected() for name, each in pickled.items()})
        assert not model.warning_codes and model.manifest["quantizes_activations"]
        assert read_checkpoint(model.checkpoint()).keys() == pickled.keys()
    write_torch(tmp_path / files["b.weight"], {name: each.tensor for name, each in pickled.items()})
    assert_refused(tmp_path, "a.weight", "duplicate")


def test_a_factor_of_the_input_is_applied(tmp_path, rng):
    pickled = int8(8, 64, rng, act_pre_scale=2 * ONES, act_quant_scale=ONES[:1])
    with opened(write(tmp_path, pickled.tensor)) as model:
        assert_tensors(model, {NAME: 2 * pickled.expected()})


@pytest.mark.parametrize(
    ("make", "changes", "warning"),
    [
        (int8, {"twist": 1.5}, "unknown_setting"),
        (int8, {"rotation": ONES}, "unknown_part"),
        (affine_int8, {"act_pre_scale": ONES}, "unknown_part"),
        (int8, {"act_quant_kwargs": {"table": ONES}}, "unused_weights"),
        (affine_int8, {"quant_max": [ONES]}, "unused_weights"),
    ],
)
def test_unknown_attributes(make, changes, warning, tmp_path, rng):
    with opened(write(tmp_path, make(8, 64, rng, **changes).tensor)) as model:
        assert model.warning_codes == [warning]
        assert ("error" in model.manifest["tensors"][NAME]) == (warning == "unknown_part")


@pytest.mark.parametrize(
    ("make", "changes", "words"),
    [
        (affine_int8, {"kind": "TensorCoreTiledAQTTensorImpl"}, ["TensorCoreTiledAQTTensorImpl", "QDQTensorImpl"]),
        (affine_int8, {"kind": "Int8Tensor"}, ["Int8Tensor", "QDQTensorImpl"]),
        (affine_int8, {"zero_point_domain": domain(2)}, ["zero_point_domain"]),
        (affine_int8, {"zero_point_domain": domain(3)}, ["zero_point_domain"]),
        (affine_int8, {"zero_type": np.float32}, ["zero_point", "F32"]),
        (affine_int8, {"block_size": (1, 32)}, ["scale", "[8, 2]"]),
        (affine_int8, {"tensor_impl": ONES}, ["tensor_impl", "an object"]),
        (affine_float8, {"transposed": True}, ["transposed"]),
        (affine_float8, {"grid": (3, 1)}, ["whole blocks"]),
        (affine_float8, {"grid": (64,)}, ["scale", "[8, 1]"]),
        (int8, {"qdata": np.ones((8, 63), np.int8)}, ["[8, 63]", "[8, 64]"]),
        (int8, {"scale": None}, ["scale", "missing"]),
        (int8, {"zero_point": 3}, ["zero_point", "a plain tensor"]),
        (int8, {"block_size": [1.0, 32]}, ["block_size"]),
        (int8, {"twist": Call(Global("os", "mkdir"), ("never",))}, ["twist", "os.mkdir", "runs no code"]),
        (int8, {"twist": subclass("Int8Tensor", (64,), {"qdata": ONES})}, ["twist", "an attribute that qfs does not"]),
        (int8, {f"key{i}": i for i in range(64)}, ["limit of 64 attributes"]),
    ],
)
def test_attributes_that_are_refused(make, changes, words, tmp_path, rng):
    assert_refused(write(tmp_path, make(8, 64, rng, **changes).tensor), NAME, *words)


def wrapped(depth):
    inner = wrapped(depth - 1) if depth else ONES
    return subclass("LinearActivationQuantizedTensor", (64,), {"original_weight_tensor": inner})


def transposed_mx():
    codes = view(Storage(np.ones((64, 32), np.uint8)), 0, (32, 64), (1, 32))
    scales = Typed("u1", np.ones(512, np.uint8))
    attributes = {"qdata": codes, "scale": scales, "elem_dtype": Global("torch", "float4_e2m1fn_x2")}
    return subclass("MXTensor", (32, 128), attributes | {"is_swizzled_scales": True})


@pytest.mark.parametrize(
    ("tensor", "words"),
    [
        (subclass("Int4TilePackedTo4dTensor", (64,), {"packed": ONES}), ["Int4TilePackedTo4dTensor", "Int8Tensor"]),
        (subclass("PlainAQTTensorImpl", (64,), {"int_data": ONES}), ["PlainAQTTensorImpl", "Int8Tensor"]),
        (subclass("Int8Tensor", (64,), {"qdata": ONES}, module="another"), ["runs no code"]),
        (subclass("Int8Tensor", (64,), {"block_size": [1]}), ["without any tensor"]),
        (subclass("Int8Tensor", (64,), {1: ONES}), ["no name"]),
        (wrapped(5), ["limit of 4 wrapped"]),
        (transposed_mx(), ["transposed or sliced"]),
    ],
)
def test_classes_that_are_refused(tensor, words, tmp_path):
    assert_refused(write(tmp_path, tensor), NAME, *words)
