"""Models behind URLs. The peer suite runs the shared cases against S3."""

import errno
import json
import signal
import threading
import traceback

import aiohttp
import fsspec
import numpy as np
import pytest

import qfs
from models import all_builders
from models.hf import gptq
from support.containers import files_of, write_model
from support.forking import assert_passes_in_forked_child
from support.llama import write_layers, write_q4_k_m
from support.mounting import run_qfs
from support.remote_cases import *  # noqa: F403
from support.remote_cases import MIB, run_module
from support.seekable import Seekable
from support.servers import serving

ONES = {"a": np.ones(3, np.float32), "b": np.zeros(2, np.float32)}


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path) as server:
        yield server


def test_a_timeout(server, big):
    options = {"timeout": aiohttp.ClientTimeout(sock_read=1)}
    with qfs.open(f"{server.url}/big/model.gguf", storage_options=options) as model:
        server.failure = "silence"
        with pytest.raises(qfs.StorageError, match="model.gguf.*timed out") as raised:
            model[big.name][-1]
        assert raised.value.errno == errno.ETIMEDOUT
        server.failure = None
        assert np.array_equal(model[big.name][-1].astype(np.float16), big.values[-4096:])


def test_ctrl_c_ends_the_wait_for_a_server(server, big):
    with qfs.open(f"{server.url}/big/model.gguf") as model:
        server.failure = "silence"
        threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            model[big.name][-1]


@pytest.mark.parametrize("chain", ["", "simplecache::"])
def test_secrets_are_sent_and_never_shown(chain, server, big):
    server.token = "SECRET"
    url = chain + server.url.replace("://", "://user:SECRET@") + "/big/model.gguf?token=SECRET"
    with qfs.open(url) as model:
        shown = [repr(model), model._repr_html_(), json.dumps(model.manifest), run_module("ls", url, "--json").stdout]
        server.token = "other"
        for fail in (lambda: model[big.name][-1], lambda: qfs.open(url)):
            with pytest.raises(qfs.StorageError, match="model.gguf.*403") as raised:
                fail()
            shown += traceback.format_exception(raised.value.with_traceback(None))
    shown += [run_module("info", url, status=1).stderr, run_qfs("info", url, status=1).stderr]
    assert "SECRET" not in "".join(shown)


@pytest.mark.parametrize("form", ["gptq", "gguf", "zst", "parts"])
def test_a_job_announces_what_it_reads(form, server, tmp_path):
    """Its steps are far shorter than a MiB. Nothing is fetched twice, or on a guess."""
    folder = tmp_path / "m"
    if form == "gptq":
        write_layers(folder, gptq, 1024, 2048, 3)
    else:
        write_q4_k_m(folder / "m.gguf", 1024, 2048, 1000, 3)
    want = qfs.verify(folder, progress=False)
    if form in ("zst", "parts"):
        data = (folder / "m.gguf").read_bytes()
        (folder / "m.gguf").unlink()
        halves = {"m.gguf.part1of2": data[: len(data) // 2], "m.gguf.part2of2": data[len(data) // 2 :]}
        for name, content in (halves if form == "parts" else {"m.gguf.zst": bytes(Seekable(data))}).items():
            (folder / name).write_bytes(content)
    size = sum(path.stat().st_size for path in folder.iterdir())
    jobs = [
        lambda model: qfs.verify(model, progress=False) == want,
        lambda model: qfs.diff(folder, model, progress=False),
        lambda model: qfs.export(model, tmp_path / "dense", "bfloat16", names="stored", progress=False),
    ]
    for job in jobs:
        with qfs.open(f"{server.url}/m") as model:
            server.requests.clear()
            assert job(model)
        assert size > 12 * MIB and 0.9 * size < sum(server.requests) <= size and len(server.requests) < 16


def test_a_server_that_lists_nothing(server, tmp_path):
    write_model(tmp_path / "m", ONES, {"model_type": "x"}, shards=2)
    server.lists = False
    for name in "m", "m/model-00002-of-00002.safetensors":
        with pytest.warns(qfs.ModelWarning, match="cannot be listed"), qfs.open(f"{server.url}/{name}") as model:
            assert list(model) == list(ONES) and model.checkpoint.config["model_type"] == "x"


def test_a_server_that_ignores_ranges(server, tmp_path):
    server.takes_ranges = False
    write_model(tmp_path / "small", ONES)
    write_model(tmp_path / "large", {"a": np.ones(2**23, np.float32)})
    assert qfs.open(f"{server.url}/small")["a"][0] == 1
    with pytest.raises(qfs.Error, match="ignores Range"):
        qfs.open(f"{server.url}/large")


def test_any_other_filesystem_and_a_local_adapter(tmp_path, rng):
    built = all_builders()["lora-nf4"](tmp_path, 300, 256, rng)
    memory, adapter = fsspec.filesystem("memory"), built.options[0].partition("=")[2]
    for name in "config.json", "model.safetensors":
        memory.pipe(f"/{tmp_path.name}/{name}", (tmp_path / name).read_bytes())
    want = qfs.open(tmp_path, adapter=adapter)[built.name].numpy()
    for url in f"memory://{tmp_path.name}", f"file://{tmp_path}":
        assert np.array_equal(qfs.open(url, adapter=adapter)[built.name].numpy(), want)
    assert np.array_equal(qfs.open(tmp_path, adapter=f"file://{adapter}")[built.name].numpy(), want)
    with pytest.raises(qfs.UnsupportedError, match="nothing://"):
        qfs.open("nothing://a")


def test_a_forked_child_reads_on(server, big):
    def in_child():
        assert np.array_equal(model[big.name].numpy("float16").ravel(), big.values)

    with qfs.open(f"{server.url}/big/model.gguf") as model:
        model[big.name][:100]
        assert_passes_in_forked_child(in_child)


def test_the_command_takes_urls(server, demo, tmp_path):
    (tmp_path / "m.gguf").write_bytes(demo.read_bytes())
    url = f"{server.url}/m.gguf"
    assert run_module("ls", url, "--hash").stdout == run_qfs("ls", demo, "--hash").stdout
    assert run_module("info", url).stdout == run_qfs("info", tmp_path / "m.gguf").stdout
    assert "0 different" in run_module("diff", demo, url).stdout
    assert run_module("cat", url, "absent", status=1).stderr.startswith("qfs: ")
    run_module("export", url, tmp_path / "dense")
    run_qfs("export", demo, tmp_path / "local")
    assert files_of(tmp_path / "dense") == files_of(tmp_path / "local")
