"""What the formats declared in "quantization_config" share: banded reading and checkpoints."""

import json

import numpy as np
import pytest

from models.hf import LAYERS, MODULE
from support.checks import assert_identical, assert_tensors
from support.containers import read_checkpoint, write_json
from support.library import opened
from support.mounting import mounted
from support.translations import assert_withheld

LINEAR_ONLY = ["gptq4", "awq4", "bnb-nf4", "bnb-llm_int8"]


# From 2M to 4M the reader and the read-ahead are bands apart in a cache that holds few, and some are read again.
@pytest.mark.parametrize(("cache", "most"), [("1M", 1.1), ("2M", 1.25), ("3M", 1.25), ("8M", 1.1), ("256M", 1)])
@pytest.mark.parametrize("label", ["gptq3", "gptq4-actorder", "awq4", "gpt-oss-mxfp4"])
def test_sequential_read_touches_each_source_byte_about_once(label, cache, most, tmp_path, rng):
    layer = LAYERS[label](4096, 2048, rng)
    with mounted(layer.write(tmp_path), f"cache_size={cache}") as mount:
        stored = mount.manifest["tensors"][layer.name]["stored_bytes"]
        before = mount.stats["source_bytes_read"]
        assert before < stored / 100
        mount.tensor(layer.name, "fp16")
        assert stored <= mount.stats["source_bytes_read"] - before <= most * stored


@pytest.mark.parametrize("label", [*LINEAR_ONLY, "compressed-nvfp4", "fp8-block", "gpt-oss-mxfp4"])
def test_checkpoint_is_dense(label, tmp_path, rng):
    layer = LAYERS[label](64, 256, rng)
    with opened(layer.write(tmp_path)) as model:
        tensors = read_checkpoint(model.checkpoint())
        assert list(tensors) == [layer.name]
        assert_identical(tensors[layer.name], layer.expected())
        assert "quantization_config" not in json.loads((model.checkpoint() / "config.json").read_text())


@pytest.mark.parametrize("label", ["compressed-fp8", "fp8-block"])
def test_runtime_scales_stay_out_of_the_checkpoint(label, tmp_path, rng):
    layer, one = LAYERS[label](8, 256, rng), np.float32([1])
    visible = dict.fromkeys(["attn.k_scale", "attn.v_scale", "attn.k_zero_point", "dense.input_scale"], one)
    others = visible | {f"{MODULE}.input_scale": one, "logit_scale": one}
    with opened(layer.write(tmp_path, others)) as model:
        assert set(model.manifest["tensors"]) == {layer.name, "logit_scale", *visible}
        assert set(read_checkpoint(model.checkpoint("fp16"))) == {layer.name, "logit_scale"}


@pytest.mark.parametrize(
    ("label", "module", "model_type", "kind"),
    [(label, "h.0.attn.c_attn", "gpt2", "Conv1D") for label in LINEAR_ONLY]  # a square one contradicts the model type
    + [(label, "h.0.mlp.c_fc", "jais", "Conv1D") for label in LINEAR_ONLY]
    + [(label, "embed_tokens", "llama", "embedding") for label in ("gptq4", "awq4")],
)
def test_layers_that_may_be_transposed_make_no_checkpoint(label, module, model_type, kind, tmp_path, rng):
    layer = LAYERS[label](128, 128, rng)
    with opened(layer.write(tmp_path, module=module, model_type=model_type)) as shown:
        assert_identical(shown.tensor(f"{module}.weight"), layer.expected())
    assert_withheld(tmp_path, module, kind)


@pytest.mark.parametrize(
    ("module", "model_type"),
    [("h.0.attn.c_proj", "gpt_bigcode"), ("embed_out", "gpt_neox"), ("patch_embedding", "lfm2_vl")],
)
def test_linear_layers_with_such_names_do(module, model_type, tmp_path, rng):
    with opened(LAYERS["gptq4"](8, 128, rng).write(tmp_path, module=module, model_type=model_type)) as model:
        assert list(read_checkpoint(model.checkpoint("fp16"))) == [f"{module}.weight"]


@pytest.mark.parametrize("label", ["bnb-nf4", "bnb-llm_int8"])
def test_in_bitsandbytes_a_layer_named_like_an_embedding_is_linear(label, tmp_path, rng):
    layer = LAYERS[label](8, 128, rng)
    with opened(layer.write(tmp_path, module="vision_embed_tokens", model_type="fuyu")) as model:
        assert_identical(read_checkpoint(model.checkpoint())["vision_embed_tokens.weight"], layer.expected())


@pytest.mark.parametrize("name", ["h.0.mlp.act.scales", "h.0.mlp.gelu_impl.scales"])
def test_awq_with_a_scaled_activation_makes_no_checkpoint(name, tmp_path, rng):
    layer, scales = LAYERS["awq4"](8, 128, rng), np.full(128, 2, np.float32)
    with opened(layer.write(tmp_path, {name: scales}, model_type="falcon")) as model:
        assert_identical(model.tensor(name), scales)
    assert_withheld(tmp_path, name, "divides an activation")


@pytest.mark.parametrize("label", ["gptq4", "bnb-nf4", "compressed-fp8"])
@pytest.mark.parametrize(
    ("module", "model_type", "is_fused"),
    [
        ("layers.0.feed_forward.experts.3.up_proj", "llama4", True),
        ("layers.0.mlp.experts.down_projs.3", "gpt_oss", True),
        ("layers.0.feed_forward.shared_expert.up_proj", "llama4", False),
        ("layers.0.mlp.experts.3.up_proj", "qwen3_moe", False),
    ],
)
def test_experts_that_the_quantizer_split_make_no_checkpoint(label, module, model_type, is_fused, tmp_path, rng):
    LAYERS[label](8, 128, rng).write(tmp_path, module=module, model_type=model_type)
    if is_fused:
        assert_withheld(tmp_path, module, "holds them fused")
    else:
        with opened(tmp_path) as model:
            assert list(read_checkpoint(model.checkpoint("fp16"))) == [f"{module}.weight"]


@pytest.mark.parametrize(
    ("label", "files"),
    [
        ("awq4", ["config.json"]),
        ("gptq4", ["config.json"]),
        ("gptq4", ["quantize_config.json"]),
        ("gptq4", ["config.json", "quantize_config.json"]),
    ],
)
@pytest.mark.parametrize(
    "extra", [{"rotation": "hadamard"}, {"rotation_config": {"r4": True}}, {"hadamard_config": {"block_size": 32}}]
)
def test_rotated_weights_warn_and_make_no_checkpoint(label, files, extra, tmp_path, rng):
    layer = LAYERS[label](8, 128, rng)
    config = json.loads((layer.write(tmp_path) / "config.json").read_text())
    settings = config["quantization_config"] | extra
    for file in files:
        write_json(tmp_path / file, config | {"quantization_config": settings} if file == "config.json" else settings)
    with opened(tmp_path) as model:
        assert model.warning_codes == ["transformed_weights"]
        assert_identical(model.tensor(layer.name), layer.expected())
    assert_withheld(tmp_path, *extra, "rotated")


@pytest.mark.parametrize("label", ["gptq4", "fp8-block", "compressed-int4"])
def test_a_module_that_describes_itself_is_read_beside_another_scheme(label, tmp_path, rng):
    declared, other = LAYERS[label](128, 256, rng), LAYERS["bnb-nf4"](128, 256, rng)
    with opened(declared.write(tmp_path, other.tensors("model.head"))) as model:
        assert_tensors(model, {declared.name: declared.expected(), "model.head.weight": other.expected()})
