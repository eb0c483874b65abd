"""Experts that a quantizer of linear layers split into numbered modules."""

import numpy as np
import pytest

from models.hf import LAYERS
from support.checks import assert_identical
from support.containers import read_checkpoint, write_model
from support.library import opened
from support.mounting import mounted
from support.translations import assert_withheld

PARENT, LLAMA, MIXTRAL = "model.layers.0.experts", ("gate_proj", "up_proj", "down_proj"), ("w1", "w3", "w2")
NORM = {"model.norm.weight": np.ones(2, np.float32)}
OWN_CODE = {"auto_map": {"AutoModelForCausalLM": "own.Model"}}


def write_experts(folder, rng, config, names=LLAMA, label="compressed-fp8", experts=range(11), shapes=None):
    shapes = shapes or [(128, 384), (128, 384), (384, 128)]
    layers = {
        f"{PARENT}.{expert}.{name}": LAYERS[label](*shape, rng)
        for expert in experts
        for name, shape in zip(names, shapes, strict=False)
    }
    tensors = {name: part for module, layer in layers.items() for name, part in layer.tensors(module).items()}
    settings = next(iter(layers.values())).settings
    write_model(folder, tensors | NORM, config | {"quantization_config": settings}, shards=2)
    return {f"{module}.weight": layer.expected() for module, layer in layers.items()}


@pytest.mark.parametrize("label", ["compressed-fp8", "gptq4", "bnb-nf4"])
@pytest.mark.parametrize(
    "config",
    [{"model_type": "gemma4"}, {"model_type": "mistral3", "text_config": {"model_type": "mistral4"}},
     {"model_type": "mixtral"}, {"model_type": "zaya", "auto_map": {"AutoProcessor": "own.Processor"}}],
    ids=lambda config: config["model_type"],
)  # fmt: skip
def test_they_are_fused_where_transformers_would_not(config, label, tmp_path, rng):
    values = write_experts(tmp_path, rng, config, label=label)
    gate, up, down = (np.stack([values[f"{PARENT}.{i}.{name}.weight"] for i in range(11)]) for name in LLAMA)
    want = {f"{PARENT}.gate_up_proj": np.concatenate([gate, up], 1), f"{PARENT}.down_proj": down} | NORM
    with mounted(tmp_path, "cache_size=512K") as mount:
        assert not mount.warning_codes and set(mount.manifest["tensors"]) == {*values, *NORM}
        for view, dtype in ("fp32", np.float32), ("fp16", np.float16):
            got = read_checkpoint(mount / "checkpoint" / view)
            assert sorted(got) == sorted(want)
            for name in want:
                assert_identical(got[name], want[name].astype(dtype), name)


@pytest.mark.parametrize(
    ("config", "names", "warnings"),
    [
        ({"model_type": "qwen3_5_moe"}, LLAMA, []),
        ({"model_type": "mixtral"}, MIXTRAL, []),
        ({"model_type": "novel_moe"}, LLAMA, ["unverified_experts"]),
        ({"model_type": "deepseek_v3"} | OWN_CODE, LLAMA, []),
    ],
)
def test_otherwise_they_stay(config, names, warnings, tmp_path, rng):
    values = write_experts(tmp_path, rng, config, names, experts=range(2))
    with opened(tmp_path) as model:
        assert model.warning_codes == warnings
        assert set(read_checkpoint(model.checkpoint("fp16"))) == {*values, *NORM}


@pytest.mark.parametrize(
    ("model_type", "arguments", "reason"),
    [
        ("gemma4", {"experts": [0, 2]}, "missing or incomplete"),
        ("gemma4", {"names": LLAMA[:2]}, "lacks a projection"),
        ("gemma4", {"shapes": [(128, 256), (256, 256), (256, 128)]}, "[256, 256]"),
        ("gemma4", {"shapes": [(128, 256)] * 3}, "transpose"),
        ("gemma4", {"names": MIXTRAL}, "holds them fused"),
        ("qwen3_moe", {"names": MIXTRAL}, "holds them fused"),
        ("aria", {}, "holds them fused"),
    ],
)
def test_what_cannot_be_fused_is_withheld(model_type, arguments, reason, tmp_path, rng):
    write_experts(tmp_path, rng, {"model_type": model_type}, **{"experts": range(2)} | arguments)
    assert_withheld(tmp_path, reason)


def test_own_code_for_a_type_that_transformers_holds_fused_is_withheld(tmp_path, rng):
    """from_pretrained takes transformers' class by default, and that would fill split experts at random."""
    write_experts(tmp_path, rng, {"model_type": "gemma4"} | OWN_CODE, experts=range(2))
    assert_withheld(tmp_path, "auto_map")


@pytest.mark.parametrize(("model_type", "is_offered"), [("qwen2_moe", True), ("gemma4", False)])
def test_experts_with_biases_stay_but_are_not_fused(model_type, is_offered, tmp_path, rng):
    layer = LAYERS["gptq4"](128, 128, rng).with_parts({".bias": np.zeros(128, np.float16)})
    others = layer.tensors(f"{PARENT}.0.up_proj") | layer.tensors(f"{PARENT}.0.down_proj")
    with mounted(layer.write(tmp_path, others, f"{PARENT}.0.gate_proj", model_type=model_type)) as mount:
        assert (mount / "checkpoint").exists() == is_offered and not mount.warning_codes


@pytest.mark.parametrize(("model_type", "name"), [("aria", "experts.fc1.weight"), ("dbrx", "experts.mlp.w1")])
def test_experts_that_are_fused_already_are_left_so(model_type, name, tmp_path, rng):
    others = {f"layers.0.mlp.{name}": np.ones((2, 2, 2), np.float32)}
    with opened(LAYERS["bnb-nf4"](8, 128, rng).write(tmp_path, others, model_type=model_type)) as model:
        assert set(others) < set(read_checkpoint(model.checkpoint("fp16"))) and not model.warning_codes
