"""Lists of adapters and their strengths in Python: as arguments, as URLs, and in another process."""

import os
import pickle
import subprocess
import sys

import fsspec
import numpy as np
import pytest

import qfs
from models.adapters import write_peft
from qfs._options import from_text
from support.containers import write_model
from support.mounting import run_qfs
from support.servers import serving

ONES = np.ones((2, 2), np.float32)


@pytest.fixture
def source(tmp_path, monkeypatch):
    """Its weights are 0. The adapters a, b and b@2 beside it add 2, 20 and 200."""
    monkeypatch.chdir(tmp_path)
    for name, value in ("a", 1), ("b", 10), ("b@2", 100):
        write_peft(tmp_path / name, {"w.lora_A.weight": ONES, "w.lora_B.weight": ONES * value}, r=2, lora_alpha=2)
    return write_model(tmp_path / "m", {"w.weight": 0 * ONES})


def value_of(model):
    return model["w.weight"][0, 0]


@pytest.mark.parametrize(
    ("adapter", "value"),
    [
        (["a", ("b", 0.5)], 12),
        (("a", "b"), 22),
        (("b", np.float32(-0.5)), -10),
        (["a@3", b"b@2", ["b@2", 0.5]], 306),
        ([("b", 2)], 40),
        ([], 0),
    ],
)
def test_each_spelling_survives_pickling(source, adapter, value, monkeypatch):
    model = qfs.open(source, adapter=adapter)
    pickled = pickle.dumps(model)
    monkeypatch.chdir("/")
    assert value_of(model) == value_of(pickle.loads(pickled)) == value


@pytest.mark.parametrize("adapter", [[("a", float("nan"))], [("a", "1")], [0.5], [("a", True)], {"a": 1}])
def test_what_is_no_adapter(source, adapter):
    with pytest.raises(qfs.MisuseError, match="option adapter"):
        qfs.open(source, adapter=adapter)


def test_the_options_of_the_score_command(source):
    assert value_of(qfs.open(source, **from_text(["adapter=a@2,adapter=b", "adapter=a@-1"]))) == 22


def test_urls(source, tmp_path):
    memory = fsspec.filesystem("memory")
    memory.put(str(tmp_path), "/lists", recursive=True)
    try:
        for root in "memory://lists", f"file://{tmp_path}":
            adapters = [f"{root}/a@3", f"{root}/b@2", (f"{root}/b", 2), f"{root}/a/adapter_model.safetensors@-1", "a"]
            model = qfs.open(source, adapter=adapters)
            assert value_of(model) == value_of(pickle.loads(pickle.dumps(model))) == 246
    finally:
        memory.rm("/lists", recursive=True)

    options = f"adapter=file://{tmp_path}/a@3,adapter=file://{tmp_path}/b@2"
    command = [sys.executable, "-m", "qfs", "cat", source, "w.weight", "-o", options]
    environment = os.environ | {"PYTHONPATH": os.path.dirname(qfs.__path__[0])}
    assert subprocess.check_output(command, env=environment) == (206 * ONES).tobytes()


def test_a_strength_follows_a_folder_or_a_query_on_a_server(source, tmp_path):
    with serving(tmp_path) as server:
        adapters = [f"{server.url}/a@3", f"{server.url}/b/adapter_model.safetensors?v=1@0.5"]
        assert value_of(qfs.open(source, adapter=adapters)) == 16


def test_strengths_and_order_are_part_of_a_models_identity(source):
    choices = ["a"], ["a@0.5"], ["a", "b"], ["b", "a"], ["a@0.5", "b"], ["a", "b@0.5"]
    prints = {qfs.open(source, adapter=choice)._opened.reference.fingerprint for choice in choices}
    assert len(prints) == len(choices)
    assert "peft at strength 0.5" in run_qfs("info", source, "-o", "adapter=a,adapter=b@0.5").stdout


@pytest.mark.parametrize("text", ['adapter="a,b",verify', r"adapter=a\,b,verify", 'verify,adapter="a,b"'])
def test_a_command_takes_a_comma_in_either_way(text):
    assert from_text([text]) == {"adapter": "a,b", "verify": True}
