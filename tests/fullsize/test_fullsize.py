"""The five founding formats at their published size, built by $QFS_SHARED/tools/fullsize.py around real manifests."""

import json
import shutil
import subprocess
import sys

import pytest

from support.containers import read_header
from support.mounting import SHARED, memory_of, mounted

MIB = 2**20


@pytest.fixture
def build(tmp_path):
    def build(name):
        subprocess.run([sys.executable, SHARED / "tools/fullsize.py", name, tmp_path / name], check=True)
        return tmp_path / name, json.loads(next((SHARED / "manifests").glob(f"{name}-*.json")).read_text())

    yield build
    shutil.rmtree(tmp_path)


def shapes_of(mount):
    return {name: entry["shape"] for name, entry in mount.manifest["tensors"].items()}


def assert_reads_gigabytes_in_little_memory(mount, tree):
    assert mount.stats["source_bytes_read"] < 32 * MIB and mount.stats["decoded_bytes"] == 0
    weights = [entry["path"] for entry in tree.manifest["tensors"].values() if len(entry["shape"]) == 2]
    total = 0
    for path in weights[:: len(weights) // 90]:
        with open(tree / "fp32" / path, "rb") as file:
            total += len(file.read(32 * MIB))
    print(f"{total / 1e9:.1f} GB read, {memory_of(mount.pid) / MIB:.0f} MiB at most")
    assert total > 2e9 and memory_of(mount.pid) < 192 * MIB


def test_uqff(build):
    folder, report = build("uqff")
    with mounted(folder, "cache_size=64M") as mount:
        assert len(mount.manifest["variants"]) == len(report["outputs"]) == 11
        in_blocks = next(output for output in report["outputs"] if output["quant"] == "q4k")
        shapes = {f"{layer['module']}.weight": layer["shape"] for layer in in_blocks["layer_details"]}
        for output in report["outputs"]:
            found = shapes_of(mount.variant(output["quant"]))
            assert found == shapes | {"model.language_model.embed_tokens.weight": [248320, 4096]}
        assert_reads_gigabytes_in_little_memory(mount, mount.variant("afq3"))


def test_vptq(build):
    folder, config = build("vptq")
    shapes = dict.fromkeys(
        ("model.embed_tokens.weight", "lm_head.weight"), [config["vocab_size"], config["hidden_size"]]
    )
    for name, layer in config["quant_config"].items():
        shapes[f"{name}.weight"] = [layer["out_features"], layer["in_features"]]
        shapes |= {f"{name}.bias": [layer["out_features"]]} if layer["bias"] else {}
    with mounted(folder, "cache_size=64M") as mount:
        assert shapes_of(mount) == shapes
        shards = list((mount / "checkpoint/fp32").glob("*.safetensors"))
        assert sum(shard.stat().st_size for shard in shards) > 130e9
        assert max(shard.stat().st_size for shard in shards) < 5.001e9
        assert mount.stats["decoded_bytes"] == 0
        assert_reads_gigabytes_in_little_memory(mount, mount)
        assert {name for shard in shards for name in read_header(shard)[0]} == {*shapes, "__metadata__"}


def test_svdquant(build):
    folder, config = build("svdquant")
    with mounted(folder, "cache_size=64M") as mount:
        assert shapes_of(mount) == {f"{name}.weight": layer["shape"] for name, layer in config["layers"].items()}
        assert_reads_gigabytes_in_little_memory(mount, mount)


def test_cellpose(build):
    folder, manifest = build("cellpose")
    shapes = {}
    for layer in manifest["replacements"]:
        shape = layer["quant_state"]["original_shape"]
        shapes |= {f"{layer['name']}.weight": shape, f"{layer['name']}.bias": shape[:1]}
    with mounted(folder) as mount:
        assert shapes_of(mount) == shapes
        assert [found["layout"] for found in mount.manifest["layouts"]] == ["8:qmax"]
        assert mount.stats["source_bytes_read"] < manifest["weights"]["bytes"] / 4


def test_trellis(build):
    folder, manifest = build("trellis")
    with mounted(folder) as mount:
        assert shapes_of(mount) == {name: entry["shape"] for name, entry in manifest["tensors"].items()}
        assert [found["layout"] for found in mount.manifest["layouts"]] == ["8:twos:tile-4:tile"]
        assert mount.stats["source_bytes_read"] < sum(shard["bytes"] for shard in manifest["shards"]) / 4
