"""A model's folder cannot show or block on anything that is not the model."""

import os
import socket

import numpy as np
import pytest

from models import all_builders
from support.containers import write_json, write_model
from support.gguf_file import write_gguf
from support.hub import as_cache_entry
from support.mounting import Mount, assert_refused, mounted, mountpoint, run_mount, run_qfs, unmount
from support.users import needs_root

TENSORS = {"w": np.ones(4, np.float32)}


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model", TENSORS, {"model_type": "x"})


def move_outside(path, destination):
    path.rename(destination)
    path.symlink_to(destination)


@pytest.mark.parametrize("name", ["tokenizer.json", "chat_templates"])
@pytest.mark.parametrize("outside", ["secrets", "model-secrets", "blobs"])
def test_a_side_file_from_outside_is_left_out(model, tmp_path, name, outside):
    (tmp_path / outside).mkdir()
    (tmp_path / outside / "key.jinja").write_text("secret")
    (model / name).symlink_to(f"../{outside}" + "/key.jinja" * name.endswith(".json"))
    with mounted(model) as mount:
        assert not (mount / "checkpoint/fp16" / name).exists()
        assert mount.warning_codes == ["side_file_left_out"] and "follow_links" in mount.stderr
    run_qfs("export", model, tmp_path / "dense")
    assert not (tmp_path / "dense" / name).exists()
    with mounted(model, "follow_links") as mount:
        assert (mount / "checkpoint/fp16" / name).exists()


@needs_root
def test_a_caches_own_blobs_are_inside_and_no_others(model, tmp_path):
    (model / "tokenizer.json").write_text("mine")
    snapshot = as_cache_entry(model, tmp_path / "hub", "org/name")
    other = as_cache_entry(model, tmp_path / "hub", "org/private")
    (snapshot / "vocab.json").symlink_to((other / "tokenizer.json").resolve())
    (snapshot.parents[1] / "blobs/hop").symlink_to(other / "tokenizer.json")
    (snapshot / "merges.txt").symlink_to("../../blobs/hop")
    with mounted(snapshot, "allow_other") as mount:
        assert (mount / "checkpoint/fp16/tokenizer.json").read_text() == "mine"
        assert not {"vocab.json", "merges.txt"} & set(os.listdir(mount / "checkpoint/fp16"))


@needs_root
@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_shared_mount_follows_no_link_outside(model, tmp_path, name):
    move_outside(model / name, tmp_path / name)
    with mounted(model) as mount:
        assert (mount / "fp32/w").read_bytes() == TENSORS["w"].tobytes()
    assert_refused(model, name, "follow_links", options=["allow_other"])


def test_a_headerless_shard_cannot_be_any_file(tmp_path, rng):
    (tmp_path / "pack").mkdir()
    built = all_builders()["trellis8-rows"](tmp_path / "pack", 16, 256, rng)
    move_outside(next((tmp_path / "pack").glob("*.bin")), tmp_path / "secret")
    assert_refused(built.source, "follow_links", options=built.options)


def make_socket(path):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))


SPECIAL_FILES = {"FIFO": os.mkfifo, "socket": make_socket, "device": lambda path: path.symlink_to("/dev/zero")}


@pytest.mark.parametrize("kind", SPECIAL_FILES)
def test_special_files_never_block(model, kind):
    for name in ("tokenizer.json", "other.json", "manifest.json", "x.gguf", "x.safetensors"):
        SPECIAL_FILES[kind](model / name)
    with mounted(model) as mount:
        assert kind in mount.stderr and list(mount.manifest["tensors"]) == ["w"]
    assert_refused(model / "x.gguf", "x.gguf", kind)
    for name in ("model.safetensors", "config.json"):
        (model / name).unlink()
        SPECIAL_FILES[kind](model / name)
        assert_refused(model, name, kind)


def test_a_link_back_into_the_mount_does_not_hang(tmp_path, rng):
    for quant in ("q4_k", "afq4"):
        all_builders()[f"uqff-{quant}"](tmp_path, 4, 256, rng)
        next(tmp_path.glob("*-0.uqff")).rename(tmp_path / f"{quant}.uqff")
    (tmp_path / "uqff_report.json").unlink(missing_ok=True)
    with mountpoint() as point:
        (tmp_path / "tokenizer.json").symlink_to(point / "variants/afq4/manifest.json")
        assert run_mount(tmp_path, point).returncode == 0
        assert "side_file_left_out" in Mount(point).variant("q4_k").warning_codes


@pytest.mark.parametrize("target, is_shown", [(".git/config", False), (".env", False), (".git/annex/objects/a", True)])
def test_hidden_files_are_not_the_models(model, target, is_shown):
    write_json(model / target, "text")
    (model / "tokenizer.json").symlink_to(target)
    with mounted(model) as mount:
        assert (mount / "checkpoint/fp16/tokenizer.json").exists() == is_shown


def test_a_config_from_outside_must_be_a_models(model, tmp_path):
    move_outside(model / "config.json", tmp_path / "private.json")
    write_json(tmp_path / "private.json", {"token": "secret"})
    assert_refused(model, "config.json", "follow_links")


def test_variants_open_under_a_mount_that_covers_their_cache_entry(tmp_path):
    for value, name in enumerate("ab"):
        write_gguf(tmp_path / "files" / f"{name}.gguf", {"w": np.float32([value])})
    entry = as_cache_entry(tmp_path / "files", tmp_path / "hub", "org/name").parents[1]
    try:
        assert run_mount(entry, entry).returncode == 0
        assert (entry / "variants/b/fp32/w").read_bytes() == np.float32([1]).tobytes()
    finally:
        unmount(entry)


@needs_root
def test_the_caches_shared_blobs_are_inside_once_they_are_marked(model, tmp_path):
    (model / "tokenizer.json").write_text("mine")
    snapshot, store = as_cache_entry(model, tmp_path / "hub", "org/name"), tmp_path / "hub/blobs"
    for blob in list((snapshot.parents[1] / "blobs").iterdir()):
        (store / blob.name[:2]).mkdir(parents=True, exist_ok=True)
        move_outside(blob, store / blob.name[:2] / blob.name)
    assert_refused(snapshot, "follow_links", options=["allow_other"])
    (store / ".huggingface-shared-blobs").write_text("1\n")
    with mounted(snapshot, "allow_other") as mount:
        assert (mount / "checkpoint/fp16/tokenizer.json").read_text() == "mine" and not mount.warning_codes
