"""single/DTYPE/NAME.safetensors, and the export that has the same bytes."""

import json
import math
import os

import numpy as np
import pytest

from models import all_builders, comfyui
from support.checks import assert_identical
from support.containers import (
    Typed,
    read_header,
    read_safetensors,
    write_header_and_data,
    write_json,
    write_model,
    write_safetensors,
)
from support.gguf_file import Stored, random_tensor, write_gguf, write_split
from support.hub import as_cache_entry
from support.library import opened
from support.messages import assert_says
from support.mounting import mounted, run_qfs

WEIGHTS = {"w": np.float32([1, 2]), "v": np.float32([3])}
MARK = "\ufdd0"  # qfs's own escape character


def export(source, path, dtype="bf16", options=()):
    flags = ["--names", "stored", "--single-file", "--dtype", dtype, *(f"-o{option}" for option in options)]
    return run_qfs("export", source, path, *flags)


def only_file(mount, view="bf16"):
    (path,) = (mount / "single" / view).iterdir()
    return path


def metadata_of(source):
    """As strict as the safetensors library, which takes only valid text."""
    with mounted(source) as mount:
        metadata = read_header(only_file(mount))[0]["__metadata__"]
    assert all(isinstance(value, str) for value in metadata.values())
    json.dumps(metadata, ensure_ascii=False).encode()
    assert metadata.pop("format") == "pt"
    return metadata


def name_of(source, **popen):
    with mounted(source, **popen) as mount:
        path = only_file(mount)
        assert read_safetensors(path)
    assert path.name.endswith(".safetensors")
    return path.name.removesuffix(".safetensors")


@pytest.mark.parametrize(("view", "dtype"), [("fp16", "F16"), ("bf16", "BF16"), ("fp32", "F32")])
def test_it_has_every_tensor_aligned_and_without_holes(view, dtype, tmp_path, rng):
    integers = {"a.spiece_model": np.int8([1, 2, 3]), "z.ids": np.int64([7])}
    floats = {"w": random_tensor("q4_k", (300, 256), rng)[0], "bias": np.float32([0.1] * 3), "none": np.float16([])}
    source = write_gguf(tmp_path / "flux.gguf", integers | floats, {"general.architecture": "flux"})
    export(source, tmp_path / "exported", view)
    with mounted(source) as mount:
        assert "error" in mount.manifest["checkpoint"] and mount.manifest["single"] == {"path": "single"}
        (tmp_path / "link.safetensors").symlink_to(mount / f"single/{view}/flux.safetensors")
        assert np.memmap(tmp_path / "link.safetensors", mode="r").tobytes() == (tmp_path / "exported").read_bytes()
        want = {name: mount.tensor(name, view) for name in floats} | integers

    tensors, (header, start) = read_safetensors(tmp_path / "exported"), read_header(tmp_path / "exported")
    assert tensors.keys() == want.keys() and {header[name]["dtype"] for name in floats} == {dtype}
    end = 0
    for name in sorted(tensors, key=lambda name: header[name]["data_offsets"]):
        assert_identical(tensors[name], want[name])
        assert header[name]["data_offsets"][0] == end and (start + end) % tensors[name].itemsize == 0
        end += tensors[name].nbytes
    assert start + end == (tmp_path / "exported").stat().st_size


def test_it_shares_the_pages_of_the_tensor_files(big):
    with mounted(big.source) as mount:
        mount.tensor(big.name, "fp16")
        decoded = mount.stats["decoded_bytes"]
        assert np.array_equal(read_safetensors(only_file(mount, "fp16"))[big.name].ravel(), big.values)
        assert mount.stats["decoded_bytes"] == decoded


def test_an_adapter_is_merged(tmp_path, rng):
    built = all_builders()["lora-nf4"](tmp_path, 8, 256, rng)
    export(built.source, tmp_path / "exported", "fp32", built.options)
    with mounted(built.source, *built.options) as mount:
        assert only_file(mount, "fp32").read_bytes() == (tmp_path / "exported").read_bytes()
    np.testing.assert_allclose(read_safetensors(tmp_path / "exported")[built.name], built.expected(), 1e-5, 1e-6)


def test_each_variant_has_one(tmp_path):
    for number in range(2):
        write_gguf(tmp_path / f"Q{number}/flux-Q{number}.gguf", {"w": np.float32([number])})
    with mounted(tmp_path) as mount:
        assert not (mount / "single").exists() and "single" not in mount.manifest
        for number in range(2):
            path = mount / f"variants/flux-Q{number}/single/fp32/flux-Q{number}.safetensors"
            assert read_safetensors(path)["w"] == number


def test_each_component_has_one_unless_it_is_undecodable(tmp_path):
    source = tmp_path / "pipeline"
    write_json(source / "model_index.json", dict.fromkeys(["unet", "vae", "broken"], ["a", "B"]))
    write_safetensors(source / "unet/diffusion_pytorch_model.safetensors", WEIGHTS, {"config": "{}"})
    write_gguf(source / "vae/other-name.gguf", {"w": np.float32([5])})
    write_model(source / "broken", {"odd": Typed("F9", np.uint8([1]))})
    with mounted(source) as mount:
        assert sorted(os.listdir(mount / "single/bf16")) == ["unet.safetensors", "vae.safetensors"]
        for name in "unet", "vae":
            export(source / name, tmp_path / name)
            assert (mount / f"single/bf16/{name}.safetensors").read_bytes() == (tmp_path / name).read_bytes()
        listed = {component["name"]: component["single"] for component in mount.manifest["components"]}
    assert listed["unet"] == {"path": "single"}
    assert_says(listed["broken"]["error"], "tensor odd", "F9")


def test_components_of_components_never_share_a_name(tmp_path):
    write_json(tmp_path / "model_index.json", dict.fromkeys(["a", "a-b"], ["a", "B"]))
    write_json(tmp_path / "a/model_index.json", {"b": ["a", "B"]})
    write_safetensors(tmp_path / "a/unused.safetensors", WEIGHTS)
    write_model(tmp_path / "a/b", {"w": np.float32([1])})
    write_model(tmp_path / "a-b", {"w": np.float32([2])})
    with mounted(tmp_path) as mount:
        assert sorted(read_safetensors(path)["w"][0] for path in mount.root.glob("single/fp32/a-b*")) == [1, 2]


@pytest.mark.parametrize(
    ("tensors", "metadata", "words"),
    [
        ({"odd": Stored(200, (32,), bytes(32))}, {}, "tensor odd"),
        ({}, {"quarot.enabled": True}, "rotated"),
    ],
)
def test_a_file_that_would_fail_or_mislead_is_not_offered(tensors, metadata, words, tmp_path):
    with mounted(write_gguf(tmp_path / "m.gguf", WEIGHTS | tensors, metadata)) as mount:
        assert not (mount / "single").exists()
        assert_says(mount.manifest["single"]["error"], words)
        assert_identical(mount.tensor("w"), WEIGHTS["w"])


def test_the_flaw_of_a_base_counts_if_it_gives_tensors(tmp_path):
    base = write_model(tmp_path / "base", WEIGHTS | {"layer.weight": np.ones((2, 2), np.int8)})
    with opened(write_model(tmp_path / "m", WEIGHTS), f"base={base}") as model:
        assert_says(model.manifest["single"]["error"], "layer.weight", "codes")


@pytest.mark.stress
def test_a_header_that_readers_would_refuse(tmp_path):
    source = write_gguf(tmp_path / "m.gguf", {f"{number}" + "\1" * 16000: np.float32([1]) for number in range(1100)})
    with opened(source) as model:
        assert_says(model.manifest["single"]["error"], "1100 tensors", "100000000")
    refused = run_qfs("export", source, tmp_path / "out", "--names", "stored", "--single-file", status=1)
    assert_says(refused.stderr, "1100 tensors", "100000000")


# Names


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("wan2.1-t2v-Q4_0.gguf", "wan2.1-t2v-Q4_0"),
        ("flux.1-dev", "flux.1-dev"),
        ("ltx.fp8.safetensors", "ltx.fp8"),
        ("flux-00001-of-00001.safetensors", "flux"),
        ("top-1-of-3-merge.gguf", "top-1-of-3-merge"),
        ("model.safetensors", "folder"),
        ("diffusion_pytorch_model.fp16-00001-of-00001.safetensors", "folder"),
        (".safetensors", "folder"),
        ("..safetensors", "%2E"),
        ("sha256-" + "0a" * 32, "..%2FMy Model"),
    ],
)
def test_the_name_of_a_file(file, name, tmp_path):
    if file.endswith(".safetensors"):
        source = write_safetensors(tmp_path / "folder" / file, WEIGHTS)
    else:
        source = write_gguf(tmp_path / "folder" / file, WEIGHTS, {"general.name": "../My Model"})
    assert name_of(source) == name


@pytest.mark.parametrize(("stem", "name"), [(b"a\n50%\xff", "a%0A50%25%FF"), (f"{MARK}u002f", f"{MARK}u002f")])
def test_any_bytes_make_one_name(stem, name, tmp_path):
    """The folder is mounted, which keeps such bytes out of the mount table that other tests read as text."""
    write_gguf(tmp_path / f"{os.fsdecode(stem)}.gguf", WEIGHTS)
    assert name_of(tmp_path) == name


def test_a_long_name_is_cut(tmp_path):
    name = name_of(write_gguf(tmp_path / ("é" * 125 + ".gguf"), WEIGHTS))
    assert name.startswith("é" * 100) and "%~" in name and len(name.encode()) <= 243


def test_the_name_of_parts_and_of_a_compressed_file(tmp_path):
    assert name_of(write_split(tmp_path / "flux", [{name: WEIGHTS[name]} for name in WEIGHTS])[1]) == "flux"
    run_qfs("compress", write_safetensors(tmp_path / "ltx.safetensors", WEIGHTS))
    assert name_of(tmp_path / "ltx.safetensors.zst") == "ltx"


def test_the_name_of_a_folder_does_not_depend_on_how_it_is_spelled(tmp_path):
    folder = write_model(tmp_path / "my model", WEIGHTS, shards=2)
    for source in f"{folder}//", ".", "model.safetensors.index.json", "model-00002-of-00002.safetensors":
        assert name_of(source, cwd=folder) == "my model"


def test_files_of_several_names_have_their_folders(tmp_path):
    for name in WEIGHTS:
        write_safetensors(tmp_path / f"halves/{name}.safetensors", {name: WEIGHTS[name]})
    write_json(tmp_path / "halves/config.json", {})
    assert name_of(tmp_path / "halves") == "halves"


def test_a_snapshot_has_the_name_of_its_repository(tmp_path):
    write_model(tmp_path / "m", WEIGHTS)
    write_model(tmp_path / "m/transformer", WEIGHTS)
    write_gguf(tmp_path / "m/flux-Q8_0.gguf", WEIGHTS)
    snapshot = as_cache_entry(tmp_path / "m", tmp_path / "cache", "some-org/FLUX.1-dev")
    assert name_of(snapshot) == name_of(snapshot / "model.safetensors") == "FLUX.1-dev"
    assert name_of("some-org/FLUX.1-dev", env=os.environ | {"HF_HUB_CACHE": str(tmp_path / "cache")}) == "FLUX.1-dev"
    assert name_of(snapshot / "transformer") == "transformer"
    assert name_of(snapshot / "flux-Q8_0.gguf") == "flux-Q8_0"


# Metadata


def test_of_gguf_only_the_other_strings_are_kept(tmp_path):
    kept = {"config": json.dumps({"é": "x" * 100000}), "ltxvideo.note": "a\0b\n", "license": ""}
    own = ["general.name", "tokenizer.ggml.model", "quantize.imatrix.file", "split.note", "ltxv.rope", "format"]
    others = {"_quantization_metadata": "{}", "steps": 4, "nan": math.nan, "tags": ["a"]}
    metadata = {"general.architecture": "ltxv"} | kept | dict.fromkeys(own, "x") | others
    assert metadata_of(write_gguf(tmp_path / "m.gguf", WEIGHTS, metadata)) == kept


def test_what_is_true_only_of_the_sources_bytes_is_dropped(tmp_path, rng):
    layer = comfyui.micro(16, 256, rng)
    kept = {"config": "{}", "modelspec.title": 'a "b" é', "model_class": "Mine", "general.name": "x"}
    stale = dict.fromkeys(["modelspec.hash_sha256", "sshs_model_hash", "sshs_legacy_hash", "format"], "x")
    stale["_quantization_metadata"] = json.dumps({"layers": {layer.name.removesuffix(".weight"): layer.settings}})
    assert metadata_of(write_safetensors(tmp_path / "m.safetensors", layer.tensors(), kept | stale)) == kept


@pytest.mark.parametrize(("label", "kept"), [("nunchaku-int4", {"config"}), ("torchao-int8", set())])
def test_a_quantizers_own_entries_are_dropped(label, kept, tmp_path, rng):
    built = all_builders()[label](tmp_path / "m", 128, 256, rng)
    (file,) = (tmp_path / "m").glob("*.safetensors")
    header, start = read_header(file)
    more = {"model_class": "Nunchaku", "comfy_config": "{}"} if kept else {"tensor_names": json.dumps([built.name])}
    header["__metadata__"] |= more | {"note": "x"}
    write_header_and_data(file, header, [file.read_bytes()[start:]])
    assert metadata_of(built.source).keys() == kept | {"note"}

    export(built.source, tmp_path / "dense/m.safetensors", "fp32")
    with opened(tmp_path / "dense/m.safetensors") as dense, opened(built.source) as model:
        assert (dense.manifest["format"], dense.warning_codes) == ("safetensors", [])
        assert_identical(dense.tensor(built.name), model.tensor(built.name))


def test_text_that_is_not_utf8_is_escaped(tmp_path):
    raw = {b"key\xff": b"\xfe" * 70000, "short": b"a\xc3", "marked": MARK.encode() + b"#1\xff"}
    want = {"key\\xff": "\\xfe" * 70000, "short": "a\\xc3", "marked": f"{MARK}#1\\xff"}
    assert metadata_of(write_gguf(tmp_path / "m.gguf", WEIGHTS, raw)) == want
    odd = {"key\udcff": "\udc80", "marked": f"{MARK}#1", "number": math.nan}
    want = {"key\\xff": "\\x80", "marked": f"{MARK}#1"}
    assert metadata_of(write_safetensors(tmp_path / "m.safetensors", WEIGHTS, odd)) == want


@pytest.mark.parametrize("write", [write_gguf, write_safetensors])
def test_the_largest_entries_give_way_with_a_warning(write, tmp_path):
    kept = {"thumbnail": "t" * (3 << 20), "config": "{}"}
    source = write(tmp_path / "m", WEIGHTS, {"log": "l" * (6 << 20)} | kept)
    assert metadata_of(source) == kept
    assert_says(export(source, tmp_path / "exported").stderr, "lacks 1", "log")
    with mounted(source) as mount:
        assert_says(mount.manifest["single"]["warning"], "lacks 1", "log")
        assert only_file(mount).read_bytes() == (tmp_path / "exported").read_bytes()


def test_shards_of_weights_alone_have_it_once_and_a_checkpoint_has_none(tmp_path):
    source = write_model(tmp_path / "m", dict.fromkeys("ab", np.ones(1024, np.float32)), {}, metadata={"note": "x"})
    for folder, flags, want in ("alone", ["--names", "stored"], ["x", None]), ("whole", [], [None, None]):
        run_qfs("export", source, tmp_path / folder, "--shard-size", "4K", *flags)
        shards = sorted((tmp_path / folder).glob("*.safetensors"))
        assert [read_header(shard)[0]["__metadata__"].get("note") for shard in shards] == want
        with opened(tmp_path / folder) as model:
            assert list(model.manifest["tensors"]) == ["a", "b"]
