"""What an adapter's config says is held against its tensors, or decides how they are read."""

import re

import numpy as np
import pytest

from models.adapters import TOLERANCE, noise, product, write_mlx_lora, write_peft
from support.checks import assert_values
from support.containers import write_model
from support.library import assert_refused, opened

Q, EXPERTS = "model.layers.1.self_attn.q_proj", "model.layers.0.mlp.experts"
GROUPED, RANK_MAJOR = "grouped_by_expert", "rank_major"
LIKE_UNSLOTHS = r"(?:.*?(?:language|text).*?(?:q_proj).*?)|(?:\bmodel\.layers\.[\d]{1,}\.(?:self_attn)\.(?:q_proj))"


def assert_adds(source, adapter, deltas, warnings=()):
    """The model's weights are zero."""
    with opened(source, f"adapter={adapter}") as model:
        assert model.warning_codes == list(warnings)
        for name, delta in deltas.items():
            assert_values(model.tensor(name), delta, TOLERANCE, name)


def assert_merged_unless(setting, tmp_path, adapter, delta):
    source = write_model(tmp_path / "model", {f"{Q}.weight": np.zeros((5, 6), np.float32)}, {"num_hidden_layers": 3})
    if setting:
        assert_refused(source, f'"{setting}"', options=[f"adapter={adapter}"])
    else:
        assert_adds(source, adapter, {f"{Q}.weight": delta})


@pytest.mark.parametrize(
    ("config", "contradicted"),
    [
        ({"r": 8}, "r"),
        ({"r": 8, "rank_pattern": {"k_proj": 4}}, "r"),
        ({"rank_pattern": {"q_proj": 8}}, "rank_pattern"),
        ({"r": 8, "rank_pattern": {r".*\.1\..*": 4, "q_proj": 8}}, None),
        ({"r": 8, "rank_pattern": {"k_proj": 8, "(?!k)._proj": 4}}, None),
        ({"target_modules": ["k_proj", "proj", "q.proj"]}, "target_modules"),
        ({"target_modules": []}, "target_modules"),
        ({"target_modules": "q_proj"}, "target_modules"),
        ({"target_modules": r".*\.(?:k|v)_proj"}, "target_modules"),
        ({"target_modules": [3]}, "target_modules"),
        ({"target_modules": ["k_proj", "self_attn.q_proj"]}, None),
        *(({"target_modules": text}, None) for text in (Q, "all-linear", LIKE_UNSLOTHS, "^(?!.*visual).*_proj")),
        ({"target_modules": r".*\.(?:q|v)_proj"}, None),
        ({"exclude_modules": ["q_proj"]}, "exclude_modules"),
        ({"exclude_modules": r".*\.1\..*"}, "exclude_modules"),
        ({"exclude_modules": ["self_attn"]}, None),
        ({"exclude_modules": "(?!model).*"}, None),
        ({"modules_to_save": ["self_attn"]}, "modules_to_save"),
        ({"modules_to_save": ["attn", "classifier"]}, None),
        ({"target_modules": ["q_proj"], "layers_to_transform": [0, 11]}, "layers_to_transform"),
        ({"target_modules": ["q_proj"], "layers_to_transform": 0}, "layers_to_transform"),
        *(({"target_modules": ["q_proj"], "layers_to_transform": layers}, None) for layers in (1, [2, 1], [])),
        ({"target_modules": [Q], "layers_to_transform": [0]}, None),
    ],
    ids=str,
)
def test_pefts_settings_must_agree_with_the_tensors(config, contradicted, tmp_path, rng):
    a, b = noise(rng, 4, 6), noise(rng, 5, 4)
    adapter = write_peft(tmp_path / "adapter", {f"{Q}.lora_A.weight": a, f"{Q}.lora_B.weight": b}, **config)
    assert_merged_unless(contradicted, tmp_path, adapter, 2 * product(b, a))


def test_a_bias_that_peft_would_ignore(tmp_path, rng):
    tensors = {f"{Q}.lora_A.weight": noise(rng, 4, 6), f"{Q}.lora_B.weight": noise(rng, 5, 4)}
    adapter = write_peft(tmp_path / "adapter", tensors | {f"{Q}.lora_B.bias": noise(rng, 5)}, lora_bias=False)
    assert_merged_unless("lora_bias", tmp_path, adapter, None)


@pytest.mark.parametrize(
    ("parameters", "num_layers", "contradicted"),
    [({"rank": 8}, -1, "rank"), ({"keys": ["self_attn.v_proj"]}, -1, "keys"), ({}, 1, "num_layers"),
     ({"rank": 4, "keys": ["self_attn.q_proj"]}, 2, None), ({"keys": [Q]}, 1, None), ({}, 16, None), ({}, 0, None)],
)  # fmt: skip
def test_mlx_lms_settings_must_agree_with_the_tensors(parameters, num_layers, contradicted, tmp_path, rng):
    a, b = noise(rng, 6, 4), noise(rng, 4, 5)
    config = {"lora_parameters": {"scale": 2} | parameters, "num_layers": num_layers}
    adapter = write_mlx_lora(tmp_path / "adapter", {f"{Q}.lora_a": a, f"{Q}.lora_b": b}, **config)
    assert_merged_unless(contradicted, tmp_path, adapter, 2 * product(a, b).T)


def test_each_module_gets_the_first_of_many_alphas_that_matches(tmp_path, rng):
    modules = [f"model.layers.{number // 12}.mlp.experts.{number % 12}.up_proj" for number in range(144)]
    keys = []
    for module in modules:
        tail = module.split(".", 2)[2]
        forms = [module, f"^{re.escape(module)}$", tail, rf".*\.{re.escape(tail)}", tail.replace("1", ".")]
        keys.append(forms[rng.integers(len(forms))])
    alphas = {keys[place]: int(place) + 9 for place in rng.permutation(len(keys))[:120]}
    one, tensors, deltas = np.ones((1, 1), np.float32), {}, {}
    for module in modules:
        tensors |= {f"{module}.lora_A.weight": one, f"{module}.lora_B.weight": one}
        alpha = next((alpha for key, alpha in alphas.items() if re.match(rf"(.*\.)?({key})$", module)), 8)
        deltas[f"{module}.weight"] = alpha * one
    source = write_model(tmp_path / "model", dict.fromkeys(deltas, 0 * one))
    assert_adds(source, write_peft(tmp_path / "adapter", tensors, r=1, alpha_pattern=alphas), deltas)


def test_plain_patterns_are_not_compiled_and_so_have_no_limit(tmp_path, rng):
    a, b = noise(rng, 4, 6), noise(rng, 5, 4)
    alphas = {rf"^model\.layers\.{number}\.self_attn\.q_proj": 4 * number + 8 for number in range(20000)}
    tensors = {f"{Q}.lora_A.weight": a, f"{Q}.lora_B.weight": b}
    assert_merged_unless(
        None, tmp_path, write_peft(tmp_path / "adapter", tensors, alpha_pattern=alphas), 3 * product(b, a)
    )


def details(**parameters):
    return {"unsloth_fused_expert_lora": {"parameters": parameters}}


def layout(value):
    return {"lora_B_layout": value}


def write_experts(tmp_path, rng, model_config, config):
    """Gives the model, the adapter, and what each layout adds to each parameter."""
    stems = {"down_proj": EXPERTS, "gate_up_proj": f"{EXPERTS}.base_layer"}
    tensors, deltas = {}, {}
    for name, stem in stems.items():
        a, b = noise(rng, 3 * 4, 6), noise(rng, 5, 3 * 4)
        tensors |= {f"{stem}.lora_A.weight": a, f"{stem}.lora_B.weight": b}
        rows = [slice(4 * e, 4 * e + 4) for e in range(3)]
        deltas[f"{EXPERTS}.{name}"] = {
            GROUPED: np.stack([2 * product(b[:, rows[e]], a[rows[e]]) for e in range(3)]),
            RANK_MAJOR: np.stack([2 * product(b[:, e::3], a[rows[e]]) for e in range(3)]),
        }
    source = write_model(tmp_path / "model", dict.fromkeys(deltas, np.zeros((3, 5, 6), np.float32)), model_config)
    return source, write_peft(tmp_path / "adapter", tensors, target_parameters=list(stems), **config), deltas


UNSLOTH = {"unsloth_fixed": True}
MIXED = details(down_proj=layout(GROUPED) | {"num_experts": 3}, gate_up_proj=layout(RANK_MAJOR)) | layout("mixed")


@pytest.mark.parametrize(
    ("config", "down", "gate_up"),
    [
        (MIXED, GROUPED, RANK_MAJOR),
        (details(down_proj=layout(RANK_MAJOR)) | layout(GROUPED), RANK_MAJOR, GROUPED),
        (layout(RANK_MAJOR) | {"auto_mapping": UNSLOTH | MIXED}, RANK_MAJOR, RANK_MAJOR),
        ({"auto_mapping": UNSLOTH | MIXED}, GROUPED, RANK_MAJOR),
        ({"auto_mapping": UNSLOTH | layout(RANK_MAJOR)}, RANK_MAJOR, RANK_MAJOR),
        ({"auto_mapping": layout(GROUPED)}, GROUPED, GROUPED),
        ({"auto_mapping": {"unsloth_fixed": False}}, RANK_MAJOR, RANK_MAJOR),
    ],
)
def test_unsloths_stated_layout_is_followed(config, down, gate_up, tmp_path, rng):
    source, adapter, deltas = write_experts(tmp_path, rng, {"model_type": "qwen3_moe"}, config)
    assert_adds(source, adapter, {name: deltas[name][each] for name, each in zip(deltas, (down, gate_up), strict=True)})


@pytest.mark.parametrize(
    ("model_config", "inferred"),
    [({"model_type": "gpt_oss"}, GROUPED), ({"model_type": "gemma4_text"}, GROUPED),
     ({"model_type": "olmoe"}, RANK_MAJOR),
     ({"model_type": "outer", "text_config": {"model_type": "deepseek_v3"}}, GROUPED)],
)  # fmt: skip
def test_unsloths_older_layout_is_inferred_with_a_warning(model_config, inferred, tmp_path, rng):
    source, adapter, deltas = write_experts(tmp_path, rng, model_config, {"auto_mapping": UNSLOTH})
    warnings = ["doubtful_adapter"] if inferred == GROUPED else []
    assert_adds(source, adapter, {name: each[inferred] for name, each in deltas.items()}, warnings)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (layout("mixed"), "mixed"),
        (details(down_proj=layout("spiral")) | layout(GROUPED), "spiral"),
        (details(down_proj={"num_experts": 4}), "num_experts"),
        ({"unsloth_fused_expert_lora": {"lora_A_layout": RANK_MAJOR}}, "lora_A_layout"),
        ({"auto_mapping": UNSLOTH}, "model's type"),
        ({"r": 12}, '"r"'),
    ],
)
def test_experts_that_are_refused(config, words, tmp_path, rng):
    source, adapter, _ = write_experts(tmp_path, rng, {}, config)
    assert_refused(source, words, options=[f"adapter={adapter}"])
