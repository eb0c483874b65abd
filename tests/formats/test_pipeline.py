"""Diffusers pipelines."""

import json
import shutil

import numpy as np
import pytest

from models import all_builders
from support.checks import assert_identical
from support.containers import read_checkpoint, write_json, write_model, write_safetensors
from support.hub import as_cache_entry
from support.library import assert_refused, opened
from support.mounting import mounted

CONV = np.ones((2, 2), np.float32)


@pytest.fixture
def pipeline(tmp_path):
    folder = tmp_path / "pipeline"
    index = {"_class_name": "P", "safety_checker": [None, None], "force_zeros": True}
    write_json(
        folder / "model_index.json", index | dict.fromkeys(("unet", "vae", "scheduler", "tokenizer"), ["a", "B"])
    )
    for offset, name in enumerate(("unet", "vae")):
        write_safetensors(folder / name / "diffusion_pytorch_model.safetensors", {"conv.weight": CONV + offset})
        write_json(folder / name / "config.json", {"_class_name": name})
    write_json(folder / "scheduler/scheduler_config.json", {"steps": 3})
    write_json(folder / "tokenizer/vocab.json", {"a": 0})
    return folder


def test_components_are_subfolders(pipeline, tmp_path):
    with mounted(as_cache_entry(pipeline, tmp_path, "org/pipeline")) as mount:
        assert list(mount.manifest["tensors"]) == ["unet/conv.weight", "vae/conv.weight"]
        assert (mount / "fp32/vae/conv.weight").read_bytes() == (CONV + 1).tobytes()
        checkpoint = mount / "checkpoint/fp32"
        for name in ("model_index.json", "scheduler/scheduler_config.json", "tokenizer/vocab.json"):
            assert (checkpoint / name).read_bytes() == (pipeline / name).read_bytes()
        assert (checkpoint / "unet/diffusion_pytorch_model.safetensors").exists()
        assert_identical(read_checkpoint(checkpoint / "vae")["conv.weight"], CONV + 1)


def test_each_component_has_its_own_quantization(pipeline, rng):
    built = {}
    for component, label in (("unet", "bnb-nf4"), ("vae", "fp8-block")):
        shutil.rmtree(pipeline / component)
        (pipeline / component).mkdir()
        built[component] = all_builders()[label](pipeline / component, 8, 256, rng)
    with opened(pipeline) as shown:
        assert [component["format"] for component in shown.manifest["components"]] == ["bitsandbytes", "fp8"]
        for component, model in built.items():
            assert_identical(shown.tensor(f"{component}/{model.name}"), model.expected())
            assert_identical(read_checkpoint(shown.checkpoint() / component)[model.name], model.expected())
            assert "quantization_config" not in json.loads((shown.checkpoint() / component / "config.json").read_text())


def test_an_unknown_quantization_in_one_component(pipeline):
    write_json(pipeline / "vae/config.json", {"quantization_config": {"quant_method": "eetq"}})
    assert_refused(pipeline, "vae", "eetq")


@pytest.mark.parametrize("damage", ["pickle", "no weights", "no folder"])
def test_an_unreadable_component_is_left_out_with_a_warning(pipeline, damage):
    weights = pipeline / "vae/diffusion_pytorch_model.safetensors"
    weights.unlink()
    if damage == "pickle":
        weights.with_suffix(".bin").write_bytes(b"PK")
    if damage == "no folder":
        shutil.rmtree(weights.parent)
    with opened(pipeline) as model:
        assert list(model.manifest["tensors"]) == ["unet/conv.weight"]
        assert model.warning_codes == ["component_left_out"]
        assert "vae" in model.manifest["checkpoint"]["error"]


def test_a_base_pipeline_fills_each_component(pipeline, tmp_path):
    base = shutil.copytree(pipeline, tmp_path / "base")
    write_model(base / "vae", {"conv.weight": CONV * 9, "conv.bias": CONV[0]})
    with opened(pipeline, f"base={base}") as model:
        assert model.manifest["tensors"]["vae/conv.bias"]["from"] == "base"
        assert_identical(model.tensor("vae/conv.weight"), CONV + 1)


def test_a_pipeline_cannot_contain_itself_forever(pipeline):
    write_json(pipeline / "model_index.json", {"loop": ["a", "B"]})
    write_safetensors(pipeline / "x.safetensors", {"w": CONV})
    (pipeline / "loop").symlink_to(".")
    assert_refused(pipeline, "limit")
