"""What a user reaches for in a notebook, and what a score says where there is no torch."""

import importlib.util
import pickle

import pytest

import qfs
from qfs._options import as_list, from_text
from support.mounting import run_qfs
from support.remote_cases import run_module


def test_ipython_completes_names(model):
    for mapping in model, model.checkpoint, model.checkpoint.files:
        assert mapping._ipython_key_completions_() == list(mapping) != []
    model.close()
    assert model._ipython_key_completions_() == []


def test_a_mistyped_name_gets_the_nearest(model):
    mistakes = [
        (model, "blk.0.attn_q.wieght", "blk.0.attn_q.weight"),
        (model.checkpoint, "model.norm", "model.norm.weight"),
        (model.checkpoint.files, "config.jsn", "config.json"),
        (model["blk.0.attn_q.weight"].stored, "block", "blocks"),
    ]
    for mapping, typed, meant in mistakes:
        with pytest.raises(KeyError) as raised:
            mapping[typed]
        assert str(raised.value).startswith(f"'{typed}'; the nearest are '{meant}'")
        assert raised.value.args == pickle.loads(pickle.dumps(raised.value)).args == (typed,)


def test_the_plain_command_says_how_to_get_a_score():
    for words in ["score", "a", "b", "--text", "t"], ["-o", "threads=1", "score", "a", "b"]:
        assert "pip install '.[transformers]'" in run_qfs(*words, status=1).stderr


def test_a_score_without_torch_says_so(demo, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(qfs.UnsupportedError, match=r"needs torch; install"):
        qfs.score(demo, demo, text="a")


def test_the_commands_mistakes_are_named(demo, tmp_path):
    (tmp_path / "latin").write_bytes(b"caf\xe9")
    assert "--text" in run_module("score", demo, demo, status=2).stderr
    assert "not text in UTF-8" in run_module("score", demo, demo, "--text", tmp_path / "latin", status=1).stderr
    assert "unknown option 'push'" in run_module("score", demo, demo, "--text", demo, "-o", "push", status=1).stderr


def test_the_commands_options_come_back_as_they_were_spelled():
    options = {"base": "a,b\\c", "verify": True, "layout": ["x=1", "y=2"]}
    assert from_text([as_list(options).decode()]) == options
    assert from_text(["adapter=a", "adapter=b,verify,verify"]) == {"adapter": ["a", "b"], "verify": True}
