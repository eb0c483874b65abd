"""UQFF layers, in both generations of the container."""

import numpy as np
import pytest

from models import uqff
from models.uqff import MAKERS, named_tensors, numbered_tensors, u8, u32, version_tensors, write_uqff
from support.checks import assert_identical, assert_tensors
from support.containers import write_safetensors
from support.library import assert_refused, opened
from support.messages import assert_says
from support.mounting import mounted


def write_named(folder, layers, **options):
    """Returns the layers' module names."""
    modules = {f"layer{number}": layer for number, layer in enumerate(layers)}
    write_uqff(folder, named_tensors(modules), **options)
    return list(modules)


def write_numbered(folder, layers, **options):
    write_uqff(folder, numbered_tensors(layers), **options)
    return [f"uqff.{number}" for number in range(len(layers))]


both_generations = pytest.mark.parametrize("write", [write_named, write_numbered])


@both_generations
def test_every_kind_with_and_without_a_bias_over_shards(write, tmp_path, rng):
    makers = MAKERS | {"bf16": uqff.plain}
    layers = [make(rng, (3, 256)) for make in makers.values()]
    layers += [layer.changed(bias=rng.normal(size=3).astype(np.float16)) for layer in layers]
    modules = dict(zip(write(tmp_path, layers, shards=3), layers, strict=True))
    expected = {f"{module}.weight": layer.expected() for module, layer in modules.items()}
    expected |= {f"{module}.bias": layer.parts["bias"] for module, layer in modules.items() if "bias" in layer.parts}
    with opened(tmp_path) as model:
        assert_tensors(model, expected)
        listed = model.manifest["tensors"]
        assert model.manifest["format"] == "uqff"
        assert [listed[f"{module}.weight"]["encoding"] for module in modules] == 2 * list(makers)
        for module, layer in modules.items():
            payload = [layer.parts.get(part) for part in ("weight", "scales", "biases", "zeros", "dequant_w_scale")]
            stored = sum(getattr(part, "array", part).nbytes for part in payload if part is not None)
            assert listed[f"{module}.weight"]["stored_bytes"] == stored


@both_generations
def test_unusual_shapes_groups_and_dtypes(write, tmp_path, rng):
    floats = rng.normal(size=(3, 7)).astype(np.float32)
    layers = [
        uqff.f8q8(rng, (5, 37)),
        uqff.f8q8(rng, (301, 333)),
        uqff.hqq(rng, (64, 5), 4, dtype="F16"),
        uqff.hqq(rng, (6, 7), 8, group=3, dtype="BF16"),
        uqff.hqq(rng, (334, 1001), 4, group=2),  # a page takes only some of the columns
        uqff.hqq(rng, (333, 1001), 8, group=3, dtype="F16"),
        uqff.fp8(rng, (3, 11)),
        uqff.afq(rng, (2, 3, 96), 3, 32, "F32"),
        uqff.afq(rng, (3, 128), 6, 128, "F16"),
        uqff.mxfp4(rng, (2, 3, 32)),
        uqff.ggml(rng, (2, 3, 32)),
        uqff.Layer({"format": u8(0), "weight": floats.view("u1").ravel(), "dtype": u32(0), "shape": u32([3, 7])}, None),
    ]
    modules = write(tmp_path, layers)
    values = [layer.expected() for layer in layers[:-1]] + [floats]
    with mounted(tmp_path, "cache_size=512K") as mount:
        assert_tensors(mount, {f"{module}.weight": value for module, value in zip(modules, values, strict=True)})


def test_the_variant_wins_over_the_residual(tmp_path, rng):
    layer, norm = uqff.afq(rng, (2, 64)), np.ones(4, np.float32)
    write_uqff(tmp_path, named_tensors({"a": layer}), {"a.weight": np.zeros((2, 64), np.float32), "norm.weight": norm})
    with opened(tmp_path) as model:
        assert_tensors(model, {"a.weight": layer.expected(), "norm.weight": norm})


def test_a_copied_quantization_config_is_ignored(tmp_path, rng):
    write_named(tmp_path, [uqff.ggml(rng, (2, 32))], quantization_config={"quant_method": "gptq", "bits": 4})
    with opened(tmp_path) as model:
        assert model.manifest["format"] == "uqff"


def test_mounting_skips_the_payloads(tmp_path, rng):
    write_named(tmp_path, [make(rng, (256, 512)) for make in MAKERS.values()])
    with mounted(tmp_path) as mount:
        assert mount.stats["source_bytes_read"] < 64 << 10


@both_generations
@pytest.mark.parametrize("type_id", [4, 23, 1000])
def test_an_unknown_ggml_type_costs_only_its_tensor(write, type_id, tmp_path, rng):
    layer = uqff.ggml(rng, (2, 256))
    good, bad = write(tmp_path, [layer, layer.changed(dtype=u32(type_id))])
    with mounted(tmp_path) as mount:
        assert_identical(mount.tensor(f"{good}.weight"), layer.expected())
        assert_says(mount.manifest["tensors"][f"{bad}.weight"]["error"], f"ggml type id, {type_id},")
        assert "undecodable_tensor" in mount.warning_codes
        with pytest.raises(OSError):
            mount.tensor(f"{bad}.weight")


def zeros(dtype, *shape):
    return np.zeros(shape, dtype)


# Each changes a layer of shape [4, 256].
BAD_LAYERS = [
    ("q4_k", {"shape": u32([8, 128])}, "128"),
    ("q4_k", {"shape": u32([5, 256])}, "expected [720]"),
    ("q4_k", {"shape": u32([2**32 - 256] * 3)}, "limit"),
    ("q4_k", {"shape": u32([1] * 9)}, "8"),
    ("q4_k", {"bias": zeros("f4", 256)}, "expected [4]"),
    ("q4_k", {"bias": zeros("i4", 4)}, "I32"),
    ("afq4", {"bits": u8(5)}, "5 bits"),
    ("afq4", {"bits": u8(40)}, "40 bits"),
    ("afq4", {"bits": u8(8)}, "expected [4, 2]"),
    ("afq4", {"bits": u8(3)}, "whole groups"),
    ("afq4", {"group_size": u8(0)}, "group size is 0"),
    ("afq4", {"group_size": u8(16)}, "group size is 16"),
    ("afq4", {"weight": zeros("u4", 128)}, "two axes"),
    ("afq4", {"weight": zeros("u1", 4, 128)}, "expected U32"),
    ("afq4", {"scales": zeros("f4", 2, 4)}, "expected [4, 4]"),
    ("afq4", {"biases": zeros("f4", 4, 2)}, "expected [4, 4]"),
    ("afq4", {"scales": zeros("u1", 4, 4)}, "U8"),
    ("hqq4", {"bits": u8(3)}, "3 bits"),
    ("hqq4", {"axis": u8(1)}, "axis 1"),
    ("hqq4", {"channel_wise": u8(0)}, "channel_wise 0"),
    ("hqq4", {"group_size": u32(0)}, "group size is 0"),
    ("hqq4", {"group_size": u32(1)}, "group size is 1"),
    ("hqq4", {"group_size": u32(6)}, "group size is 6"),
    ("hqq4", {"weight": zeros("u1", 64, 16)}, "expected [32, 16]"),
    ("hqq4", {"scales": zeros("f4", 1, 15)}, "expected [1, 16]"),
    ("hqq4", {"zeros": zeros("f4", 16)}, "expected [1, 16]"),
    ("fp8", {"weight": zeros("u1", 4, 256)}, "expected F8_E4M3"),
    ("fp8", {"dtype": u32(6)}, "code is 6"),
    ("f8q8", {"shape": u32([4, 257])}, "expected 33"),
    ("mxfp4", {"scales": zeros("u1", 4, 4)}, "expected [4, 8]"),
    ("mxfp4", {"scales": zeros("u1", 8, 4)}, "expected [4, 8]"),
    ("mxfp4", {"scales": zeros("f2", 4, 8)}, "expected U8"),
]


@both_generations
@pytest.mark.parametrize(("encoding", "changes", "words"), BAD_LAYERS)
def test_parts_that_disagree_are_refused(write, encoding, changes, words, tmp_path, rng):
    write(tmp_path, [MAKERS[encoding](rng, (4, 256)).changed(**changes)])
    assert_refused(tmp_path, "quant-0.uqff", "tensor ", words)


@pytest.mark.parametrize(
    ("encoding", "changes", "words"),
    [
        ("q4_k", {"format": u8(7)}, "format is 7"),
        ("q4_k", {"format": u32(0)}, "expected U8"),
        ("q4_k", {"format": u8(1), "dtype": None, "shape": None}, "its dtype is U8"),
        ("q4_k", {"dtype": u32([12])}, "expected []"),
        ("q4_k", {"shape": u32(1024)}, "list"),
        ("q4_k", {"scales": u8(0)}, "no such part"),
        ("afq4", {"group_size": u32(64)}, "expected U8"),
        ("hqq4", {"group_size": u8(64)}, "expected U32"),
        ("fp8", {"dequant_w_scale": zeros("f4", 4)}, "expected []"),
        ("f8q8", {"weight": zeros("u1", 1024)}, "expected [1056]"),
    ],
)
def test_bad_named_parts_are_refused(encoding, changes, words, tmp_path, rng):
    write_named(tmp_path, [MAKERS[encoding](rng, (4, 256)).changed(**changes)])
    assert_refused(tmp_path, "quant-0.uqff", "layer0.weight", words)


@pytest.mark.parametrize("encoding", ["q4_k", "hqq4", "fp8", "afq4", "f8q8", "mxfp4"])
def test_every_part_is_required(encoding, tmp_path, rng):
    layer = MAKERS[encoding](rng, (4, 256))
    for part in layer.parts:
        write_named(tmp_path, [layer, layer.changed(**{part: None})])
        assert_refused(tmp_path, "layer1.weight", "is the download complete?")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (version_tensors(2, 0), "version is 2.0"),
        (version_tensors(1, 3), "version is 1.3"),
        ({"uqff.version.patch": None}, "uqff.version.patch is missing"),
        ({"uqff.version.minor": u8(1)}, "expected U32"),
        ({"uqff.version.build": u32(1)}, "no part of the version"),
        ({"stray": u8(1)}, "stray"),
        ({"0": u8([1])}, "mixed"),
    ],
)
def test_bad_containers_are_refused(changes, words, tmp_path, rng):
    tensors = named_tensors({"a": uqff.ggml(rng, (2, 32))}) | changes
    assert_refused(write_uqff(tmp_path, {name: part for name, part in tensors.items() if part is not None}), words)


def test_only_equal_versions_may_repeat_between_shards(tmp_path, rng):
    layer = uqff.ggml(rng, (2, 32))
    write_uqff(tmp_path, named_tensors({"a": layer}))
    write_safetensors(tmp_path / "quant-1.uqff", named_tensors({"b": layer}))
    with opened(tmp_path) as model:
        assert list(model.manifest["tensors"]) == ["a.weight", "b.weight"]
    write_safetensors(tmp_path / "quant-1.uqff", named_tensors({"b": layer}) | version_tensors(1, 1))
    assert_refused(tmp_path, "quant-1.uqff", "uqff.version.minor", "expected 2")
    write_safetensors(tmp_path / "quant-1.uqff", named_tensors({"a": layer}))
    assert_refused(tmp_path, "quant-1.uqff", "duplicate")


def test_quantization_parts_in_the_residual_are_refused(tmp_path, rng):
    write_named(tmp_path, [uqff.ggml(rng, (2, 32))], residual={"b.qweight": zeros("i4", 2, 2)})
    assert_refused(tmp_path, "residual.safetensors", "b.qweight")
