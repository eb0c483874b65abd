"""Opening, listing and closing."""

import errno
import json
import os
import pickle
import subprocess
import sys
import warnings
from collections.abc import Mapping

import numpy as np
import pytest

import qfs
from models import all_builders
from models.adapters import TOLERANCE, noise, product, write_peft
from support.checks import assert_values
from support.containers import write_json, write_model, write_safetensors
from support.gguf_file import Stored, write_gguf
from support.hub import as_cache_entry
from support.in_process import assert_same_as_mount, keywords, open_files
from support.labels import labels_for_mounts
from support.mounting import mounted, run_qfs

ONE = {"w": np.ones(3, np.float32)}
quietly = pytest.mark.filterwarnings("ignore::qfs.ModelWarning")


@quietly
@pytest.mark.parametrize("label", labels_for_mounts())
def test_every_encoding_is_as_in_the_mount(label, tmp_path, rng):
    built = all_builders()[label](tmp_path, 301, 1280, rng)
    options = (*built.options, "cache_size=512K")
    with mounted(built.source, *options) as mount, qfs.open(built.source, **keywords(options)) as model:
        assert_same_as_mount(model, mount)


def test_a_gguf_checkpoint_is_as_in_the_mount(model, demo):
    with mounted(demo) as mount:
        assert_same_as_mount(model, mount)
        assert model.checkpoint.config == json.loads((mount / "checkpoint/bf16/config.json").read_text())


def test_a_pipeline_is_as_in_the_mount(tmp_path):
    write_json(tmp_path / "model_index.json", {"_class_name": "P", "unet": ["diffusers", "U"]})
    write_json(tmp_path / "unet/config.json", {"_class_name": "U"})
    write_safetensors(tmp_path / "unet/diffusion_pytorch_model.safetensors", ONE)
    with mounted(tmp_path) as mount, qfs.open(tmp_path) as model:
        assert list(model.checkpoint) == ["unet/w"] and model.checkpoint.config is None
        assert_same_as_mount(model, mount)


def test_a_model_is_a_read_only_mapping(model):
    assert isinstance(model, Mapping) and isinstance(model.checkpoint, Mapping)
    assert "token_embd.weight" in model and "nothing" not in model and 5 not in model and model.get("nothing") is None
    assert len(model) == len(model.checkpoint) == 38
    with pytest.raises(KeyError) as raised:
        model.checkpoint["token_embd.weight"]
    assert isinstance(raised.value, qfs.NotFoundError)
    with pytest.raises(TypeError):
        model["w"] = None


@quietly
def test_names_are_the_manifests(tmp_path):
    names = [b"a\0b", b"a", b"\xff", "é/\x1b[2J".encode(), b""]
    path = write_gguf(tmp_path / "m.gguf", [(name, np.full(1, i, np.float32)) for i, name in enumerate(names)])
    with mounted(path) as mount, qfs.open(path) as model:
        assert len(model) == len(names) and "\x1b" not in repr(list(model.values()))
        assert_same_as_mount(model, mount)


@pytest.mark.parametrize("spell", [str, os.fsencode, lambda path: path])
def test_a_path_may_have_any_bytes(spell, tmp_path):
    odd = tmp_path / os.fsdecode(b'"a", b\\,=\\"\xff')
    write_model(odd / "base", {"extra": np.zeros(1, np.float32)} | ONE, {"model_type": "t"})
    with qfs.open(spell(write_model(odd / "model", ONE)), base=spell(odd / "base"), variant=None) as model:
        assert list(model) == ["extra", "w"]


def test_a_name_in_the_hugging_face_cache(tmp_path, monkeypatch):
    as_cache_entry(write_model(tmp_path / "model", ONE, {"model_type": "t"}), tmp_path / "hub", "org/name")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    with qfs.open("org/name") as model:
        assert model["w"].numpy().tolist() == [1, 1, 1] and model.checkpoint.config["model_type"] == "t"


@quietly
def test_each_model_has_its_own_variant(tmp_path):
    for value, name in enumerate("ab"):
        write_gguf(tmp_path / f"{name}.gguf", {"w": np.full(1, value, np.float32)})
    with qfs.open(tmp_path, variant="a") as a, qfs.open(tmp_path, variant="b") as b:
        assert (a["w"][0], b["w"][0]) == (0, 1)
    with pytest.raises(qfs.MisuseError, match="a, b"):
        qfs.open(tmp_path)
    with pytest.raises(qfs.NotFoundError):
        qfs.open(tmp_path, variant="c")


def test_the_options_are_the_commands():
    lines = run_qfs("--help").stdout.split("options, as")[1].splitlines()
    names = {line.split()[0].split("=")[0] for line in lines if line.startswith("  ")}
    assert set(qfs.Options.__annotations__) == names - {"push,", "direct"} | {"storage_options"}


@pytest.mark.parametrize(
    "options",
    [{"push": True}, {"threads": 0}, {"threads": True}, {"cache_size": "lots"}, {"cache_size": -1}, {"verify": "no"},
     {"simd": "sse,verify"}, {"variant": "a\0b"}, {"base": ""}],
    ids=str,
)  # fmt: skip
def test_a_wrong_option(options, tmp_path):
    with pytest.raises(qfs.MisuseError):
        qfs.open(write_model(tmp_path, ONE), **options)


def test_each_kind_of_error_has_its_exception(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent") as raised:
        qfs.open(tmp_path / "absent")
    assert isinstance(raised.value, qfs.NotFoundError)

    path = write_safetensors(tmp_path / "cut/model.safetensors", ONE)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(qfs.DamagedError, match="model.safetensors"):
        qfs.open(path)
    with pytest.raises(qfs.UnsupportedError, match="novel"):
        qfs.open(write_model(tmp_path / "novel", ONE, {"quantization_config": {"quant_method": "novel"}}))
    with pytest.raises(qfs.LimitError):
        qfs.open(write_model(tmp_path / "deep", {"w": np.ones((1,) * 9, np.float32)}))


def test_a_source_that_changes_fails_its_reads(tmp_path):
    with qfs.open(write_model(tmp_path, ONE)) as model:
        os.truncate(tmp_path / "model.safetensors", 8)
        with pytest.raises(qfs.StorageError, match="model.safetensors") as raised:
            model["w"].numpy()
    assert isinstance(raised.value, OSError) and raised.value.errno == errno.ESTALE


def test_an_undecodable_tensor_costs_only_itself_and_warns_at_the_callers_line(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", {"odd": Stored(200, (32,), bytes(32))} | ONE)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = qfs.open(path)
    assert [(each.message.code, each.filename) for each in caught] == [("undecodable_tensor", __file__)]
    assert model["w"].numpy().sum() == 3
    with pytest.raises(qfs.UnsupportedError, match="odd"):
        model["odd"].numpy()
    with pytest.raises(qfs.UnsupportedError, match="checkpoint"):
        model.checkpoint  # noqa: B018


def test_everything_of_a_closed_model_raises(model):
    tensor, checkpoint = model["output_norm.weight"], model.checkpoint
    values, files = tensor.numpy(), checkpoint.files
    before = values.copy()
    model.close()
    model.close()
    uses = [
        tensor.numpy, lambda: tensor[0], lambda: tensor[:0], lambda: np.asarray(tensor), lambda: model[tensor.name],
        lambda: list(model), lambda: model.manifest, lambda: model.checkpoint, lambda: checkpoint.config,
        lambda: len(checkpoint), lambda: files["config.json"], model.__enter__,
    ]  # fmt: skip
    for use in uses:
        with pytest.raises(qfs.MisuseError, match="closed"):
            use()
    assert model.closed and "closed" in repr(model) and np.array_equal(values, before)


def test_a_tensor_keeps_its_model_open_and_no_longer(tmp_path):
    before = open_files()
    tensor = qfs.open(write_model(tmp_path, ONE))["w"]
    assert tensor.numpy().sum() == 3 and open_files() - before
    del tensor
    assert open_files() <= before


def test_the_package_imports_only_numpy_and_prints_nothing(tmp_path):
    script = (
        "import numpy, sys; before = set(sys.modules); import qfs; qfs.open(sys.argv[1])['w'][:2]; "
        "print({name.split('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names - {'numpy'})"
    )
    result = subprocess.run([sys.executable, "-c", script, write_model(tmp_path, ONE)], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("{'qfs'}\n", "")
    assert qfs.__version__ in run_qfs("--version").stdout


def test_the_package_runs_the_command(big):
    command = [sys.executable, "-m", "qfs"]
    assert subprocess.check_output([*command, "ls", big.source], text=True) == run_qfs("ls", big.source).stdout
    assert subprocess.run([*command, "nonsense"], capture_output=True).returncode == 2


def test_a_pickled_tensor_keeps_its_adapter(tmp_path, rng, monkeypatch):
    weight, a, b = noise(rng, 7, 19), noise(rng, 4, 19), noise(rng, 7, 4)
    write_model(tmp_path / "model", {"q.weight": weight}, {"model_type": "llama"})
    write_peft(tmp_path / "adapter", {"q.lora_A.weight": a, "q.lora_B.weight": b})
    monkeypatch.chdir(tmp_path)
    with qfs.open("model", adapter="adapter/adapter_model.safetensors") as model:
        pickled = pickle.dumps(model["q.weight"])
    monkeypatch.chdir("/")
    assert_values(pickle.loads(pickled).numpy(), weight + 2 * product(b, a), TOLERANCE)


def test_what_a_notebook_shows(model, tmp_path):
    assert f"{len(model)} tensors" in repr(model) and "q4_0" in repr(model)
    tensor = model["blk.0.attn_q.weight"]
    assert tensor.encoding in model._repr_html_() and "<td" in tensor._repr_html_() and "blocks" in repr(tensor.stored)
    with qfs.open(write_model(tmp_path, {"<img>": np.ones(2, np.float32)})) as hostile:
        pages = hostile._repr_html_(), hostile["<img>"]._repr_html_()
    assert all("&lt;img&gt;" in page and "<img>" not in page for page in pages)
    with pytest.raises(KeyError):
        tensor.stored["scales"]
