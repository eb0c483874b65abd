"""What is stored and what it became: stored/, npy/checkpoint/, checkpoint_names and ls --json."""

import json

import numpy as np
import pytest

from models import all_builders
from models.hf import LAYERS
from support.containers import Typed, read_checkpoint
from support.mounting import mounted, run_qfs
from support.tiny_gguf import write_llama

BUILDERS = all_builders()


def parts_of(mount, name):
    return {path.stem: np.load(path) for path in (mount / "stored" / mount.manifest["tensors"][name]["path"]).iterdir()}


@pytest.mark.parametrize("label", BUILDERS)
def test_each_part_is_where_ls_says(label, tmp_path, rng):
    built = BUILDERS[label](tmp_path, 8, 256, rng)
    listed = run_qfs("ls", built.source, built.name, "--json", "-o", ",".join(built.options)).stdout
    (entry,) = json.loads(listed)
    with mounted(built.source, *built.options) as mount:
        parts = parts_of(mount, built.name)
    assert (
        parts.keys() == entry["parts"].keys() and sum(part.nbytes for part in parts.values()) >= entry["stored_bytes"]
    )
    for name, about in entry["parts"].items():
        assert (list(parts[name].shape), parts[name].nbytes) == (about["shape"], about["bytes"])
        if about.get("contiguous", True):
            assert (
                parts[name].tobytes()
                == np.fromfile(about["file"], "u1", about["bytes"], offset=about["offset"]).tobytes()
            )


@pytest.mark.parametrize(
    ("label", "groups"),
    [("gptq4", [128, None]), ("fp8-block", [128, 128]), ("compressed-nvfp4", [16, None]), ("bnb-nf4", [64, None])],
)
def test_names_dtypes_and_groups(label, groups, tmp_path, rng):
    layer = LAYERS[label](256, 256, rng)
    with mounted(layer.write(tmp_path)) as mount:
        parts = parts_of(mount, layer.name)
    want = {
        key.rpartition(".")[2]: part.array if isinstance(part, Typed) else part for key, part in layer.parts.items()
    }
    assert parts.keys() == want.keys()
    assert all(parts[key].dtype == part.dtype and np.array_equal(parts[key], part) for key, part in want.items())
    (entry,) = json.loads(run_qfs("ls", tmp_path, "--json").stdout)
    assert [entry["group_size"], entry.get("group_rows")] == groups


def test_blocks_are_rows_of_bytes(big):
    with mounted(big.source) as mount:
        blocks = parts_of(mount, big.name)["blocks"]
    assert (blocks.dtype, blocks.shape) == (np.uint8, (2048, 16 * 144))
    assert json.loads(run_qfs("ls", big.source, "--json").stdout)[0]["group_size"] == 256


def test_each_tensor_says_what_it_became(tmp_path):
    stored = write_llama(tmp_path)
    with mounted(tmp_path) as mount:
        entries, checkpoint = mount.manifest["tensors"], read_checkpoint(mount / "checkpoint/fp32")
        assert sorted(name for entry in entries.values() for name in entry["checkpoint_names"]) == sorted(checkpoint)
        for name, entry in entries.items():
            (became,) = entry["checkpoint_names"]
            assert np.array_equal(np.load(mount / f"npy/checkpoint/fp32/{became}.npy"), checkpoint[became])
            assert entry.get("rearranged", False) != np.array_equal(stored[name], checkpoint[became])
        assert np.load(mount / "npy/checkpoint/fp16/model.norm.weight.npy").dtype == np.float16
    assert [name for name in entries if "rearranged" in entries[name]] == ["blk.0.attn_k.weight", "blk.0.attn_q.weight"]
    assert all(row["checkpoint_names"] for row in json.loads(run_qfs("ls", tmp_path, "--json").stdout))


def test_without_a_checkpoint_nothing_has_become_anything(big):
    with mounted(big.source) as mount:
        assert mount.manifest["tensors"][big.name]["checkpoint_names"] == []
        assert not (mount / "npy/checkpoint").exists()
