"""Gemma's mobile checkpoints, in which only Python's regular expressions tell 2 bits from 4."""

import json
import re

import numpy as np
import pytest

from models import gemma
from support.checks import assert_tensors
from support.containers import read_checkpoint, write_model
from support.layers import assert_decodes
from support.library import assert_refused, opened

ONE = np.float32([1])
BYTE = {".weight": np.zeros((1, 1), np.uint8), ".weight_scale": ONE[None]}


def write_bytes(folder, modules, patterns):
    tensors = {module + suffix: part for module in modules for suffix, part in BYTE.items()}
    return write_model(folder, tensors, {"quantization_config": gemma.settings(patterns)})


def assert_widths_as_in_python(folder, modules, patterns):
    joined = re.compile("|".join(f"(?P<g{number}>{pattern})" for number, pattern in enumerate(patterns)))
    widths = list(patterns.values())
    with opened(write_bytes(folder, modules, patterns)) as model:
        tensors = model.manifest["tensors"]
    for module in modules:
        match = joined.search(module)
        bits = widths[int(match.lastgroup[1:])] if match else 4
        assert tensors[f"{module}.weight"]["encoding"] == f"int{bits}", (module, patterns)


def test_the_match_that_starts_first_wins_and_then_the_first_pattern(tmp_path):
    patterns = {
        "^head$": 2,
        r"mlp\.down": 4,
        r"layers\.(\d|1[0-4])\.mlp\.": 4,
        r"layers\.\d+\.mlp\.": 2,
        r"audio(?!.*conv\.start)": 2,
    }
    modules = ["head", "a.head", "head.a", "mlp.down", "audio.conv.start", "audio.conv.end", "audio.mlp.down"]
    assert_widths_as_in_python(tmp_path, modules + [f"layers.{i}.mlp.down" for i in (0, 9, 14, 15, 140)], patterns)


def random_pattern(rng, depth=0):
    items = []
    for _ in range(rng.integers(4)):
        if depth < 2 and rng.random() < 0.35:
            atom = rng.choice(["(", "(?:", "(?!", "(?="]) + random_pattern(rng, depth + 1) + ")"
        else:
            atom = rng.choice(["a", "b", "1", ".", r"\.", r"\d", r"\w", "[ab]", "[^a]", r"[\d.-]", "[0-4a]", "^", "$"])
        repeats = ["", "", "", "", "*", "+", "?", "*?", "{2}", "{0,2}", "{2,}", "{0}"]
        items.append(atom if atom in "^$" else atom + rng.choice(repeats))
    return "".join(items) + ("|" + random_pattern(rng, depth + 1) if depth < 3 and rng.random() < 0.25 else "")


def test_random_patterns_match_as_in_python(tmp_path, rng):
    modules = sorted({"".join(rng.choice(list("aab1."), rng.integers(1, 7))) + "b" for _ in range(40)})
    for number in range(150):
        pattern = random_pattern(rng)
        anchored = f"^(?:{pattern})b$" if number % 2 else f"(?:{pattern})[a1]"
        assert_widths_as_in_python(tmp_path, modules, {r"\.": 4, anchored: 2})


def test_matching_is_bounded(tmp_path):
    with opened(write_bytes(tmp_path, ["a" * 5000], {"(((a*)*)*)*b": 2})) as model:
        assert [entry["encoding"] for entry in model.manifest["tensors"].values()] == ["int4"]
    assert_refused(write_bytes(tmp_path, ["a"], {f"b{i}": 2 for i in range(1025)}), "limit of 1024 patterns")
    slow = {f"b{{1000}}{i}": 2 for i in range(100)}
    assert_refused(write_bytes(tmp_path, ["a" * 16000], slow), "config.json", "limit of 268435456 steps")


@pytest.mark.parametrize(
    "pattern",
    ["(?i)a", r"\ba", r"(a)\1", "(?<!a)b", "(?P<a>b)", "a)(b", "(a", "[a", "[b-a]", r"[\d-a]", "*a", "^*", "a**", "a*+",
     "a{,2}", "a{2,1}", "a{9999}", "é+", "a\\", "a" * 257],
)  # fmt: skip
def test_patterns_that_are_refused(pattern, tmp_path):
    assert_refused(write_bytes(tmp_path, ["a"], {pattern: 2}), "config.json", "cannot match")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"num_bits": 3}, ['"num_bits" is 3']),
        ({"module_quant_configs": {"a": {"num_bits": 16}}}, ['"num_bits" is 16']),
        ({"module_quant_configs": {"a": {"num_bits": None}}}, ['"num_bits"', "2, 4 or 8"]),
        ({"module_quant_configs": {"a": {"num_bits": 4, "group_size": 8}}}, ["group_size", "no key but"]),
        ({"module_quant_configs": {"a": 4}}, ["no key but"]),
        ({"module_quant_configs": ["a"]}, ["module_quant_configs", "an object"]),
        ({"module_quant_configs": {"mlp": {}}, "num_bits": 8}, ["it is U8", "expected I8"]),
    ],
)
def test_settings_that_are_refused(settings, words, tmp_path, rng):
    assert_refused(gemma.layer(4, 16, rng).with_settings(**settings).write(tmp_path), *words)


def test_parts_that_are_refused(tmp_path, rng):
    linear, embedding = gemma.layer(4, 16, rng), gemma.layer(4, 16, rng, groups=2)
    assert_refused(linear.with_parts({".weight": np.ones((4, 8), np.int8)}).write(tmp_path), "it is I8", "4 bits")
    assert_refused(linear.with_parts({".weight_scale": np.ones((4, 2), "f4")}).write(tmp_path), "[4, 2]", "[4, 1]")
    assert_refused(linear.with_parts({".weight_scale": None}).write(tmp_path), "looks quantized")
    assert_refused(embedding.with_parts({".embedding_scale": np.ones((4, 3), "f4")}).write(tmp_path), "3 groups")
    assert_refused(embedding._replace(settings=None).write(tmp_path), "Gemma", "no config describes")


@pytest.mark.parametrize(
    ("module", "config"),
    [
        ("model.language_model.layers.0.self_attn.q_proj", {"text_config": {"hidden_size": 16}}),
        ("model.vision_tower.layers.0.mlp.up_proj.linear", {"vision_config": {"hidden_size": 16}, "hidden_size": 32}),
        ("model.audio_tower.layers.0.self_attn.k_proj.linear", {"audio_config": {"hidden_size": 16}}),
        ("model.embed_tokens_per_layer", {"hidden_size_per_layer_input": 8, "num_hidden_layers": 2}),
        ("lm_head", {"hidden_size": 16}),
    ],
)
def test_the_width_is_checked_against_the_config(module, config, tmp_path, rng):
    layer = gemma.layer(4, 16, rng)._replace(settings={"quant_method": "gemma"})
    with opened(layer.write(tmp_path, module=module, **config)) as model:
        assert_tensors(model, {f"{module}.weight": layer.expected()})
    mislabelled = layer.with_settings(num_bits=2).write(tmp_path, module=module, **config)
    assert_refused(mislabelled, "have 8 bytes", "16 inputs of 2 bits")


@pytest.mark.parametrize("bits", [2, 4])
def test_the_config_shows_where_a_row_is_padded(bits, tmp_path, rng):
    layer = gemma.layer(3000, 13, rng, bits)
    assert_decodes(layer.write(tmp_path, hidden_size=13), layer)


def test_the_checkpoint(tmp_path, rng):
    head, embedding = gemma.layer(4, 16, rng), gemma.layer(4, 16, rng, groups=1)
    cache_scales = {"model.attn.k_cache_scale": ONE, "model.attn.v_cache_scale": ONE}
    weights = {"lm_head.weight": head.expected(), "model.embed_tokens.weight": embedding.expected()}
    tensors = head.tensors("lm_head") | embedding.tensors("model.embed_tokens") | cache_scales
    config = {"tie_word_embeddings": True, "quantization_config": gemma.settings({}, quantize_embeddings=True)}
    with opened(write_model(tmp_path, tensors, config)) as model:
        assert_tensors(model, weights | cache_scales)
        assert not model.warning_codes and model.manifest["quantizes_activations"]
        assert read_checkpoint(model.checkpoint()).keys() == weights.keys()
        assert json.loads((model.checkpoint() / "config.json").read_text())["tie_word_embeddings"] is False
