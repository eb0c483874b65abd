"""Models in S3, on loopback, and on the Hugging Face Hub."""

import errno
import os

import numpy as np
import pytest

import qfs
from support.clusters import cluster
from support.containers import files_of, write_safetensors
from support.mounting import run_qfs
from support.remote_cases import *  # noqa: F403
from support.servers import serving


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path, "s3") as server:
        yield server


@pytest.fixture
def hub(tmp_path):
    with serving(tmp_path, "hf") as hub, serving(tmp_path) as hub.store:
        hub.store.token = "first"
        hub.options = {"endpoint": hub.url, "token": "hf_SECRET"}
        yield hub


ROWS = np.arange(2**23, dtype=np.float32).reshape(8, -1)


def test_the_hub_is_asked_for_a_files_place_only_when_that_expires(hub, tmp_path):
    write_safetensors(tmp_path / "me/repo/model.safetensors", {"a": ROWS})
    resolves, logins = [], []

    def count(request):
        if "/resolve/" in request.path:
            resolves.append(request.headers["Authorization"])
        request.answer()

    def note_login(request):
        logins.append(request.headers["Authorization"])
        request.answer()

    hub.hook, hub.store.hook = count, note_login
    with qfs.open("hf://me/repo", storage_options=hub.options) as model:
        assert [model["a"][row, 0] for row in (0, 1, 2)] == list(ROWS[:3, 0])
        assert resolves == ["Bearer hf_SECRET"]
        hub.store.token = "second"
        assert model["a"][-1, -1] == ROWS[-1, -1]
    assert len(resolves) > 1 and set(logins) == {None}


def test_a_bucket_on_the_hub_is_read_and_may_change(hub, tmp_path):
    path = write_safetensors(tmp_path / "buckets/me/store/model.safetensors", {"a": ROWS})
    with qfs.open("hf://buckets/me/store", storage_options=hub.options) as model:
        assert model["a"][0, 1] == 1
        os.utime(path, ns=(0, 0))
        with pytest.raises(qfs.StorageError, match="changed") as raised:
            model["a"][-1, -1]
    assert raised.value.errno == errno.ESTALE


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("me/repo", qfs.StorageError, "repository is gated"),
        ("me/other", qfs.NotFoundError, "repository was not found"),
        ("buckets/me/other", qfs.NotFoundError, "bucket was not found"),
        ("me/repo@other", qfs.NotFoundError, "no such revision"),
        ("repo", qfs.StorageError, "expected an owner"),
    ],
)
def test_the_hubs_refusals_are_explained(name, kind, words, hub, tmp_path):
    write_safetensors(tmp_path / "me/repo/model.safetensors", {"a": ROWS[:1, :1]})
    hub.hook = lambda request: request.refuse(401, "GatedRepo") if "/resolve/" in request.path else request.answer()
    with pytest.raises(kind, match=words):
        qfs.open(f"hf://{name}", storage_options=hub.options)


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


def test_a_strength_follows_a_repository_that_has_no_such_revision(hub, tmp_path):
    ones = np.ones((2, 2), np.float32)
    source = write_safetensors(tmp_path / "base.safetensors", {"a.weight": 0 * ones})
    write_safetensors(tmp_path / "me/lora/pytorch_lora_weights.safetensors", {"unet.a.diff": ones})

    def add_tag(request):
        request.path = request.path.replace("/revision/2.0", "/revision/main")
        request.answer()

    hub.hook = add_tag
    for revision, value in ("0.5", 0.5), ("main@3", 3), ("2.0", 1), ("2.0@4", 4):
        with qfs.open(source, adapter=f"hf://me/lora@{revision}", storage_options=hub.options) as model:
            assert model["a.weight"][0, 0] == value
