"""Tiny models go through llama.cpp's own converter. Their checkpoints must be the originals again."""

import copy
import json
import shutil
import subprocess
import sys

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from peers.gguf_variants import VARIANTS
from peers.sweep.published_for_llama_cpp import CHANGES, prepare_for_llama_cpp
from support.containers import write_json
from support.llama_cpp import convert_without_vocabulary
from support.mounting import BUILD, SHARED, mounted

CASES = sorted(SHARED.glob("*/gguf-checkpoint/*/case.json"))
RUNS = [(label, False) for label in VARIANTS] + [(label, True) for label in VARIANTS if VARIANTS[label].lost]
RUNS.remove(("mistral", False))  # it is a Llama then
IMAGES = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4], "image_seq_length": 4}


def relay_as_published(path):
    """transformers now saves two models otherwise than their makers did, and the converter expects."""
    if "gemma4" in path.parent.name:
        return
    tensors = {}
    for name, tensor in load_file(path).items():
        is_transposed = "qwen3_vl_moe" in path.parent.name and ".experts." in name
        tensors[name.replace("vision_tower.", "vision_tower.vision_model.")] = (
            (tensor.mT if is_transposed else tensor).contiguous().clone()
        )
    save_file(tensors, path, {"format": "pt"})


def save_original(folder, variant, is_lossy):
    model_class = getattr(transformers, variant.class_name)
    torch.manual_seed(0)
    model = model_class(
        model_class.config_class(**copy.deepcopy(variant.settings | (variant.lost if is_lossy else {})))
    )
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor += torch.randn_like(tensor) * (0.3 if "norm" in name else 0.05)
        if name.endswith(("put_min", "put_max")):  # Gemma 4's limits start infinite
            tensor.copy_((0.5 + torch.rand(())) * tensor.sign())
    model.save_pretrained(folder)
    write_json(folder / "config.json", json.loads((folder / "config.json").read_text()) | (variant.published or {}))
    jobs = [[folder, "--outtype", "f32", "--outfile", folder / "gguf/model.gguf", *variant.flags]]
    write_json(folder / "tokenizer.json", {"model": {"type": "WordPiece", "vocab": [""] * 300}, "added_tokens": []})
    if "vision_config" in variant.settings:
        relay_as_published(folder / "model.safetensors")
        write_json(folder / "preprocessor_config.json", IMAGES)
        jobs.append([folder, "--outtype", "f32", "--outfile", folder / "gguf/mmproj.gguf", "--mmproj"])
    if model.config.model_type in CHANGES:
        jobs[0][0] = shutil.copytree(folder, folder / "published")
        prepare_for_llama_cpp(folder / "published")
    (folder / "gguf").mkdir()
    return jobs


@pytest.fixture(scope="module")
def converted(request, llama_cpp, tmp_path_factory):
    """Converts the models of the selected tests at once, since the converter is slow to start."""
    root = tmp_path_factory.mktemp("converted")
    runs = [item.callspec.params for item in request.session.items if "converted" in item.fixturenames]
    jobs = [
        job
        for run in runs
        for job in save_original(root / "{label}-{is_lossy}".format(**run), VARIANTS[run["label"]], run["is_lossy"])
    ]
    convert_without_vocabulary(llama_cpp, jobs, root)
    return root


def load(folder):
    class_name = json.loads((folder / "config.json").read_text())["architectures"][0]
    model, report = getattr(transformers, class_name).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    report["missing_keys"] = [name for name in report["missing_keys"] if not name.startswith("pooler.")]
    assert not any(report.values()), report
    return model


def gemma4_features(model):
    positions = torch.cartesian_prod(torch.arange(6), torch.arange(6))[None]
    found = [model.get_image_features(torch.rand(1, 36, 48), positions).pooler_output[0]]
    if model.audio_tower:
        found.append(model.get_audio_features(torch.randn(1, 80, 128), torch.ones(1, 80).bool()).pooler_output)
    return found


def outputs(model):
    ids = torch.randint(3, 290, (1, 24), generator=torch.Generator().manual_seed(0))
    others = {"decoder_input_ids": ids.flip(1)} if hasattr(model, "decoder") else {}
    output = model(input_ids=ids, use_cache=False, **others)
    found = [output.logits if "logits" in output else output.last_hidden_state]
    if hasattr(model.config, "vision_config"):
        torch.manual_seed(0)
        if model.config.model_type == "gemma4":
            return found + gemma4_features(model.model)
        is_gemma = model.config.model_type == "gemma3"
        image = [torch.randn(1, 3, 32, 32)] if is_gemma else [torch.randn(24, 96), torch.tensor([[1, 4, 6]])]
        found.append(model.model.get_image_features(*image).pooler_output[0])
    return found


@pytest.mark.parametrize(("label", "is_lossy"), RUNS)
@torch.no_grad()
def test_checkpoint_computes_what_the_original_does(converted, label, is_lossy):
    folder = converted / f"{label}-{is_lossy}"
    assert [path.read_text() for path in folder.rglob("error.txt")] == []
    options = [f"mmproj={path}" for path in folder.glob("gguf/mmproj*")] + [f"base={folder}"] * is_lossy
    original = load(folder)
    with mounted(folder / "gguf/model.gguf", *options) as mount:
        assert "error" not in mount.manifest["checkpoint"], mount.manifest["checkpoint"]
        model = load(mount / "checkpoint/fp32")
        assert type(model) is type(original)
        for got, want in zip(outputs(model), outputs(original), strict=True):
            # Gemma 3's projection is stored in f16.
            assert (got - want).abs().max() <= (1e-3 if label == "gemma3" else 1e-4) * want.abs().max()


def assert_has(found, expected, path):
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_has({str(name): each for name, each in found.items()}[key], value, f"{path}.{key}")
    else:
        assert found == (pytest.approx(expected, rel=1e-6) if isinstance(expected, float) else expected), path


@pytest.mark.parametrize("case", CASES, ids=lambda path: path.parent.name)
def test_conformance_case_has_its_config(case):
    described = json.loads(case.read_text())
    options = [option.format(case=case.parent) for option in described["options"]]
    with mounted(case.parent / described["source"], *options) as mount:
        config = transformers.AutoConfig.from_pretrained(mount / "checkpoint/fp32")
    assert_has(config.to_dict(), described["config"], "config")


@pytest.mark.skipif(not CASES, reason="needs the conformance cases")
def test_conformance_cases_give_their_logits():
    result = subprocess.run(
        [sys.executable, SHARED / "tools/logits.py", BUILD / "qfs", *(case.parent for case in CASES)],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
