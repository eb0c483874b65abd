"""The safetensors container, and the folders that it comes in."""

import json
import os
import resource
import shutil
import struct

import numpy as np
import pytest

from support import mounting
from support.checks import assert_tensors
from support.containers import write_header_and_data, write_json, write_model, write_safetensors
from support.hub import as_cache_entry
from support.library import assert_refused, opened
from support.mounting import mounted

TENSORS = {f"layer.{i}": np.full((2, 3), i, np.float32) for i in range(6)}
OTHERS = {name: tensor + 100 for name, tensor in TENSORS.items()}
INDEX = "model.safetensors.index.json"
SHARD = "model-00002-of-00003.safetensors"


@pytest.fixture
def sharded(tmp_path):
    return write_model(tmp_path / "model", TENSORS, {"model_type": "x"}, shards=3)


def assert_mounts(source, *options, **popen):
    with mounted(source, *options, **popen) as mount:
        assert_tensors(mount, TENSORS)
        return mount.manifest


@pytest.mark.parametrize("source", [".", INDEX, SHARD, "config.json"])
def test_any_part_stands_for_the_model(sharded, source):
    assert_mounts(sharded / source)


def test_a_relative_source(sharded):
    assert_mounts(SHARD, cwd=sharded)


def test_a_file_is_known_by_its_content(tmp_path):
    assert assert_mounts(write_safetensors(tmp_path / "blob", TENSORS, {"by": "me"}))["metadata"] == {"by": "me"}


@pytest.mark.parametrize("has_index", [True, False])
@pytest.mark.parametrize("copy", ["consolidated", "model.fp16", "adapter_model"])
def test_second_copies_are_left_alone(sharded, copy, has_index):
    write_safetensors(sharded / f"{copy}.safetensors", OTHERS)
    if copy == "consolidated":
        weight_map = dict.fromkeys(OTHERS, "consolidated.safetensors")
        write_json(sharded / "consolidated.safetensors.index.json", {"weight_map": weight_map})
    if not has_index:
        (sharded / INDEX).unlink()
    assert_mounts(sharded)
    with opened(sharded / f"{copy}.safetensors") as model:
        assert_tensors(model, OTHERS)


def test_a_tagged_file_serves_when_it_is_alone(tmp_path):
    assert_mounts(write_safetensors(tmp_path / "diffusion_pytorch_model.fp16.safetensors", TENSORS).parent)


def test_files_of_any_name_are_joined_unless_they_clash(tmp_path):
    for name, tensor in TENSORS.items():
        write_safetensors(tmp_path / f"part {name[-1]}.safetensors", {name: tensor})
    assert_mounts(tmp_path)
    write_safetensors(tmp_path / "again.safetensors", OTHERS)
    with mounted(tmp_path) as mount:
        assert_tensors(mount.variant("again"), OTHERS)
    write_json(tmp_path / "config.json", {})
    assert_refused(tmp_path, "again.safetensors", "layer.0", "duplicate")


@pytest.mark.parametrize("has_index", [True, False])
def test_a_missing_shard(sharded, has_index):
    (sharded / SHARD).unlink()
    if not has_index:
        (sharded / INDEX).unlink()
    assert_refused(sharded, SHARD, "missing")


def test_a_tensor_that_is_not_where_the_index_says(sharded):
    write_json(sharded / INDEX, {"weight_map": {"layer.0": SHARD}})
    assert_refused(sharded, SHARD, "layer.0", INDEX)


@pytest.mark.parametrize(
    "name", ["../outside.safetensors", "sub/../../outside.safetensors", "{}/outside.safetensors", ""]
)
def test_a_shard_name_cannot_leave_the_folder(sharded, tmp_path, name):
    write_safetensors(tmp_path / "outside.safetensors", TENSORS)
    (sharded / "sub").mkdir()
    write_json(sharded / INDEX, {"weight_map": {"layer.0": name.format(tmp_path)}})
    assert_refused(sharded, "outside the model's folder")


@pytest.mark.parametrize(
    "content, words",
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"),
        (b"/annex/objects/SHA256E-s1--0.safetensors\n", "git annex get"),
        (b"\n<!DOCTYPE html><html><title>403</title>", "HTML"),
        (b"", "truncated"),
        (b"Entry not found", "not a safetensors file"),
    ],
)
def test_what_a_failed_download_leaves(sharded, content, words):
    (sharded / SHARD).write_bytes(content)
    assert_refused(sharded, SHARD, words)


@pytest.mark.parametrize("target, words", [(".git/annex/objects/x", "git annex get"), ("../blobs/x", "is missing")])
def test_a_dangling_link(sharded, target, words):
    (sharded / SHARD).unlink()
    (sharded / SHARD).symlink_to(target)
    assert_refused(sharded, SHARD, words)


@pytest.mark.parametrize("missing", [1, 30, 100])
def test_a_truncated_shard_is_refused_and_untouched(sharded, missing):
    data = (sharded / SHARD).read_bytes()[:-missing]
    (sharded / SHARD).write_bytes(data)
    assert_refused(sharded, SHARD, "truncated", str(len(data)))
    assert (sharded / SHARD).read_bytes() == data


def entry(begin, end, shape=None, dtype="U8"):
    return {"dtype": dtype, "shape": [end - begin] if shape is None else shape, "data_offsets": [begin, end]}


@pytest.mark.parametrize(
    "header, words",
    [
        ({"a": entry(0, 6), "b": entry(4, 8)}, "tensors a and b overlap"),
        ({"a": entry(0, 8), "b": entry(0, 8)}, "overlap"),
        ({"a": entry(0, 2), "b": entry(4, 8)}, "no gap"),
        ({"a": entry(0, 4)}, "its tensors end at"),
        ({"a": entry(0, 8, [3], "F32")}, "it has 8 bytes; expected 12"),
        ({"a": entry(8, 0, [8])}, "data_offsets"),
        ({"a": entry(0, 8, [8.0])}, '"shape" is [8.0]'),
        ({"a": entry(0, 8, [-8])}, '"shape" is [-8]'),
        ({"a": entry(0, 8, [2**32, 2**32, 8])}, "overflows"),
        ({"a": entry(0, 2**64 + 8, [8])}, "18446744073709551624"),
        ({"a": {"shape": [8], "data_offsets": [0, 8]}}, '"dtype" is missing'),
        ({"__metadata__": {"n": 1}, "a": entry(0, 8)}, "__metadata__"),
        (b'{"a": %s, "a": %s}' % ((json.dumps(entry(0, 8)).encode(),) * 2), "duplicate"),
        (b'{"\xff": 1}', "invalid JSON"),
        (b"[1]", "expected an object"),
    ],
)
def test_a_broken_header(tmp_path, header, words):
    assert_refused(write_header_and_data(tmp_path / "m.safetensors", header, [bytes(8)]), "m.safetensors", words)


def test_a_config_from_windows(sharded):
    for name in ("config.json", INDEX):
        (sharded / name).write_bytes(b"\xef\xbb\xbf" + (sharded / name).read_bytes().replace(b"\n", b"\r\n"))
    assert_mounts(sharded)


def test_a_json_error_gives_file_line_and_column(sharded):
    (sharded / "config.json").write_text('{\n "é": NaN, "b": Infinity, ?\n}')
    assert_refused(sharded, "config.json: line 2, column 27")


def test_folders_without_readable_weights(tmp_path):
    assert_refused(tmp_path, "no model found")
    (tmp_path / "tf_model.h5").write_bytes(b"\x89HDF" + bytes(60))
    for source in (tmp_path, tmp_path / "tf_model.h5"):
        assert_refused(source, "tf_model.h5", "Keras")
    assert_refused(tmp_path / "absent", "absent", "No such file")


def test_options_that_do_not_apply_are_not_silent(sharded):
    assert_refused(sharded, "no variants", options=["variant=q4k"])
    warnings = assert_mounts(sharded, "verify", "layout=8:qmax:low")["warnings"]
    assert [warning["code"] for warning in warnings] == ["nothing_to_verify", "unused_layout"]


def test_a_hugging_face_cache(sharded, tmp_path):
    snapshot = as_cache_entry(sharded, tmp_path / "home/hub", "org/name")
    shutil.copytree(write_model(tmp_path / "old", OTHERS), snapshot.parent / "0ld")
    for source in (snapshot, snapshot / SHARD, snapshot.parent.parent):
        assert_mounts(source)
    environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    assert_mounts("org/name", env=environment | {"HF_HOME": str(tmp_path / "home")})
    assert_mounts("org/name", env=environment | {"HF_HOME": "/nowhere", "HF_HUB_CACHE": str(tmp_path / "home/hub")})
    assert "never downloads" in mounting.refusal("org/other", env=environment | {"HF_HOME": str(tmp_path / "home")})


@pytest.mark.parametrize("hard_limit", [1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]])
def test_a_thousand_shards_under_the_usual_descriptor_limit(tmp_path, hard_limit):
    tensors = {f"t{i}": np.int32([i]) for i in range(1000)}
    model = write_model(tmp_path, tensors, {}, shards=1000)
    with mounted(model, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard_limit))) as mount:
        assert [struct.unpack("<i", (mount / "int" / name).read_bytes())[0] for name in tensors] == list(range(1000))


@pytest.mark.parametrize("pattern", ["model-{:05}-of-000002", "model-{}-of-2", "part-{:02}-of-02", "model.{:02}"])
def test_shards_without_an_index_are_numbered_in_any_way(tmp_path, pattern):
    paths = [tmp_path / f"{pattern.format(number)}.safetensors" for number in (1, 2)]
    for start, path in enumerate(paths):
        write_safetensors(path, dict(list(TENSORS.items())[start::2]))
    assert assert_mounts(tmp_path)["warnings"] == []
    paths[1].unlink()
    if "-of-" in pattern:
        assert_refused(tmp_path, paths[1].name, "missing")


@pytest.mark.parametrize("stray", ["model.safetensors", "model-00001-of-00002.safetensors"])
def test_weights_that_were_passed_over_get_a_warning(sharded, stray):
    write_safetensors(sharded / stray, OTHERS)
    (warning,) = assert_mounts(sharded)["warnings"]
    assert warning["code"] == "unused_weights" and stray in warning["message"]


@pytest.mark.parametrize("shards", [1, 2])
def test_a_stale_index_beside_complete_weights(shards, sharded, tmp_path):
    folder = write_model(tmp_path / "converted", TENSORS, shards=shards)
    shutil.copy(sharded / INDEX, folder)
    assert [warning["code"] for warning in assert_mounts(folder)["warnings"]] == ["stale_index"]
    sorted(folder.glob("*.safetensors"))[-1].unlink()
    assert_refused(folder, "missing")


@pytest.mark.parametrize("prefix", ["", "language_model."], ids=["moved", "renamed"])
def test_a_stale_index_that_names_the_same_shards(prefix, sharded):
    places = json.loads((sharded / INDEX).read_text())["weight_map"]
    weight_map = dict(zip([prefix + name for name in places], reversed(places.values()), strict=True))
    write_json(sharded / INDEX, {"weight_map": weight_map})
    assert [warning["code"] for warning in assert_mounts(sharded)["warnings"]] == ["stale_index"]


@pytest.mark.parametrize("other", ["consolidated", "adapter_model", "mtp", "vision_model"])
def test_no_other_weights_stand_in_for_a_download_that_has_just_begun(other, sharded):
    for shard in sharded.glob("*.safetensors"):
        shard.unlink()
    write_safetensors(sharded / f"{other}.safetensors", {"eye": OTHERS["layer.0"]} if "vision" in other else OTHERS)
    assert_refused(sharded, "missing")


def test_a_stale_index_beside_files_with_other_names(sharded):
    for i, shard in enumerate(sorted(sharded.glob("*.safetensors"))):
        shard.rename(sharded / f"gptq_model-{i}.safetensors")
    assert_mounts(sharded)
    assert_mounts(sharded / INDEX)
    (sharded / "gptq_model-1.safetensors").unlink()
    assert_refused(sharded, "missing")


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("HUGGINGFACE_HUB_CACHE", "{}/cache/hub"),
        ("HF_HUB_CACHE", "~/cache/hub"),
        ("HF_HOME", "~/cache"),
        ("HF_HOME", "$HOME/${{PLACE}}"),
    ],
)
def test_the_cache_is_found_as_huggingface_hub_finds_it(variable, value, sharded, tmp_path):
    as_cache_entry(sharded, tmp_path / "cache/hub", "org/name")
    assert_mounts("org/name", env={"HOME": str(tmp_path), "PLACE": "cache", variable: value.format(tmp_path)})
