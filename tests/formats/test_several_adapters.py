"""adapter= more than once, and with strengths."""

import json

import numpy as np
import pytest

from formats.test_adapters import EMBEDDING, TOKENS, Llama, Q, factors
from models.adapters import noise, product, with_lengths, write_mlx_lora, write_peft
from support.checks import assert_identical, assert_values
from support.containers import read_checkpoint, write_json, write_model
from support.gguf_file import write_gguf
from support.library import assert_refused, opened
from support.tiny_gguf import write_llama

TOLERANCE = 1e-6


@pytest.fixture
def llama(tmp_path, rng):
    return Llama(tmp_path, rng)


def options(*adapters):
    return [f"adapter={adapter}" for adapter in adapters]


def checkpoint_of(source, *adapters):
    with opened(source, *options(*adapters)) as model:
        folder = model.checkpoint()
        return read_checkpoint(folder), json.loads((folder / "config.json").read_text()), model.warning_codes


def test_they_apply_in_order_each_at_its_strength(llama, tmp_path, rng):
    (tensors, delta), lengths, bias = factors(rng, Q, 7, 19), 1 + noise(rng, 7), noise(rng, 7)
    dora = write_peft(tmp_path / "dora", tensors | {f"{Q}.lora_magnitude_vector": lengths}, use_dora=True)
    lora = write_peft(tmp_path / "lora", llama.factors | {f"{Q}.lora_B.bias": bias})
    a, b = noise(rng, 19, 2), noise(rng, 2, 7)
    mlx = write_mlx_lora(tmp_path / "mlx", {f"{Q}.lora_a": a, f"{Q}.lora_b": b})
    steps = {
        f"{lora}@-.5": lambda old: old - llama.delta,
        f"{dora}@0.7": lambda old: old + 0.7 * (with_lengths(old + 2 * delta, lengths) - old),
        f"{mlx}@+15e-1": lambda old: old + 3 * product(a, b).T,
    }
    for order in list(steps), list(reversed(steps)):
        want = llama.tensors[f"{Q}.weight"]
        for adapter in order:
            want = steps[adapter](want)
        with opened(llama.source, *options(*order)) as model:
            assert_values(model.tensor(f"{Q}.weight"), want, TOLERANCE)
            assert_values(model.tensor(f"{Q}.bias"), llama.tensors[f"{Q}.bias"] - bias, TOLERANCE)
            assert_identical(read_checkpoint(model.checkpoint())[f"{Q}.weight"], model.tensor(f"{Q}.weight"))
            manifest = model.manifest
    assert manifest["adapter"] == {"format": "mlx-lora"}
    listed = [(each["format"], each["strength"]) for each in manifest["adapters"]]
    assert listed == [("mlx-lora", 1.5), ("peft", 0.7), ("peft", -0.5)]
    with opened(llama.source, *options(f"{lora}@0", f"{dora}@0")) as model:
        assert_identical(model.tensor(f"{Q}.weight"), llama.tensors[f"{Q}.weight"])


def test_a_name_that_exists_has_no_strength(llama, tmp_path):
    write_peft(tmp_path / "v", llama.factors)
    write_peft(tmp_path / "v@2", llama.factors, lora_alpha=4)
    for name, scale in ("v@2", 1), ("v@2@3", 3), ("v@2.0", 4):
        with opened(llama.source, *options(tmp_path / name)) as model:
            assert_values(model.tensor(f"{Q}.weight"), llama.tensors[f"{Q}.weight"] + scale * llama.delta, TOLERANCE)
    for ending in "", "nan", "inf", "0x1", "1e999", "1e", " 1", "1.2.3":
        assert_refused(llama.source, f"v@{ending}", "No such file", options=options(tmp_path / f"v@{ending}"))
    assert_refused(llama.source, "finite", options=options(tmp_path / "v@1e300"))
    assert_refused(llama.source, "limit of 16", options=options(*[tmp_path / "v"] * 17))


def test_on_a_gguf_its_own_kind_goes_first(tmp_path, rng):
    """The rows of attn_q are stored in another order, so each PEFT adapter has to be carried back."""
    source, name = tmp_path / "gguf", "blk.0.attn_q.weight"
    write_llama(source)
    old = checkpoint_of(source)[0][f"{Q}.weight"]
    (first, one), (second, two) = (factors(rng, Q, *old.shape) for _ in range(2))
    peft = write_peft(tmp_path / "1", first), f"{write_peft(tmp_path / '2', second)}@0.5"
    keys = {"general.architecture": "llama", "general.type": "adapter", "adapter.type": "lora"}
    a, b = noise(rng, 2, old.shape[1]), noise(rng, old.shape[0], 2)
    own = write_gguf(tmp_path / "own.gguf", {f"{name}.lora_a": a, f"{name}.lora_b": b}, keys)

    with opened(source) as plain, opened(source, *options(f"{own}@3")) as model:
        assert_values(model.tensor(name), plain.tensor(name) + 3 * product(b, a), TOLERANCE)
        before = read_checkpoint(model.checkpoint())[f"{Q}.weight"]
        order = [np.flatnonzero((before == row).all(axis=1))[0] for row in model.tensor(name)]
    with opened(source, *options(f"{own}@3", *peft)) as model:
        after = read_checkpoint(model.checkpoint())[f"{Q}.weight"]
        assert_values(after, before + 2 * one + two, TOLERANCE)
        assert_identical(model.tensor(name), after[order])
    assert_refused(source, "own.gguf", "give it first", options=options(peft[0], own))


def test_a_replacement_ignores_the_strength_and_warns_if_it_undoes_a_change(llama, tmp_path, rng):
    new, lora = noise(rng, 7, 19), write_peft(tmp_path / "lora", llama.factors)
    saved = f"{write_peft(tmp_path / 'saved', {f'{Q}.weight': new})}@0.1"
    tensors, _, warnings = checkpoint_of(llama.source, saved, lora)
    assert_values(tensors[f"{Q}.weight"], new + 2 * llama.delta, TOLERANCE)
    assert not warnings
    tensors, _, warnings = checkpoint_of(llama.source, lora, saved)
    assert_identical(tensors[f"{Q}.weight"], new)
    assert warnings == ["doubtful_adapter"]


@pytest.fixture
def tied(tmp_path, rng):
    table = noise(rng, 9, 19)
    config = {"model_type": "llama", "vocab_size": 9, "tie_word_embeddings": True}
    return write_model(tmp_path / "tied", {f"{EMBEDDING}.weight": table}, config), table


def test_tokens_reach_a_head_that_an_earlier_adapter_untied(tied, tmp_path, rng):
    (source, table), (tensors, delta), row = tied, factors(rng, "lm_head", 9, 19), noise(rng, 1, 19)
    head = write_peft(tmp_path / "head", tensors)
    tokens = write_peft(tmp_path / "tokens", {TOKENS: row}, trainable_token_indices=[8])
    adapters = f"{head}@50", f"{tokens}@0.5", f"{head}@-1"
    got, config, warnings = checkpoint_of(source, *adapters)
    assert_identical(got[f"{EMBEDDING}.weight"], np.vstack([table[:8], row]))
    assert_values(got["lm_head.weight"], np.vstack([(table + 100 * delta)[:8], row]) - 2 * delta, TOLERANCE)
    assert config["tie_word_embeddings"] is False and not warnings
    with opened(source, *options(*adapters)) as model:
        assert_identical(model.tensor("lm_head.weight"), got["lm_head.weight"])

    both = {f"{EMBEDDING}.lora_a": noise(rng, 9, 2), f"{EMBEDDING}.lora_b": noise(rng, 2, 19)}
    mlx = write_mlx_lora(tmp_path / "mlx", both)
    assert_refused(source, "untied", "give this one first", options=options(head, mlx))
    shared = table + 2 * product(*both.values())
    assert_values(checkpoint_of(source, mlx, head)[0]["lm_head.weight"], shared + 2 * delta, TOLERANCE)


def test_an_untrained_copy_does_not_undo_an_earlier_adapter(tied, tmp_path, rng):
    source, table, (of_head, one) = tied[0], noise(rng, 11, 19), factors(rng, "lm_head", 11, 19)
    a, b = noise(rng, 4, 11), noise(rng, 19, 4)
    of_embedding = {f"{EMBEDDING}.lora_embedding_A": a, f"{EMBEDDING}.lora_embedding_B": b}
    head = write_peft(tmp_path / "head", of_head | {"lm_head.base_layer.weight": table})
    embedding = write_peft(tmp_path / "embedding", of_embedding | {f"{EMBEDDING}.base_layer.weight": table})
    for adapters in (head, embedding, f"{head}@0.5"), (embedding, f"{head}@1.5"):
        got, config, warnings = checkpoint_of(source, *adapters)
        assert_values(got["lm_head.weight"], table + 3 * one, TOLERANCE)
        assert_values(got[f"{EMBEDDING}.weight"], table + 2 * product(b, a).T, TOLERANCE)
        assert config["vocab_size"] == 11 and "doubtful_adapter" not in warnings
    other = write_peft(tmp_path / "other", of_head | {"lm_head.base_layer.weight": table + 1})
    assert_refused(source, "lm_head.base_layer.weight", "would undo", options=options(head, other))


def test_the_tokenizer_goes_with_the_vocabulary(llama, tmp_path, rng):
    def resizing(name, rows):
        tables = {f"{module}.weight": noise(rng, rows, 19) for module in (EMBEDDING, "lm_head")}
        return write_peft(tmp_path / name, tables, modules_to_save=["embed_tokens", "lm_head"])

    grown, first, second = resizing("grown", 11), *(write_peft(tmp_path / name, llama.factors) for name in "12")
    for folder in grown, first, second:
        write_json(folder / "tokenizer.json", {"of": folder.name})
    for adapters, owner in ([first, second], "2"), ([grown, second], "grown"), ([first, grown], "grown"):
        with opened(llama.source, *options(*adapters)) as model:
            assert json.loads((model.checkpoint() / "tokenizer.json").read_text()) == {"of": owner}
            assert not model.warning_codes
    assert checkpoint_of(llama.source, grown, second)[1]["vocab_size"] == 11
    assert checkpoint_of(llama.source, resizing("bare", 11), second)[2] == ["doubtful_tokenizer"]
    assert "doubtful_tokenizer" in checkpoint_of(llama.source, grown, tmp_path / "bare")[2]
    assert_refused(llama.source, "earlier adapter has resized", options=options(grown, resizing("more", 12)))
