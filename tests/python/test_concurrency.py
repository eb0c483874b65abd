"""Threads, forks, signals and pickles."""

import contextlib
import copy
import mmap
import multiprocessing
import os
import pickle
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import qfs
from models import all_builders
from support.checks import assert_identical
from support.containers import write_header_and_data, write_model
from support.forking import assert_passes_in_forked_child
from support.in_process import keywords, open_files
from support.mounting import IS_SANITIZED, memory_of, run_qfs, wait_until
from support.sized import SizedModel

pytestmark = pytest.mark.filterwarnings("ignore::qfs.ModelWarning")


@pytest.fixture
def banded(tmp_path, rng):
    """Its reads go through the cache."""
    return SizedModel(tmp_path / "banded", "gptq4", 512, 2048, rng)


def assert_reads_rightly(tensor, values, seed):
    first, end = sorted(np.random.default_rng(seed).integers(0, len(tensor), 2))
    assert_identical(tensor[first:end].astype(np.float16), values.reshape(tensor.shape)[first:end])


@contextlib.contextmanager
def running(work, threads):
    """Threads call `work(turn)` over and over for the length of the block."""
    stop = threading.Event()

    def repeat(turn):
        while not stop.is_set():
            work(turn := turn + threads)

    with ThreadPoolExecutor(threads) as pool:
        results = pool.map(repeat, range(threads))
        try:
            yield
        finally:
            stop.set()
        list(results)


@pytest.mark.stress
def test_a_thousand_opens_hold_nothing(banded):
    def open_and_count(times):
        for _ in range(times):
            with qfs.open(banded.source, threads=3) as model:
                assert model[banded.name][:160].any() and model.manifest and model.checkpoint.config
        wait_until(lambda: len(os.listdir("/proc/self/task")) <= threads, "the threads have ended")
        return open_files(), memory_of("self", "VmRSS")

    qfs.open(banded.source, threads=3)[banded.name].numpy()
    threads = len(os.listdir("/proc/self/task"))
    descriptors, memory = open_and_count(50)
    later_descriptors, later_memory = open_and_count(1000)
    assert later_descriptors <= descriptors and (IS_SANITIZED or later_memory < memory + 4 * 2**20)


def test_many_threads_on_one_model(banded):
    values = banded.values
    with qfs.open(banded.source, cache_size="256K", threads=4) as model, ThreadPoolExecutor(16) as pool:
        views = model, model.checkpoint
        list(pool.map(lambda seed: assert_reads_rightly(views[seed % 2][banded.name], values, seed), range(100)))


@pytest.mark.skipif(IS_SANITIZED, reason="sanitizers enlarge frames")
@pytest.mark.parametrize("label", all_builders())
def test_a_thread_needs_no_more_stack_than_the_manual_says(label, tmp_path, rng):
    def use():
        with qfs.open(built.source, threads=1, **keywords(built.options)) as model:
            return model[built.name].numpy("float16").shape == tuple(model.manifest["tensors"][built.name]["shape"])

    built, usual_size = all_builders()[label](tmp_path, 64, 256, rng), threading.stack_size(256 * 1024)
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(use)
        threading.stack_size(usual_size)
        assert result.result()


def test_closing_under_readers_raises_in_them(banded):
    def read_until_closed(tensor):
        with pytest.raises(qfs.MisuseError, match="closed"):
            while True:
                assert_identical(tensor.numpy("float16").ravel(), values)
                has_read.set()

    values = banded.values
    for _ in range(10):
        model, has_read = qfs.open(banded.source), threading.Event()
        with ThreadPoolExecutor(4) as pool, model:
            results = pool.map(read_until_closed, [model[banded.name]] * 4)
            assert has_read.wait(60)
        list(results)


def test_fork_under_load(banded):
    def in_child(seed):
        assert_reads_rightly(model[banded.name], values, seed)
        model.close()
        assert_reads_rightly(qfs.open(banded.source)[banded.name], values, seed)

    values = banded.values
    with qfs.open(banded.source, cache_size="256K", threads=3) as model:
        assert_reads_rightly(model[banded.name], values, 0)
        with running(lambda seed: assert_reads_rightly(model[banded.name], values, seed), 3):
            for seed in range(20):
                assert_passes_in_forked_child(in_child, seed)


def test_ctrl_c_interrupts_a_decode_and_other_threads_run_during_it(tmp_path):
    size = 2**31
    header = {"w": {"dtype": "BF16", "shape": [size], "data_offsets": [0, 2 * size]}}
    path = write_header_and_data(tmp_path / "model.safetensors", header, [b"\x80\x3f" * 2**16])
    os.truncate(path, path.stat().st_size - 2**17 + 2 * size)
    out = np.frombuffer(mmap.mmap(-1, 2 * size, mmap.MAP_PRIVATE), np.float16)
    out[-1] = 7

    def interrupt():
        wait_until(lambda: out[0] == 1, "it decodes")
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with qfs.open(path) as model, ThreadPoolExecutor(1) as pool:
        with pytest.raises(KeyboardInterrupt):
            pool.submit(interrupt)
            model["w"].numpy("float16", out=out)
        assert out[-1] == 7 and model["w"][0] == 1


def test_a_pickle_is_a_reference_that_holds_in_another_folder(model, demo, tmp_path, monkeypatch):
    name = "model.layers.1.self_attn.k_proj.weight"
    want = model.checkpoint[name].numpy()
    run_qfs("compress", shutil.copy(demo, tmp_path))
    (tmp_path / demo.name).unlink()
    monkeypatch.chdir(tmp_path)
    with qfs.open(demo.name, threads=1) as original:
        data = pickle.dumps([original, original.checkpoint, original.checkpoint[name]])
    monkeypatch.chdir("/")
    again, checkpoint, tensor = pickle.loads(data)
    assert len(data) < 2000
    for each in again.checkpoint[name], checkpoint[name], tensor:
        assert_identical(each.numpy(), want)


def test_closing_a_copy_leaves_the_others_open(model):
    tensor = copy.deepcopy(model["output_norm.weight"])
    copy.deepcopy(model).close()
    assert_identical(tensor.numpy(), model[tensor.name].numpy())


def test_a_pool_of_fresh_processes(model):
    tensors = list(model.values())
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        for got, tensor in zip(pool.map(np.asarray, tensors), tensors, strict=True):
            assert_identical(got, tensor.numpy())


@pytest.mark.parametrize("part", [lambda model: model, lambda model: model.checkpoint, lambda model: model["w"]])
@pytest.mark.parametrize("change", ["shape", "values", "one value", "in place"])
def test_a_pickle_never_reads_another_file(change, part, tmp_path):
    """Each replacement has the size and the time of the first file."""
    values, path = np.ones((64, 32), np.float32), tmp_path / "m/model.safetensors"
    write_model(path.parent, {"w": values})
    os.utime(path, (1, 1))
    model = qfs.open(path.parent)
    data = pickle.dumps(part(model))

    def read():
        copy = pickle.loads(data)
        return (copy if isinstance(copy, qfs.Tensor) else copy["w"]).numpy()

    assert_identical(read(), values)
    later = {"shape": values.T.copy(), "values": values * 2, "one value": values.copy(), "in place": values * 2}[change]
    later[0, 0] = 3
    written = write_model(path.parent if change == "in place" else tmp_path / "later", {"w": later})
    os.replace(written / path.name, path)
    os.utime(path, (1, 1))
    with pytest.raises(qfs.StorageError, match="changed since it was first opened"):
        read()
