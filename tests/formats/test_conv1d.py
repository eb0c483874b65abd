"""GPT-2's Conv1D layers, which quantizers of linear layers store transposed."""

import numpy as np
import pytest

from models.hf import LAYERS
from support.checks import assert_identical
from support.containers import write_json, write_model, write_safetensors
from support.library import opened
from support.mounting import run_qfs
from support.translations import assert_checkpoint, assert_withheld

LABELS = ["bnb-nf4", "bnb-llm_int8", "gptq4", "awq4"]
SHAPES = {"h.0.attn.c_attn": (384, 128), "h.0.attn.c_proj": (128, 128), "h.0.mlp.c_fc": (256, 128), "score": (8, 128)}
# A layer that the quantizer skipped is still a Conv1D.
SKIPPED = {"h.0.mlp.c_proj.weight": np.arange(256 * 128, dtype=np.float32).reshape(256, 128)}


def write_gpt2(folder, rng, label="bnb-nf4", **config):
    """Returns the weights as the original holds them."""
    layers = {module: LAYERS[label](*shape, rng) for module, shape in SHAPES.items()}
    tensors = {name: part for module, layer in layers.items() for name, part in layer.tensors(module).items()}
    config = {"model_type": "gpt2", "quantization_config": layers["score"].settings} | config
    write_model(folder, tensors | SKIPPED, config)
    transposed = {f"{module}.weight": layer.expected().T.copy() for module, layer in layers.items()}
    return transposed | {"score.weight": layers["score"].expected()} | SKIPPED


@pytest.mark.parametrize("label", LABELS)
@pytest.mark.parametrize("model_type", ["gpt2", "openai-gpt"])
def test_the_checkpoint_has_them_as_the_original_did(label, model_type, tmp_path, rng):
    original = write_gpt2(tmp_path, rng, label, model_type=model_type)
    assert_checkpoint(tmp_path, original)
    with opened(tmp_path) as model:
        assert not model.warning_codes
        assert_identical(model.tensor("h.0.attn.c_proj.weight"), original["h.0.attn.c_proj.weight"].T.copy())


def test_they_compare_with_the_original(tmp_path, rng):
    write_model(tmp_path / "original", write_gpt2(tmp_path / "nf4", rng), {"model_type": "gpt2"})
    run_qfs("diff", tmp_path / "original", tmp_path / "nf4")


def test_an_adapter_merges_into_a_square_one(tmp_path, rng):
    original = write_gpt2(tmp_path / "nf4", rng)
    a, b = np.zeros((1, 128), np.float32), np.zeros((128, 1), np.float32)
    a[0, 3] = b[5, 0] = 1
    factors = {f"base_model.model.h.0.attn.c_proj.lora_{key}.weight": part for key, part in (("A", a), ("B", b))}
    write_safetensors(tmp_path / "lora/adapter_model.safetensors", factors)
    write_json(tmp_path / "lora/adapter_config.json", {"peft_type": "LORA", "r": 1, "lora_alpha": 1})
    original["h.0.attn.c_proj.weight"][3, 5] += 1
    assert_checkpoint(tmp_path / "nf4", original, f"adapter={tmp_path / 'lora'}")


@pytest.mark.parametrize("config", [{"model_type": "jais"}, {"auto_map": {"AutoModelForCausalLM": "own.Model"}}])
def test_they_are_withheld_where_the_model_class_is_not_known(config, tmp_path, rng):
    write_gpt2(tmp_path, rng, **config)
    assert_withheld(tmp_path, "Conv1D")
