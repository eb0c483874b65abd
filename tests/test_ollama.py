"""Models in an Ollama store, by name and as its variants."""

import hashlib
import json
import os

import numpy as np
import pytest

from support.checks import assert_tensors
from support.containers import write_json
from support.gguf_file import write_gguf
from support.mounting import assert_refused, mounted, run_qfs
from support.tiny_gguf import write_llama

LIBRARY = "registry.ollama.ai/library"


def pull(store, name, **layers):
    """Gives each layer's blob."""
    listed, blobs = [], {}
    (store / "blobs").mkdir(parents=True, exist_ok=True)
    for kind, path in layers.items():
        data = path.read_bytes()
        digest = hashlib.sha256(data).hexdigest()
        blobs[kind] = store / f"blobs/sha256-{digest}"
        blobs[kind].write_bytes(data)
        listed.append(
            {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}", "size": len(data)}
        )
    write_json(store / "manifests" / name, {"schemaVersion": 2, "layers": listed})
    return blobs


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "store"))
    for number, name in enumerate([f"{LIBRARY}/tiny/latest", f"{LIBRARY}/tiny/1b-q8_0", "hf.co/some/One-GGUF/Q4_K_M"]):
        pull(tmp_path / "store", name, model=write_gguf(tmp_path / "m.gguf", {"w": np.float32([number])}))
    return tmp_path / "store"


@pytest.mark.parametrize("spelling", ['"{}"', "'{}'", " {} ", ' "{}"\r'])
def test_quotes_and_spaces_around_the_variable_are_trimmed(spelling, store, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", spelling.format(store))
    assert run_qfs("ls", "ollama:tiny").stdout.startswith("w ")


@pytest.mark.parametrize(
    ("name", "number"),
    [("tiny", 0), ("library/Tiny:latest", 0), ("tiny:1b-q8_0", 1), ("hf.co/some/One-GGUF:Q4_K_M", 2)],
)
def test_by_name(name, number, store):
    with mounted(f"ollama:{name}", "verify") as mount:
        assert_tensors(mount, {"w": np.float32([number])})
        assert (mount.manifest["format"], mount.warning_codes) == ("gguf", [])


def test_a_single_file_has_the_models_name_and_not_its_blobs(store):
    with mounted("ollama:tiny") as mount:
        assert os.listdir(mount / "single/bf16") == ["tiny-latest.safetensors"]
    with mounted(store) as mount:
        names = {path.name for path in mount.root.glob("variants/*/single/bf16/*")}
    assert names == {"tiny-latest.safetensors", "tiny-1b-q8_0.safetensors", "One-GGUF-Q4_K_M.safetensors"}


def test_in_the_usual_place_and_as_either_side_of_a_diff(store, tmp_path):
    (tmp_path / ".ollama").mkdir()
    store.rename(tmp_path / ".ollama/models")
    assert "set OLLAMA_MODELS" in run_qfs("ls", "ollama:tiny", status=1).stderr
    environment = os.environ | {"HOME": str(tmp_path), "OLLAMA_MODELS": ""}
    assert "1 different" in run_qfs("diff", "ollama:tiny", "ollama:tiny:1b-q8_0", status=1, env=environment).stdout


def test_the_folder_has_variants(store):
    write_json(store / "manifests" / LIBRARY / "big/cloud", {"layers": None})
    with mounted(store) as mount:
        errors = {variant["name"]: variant.get("error") for variant in mount.manifest["variants"]}
        assert "no GGUF model layer" in errors.pop("big:cloud")
        assert errors == dict.fromkeys(["hf.co/some/One-GGUF:Q4_K_M", "tiny:1b-q8_0", "tiny:latest"])
        assert_tensors(mount.variant("hf.co%2Fsome%2FOne-GGUF:Q4_K_M"), {"w": np.float32([2])})
    assert json.loads(run_qfs("info", store, "-o", "variant=q8_0", "--json").stdout)["variant"] == "tiny:1b-q8_0"


def test_refusals(store, tmp_path):
    assert_refused("ollama:tiny:1b-q8", "has no model tiny:1b-q8", "nearest are tiny:1b-q8_0")
    blob = pull(store, f"{LIBRARY}/a/latest", model=write_gguf(tmp_path / "m.gguf", {"w": np.float32([9])}))["model"]
    blob.write_bytes(blob.read_bytes()[:-1] + b"!")
    assert_refused("ollama:a", "SHA-256", options=["verify"])
    os.truncate(blob, 30)
    assert_refused("ollama:a", "30 bytes", "pull")
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:../../../m.gguf"}
    write_json(store / "manifests" / LIBRARY / "a/latest", {"layers": [layer]})
    assert_refused("ollama:a", "digest")


def test_its_adapter_is_merged_and_a_projector_that_does_not_fit_is_warned_of(store, tmp_path, rng):
    name, weights = "blk.0.ffn_up.weight", write_llama(tmp_path / "base")
    a, b = rng.random((2, 256), "f4"), rng.random((6, 2), "f4")
    keys = {
        "general.architecture": "llama",
        "general.type": "adapter",
        "adapter.type": "lora",
        "adapter.lora.alpha": 4.0,
    }
    adapter = write_gguf(tmp_path / "lora.gguf", {f"{name}.lora_a": a, f"{name}.lora_b": b}, keys)
    vision = write_gguf(tmp_path / "vision.gguf", {"v.w": a}, {"general.architecture": "clip"})
    pull(store, f"{LIBRARY}/tuned/latest", model=tmp_path / "base/m.gguf", adapter=adapter, projector=vision)
    for source, variant in ("ollama:tuned", "."), (store, "variants/tuned:latest"):
        with mounted(source) as mount:
            merged = np.load(mount / variant / f"npy/fp32/{name}.npy")
            assert np.allclose(merged, weights[name] + 2 * b @ a, rtol=1e-6)
            manifest = json.loads((mount / variant / "manifest.json").read_text())
            assert [warning["code"] for warning in manifest["warnings"]] == ["projector_left_out"]
            assert "path" in manifest["checkpoint"]
    with mounted("ollama:tuned", f"adapter={adapter}@0.5") as mount:
        assert np.allclose(mount.tensor(name), weights[name] + 3 * b @ a, rtol=1e-6, atol=1e-6)
        assert [each["strength"] for each in mount.manifest["adapters"]] == [1, 0.5]
