"""Models in S3, on loopback, and on the Hugging Face Hub."""

import numpy as np
import pytest

import qfs
from support.clusters import cluster
from support.containers import files_of
from support.mounting import run_qfs
from support.remote_cases import *  # noqa: F403
from support.servers import serving


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path, "s3") as server:
        yield server


def test_a_cluster_exports_from_a_bucket_to_a_bucket(server, tmp_path):
    write_q4_k_m(tmp_path / "m.gguf", 1024, 4096, 8000, 2)  # noqa: F405
    run_qfs("export", tmp_path / "m.gguf", tmp_path / "want", "--shard-size", "40M")
    with cluster(2):
        qfs.dask.export(f"{server.url}/m.gguf", f"{server.url}/got", shard_size="40M", storage_options=server.options)
    assert files_of(tmp_path / "got") == files_of(tmp_path / "want") and not server.uploads


def test_smollm2_on_the_hub(original):
    name = "model.layers.29.mlp.down_proj.weight"
    with qfs.open("hf://HuggingFaceTB/SmolLM2-135M-Instruct") as model, qfs.open(original) as local:
        assert f"@{original.name}" in repr(model)
        assert list(model) == list(local) and model.checkpoint.config == local.checkpoint.config
        assert np.array_equal(model[name].numpy(), local[name].numpy())
