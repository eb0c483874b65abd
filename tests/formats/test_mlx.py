"""MLX's quantized modules, and the settings that describe them."""

import json

import numpy as np
import pytest

from models.mlx import AFFINE_BITS, FLOAT_MODES, affine, float_mode, write_mlx
from support.checks import assert_tensors
from support.containers import write_model
from support.library import assert_refused, opened
from support.mounting import mounted
from support.numbers import E2M1, E4M3, unpack_bits
from support.translations import assert_withheld

DEFAULT = {"group_size": 64, "bits": 4}


def test_every_mode_as_an_override_over_shards(tmp_path, rng):
    modules = [float_mode(rng, (2, 3, 96), mode) for mode in FLOAT_MODES] + [
        affine(rng, (2, 3, 384), bits, group, dtype)
        for bits in AFFINE_BITS
        for group, dtype in ((32, "F16"), (64, "BF16"), (128, "F32"))
    ]
    modules = {f"model.{number}": module for number, module in enumerate(modules)}
    plain = {"model.0.bias": np.ones(3, np.float32), "norm.weight": np.ones(5, np.float16)}
    tensors = plain | {name: part for path, module in modules.items() for name, part in module.named(path).items()}
    overrides = {path: module.settings for path, module in modules.items()}
    with opened(write_mlx(tmp_path, tensors, modules["model.0"].settings | overrides, shards=3)) as model:
        assert model.manifest["format"] == "mlx"
        assert_tensors(model, plain | {f"{path}.weight": module.expected() for path, module in modules.items()})


@pytest.mark.parametrize(
    "settings",
    [
        DEFAULT,
        DEFAULT | {"mode": "affine", "a": True, "b": False},
        {"group_size": 32, "bits": 8, "a": {}},
        {"group_size": 32, "bits": 8, "mode": "mxfp8", "a": {"bits": 4, "group_size": None}},
    ],
)
def test_an_override_inherits_nothing(settings, tmp_path, rng):
    module = affine(rng, (2, 128))
    with opened(write_mlx(tmp_path, module.named("a"), settings)) as model:
        assert_tensors(model, {"a.weight": module.expected()})


@pytest.mark.parametrize("shape", [(5, 32), (3, 101, 448)])
def test_each_nvfp4_matrix_may_have_a_global_scale(shape, tmp_path, rng):
    module, global_scale = float_mode(rng, shape, "nvfp4"), rng.uniform(0.1, 2, shape[:-2]).astype(np.float32)
    scales = E4M3[module.parts["scales"]] * (global_scale[..., None, None] / np.float32(2688))
    write_mlx(tmp_path, module.named("a") | {"a.global_scale": global_scale}, module.settings)
    with mounted(tmp_path, "cache_size=512K") as mount:
        assert_tensors(mount, {"a.weight": E2M1[unpack_bits(module.parts["weight"], 4)] * scales.repeat(16, -1)})


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (DEFAULT | {"mode": "ternary"}, "ternary"),
        (DEFAULT | {"a": {"mode": "ternary"}}, "ternary"),
        (DEFAULT | {"a": False}, "packed"),
        (DEFAULT | {"bits": 7}, "7 bits"),
        (DEFAULT | {"bits": "4"}, '"bits"'),
        (DEFAULT | {"bits": 8}, "expected [2, 1]"),
        (DEFAULT | {"bits": 3}, "whole groups"),
        (DEFAULT | {"group_size": 16}, "group size is 16"),
        ({"bits": 4}, '"group_size"'),
        ({"group_size": 64}, '"bits"'),
        ({"group_size": 32, "bits": 4, "mode": "mxfp4"}, "no such part"),
    ],
)
def test_settings_that_do_not_fit_are_refused(settings, words, tmp_path, rng):
    assert_refused(write_mlx(tmp_path, affine(rng, (2, 128)).named("a"), settings), words)


@pytest.mark.parametrize(
    ("mode", "changes", "words"),
    [
        ("affine", {"scales": None}, "a.scales is missing"),
        ("affine", {"biases": None}, "a.biases is missing"),
        ("affine", {"biases": np.zeros((2, 1), "f4")}, "expected [2, 2]"),
        ("affine", {"scales": np.zeros((1, 2), "f4")}, "expected [2, 2]"),
        ("affine", {"scales": np.zeros((2, 2), "u1")}, "its dtype is U8"),
        ("affine", {"weight": np.zeros(32, "u4")}, "two axes"),
        ("affine", {"weight": np.zeros((2, 64), "u1")}, "looks quantized"),
        ("affine", {"weight": None}, "a.weight is missing"),
        ("affine", {"global_scale": np.ones((), "f4")}, "no such part"),
        ("mxfp4", {"scales": np.zeros((2, 4), "f2")}, "expected U8"),
        ("nvfp4", {"scales": np.zeros((2, 4), "u1")}, "expected [2, 8]"),
        ("nvfp4", {"global_scale": np.ones(2, "f4")}, "expected []"),
    ],
)
def test_parts_that_do_not_fit_are_refused(mode, changes, words, tmp_path, rng):
    module = affine(rng, (2, 128)) if mode == "affine" else float_mode(rng, (2, 128), mode)
    tensors = {f"a.{name}": part for name, part in (module.parts | changes).items() if part is not None}
    assert_refused(write_mlx(tmp_path, tensors, module.settings), "model.safetensors", words)


def test_float_modes_have_one_size(tmp_path, rng):
    module = float_mode(rng, (2, 128), "mxfp4")
    assert_refused(write_mlx(tmp_path, module.named("a"), module.settings | {"group_size": 16}), "4 in groups of 32")


def test_packed_words_without_settings_are_refused(tmp_path, rng):
    assert_refused(write_model(tmp_path, affine(rng, (2, 128)).named("a"), {"model_type": "llama"}), "MLX")


def test_other_formats_are_not_claimed(tmp_path):
    tensors = {"a.weight": np.ones((2, 2), np.float32)}
    assert_refused(write_model(tmp_path, tensors, {"quantization": DEFAULT | {"quant_method": "eetq"}}), "eetq")
    config = {"quantization": DEFAULT, "quantization_config": {"quant_method": "eetq"}}
    assert_refused(write_model(tmp_path, tensors, config), "config.json", "quant_method")


def test_the_source_models_quantization_config_is_ignored(tmp_path, rng):
    module = affine(rng, (2, 128))
    with opened(write_mlx(tmp_path, module.named("a"), DEFAULT, quantization_config={"quant_method": "fp8"})) as model:
        assert_tensors(model, {"a.weight": module.expected()})
        assert (
            json.loads((model.checkpoint() / "config.json").read_text())
            .keys()
            .isdisjoint({"quantization", "quantization_config"})
        )


def quantized_as_mlx_does(rng, shape, bits, group):
    """Each group's larger extreme is at code 0, and zero is a whole code."""
    module, highest = affine(rng, shape, bits, group, "F32"), 2**bits - 1
    scales, biases = module.parts["scales"], module.parts["biases"]
    biases[:] = -scales * np.ceil(rng.uniform(0.5, 0.7, scales.shape) * highest)
    codes = unpack_bits(module.parts["weight"], bits).astype(np.float32)
    return module._replace(expected=lambda: codes * scales.repeat(group, -1) + biases.repeat(group, -1))


@pytest.mark.parametrize("path", ["mlp.up_proj", "self_attn.o_proj", "vision_tower.fc", "novel"])
@pytest.mark.parametrize(("true", "label"), [((2, 128), (8, 32)), ((8, 32), (4, 64)), ((3, 64), (6, 32))], ids=str)
def test_the_scales_overrule_sizes_of_the_right_product(true, label, path, tmp_path, rng):
    module = quantized_as_mlx_does(rng, (16, 256), *true)
    for (bits, group), warnings in (true, []), (label, ["mislabelled_sizes"]):
        with opened(
            write_mlx(tmp_path, module.named(path), {"bits": bits, "group_size": group}, hidden_size=256)
        ) as model:
            assert_tensors(model, {f"{path}.weight": module.expected()})
            assert model.warning_codes == warnings


@pytest.mark.parametrize("path", ["model.embed_tokens", "mlp.down_proj", "self_attn.o_proj"])
def test_a_width_against_the_config_is_a_doubt_when_the_scales_say_nothing(path, tmp_path, rng):
    tensors = affine(rng, (16, 256), 4, 64).named(path) | {"mlp.up_proj.weight": np.ones((256, 2), np.float32)}
    write_mlx(tmp_path, tensors, {"bits": 8, "group_size": 32}, text_config={"hidden_size": 256})
    with opened(tmp_path) as model:
        assert model.warning_codes == ["doubtful_sizes"]
    assert_withheld(tmp_path, f"{path} has 128 columns", "expected 256")


def test_a_module_of_another_width_is_no_doubt_when_its_scales_agree(tmp_path, rng):
    module = quantized_as_mlx_does(rng, (16, 512), 4, 64)
    with opened(write_mlx(tmp_path, module.named("draft.q_proj"), module.settings, hidden_size=256)) as model:
        assert not model.warning_codes


def test_gated_attention_does_not_confirm_a_doubled_width(tmp_path, rng):
    query, output = quantized_as_mlx_does(rng, (512, 256), 4, 64), quantized_as_mlx_does(rng, (256, 256), 8, 32)
    tensors = query.named("attn.q_proj") | output.named("attn.o_proj")
    with opened(
        write_mlx(tmp_path, tensors, query.settings, hidden_size=256, head_dim=128, num_attention_heads=4)
    ) as model:
        assert_tensors(model, {"attn.q_proj.weight": query.expected(), "attn.o_proj.weight": output.expected()})
