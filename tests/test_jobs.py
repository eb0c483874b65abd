"""Export, diff and verify are one piece of code, whether C, the command, Python or a cluster runs them."""

import concurrent.futures
import json
import os
import signal
import subprocess
import threading

import numpy as np
import pytest

from support.clusters import cluster
from support.containers import files_of, write_model
from support.file_steps import steps_of, stopped_before
from support.gguf_file import random_tensor, write_gguf
from support.llama import write_q4_k_m
from support.mounting import BUILD, IS_SANITIZED, mounted, run_qfs, wait_until
from support.servers import serving

if not IS_SANITIZED:
    import distributed
    import fsspec

    import qfs

needs_python = pytest.mark.skipif(IS_SANITIZED, reason="this interpreter cannot load a sanitized module")
ERROR_CANCELLED = 8


@pytest.fixture(scope="module")
def client():
    with cluster(1) as client:
        yield client


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("jobs") / "m.gguf"
    write_q4_k_m(path, 256, 1024, 2000, 4)
    return path


def run_c(*arguments):
    return subprocess.run([BUILD / "tests/library/library-jobs", *arguments], capture_output=True, text=True)


def report_from_c(*arguments):
    result = run_c(*arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def write_pair(folder, rng):
    """There are more tensors than one part takes."""
    left = {f"layers.{number}.w": rng.standard_normal(8, np.float32) for number in range(2100)}
    right = {name: values.astype(np.float16) for name, values in left.items()}
    right["layers.7.w"][3] = np.nan
    right["layers.2099.w"][0] = np.inf
    return write_model(folder / "a", left, shards=3), write_model(folder / "b", right | {"extra": np.ones(1)})


@pytest.fixture(params=["c whole", "c parts", *(pytest.param(each, marks=needs_python) for each in ("python", "dask"))])
def front(request):
    """Runs a job of that kind with those settings, and gives its report."""
    language, _, how = request.param.partition(" ")
    if language == "dask":
        request.getfixturevalue("client")

    def run(kind, *paths, **settings):
        if language == "c":
            items = [name if value is True else f"{name}={value}" for name, value in settings.items()]
            return report_from_c(how, kind, ",".join(items), *paths)
        return getattr(qfs.dask if language == "dask" else qfs, kind)(*paths, **settings, progress=False)

    return run


def test_each_front_gives_the_commands_bytes_and_figures(front, source, tmp_path, rng):
    run_qfs("export", source, tmp_path / "want", "--dtype", "fp32", "--shard-size", "2M")
    want = files_of(tmp_path / "want")
    report = front("export", source, tmp_path / "got", dtype="float32", shard_size="2M")
    assert files_of(tmp_path / "got") == want and len(want) > 8
    assert (report["files"], report["bytes"]) == (
        len(want),
        sum(path.stat().st_size for path in (tmp_path / "want").iterdir()),
    )

    a, b = write_pair(tmp_path, rng)
    want = json.loads(run_qfs("diff", a, b, "--by", "layer", "--json", status=1).stdout)
    assert front("diff", a, b, by="layer") == want and len(want["tensors"]) == 2100 and want["only_in_b"] == ["extra"]

    want = json.loads(run_qfs("verify", b, "--json", status=1).stdout)
    assert front("verify", b) == want and [each["name"] for each in want["findings"]] == ["layers.7.w", "layers.2099.w"]


def test_each_front_writes_the_mounts_single_file(front, tmp_path, rng):
    tensors = {"w": random_tensor("q4_k", (4, 256), rng)[0], "bias": np.float32([0.1]), "ids": np.int64([7])}
    source = write_gguf(tmp_path / "ltx.gguf", tensors, {"general.architecture": "ltxv", "config": "{}"})
    front("export", source, tmp_path / "got.safetensors", dtype="bfloat16", names="stored", single_file=True)
    with mounted(source) as mount:
        assert (tmp_path / "got.safetensors").read_bytes() == (mount / "single/bf16/ltx.safetensors").read_bytes()


def test_a_cancelled_export_keeps_whole_shards_and_resumes(source, tmp_path):
    want = report_from_c("whole", "export", "shard_size=1M", source, tmp_path / "want")
    result = run_c("cancel", "export", "shard_size=1M", source, tmp_path / "got")
    assert result.stderr.startswith(f"error {ERROR_CANCELLED}: exporting was cancelled")
    left = files_of(tmp_path / "got")
    assert left.pop(".qfs-export") and 1 < len(left) < want["files"] - 2
    assert left.items() < files_of(tmp_path / "want").items()
    report_from_c("whole", "export", "shard_size=1M", source, tmp_path / "got")
    assert files_of(tmp_path / "got") == files_of(tmp_path / "want")


def test_a_setting_of_another_job_is_refused(source, tmp_path):
    assert "a setting is by; expected dtype|" in run_c("whole", "export", "by=role", source, tmp_path).stderr


@needs_python
@pytest.mark.parametrize("is_spread", [False, True])
def test_an_export_leaves_a_running_one_alone(is_spread, client, tmp_path):
    ones, zeros = (write_model(tmp_path / str(value), {"w": np.float16([value])}, {}) for value in (1, 0))
    steps = steps_of("export", ones, tmp_path / "whole")
    naming_the_shard = [path for _, _, path in steps].index(str(tmp_path / "whole/model.safetensors"))
    with stopped_before(naming_the_shard, "export", ones, tmp_path / "out") as first:
        with pytest.raises(qfs.MisuseError, match="another export is writing there"):
            (qfs.dask if is_spread else qfs).export(zeros, tmp_path / "out", progress=False)
        first.send_signal(signal.SIGCONT)
        assert first.wait() == 0
    assert files_of(tmp_path / "out") == files_of(tmp_path / "whole")


@needs_python
def test_a_cluster_does_not_replace_a_file_that_appears_meanwhile(client, tmp_path):
    model = write_model(tmp_path / "m", {"w": np.ones(4, np.float16)}, {})
    busy = client.submit(lambda: distributed.Event("started").set() or distributed.Event("go").wait(60))
    distributed.Event("started").wait(60)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        running = pool.submit(qfs.dask.export, model, tmp_path / "out", progress=False)
        wait_until((tmp_path / "out/.qfs-export").exists, "the export has begun")
        (tmp_path / "out/config.json").write_text("precious")
        distributed.Event("go").set()
        with pytest.raises(qfs.Error, match="overwrites nothing"):
            running.result()
    assert busy.result() and (tmp_path / "out/config.json").read_text() == "precious"


@needs_python
def test_a_cluster_gives_variant_to_the_side_that_has_one(client, source, tmp_path):
    os.link(source, tmp_path / "x-Q4_K.gguf")
    write_q4_k_m(tmp_path / "x-Q8_0.gguf", 256, 256, 300, 1)
    assert qfs.dask.diff(source, tmp_path, variant="Q4_K", progress=False)["identical"]


@needs_python
def test_an_open_model_takes_settings_but_no_options(source, tmp_path):
    with qfs.open(source) as model:
        assert qfs.export(model, tmp_path / "dense::v2", shard_size="1M")["files"] > 8
        assert qfs.diff(model, tmp_path / "dense::v2", only="*norm*")["identical"]
        with pytest.raises(qfs.MisuseError, match="adapter= cannot change a model that is open"):
            qfs.diff(model, source, adapter="lora")
        with pytest.raises(qfs.MisuseError, match="only= is empty"):
            qfs.diff(model, model, only=[])
    assert os.listdir(tmp_path) == ["dense::v2"]


@needs_python
def test_an_export_to_a_url(source, tmp_path):
    store, url = fsspec.filesystem("memory"), f"memory://{tmp_path}"
    qfs.export(source, tmp_path / "want", shard_size="2M")
    qfs.export(source, f"{url}/got/", shard_size="2M")
    want = {path.name: path.read_bytes() for path in (tmp_path / "want").iterdir()}
    assert {path.rpartition("/")[2]: store.cat_file(path) for path in store.find(url)} == want
    with pytest.raises(qfs.MisuseError, match="overwrites nothing"):
        qfs.export(source, f"{url}/got")
    qfs.export(source, f"{url}/one.safetensors", single_file=True)
    qfs.export(source, f"file://{tmp_path}/one.safetensors", single_file=True)
    assert store.cat_file(f"{url}/one.safetensors") == (tmp_path / "one.safetensors").read_bytes()
    store.rm(url, recursive=True)


@needs_python
def test_ctrl_c_stops_an_export_that_waits_for_a_server(source, tmp_path):
    def interrupt():
        wait_until(lambda: any(tmp_path.glob("out/.qfs-export")), "the export has begun")
        os.kill(os.getpid(), signal.SIGINT)

    with serving(source.parent) as server, qfs.open(f"{server.url}/m.gguf", cache_size="1M") as model:
        server.failure = 503
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            qfs.export(model, tmp_path / "out")
    assert os.listdir(tmp_path) == []


@needs_python
def test_the_warnings_of_a_model_and_of_its_job_name_the_callers_line(tmp_path):
    weights = {"w": np.ones(4, np.float32)}
    (write_model(tmp_path, weights, {}) / "modules.json").write_text("[]")
    write_model(tmp_path / "2_Dense", weights, {})
    with pytest.warns(qfs.ModelWarning) as issued:
        qfs.verify(tmp_path, verify=True)
    assert [(each.message.code, each.filename) for each in issued] == [
        ("nothing_to_verify", __file__),
        ("unused_weights", __file__),
    ]
