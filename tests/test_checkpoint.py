"""checkpoint/: shards, config, side files and base=."""

import json
import os
import subprocess

import numpy as np
import pytest

from models import all_builders
from models.hf import gptq
from support.checks import assert_identical, assert_tensors
from support.containers import read_checkpoint, read_header, write_header_and_data, write_json, write_model
from support.mounting import assert_refused, mounted

TENSORS = {
    "a.flag": np.array([True, False, True]),
    "b.weight": np.arange(15, dtype=np.float16).reshape(3, 5),
    "c.ids": np.arange(3),
    "d.empty": np.empty(0, np.float32),
}
TORCH_DTYPES = {"fp16": "float16", "fp32": "float32", "bf16": "bfloat16"}


def config_of(mount, view="bf16"):
    return json.loads((mount / "checkpoint" / view / "config.json").read_text())


@pytest.mark.parametrize("view", TORCH_DTYPES)
def test_a_shard_holds_the_raw_views_aligned(tmp_path, view):
    with mounted(write_model(tmp_path, TENSORS, {"torch_dtype": "float16"})) as mount:
        folder = mount / "checkpoint" / view
        shard = read_checkpoint(folder)
        for name, want in TENSORS.items():
            assert_identical(shard[name], mount.tensor(name, view) if want.dtype.kind == "f" else want)
        header, start = read_header(folder / "model.safetensors")
        assert header.pop("__metadata__") == {"format": "pt"}
        assert all((start + entry["data_offsets"][0]) % shard[name].itemsize == 0 for name, entry in header.items())
        index = json.loads((folder / "model.safetensors.index.json").read_text())
        assert index["weight_map"] == dict.fromkeys(TENSORS, "model.safetensors")
        assert index["metadata"]["total_size"] == (folder / "model.safetensors").stat().st_size - start
        assert config_of(mount, view) == {"torch_dtype": TORCH_DTYPES[view]}


def test_a_large_model_is_sharded_without_decoding(tmp_path):
    size = 600_000_000
    header = {
        f"w{i}": {"dtype": "F8_E4M3", "shape": [size], "data_offsets": [i * size, (i + 1) * size]} for i in range(11)
    }
    path = write_header_and_data(tmp_path / "model.safetensors", header, [])
    with open(path, "r+b") as file:
        file.seek(11 * size - 1, os.SEEK_END)
        file.write(b"\x38")
    with mounted(tmp_path) as mount:
        shards = sorted((mount / "checkpoint/fp32").glob("*.safetensors"))
        assert [shard.name for shard in shards] == [f"model-0000{i}-of-00006.safetensors" for i in range(1, 7)]
        assert all(shard.stat().st_size < 5.001e9 for shard in shards)
        assert mount.stats["decoded_bytes"] == 0
        index = json.loads((mount / "checkpoint/fp32/model.safetensors.index.json").read_text())
        assert index["weight_map"] == {
            name: shard.name for shard in shards for name in read_header(shard)[0] if name in header
        }
        assert np.memmap(shards[-1], np.float32, "r")[-2:].tolist() == [0, 1]


def test_pythons_json_survives(tmp_path):
    config = {
        "limits": [float("inf"), float("-inf"), float("nan"), 10**30 + 1, -(10**30), 2**63, 2**63 - 1],
        "reals": [1e-05, 0.1, 1e30, 10000.0, -0.0, 5e-324, 0.30000000000000004, 1 / 3],
        "text": ["NaN", "é\0\U0001f600\ud800\ufdd0#1\x7f", "\\u0000", None, {}, []],
        "\0key": True,
        "dtype": "bfloat16",
    }
    with mounted(write_model(tmp_path, TENSORS, config)) as mount:
        assert json.dumps(config_of(mount)) == json.dumps(config)


def test_quantization_settings_go_and_dtypes_follow_wherever_they_are(tmp_path, rng):
    all_builders()["fp8-block"](tmp_path, 8, 256, rng)
    settings = json.loads((tmp_path / "config.json").read_text())["quantization_config"]
    inner = {"dtype": "float16", "quantization_config": settings, "ssm": {"dtype": "float32"}}
    write_json(tmp_path / "config.json", {"text_config": inner, "quantization_config": settings, "n": 1})
    with mounted(tmp_path) as mount:
        inner = {"dtype": "bfloat16", "ssm": {"dtype": "float32"}}
        assert config_of(mount) == {"text_config": inner, "n": 1, "dtype": "bfloat16", "torch_dtype": "bfloat16"}


def test_side_files_pass_through_and_quantizer_files_do_not(tmp_path, rng):
    passed = [
        "tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.json", "merges.txt", "added_tokens.json",
        "special_tokens_map.json", "generation_config.json", "preprocessor_config.json", "chat_template.jinja",
        "additional_chat_templates/tools.jinja", "modeling_x.py", "modules.json", "1_Pooling/config.json",
    ]  # fmt: skip
    model = write_model(tmp_path, TENSORS, {})
    for name in [*passed, "recipe.yaml", "quant_log.csv", "pytorch_model.bin.index.json"]:
        (model / name).parent.mkdir(exist_ok=True)
        (model / name).write_bytes(b"\xef\xbb\xbf\r\n" + rng.bytes(70_000))
    with mounted(model) as mount:
        folder = mount / "checkpoint/fp16"
        files = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
        assert files == {*passed, "config.json", "model.safetensors", "model.safetensors.index.json"}
        assert all((folder / name).read_bytes() == (model / name).read_bytes() for name in passed)


@pytest.fixture
def base(tmp_path):
    tensors = {"b.weight": np.ones((3, 5), np.float32), "e.weight": np.ones(2, np.float32)}
    folder = write_model(tmp_path / "base, the", tensors, {"model_type": "base"})
    for name in ("tokenizer.json", "tokenizer_config.json", "generation_config.json"):
        (folder / name).write_text("base")
    return folder


def base_option(base):
    return "base=" + str(base).replace(",", "\\,")


def test_a_base_supplies_only_what_is_missing(tmp_path, base):
    model = write_model(tmp_path / "model", TENSORS)
    (model / "generation_config.json").write_text("own")
    with mounted(model, base_option(base)) as mount:
        assert_tensors(mount, TENSORS | {"e.weight": np.ones(2, np.float32)})
        assert [name for name, entry in mount.manifest["tensors"].items() if "from" in entry] == ["e.weight"]
        folder = mount / "checkpoint/fp16"
        assert sorted(read_checkpoint(folder)) == [*TENSORS, "e.weight"]
        assert config_of(mount)["model_type"] == "base"
        assert [(folder / name).read_text() for name in ("tokenizer.json", "generation_config.json")] == ["base", "own"]


def test_two_tokenizers_are_not_mixed(tmp_path, base):
    model = write_model(tmp_path / "model", TENSORS)
    (model / "tokenizer.model").write_text("own")
    with mounted(model, base_option(base)) as mount:
        assert [path.name for path in (mount / "checkpoint/fp16").glob("tokenizer*")] == ["tokenizer.model"]


def test_a_base_needs_no_weights(tmp_path, base):
    (base / "model.safetensors").unlink()
    with mounted(write_model(tmp_path / "model", TENSORS), base_option(base)) as mount:
        assert config_of(mount)["model_type"] == "base"


def test_a_wrong_base(tmp_path, base):
    model = write_model(tmp_path / "model", {"b.weight": np.ones((5, 3), np.float32)})
    assert_refused(model, "b.weight", "[5, 3]", "[3, 5]", options=[base_option(base)])
    assert_refused(model, "base", "No such file", options=["base=/nowhere"])
    with mounted(write_model(model, {"z": np.ones(1, np.float32)}), base_option(base)) as mount:
        assert mount.warning_codes == ["unrelated_base"]


@pytest.mark.parametrize("own, theirs", [("experts.0.up.weight", "experts.up"), ("experts.up", "experts.0.up.weight")])
def test_experts_come_from_one_side_for_each_layer(tmp_path, own, theirs):
    one = np.ones(1, np.float32)
    model = write_model(tmp_path / "model", {f"layer.0.{own}": one, "norm": one})
    base = write_model(tmp_path / "base", {f"layer.0.{theirs}": one, f"layer.1.{theirs}": one, "norm": one})
    with mounted(model, base_option(base)) as mount:
        assert set(read_checkpoint(mount / "checkpoint/fp32")) == {f"layer.0.{own}", f"layer.1.{theirs}", "norm"}


def test_the_warnings_of_a_base_come_with_its_tensors(tmp_path, base):
    subprocess.run(["zstd", "-q", "--rm", base / "model.safetensors"], check=True)
    with mounted(write_model(tmp_path / "model", TENSORS), base_option(base)) as mount:
        assert mount.warning_codes == ["zstd_not_seekable"]


@pytest.mark.parametrize("key", ["quantization", "quant_config", "compression_config"])
def test_a_models_own_settings_keep_such_names(key, tmp_path, rng):
    codec = {key: {"codebooks": 8, "bits": 10}}
    with mounted(
        gptq(8, 128, rng).write(tmp_path, audio_config=codec, stages=[codec], quantization={"levels": 8})
    ) as mount:
        config = config_of(mount)
    assert (config["audio_config"], config["stages"], config["quantization"]) == (codec, [codec], {"levels": 8})
