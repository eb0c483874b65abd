"""What MLX changes in a model comes undone in its checkpoint."""

import json

import numpy as np
import pytest

from models.mlx import affine, write_mlx
from support.containers import write_model
from support.library import opened
from support.translations import assert_checkpoint, assert_withheld

DEFAULT = {"group_size": 64, "bits": 4}


def floats(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def config_of(source, *options):
    with opened(source, *options) as model:
        return json.loads((model.checkpoint() / "config.json").read_text())


@pytest.mark.parametrize(
    ("model_type", "stack", "name"),
    [("qwen3_moe", "switch_mlp", "up_proj"), ("mixtral", "switch_mlp", "w3"), ("dots1", "experts", "up_proj")],
)
def test_experts_are_unstacked(model_type, stack, name, tmp_path, rng):
    module = affine(rng, (3, 2, 64))
    write_mlx(tmp_path, module.named(f"moe.{stack}.up_proj"), DEFAULT, model_type=model_type)
    assert_checkpoint(tmp_path, {f"moe.experts.{e}.{name}.weight": module.expected()[e] for e in range(3)})


def test_convolutions_and_shifted_norms_are_restored(tmp_path, rng):
    kernel, norm = rng.normal(size=(6, 4, 1)).astype(np.float32), np.array([1.5, 0.75], np.float32)
    shifted = ["model.norm.weight", "block.input_layernorm.weight", "block.self_attn.q_norm.weight"]
    unshifted = {"block.linear_attn.norm.weight": norm}
    tensors = {"block.linear_attn.conv1d.weight": kernel} | dict.fromkeys(shifted, norm) | unshifted
    expected = {"block.linear_attn.conv1d.weight": kernel.swapaxes(1, 2)} | dict.fromkeys(shifted, norm - 1)
    assert_checkpoint(write_mlx(tmp_path, tensors, DEFAULT, model_type="qwen3_next"), expected | unshifted)


def test_the_copy_of_a_tied_head_is_left_out(tmp_path, rng):
    module = affine(rng, (2, 64))
    write_mlx(tmp_path, module.named("lm_head") | module.named("model.embed_tokens"), DEFAULT, model_type="gemma3_text")
    assert_checkpoint(tmp_path, {"model.embed_tokens.weight": module.expected()})


@pytest.mark.parametrize(
    ("config", "path", "reason"),
    [
        ({"model_type": "gpt2"}, "a", "gpt2"),
        ({"model_type": "gpt_oss"}, "mlp.experts.up_proj", "mlp.experts.gate_proj.weight is missing"),
        ({"model_type": "deepseek_v3"}, "attention.embed_q", "attention.unembed_out.weight is missing"),
        ({"model_type": "lfm2_moe"}, "feed_forward.up_proj", "expected floats with 2 axes"),
        ({"model_type": "qwen3_5"}, "mtp.fc", "neither to the language model nor to a tower"),
        ({"model_type": "qwen3_5"}, "language_model.model.a", "text_config"),
        ({"model_type": "qwen3_vl", "text_config": {}}, "language_model.model.a", "no class for the language model"),
        ({"model_type": "gemma3n"}, "model.vision_tower.a", "cannot restore the towers"),
        ({"model_type": "mistral3", "text_config": {"model_type": "mistral4"}}, "language_model.model.a", '"mistral4"'),
        ({"model_type": None}, "a", "model_type"),
        ({"model_file": "custom.py"}, "a", "own MLX model class"),
        ({"model_type": "deepseek_v2"}, "attention.embed_q", "that MLX split"),
        ({"model_type": "mamba"}, "mixer.conv1d", "does not make one of [2, 1, 2]"),
        ({"model_type": "llama"}, "moe.switch_mlp.up_proj", "stacked experts"),
    ],
)
def test_what_cannot_be_restored_is_withheld(config, path, reason, tmp_path, rng):
    assert_withheld(write_mlx(tmp_path, affine(rng, (2, 2, 64)).named(path), DEFAULT, **config), reason)


def test_a_head_that_differs_in_one_row_is_kept(tmp_path, rng):
    embedding = affine(rng, (3000, 64), dtype="F32")
    head = {name: part.copy() for name, part in embedding.named("lm_head").items()}
    head["lm_head.weight"][-1] = ~head["lm_head.weight"][-1]
    write_mlx(tmp_path, head | embedding.named("model.embed_tokens"), DEFAULT, model_type="gemma3_text")
    with opened(tmp_path) as model:
        values = model.tensor("lm_head.weight")
        assert json.loads((model.checkpoint("bf16") / "config.json").read_text())["tie_word_embeddings"] is False
    assert_checkpoint(tmp_path, {"model.embed_tokens.weight": embedding.expected(), "lm_head.weight": values})


def test_latent_attention_is_joined_head_by_head(tmp_path, rng):
    keys, values = affine(rng, (3, 5, 64)), floats(rng, 3, 7, 5)
    write_mlx(tmp_path, keys.named("a.embed_q") | {"a.unembed_out.weight": values}, DEFAULT, model_type="glm_moe_dsa")
    joined = np.concatenate([keys.expected().swapaxes(1, 2), values], axis=1)
    assert_checkpoint(tmp_path, {"a.kv_b_proj.weight": joined.reshape(-1, 5)})


def test_parts_with_as_many_values_but_other_shapes_are_not_joined(tmp_path, rng):
    tensors = {"a.embed_q.weight": floats(rng, 2, 6, 4), "a.unembed_out.weight": floats(rng, 3, 4, 4)}
    assert_withheld(write_mlx(tmp_path, tensors, DEFAULT, model_type="deepseek_v3"), "cannot be joined")


def test_gate_and_up_of_gpt_oss_become_even_and_odd_columns(tmp_path, rng):
    gate, up, down = affine(rng, (2, 3, 64)), floats(rng, 2, 3, 64), floats(rng, 2, 64, 3)
    biases = {f"m.experts.{name}_proj.bias": floats(rng, 2, 3) for name in ("gate", "up", "down")}
    tensors = gate.named("m.experts.gate_proj") | {"m.experts.up_proj.weight": up, "m.experts.down_proj.weight": down}
    gate_bias, up_bias, down_bias = biases.values()
    expected = {
        "m.experts.gate_up_proj": np.stack([gate.expected().swapaxes(1, 2), up.swapaxes(1, 2)], -1).reshape(2, 64, 6),
        "m.experts.gate_up_proj_bias": np.stack([gate_bias, up_bias], -1).reshape(2, 6),
        "m.experts.down_proj": down.swapaxes(1, 2),
        "m.experts.down_proj_bias": down_bias,
    }
    assert_checkpoint(write_mlx(tmp_path, tensors | biases, DEFAULT, model_type="gpt_oss"), expected)


def test_a_rule_can_number_experts(tmp_path, rng):
    stack = floats(rng, 2, 3, 4)
    write_mlx(tmp_path, {"100%.switch_mlp.fc1.weight": stack}, DEFAULT, model_type="nemotron_h")
    assert_checkpoint(tmp_path, {f"100%.experts.{number}.up_proj.weight": stack[number] for number in range(2)})


def test_a_rule_is_for_whole_words(tmp_path, rng):
    tensors = {"a.seq_norm.weight": floats(rng, 3)}
    assert_checkpoint(write_mlx(tmp_path, tensors, DEFAULT, model_type="qwen3_next"), tensors)


def test_a_text_model_that_mlx_vlm_nested_is_taken_out(tmp_path, rng):
    embedding, head = floats(rng, 4, 3), floats(rng, 4, 3)
    tensors = {"language_model.model.embed_tokens.weight": embedding, "language_model.lm_head.weight": head}
    write_mlx(tmp_path, tensors, DEFAULT, model_type="llama")
    assert_checkpoint(tmp_path, {"model.embed_tokens.weight": embedding, "lm_head.weight": head})


def write_qwen(folder, tensors, **config):
    text_config = {"model_type": "qwen3_5_text", "hidden_size": 3, "eos_token_id": 1}
    config = {"text_config": text_config, "vision_config": {}, "audio_config": {}, "eos_token_id": [1, 2]} | config
    return write_mlx(folder, tensors, DEFAULT, model_type="qwen3_5", **config)


@pytest.mark.parametrize("has_head", [False, True])
def test_without_a_tower_the_checkpoint_is_the_language_model(has_head, tmp_path, rng):
    expected = {"model.embed_tokens.weight": floats(rng, 4, 3)} | (
        {"lm_head.weight": floats(rng, 4, 3)} if has_head else {}
    )
    write_qwen(tmp_path, {f"language_model.{name}": values for name, values in expected.items()})
    assert_checkpoint(tmp_path, expected)
    assert (
        config_of(tmp_path).items()
        >= {
            "model_type": "qwen3_5_text",
            "architectures": ["Qwen3_5ForCausalLM"],
            "hidden_size": 3,
            "eos_token_id": [1, 2],
            "tie_word_embeddings": not has_head,
        }.items()
    )


def test_a_head_that_the_config_needs_is_not_made_up(tmp_path, rng):
    write_qwen(tmp_path, {"language_model.model.embed_tokens.weight": floats(rng, 4, 3)}, tie_word_embeddings=False)
    assert_withheld(tmp_path, "language_model.lm_head.weight is missing")


def test_with_a_tower_the_checkpoint_is_the_whole_model(tmp_path, rng):
    norm, kernel = np.float32([1.5, 0.75]), floats(rng, 4, 2, 5, 6, 3)
    tensors = {
        "language_model.model.norm.weight": norm,
        "vision_tower.merger.norm.weight": norm,
        "vision_tower.patch_embed.proj.weight": kernel,
    }
    expected = {
        "model.language_model.norm.weight": norm - 1,
        "model.visual.merger.norm.weight": norm,
        "model.visual.patch_embed.proj.weight": np.moveaxis(kernel, -1, 1),
    }
    assert_checkpoint(write_qwen(tmp_path, tensors, vision_config={"hidden_size": 4}), expected)
    config = config_of(tmp_path)
    assert (config["model_type"], config["vision_config"]) == ("qwen3_5", {"hidden_size": 4})
    assert "audio_config" not in config


@pytest.mark.parametrize(
    ("stored", "configured", "reason"),
    [
        (["vision"], ["vision", "audio"], "has audio_config, but no tensor starts with audio_tower."),
        (["audio"], ["vision", "audio"], "has vision_config, but no tensor starts with vision_tower."),
        (["vision", "audio"], ["vision"], "audio_tower.a belongs to a tower, but config.json has no audio_config"),
    ],
)
def test_the_towers_must_be_those_of_the_config(stored, configured, reason, tmp_path, rng):
    """transformers would fill a missing tower at random, and drop one that it does not expect."""
    tensors = {f"{kind}_tower.a": floats(rng, 2) for kind in stored} | {"language_model.model.a": floats(rng, 2)}
    sections = {f"{kind}_config": {"hidden_size": 2} for kind in configured}
    assert_withheld(write_mlx(tmp_path, tensors, DEFAULT, model_type="gemma4", **sections), reason)


def test_a_kernel_that_is_not_channel_last_is_not_moved(tmp_path, rng):
    tensors = {"vision_tower.patch_embed.proj.weight": floats(rng, 4, 3, 2, 5, 5)}
    write_qwen(tmp_path, tensors, vision_config={"hidden_size": 4})
    assert_withheld(tmp_path, "vision_tower.patch_embed.proj.weight", "does not make one of")


def test_the_original_as_a_base_adds_no_second_copy(tmp_path, rng):
    """transformers would load the base's tensor over the model's own."""
    own = floats(rng, 4, 3)
    write_qwen(tmp_path / "mlx", {"language_model.model.embed_tokens.weight": own})
    write_model(
        tmp_path / "base", {"model.language_model.embed_tokens.weight": floats(rng, 4, 3)}, {"model_type": "qwen3_5"}
    )
    assert_checkpoint(tmp_path / "mlx", {"model.embed_tokens.weight": own}, f"base={tmp_path / 'base'}")
