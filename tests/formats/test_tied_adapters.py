"""PEFT's adapters on a model whose head is tied to its embedding. The truth is the model that was trained."""

import json
from typing import NamedTuple

import numpy as np
import pytest

from models.adapters import TOLERANCE, noise, product, write_peft
from models.mlx import affine, write_mlx
from support.checks import assert_identical, assert_values
from support.containers import read_checkpoint, write_json, write_model
from support.gguf_file import random_tensor
from support.library import assert_refused, opened
from support.mounting import mounted
from support.tiny_gguf import write_llama

EMBEDDING, HEAD = "model.embed_tokens", "lm_head"
TOKENS = "token_adapter.trainable_tokens_delta"
TIED = {"model_type": "llama", "vocab_size": 5, "tie_word_embeddings": True}


class Trained(NamedTuple):
    tensors: dict
    config: dict
    embedding: np.ndarray
    head: np.ndarray | None = None  # if it differs from the embedding


def with_rows(table, indices, rows):
    table = table.copy()
    table[indices] = rows
    return table


def trainings(rng, table):
    """What PEFT saves for each way to train the two sides of `table`, and the model that this is."""
    grown = np.vstack([table, noise(rng, 2, 256)])
    saved, other, rows, other_rows = noise(rng, 7, 256), noise(rng, 7, 256), noise(rng, 2, 256), noise(rng, 2, 256)
    a, b, head_a, head_b = noise(rng, 4, 5), noise(rng, 256, 4), noise(rng, 4, 256), noise(rng, 5, 4)
    delta, head_delta, grown_a = 2 * product(b, a).T, 2 * product(head_b, head_a), noise(rng, 4, 7)
    on_embedding = {f"{EMBEDDING}.lora_embedding_A": a, f"{EMBEDDING}.lora_embedding_B": b}
    on_head = {f"{HEAD}.lora_A.weight": head_a, f"{HEAD}.lora_B.weight": head_b}
    ensured = on_embedding | {f"{HEAD}.lora_A.weight": b.T, f"{HEAD}.lora_B.weight": a.T}
    ensure = {"ensure_weight_tying": True, "target_modules": ["embed_tokens"]}
    tokens, indices = {f"{EMBEDDING}.{TOKENS}": rows}, {"trainable_token_indices": [3, 0]}
    with_tokens = with_rows(table, [3, 0], rows)

    def thrice(module, values):
        return {f"{module}{part}.weight": values for part in ("", ".modules_to_save")} | {
            f"{module}.original_module.weight": grown
        }

    return {
        "lora-embedding": Trained(on_embedding, {}, table + delta, table),
        "lora-head": Trained(on_head, {}, table, table + head_delta),
        "lora-both": Trained(on_embedding | on_head, {}, table + delta, table + head_delta),
        "lora-ensured": Trained(ensured, ensure, table + delta),
        "lora-ensured-with-two-alphas": Trained(
            ensured, ensure | {"alpha_pattern": {HEAD: 4}}, table + delta, table + delta / 2
        ),
        "lora-grown": Trained(
            on_embedding | {f"{EMBEDDING}.lora_embedding_A": grown_a, f"{EMBEDDING}.base_layer.weight": grown},
            {}, grown + 2 * product(b, grown_a).T, grown,
        ),
        "grown": Trained({f"{EMBEDDING}.weight": grown, f"{HEAD}.weight": grown}, {}, grown),
        "grown-under-one-name": Trained({f"{HEAD}.weight": grown}, {}, grown),
        "shrunk": Trained({f"{EMBEDDING}.weight": saved[:4], f"{HEAD}.weight": saved[:4]}, {}, saved[:4]),
        "saved-head": Trained({f"{HEAD}.weight": saved[:5]}, {"modules_to_save": [HEAD]}, table, saved[:5]),
        "saved-embedding": Trained(
            {f"{EMBEDDING}.weight": saved[:5]}, {"modules_to_save": ["embed_tokens"]}, saved[:5], table
        ),
        "saved-ensured": Trained(
            {f"{EMBEDDING}.weight": saved[:5]}, ensure | {"modules_to_save": ["embed_tokens"]}, saved[:5]
        ),
        "saved-both-grown": Trained(
            thrice(EMBEDDING, saved) | thrice(HEAD, other), {"modules_to_save": ["embed_tokens", HEAD]}, saved, other
        ),
        "saved-head-over-the-grown-table": Trained(
            {f"{HEAD}.weight": saved, f"{EMBEDDING}.base_layer.weight": grown}, {"modules_to_save": [HEAD]},
            grown, saved,
        ),
        "tokens": Trained(tokens, indices, with_tokens),
        "tokens-under-lora": Trained(tokens | on_head, indices, with_tokens, with_tokens + head_delta),
        "tokens-grown": Trained(
            {f"{module}.{part}": values for module in (HEAD, EMBEDDING)
             for part, values in ((TOKENS, rows), ("token_adapter.base_layer.weight", grown))},
            {"trainable_token_indices": {"embed_tokens": [5, 6]}}, np.vstack([table, rows]),
        ),
        "tokens-apart": Trained(
            tokens | {f"{HEAD}.{TOKENS}": other_rows},
            {"trainable_token_indices": {"embed_tokens": [3, 0], HEAD: [1, 3]}},
            with_tokens, with_rows(table, [1, 3], other_rows),
        ),
        "tokens-of-the-head": Trained(
            {f"{HEAD}.{TOKENS}": rows}, {"trainable_token_indices": {HEAD: [3, 0]}}, table, with_tokens
        ),
    }  # fmt: skip


class Base(NamedTuple):
    table: np.ndarray
    embedding: str = f"{EMBEDDING}.weight"  # the stored names
    head: str = f"{HEAD}.weight"
    stores_head: bool = False
    keeps_head: bool = False  # in the checkpoint


def plain(folder, rng):
    table = noise(rng, 5, 256)
    write_model(folder, {f"{EMBEDDING}.weight": table}, {"model_type": "gemma", "vocab_size": 5})
    return Base(table)


def plain_with_a_copy(folder, rng):
    table = noise(rng, 5, 256)
    write_model(folder, {f"{EMBEDDING}.weight": table, f"{HEAD}.weight": table}, TIED)
    return Base(table, stores_head=True, keeps_head=True)


def gguf(folder, rng):
    stored, values = random_tensor("q4_k", (5, 256), rng)
    write_llama(folder, changes={"token_embd.weight": stored})
    return Base(values(), "token_embd.weight", "output.weight")


def mlx_with_a_copy(folder, rng):
    module = affine(rng, (5, 256))
    write_mlx(folder, module.named(EMBEDDING) | module.named(HEAD), module.settings, **TIED)
    return Base(module.expected(), stores_head=True)


def write_trained(folder, trained):
    write_json(folder / "tokenizer.json", {})
    return f"adapter={write_peft(folder, trained.tensors, **trained.config)}"


def config_of(model):
    return json.loads((model.checkpoint() / "config.json").read_text())


@pytest.mark.parametrize("write_base", [plain, plain_with_a_copy, gguf, mlx_with_a_copy])
@pytest.mark.parametrize("name", trainings(np.random.default_rng(0), np.zeros((5, 256), np.float32)))
def test_each_side_is_as_it_was_trained(name, write_base, tmp_path, rng):
    base = write_base(tmp_path / "model", rng)
    trained = trainings(rng, base.table)[name]
    is_tied = trained.head is None
    with opened(tmp_path / "model", write_trained(tmp_path / "adapter", trained)) as model:
        config, checkpoint, listed = config_of(model), read_checkpoint(model.checkpoint()), model.manifest["tensors"]
        assert not model.warning_codes and config["vocab_size"] == len(trained.embedding)
        assert config.get("tie_word_embeddings", True) == is_tied
        assert (f"{HEAD}.weight" in checkpoint) == (not is_tied or base.keeps_head)
        assert (base.head in listed) == (not is_tied or base.stores_head)

        embedding = checkpoint[f"{EMBEDDING}.weight"]
        head = checkpoint.get(f"{HEAD}.weight", embedding)
        assert_values(embedding, trained.embedding, TOLERANCE)
        assert_values(head, embedding if is_tied else trained.head, 0 if is_tied else TOLERANCE)
        assert_identical(model.tensor(base.embedding), embedding)
        if base.head in listed:
            assert_identical(model.tensor(base.head), head)
            assert listed[base.head]["checkpoint_names"] == [f"{HEAD}.weight"] * (f"{HEAD}.weight" in checkpoint)


def test_the_mount_shows_a_new_head_that_is_not_the_bases(tmp_path, rng):
    table = plain(tmp_path / "model", rng).table
    write_model(tmp_path / "base", {f"{EMBEDDING}.weight": table, "model.norm.weight": noise(rng, 256)}, TIED)
    option = write_trained(tmp_path / "adapter", trainings(rng, table)["lora-embedding"])
    with mounted(tmp_path / "model", option, f"base={tmp_path / 'base'}") as mount:
        assert_identical(mount.tensor(f"{HEAD}.weight"), table)
        marks = {name: (entry.get("adapter"), entry.get("from")) for name, entry in mount.manifest["tensors"].items()}
    assert marks == {
        f"{EMBEDDING}.weight": ("merged", None),
        f"{HEAD}.weight": ("untied", None),
        "model.norm.weight": (None, "base"),
    }


@pytest.mark.parametrize(
    ("stored", "loaded", "head", "config"),
    [
        ("wte", "transformer.wte", HEAD, {"model_type": "gpt2"}),
        ("word_embeddings", "transformer.word_embeddings", HEAD, {"architectures": ["BloomModel"]}),
        ("model.decoder.embed_tokens", "model.decoder.embed_tokens", HEAD, {"model_type": "opt"}),
        (EMBEDDING, EMBEDDING, HEAD, {"model_type": "phi3", "auto_map": {"AutoModelForCausalLM": "a.B"}}),
        (f"language_model.{EMBEDDING}", "model.language_model.embed_tokens", f"language_model.{HEAD}",
         {"tie_word_embeddings": False, "text_config": {"tie_word_embeddings": True}}),
    ],
)  # fmt: skip
def test_other_names_of_the_two(stored, loaded, head, config, tmp_path, rng):
    table, saved = noise(rng, 5, 6), noise(rng, 5, 6)
    source = write_model(tmp_path / "model", {f"{stored}.weight": table}, config)
    tensors = {f"{HEAD}.weight": saved, f"{loaded}.base_layer.weight": 2 * table}
    adapter = write_peft(tmp_path / "adapter", tensors, modules_to_save=[HEAD], task_type="CAUSAL_LM")
    with opened(source, f"adapter={adapter}") as model:
        checkpoint, config = read_checkpoint(model.checkpoint()), config_of(model)
    assert_identical(checkpoint[f"{head}.weight"], saved)
    assert_identical(checkpoint[f"{stored}.weight"], 2 * table)
    assert config["tie_word_embeddings"] is config.get("text_config", config)["tie_word_embeddings"] is False


@pytest.mark.parametrize(
    ("error", "stated", "is_shared", "warnings"),
    [(0.1, None, True, ["doubtful_adapter"]), (0.1, True, True, []), (0.1, False, False, []), (1, None, False, []),
     (1, True, False, [])],
)  # fmt: skip
def test_tokens_reach_a_head_that_was_quantized_apart(error, stated, is_shared, warnings, tmp_path, rng):
    """GGUF has no setting for the tie, so only the values and a base's config tell."""
    table, rows = noise(rng, 5, 256), noise(rng, 2, 256)
    head = table + np.float32(error) * noise(rng, 5, 256)
    write_llama(tmp_path / "model", changes={"token_embd.weight": table, "output.weight": head})
    adapter = write_peft(tmp_path / "adapter", {f"{EMBEDDING}.{TOKENS}": rows}, trainable_token_indices=[4, 1])
    write_json(tmp_path / "base/config.json", {"tie_word_embeddings": stated})
    options = [] if stated is None else [f"base={tmp_path / 'base'}"]
    with opened(tmp_path / "model", f"adapter={adapter}", *options) as model:
        assert model.warning_codes == warnings
        assert_identical(model.tensor("token_embd.weight"), with_rows(table, [4, 1], rows))
        assert_identical(model.tensor("output.weight"), with_rows(head, [4, 1], rows) if is_shared else head)


@pytest.mark.parametrize("config", [{"architectures": ["LlamaModel"]}, {"tie_word_embeddings": False}])
def test_a_model_without_a_head_gets_none(config, tmp_path, rng):
    table = noise(rng, 5, 256)
    source = write_model(tmp_path / "model", {f"{EMBEDDING}.weight": table}, config)
    trained = trainings(rng, table)
    with opened(source, write_trained(tmp_path / "adapter", trained["lora-embedding"])) as model:
        assert list(read_checkpoint(model.checkpoint())) == [f"{EMBEDDING}.weight"]
        assert config_of(model).get("tie_word_embeddings") == config.get("tie_word_embeddings")
    option = write_trained(tmp_path / "adapter", trained["lora-head"])
    assert_refused(source, "lm_head.weight, which the model does not have", options=[option])


@pytest.mark.parametrize(
    ("stored", "config"),
    [
        (["shared"], {"model_type": "t5", "architectures": ["T5ForConditionalGeneration"]}),
        (["shared", HEAD], {"model_type": "t5", "tie_word_embeddings": True}),
        (["model.decoder.embed_tokens"], {"model_type": "whisper"}),
        (["bert.embeddings.word_embeddings"], {"architectures": ["BertForMaskedLM"]}),
        ([EMBEDDING], {"architectures": ["UltrabertForMaskedLM"]}),
        ([EMBEDDING], {"model_type": "homemade", "auto_map": {"AutoModelForCausalLM": "a.B"}}),
    ],
)
def test_a_tie_that_cannot_be_undone_is_refused(stored, config, tmp_path, rng):
    source = write_model(tmp_path / "model", {f"{name}.weight": noise(rng, 5, 6) for name in stored}, config)
    for name in stored[0], HEAD:
        adapter = write_peft(tmp_path / "adapter", {f"{name}.weight": noise(rng, 5, 6)})
        assert_refused(source, f"{name}.weight", "cannot untie", options=[f"adapter={adapter}"])


@pytest.mark.parametrize(("grown", "left"), [(HEAD, EMBEDDING), (EMBEDDING, HEAD)])
def test_one_side_cannot_grow_alone(grown, left, tmp_path, rng):
    plain(tmp_path / "model", rng)
    adapter = write_peft(tmp_path / "adapter", {f"{grown}.weight": noise(rng, 7, 256)}, modules_to_save=[grown])
    assert_refused(tmp_path / "model", f"leaves {left}.weight with 5", options=[f"adapter={adapter}"])


@pytest.mark.parametrize("name", ["lora-embedding", "tokens"])
def test_a_scaled_embedding_needs_a_peft_that_scaled_it(name, tmp_path, rng):
    table = noise(rng, 5, 256)
    source = write_model(tmp_path / "model", {f"{EMBEDDING}.weight": table}, {"model_type": "gemma3_text"})
    trained = trainings(rng, table)[name]
    assert_refused(source, "before 0.18", options=[write_trained(tmp_path / "adapter", trained)])
    newer = trained._replace(config=trained.config | {"peft_version": "0.18.0"})
    with opened(source, write_trained(tmp_path / "adapter", newer)) as model:
        assert_values(model.tensor(f"{EMBEDDING}.weight"), trained.embedding, TOLERANCE)
