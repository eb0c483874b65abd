"""verify checks every checksum that a source has, and so does an export that reads those bytes."""

import hashlib
import os

import numpy as np
import pytest

from models import all_builders
from support.containers import write_model
from support.hub import as_cache_entry
from support.mounting import assert_refused, run_qfs
from support.torch_file import write_torch

TENSORS = {"a": np.full(8, 1.5, np.float32), "b": np.full(8, 2.5, np.float32)}


def damage(path):
    """Flips a bit of tensor b."""
    content = bytearray(path.read_bytes())
    content[content.index(TENSORS["b"].tobytes())] ^= 1
    path.write_bytes(content)


def in_hub_cache(folder):
    snapshot = as_cache_entry(write_model(folder / "m", TENSORS, {}), folder / "hub", "org/m")
    return snapshot, snapshot / "model.safetensors"


def move_to_shared_store(link, hub):
    """Its names have 64 hex digits too, but are no SHA-256."""
    blob, shared = link.resolve(), hub / "blobs" / ("ab" * 32)
    shared.parent.mkdir()
    (shared.parent / ".huggingface-shared-blobs").touch()
    blob.rename(shared)
    blob.symlink_to(os.path.relpath(shared, blob.parent))


def in_shared_store(folder):
    snapshot, link = in_hub_cache(folder)
    move_to_shared_store(link, folder / "hub")
    return snapshot, link


def linked_from_elsewhere(folder):
    link = folder / "linked.safetensors"
    link.symlink_to(in_hub_cache(folder)[1])
    return link, link


def in_git_annex(folder):
    path = write_model(folder / "m", TENSORS) / "model.safetensors"
    key = f"SHA256E-s{path.stat().st_size}--{hashlib.sha256(path.read_bytes()).hexdigest()}.safetensors"
    target = path.parent / ".git/annex/objects/Ab/Cd" / key / key
    target.parent.mkdir(parents=True)
    path.rename(target)
    path.symlink_to(target.relative_to(path.parent))
    return path.parent, path


def in_a_zip_file(folder):
    path = write_torch(folder / "model.pt", TENSORS)
    return path, path


@pytest.mark.parametrize("place", [in_hub_cache, in_shared_store, linked_from_elsewhere, in_git_annex, in_a_zip_file])
def test_a_flipped_bit_is_found(place, tmp_path):
    source, path = place(tmp_path)
    assert "checksums: match" in run_qfs("verify", source).stdout
    assert run_qfs("export", source, tmp_path / "sound").stderr == ""
    damage(path)
    for command in ["verify"], ["export", tmp_path / "out"], ["export", tmp_path / "out", "--single-file"]:
        assert "checksum is" in run_qfs(command[0], source, *command[1:], status=1).stderr
    assert not (tmp_path / "out").exists()
    assert_refused(source, "checksum is", options=["verify"])
    run_qfs("export", source, tmp_path / "part", "--only", "a")


def test_a_name_in_the_shared_store_is_no_checksum(tmp_path):
    snapshot, link = in_shared_store(tmp_path)
    assert "checksums: none" in run_qfs("verify", link.resolve()).stdout


def test_a_partial_export_checks_the_zip_entries_that_it_reads(tmp_path):
    source, path = in_a_zip_file(tmp_path)
    damage(path)
    assert "zip entry" in run_qfs("export", source, tmp_path / "out", "--only", "b", status=1).stderr


def test_verify_checks_the_zip_entries_of_training_state(tmp_path):
    path = write_torch(tmp_path / "m.pt", {"model": {"a": TENSORS["a"]}, "optimizer": {"b": TENSORS["b"]}})
    damage(path)
    assert "zip entry" in run_qfs("verify", path, status=1).stderr


def test_a_base_is_checked_if_it_supplies_tensors(tmp_path):
    base, path = in_hub_cache(tmp_path)
    damage(path)
    run_qfs("verify", write_model(tmp_path / "whole", TENSORS), "-o", f"base={base}")
    part = write_model(tmp_path / "part", {"a": TENSORS["a"]})
    assert "checksum is" in run_qfs("verify", part, "-o", f"base={base}", status=1).stderr


def test_an_export_checks_the_sums_of_a_manifest(tmp_path, rng):
    built = all_builders()["cellpose4"](tmp_path / "m", 32, 256, rng)
    [path] = (tmp_path / "m").glob("*.safetensors")
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)
    flags = [word for option in built.options for word in ("-o", option)]
    assert "checksum is" in run_qfs("export", built.source, tmp_path / "out", *flags, status=1).stderr
