"""Tokenizers and stop tokens from GGUF vocabularies. The peer suite runs real ones."""

import base64

import numpy as np
import pytest

from support.library import opened
from support.messages import assert_says
from support.mounting import mounted
from support.tiny_gguf import VOCABULARY, view, write_llama

NO_KEYS = dict.fromkeys(VOCABULARY)


def test_tokenizer(tmp_path):
    write_llama(tmp_path)
    files = view(tmp_path)[1]
    tokenizer, config = files["tokenizer"], files["tokenizer_config"]
    assert tokenizer["model"]["vocab"] == {token: i for i, token in enumerate(VOCABULARY["tokens"])}
    assert tokenizer["model"]["merges"] == VOCABULARY["merges"]
    assert [(token["id"], token["special"]) for token in tokenizer["added_tokens"]] == [(3, True), (4, False)]
    assert tokenizer["post_processor"]["single"][0]["SpecialToken"]["id"] == config["bos_token"] == "<s>"
    assert config["chat_template"] == "{{ messages }}"


@pytest.mark.parametrize(
    "vocabulary",
    [{"model": "rwkv"}, {"pre": "new"}, {"merges": None}, {"token_type": np.int32([1])}, {"bos_token_id": 5}],
)
def test_warns_without_a_tokenizer(tmp_path, vocabulary):
    write_llama(tmp_path, vocabulary=vocabulary)
    with mounted(tmp_path) as mount:
        assert mount.warning_codes == ["no_tokenizer"]
        assert_says(mount.stderr, f"tokenizer.ggml.{next(iter(vocabulary))}")
        assert not list((mount / "checkpoint/fp32").glob("tokenizer*"))


def write_vocabulary(folder, model, tokens, types=None, architecture="llama", template="", **keys):
    vocabulary = NO_KEYS | {"model": model, "tokens": tokens, "token_type": np.int32(types or [1] * len(tokens))}
    changes = {"token_embd.weight": (len(tokens), 256)}
    write_llama(folder, architecture, changes=changes, vocabulary=vocabulary | keys, template=template)
    return view(folder)[1]


def pieces(template):
    return [(*piece.values(),)[0]["id"] + "+" * (*piece.values(),)[0]["type_id"] for piece in template]


def test_sentencepiece_merges_follow_the_scores(tmp_path):
    scores = {
        "<unk>": 0,
        "<s>": 0,
        "</s>": 0,
        "▁▁": -1e9,
        "▁": -9,
        "a": -9,
        "é": -9,
        "aé": -2,
        "▁a": -2,
        "▁aé": -1,
        "aa": 0,
    }
    types = [2, 3, 3] + [1] * 7 + [4]
    files = write_vocabulary(tmp_path, "llama", list(scores), types, scores=np.float32(list(scores.values())))
    tokenizer = files["tokenizer"]
    assert tokenizer["model"]["merges"] == ["▁ aé", "▁a é", "a é", "▁ a", "▁ ▁"]
    assert tokenizer["model"].items() >= {"unk_token": "<unk>", "byte_fallback": True, "fuse_unk": True}.items()
    assert [step["type"] for step in tokenizer["normalizer"]["normalizers"]] == ["Prepend", "Replace"]
    assert pieces(tokenizer["post_processor"]["single"]) == ["<s>", "A"]
    assert (files["config"]["bos_token_id"], files["config"]["eos_token_id"]) == (1, 2)


def test_equal_scores_are_doubted(tmp_path):
    files = write_vocabulary(tmp_path, "llama", list("abc"), scores=np.float32([-1000] * 3), add_space_prefix=False)
    assert files["tokenizer"]["normalizer"]["type"] == "Replace"
    with opened(tmp_path) as model:
        assert model.warning_codes == ["doubtful_tokenizer"]


def test_markers_that_the_converter_made_ordinary_are_added_tokens(tmp_path):
    markers = ["<start_of_turn>", "<end_of_turn>", "<start_of_image>", "<tool>"]
    tokens = [*markers, "<", ">", "<>", "<b>", "tool", "<0x0A>"]
    keys = {"scores": -np.arange(10, dtype="f4"), "template": "{{ '<tool>' if a <> b else '<0x0A>' }}"}
    added = write_vocabulary(tmp_path, "llama", tokens, [1] * 9 + [6], **keys)["tokenizer"]["added_tokens"]
    assert [(token["content"], token["special"]) for token in added] == [(marker, True) for marker in markers]


def test_gemma_adds_no_space(tmp_path):
    files = write_vocabulary(tmp_path, "llama", list("abc"), architecture="gemma", scores=np.float32([0, -1, -2]))
    assert files["tokenizer"]["normalizer"]["type"] == "Replace"


def test_ollamas_gemma4_has_its_own_merges(tmp_path):
    keys = {"pre": "gemma4", "scores": np.arange(4, dtype="f4"), "merges": ["a b", "b a"], "bos_token_id": 0}
    tokenizer = write_vocabulary(tmp_path, "llama", ["a", "b", "ab", "ba"], **keys)["tokenizer"]
    assert tokenizer["model"]["merges"] == keys["merges"] and tokenizer["normalizer"]["type"] == "Replace"


@pytest.mark.parametrize(
    ("bos", "is_ollamas", "adds"),
    [("<|begin_of_text|>", True, True), ("<bos>", True, True), ("<|endoftext|>", True, False), ("<bos>", False, False)],
)
def test_ollamas_unstated_bos(tmp_path, bos, is_ollamas, adds):
    keys = {"pre": "llama-bpe", "merges": ["a a"], "bos_token_id": 0, "add_bos_token": False}
    keys["add_padding_token"] = False if is_ollamas else None
    tokenizer = write_vocabulary(tmp_path, "gpt2", [bos, "a", "aa"], [3, 1, 1], **keys)["tokenizer"]
    assert pieces(tokenizer["post_processor"]["single"]) == [bos] * adds + ["A"]


def test_ollamas_list_of_stops(tmp_path):
    files = write_vocabulary(tmp_path, "none", list("abc"), eos_token_id=0, eos_token_ids=np.int32([0, 2, 200002]))
    assert files["config"]["eos_token_id"] == [0, 2]


def test_unigram_gets_t5s_sentinels_back(tmp_path):
    tokens, types = [f"t{i}" for i in range(32128)], [3, 3, 2] + [1] * 31997 + [5] * 128
    keys = {"scores": -np.arange(32128, dtype="f4"), "precompiled_charsmap": np.int8([1, -2, 3, -4])}
    tokenizer = write_vocabulary(tmp_path, "t5", tokens, types, remove_extra_whitespaces=True, **keys)["tokenizer"]
    assert tokenizer["model"]["unk_id"] == 2 and tokenizer["model"]["vocab"][5] == ["t5", -5]
    assert [text for text, _ in tokenizer["model"]["vocab"][32000:]] == [f"<extra_id_{99 - i}>" for i in range(100)]
    assert base64.b64decode(tokenizer["normalizer"]["precompiled_charsmap"]) == b"\x01\xfe\x03\xfc"
    assert [step["type"] for step in tokenizer["pre_tokenizer"]["pretokenizers"]] == ["WhitespaceSplit", "Metaspace"]
    assert pieces(tokenizer["post_processor"]["pair"]) == ["A", "t1", "B+", "t1+"]


def test_xlm_roberta_gets_its_mask_back(tmp_path):
    keys = {"bos_token_id": 0, "eos_token_id": 1, "seperator_token_id": 1, "add_bos_token": True}
    tokens, scores = ["<s>", "</s>", "a", "<unk>", "[PAD4]", "[PAD5]"], np.zeros(6, "f4")
    tokenizer = write_vocabulary(tmp_path, "t5", tokens, [3, 3, 1, 2, 5, 5], scores=scores, **keys)["tokenizer"]
    assert tokenizer["model"]["unk_id"] == 3 and len(tokenizer["model"]["vocab"]) == 5
    assert tokenizer["added_tokens"][-1].items() >= {"id": 4, "content": "<mask>", "lstrip": True}.items()
    assert pieces(tokenizer["post_processor"]["pair"]) == ["<s>", "A", "</s>", "</s>", "B", "</s>"]


@pytest.mark.parametrize(("word", "key", "lowers"), [("the", None, True), ("The", None, False), ("the", False, False)])
def test_wordpiece(tmp_path, word, key, lowers):
    tokens = ["[UNK]", "[CLS]", "[SEP]", "[unused0]", f"▁{word}", "ing", "▁[", "]"]
    keys = {"unknown_token_id": 0, "cls_token_id": 1, "seperator_token_id": 2, "normalizer.lowercase": key}
    files = write_vocabulary(tmp_path, "bert", tokens, [3, 3, 3] + [1] * 5, **keys)
    tokenizer = files["tokenizer"]
    assert list(tokenizer["model"]["vocab"]) == [*tokens[:4], word, "##ing", "[", "##]"]
    assert tokenizer["normalizer"]["lowercase"] == lowers
    assert pieces(tokenizer["post_processor"]["pair"]) == ["[CLS]", "A", "[SEP]", "B+", "[SEP]+"]
    assert files["tokenizer_config"].items() >= {"cls_token": "[CLS]", "sep_token": "[SEP]"}.items()


@pytest.mark.parametrize(
    ("pre", "key", "composes"),
    [(pre, None, True) for pre in ("qwen2", "qwen35", "command-r", "mpt", "olmo")]
    + [("qwen2", False, False), ("gpt-2", None, False), ("starcoder", None, False), ("gpt-2", True, True)],
)
def test_composing(tmp_path, pre, key, composes):
    write_llama(tmp_path, vocabulary={"pre": pre, "normalizer.nfc": key})
    assert view(tmp_path)[1]["tokenizer"]["normalizer"] == ({"type": "NFC"} if composes else None)


@pytest.mark.parametrize(
    ("tokens", "stops"),
    [
        (["<eos>", "</s>", "<end_of_turn>"], [0, 2]),
        (["e", "<|end|>", "<|end|>x"], [0, 1]),
        (["<|return|>", "<|end|>", "<|call|>"], [0, 2]),
        (["e", "a"], 0),
    ],
)
def test_stops_need_no_tokenizer(tmp_path, tokens, stops):
    assert write_vocabulary(tmp_path, "unheard-of", tokens, eos_token_id=0)["config"]["eos_token_id"] == stops
