"""How long a read waits for a server that fails, and what ends the wait."""

import contextlib
import errno
import gc
import signal
import subprocess
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import qfs
from qfs.remote import Storage, _requests
from qfs.remote._failures import Failure
from support.containers import files_of, write_model
from support.mounting import run_qfs, wait_until
from support.remote_cases import run_module
from support.servers import serving

MIB = 2**20
PAST_FIRST_ROW, FAR = 5 * MIB, 12 * MIB
ROWS = np.arange(2**22, dtype=np.float32).reshape(4, -1)


@pytest.fixture
def server(tmp_path):
    write_model(tmp_path / "m", {"a": ROWS}, {"model_type": "x"})
    with serving(tmp_path) as server:
        server.may_answer = threading.Event()
        yield server
        server.may_answer.set()


@pytest.fixture
def model(server):
    with qfs.open(f"{server.url}/m") as model:
        yield model


class Clock:
    """Stands in for the `time` module. Each reading is `step` seconds after the last."""

    def __init__(self, step):
        self.now, self.step = 0, step

    def monotonic(self):
        self.now += self.step
        return self.now


class Reader:
    """Reads one far byte through a Storage, as the library does. That takes one request."""

    def __init__(self, server):
        self.storage = Storage(None)
        self.file = self.storage.open(self.storage.add(f"{server.url}/m/model.safetensors").shown.encode())[0]

    def error_number(self):
        """0 if the read succeeds."""
        try:
            self.storage.read(self.file, FAR, 1)
        except Failure as failure:
            return failure.number
        return 0


@pytest.fixture
def reader(server):
    reader = Reader(server)
    yield reader
    reader.storage.interrupt()


@pytest.fixture
def pool():
    pool = ThreadPoolExecutor(1)
    yield pool
    pool.shutdown(wait=False)


def fail_far(server, failure, times=sys.maxsize):
    """Fails that many requests for the far byte. Gives the list of those so far."""
    failed = []

    def hook(request):
        if FAR in request.range and len(failed) < times:
            failed.append(request)
            request.failure = failure
        request.answer()

    server.hook = hook
    return failed


def stall_from(server, start):
    """Leaves the requests past `start` unanswered. Gives the list of those so far."""
    stalled = []

    def hook(request):
        if request.range.start >= start:
            stalled.append(request)
            server.may_answer.wait()
        request.answer()

    server.hook = hook
    return stalled


@pytest.mark.stress
def test_an_export_outlasts_what_ends_an_ordinary_read(server, reader, tmp_path):
    failed = fail_far(server, 503)
    assert reader.error_number() == errno.EIO and 1 < len(failed) <= 5
    failed = fail_far(server, 503, times=7)
    run_module("export", f"{server.url}/m", tmp_path / "got")
    run_qfs("export", tmp_path / "m", tmp_path / "want")
    assert len(failed) == 7 and files_of(tmp_path / "got") == files_of(tmp_path / "want")


def test_patience_lasts_for_minutes_and_until_its_outermost_block_ends(server, reader, monkeypatch):
    clock = Clock(step=100)
    monkeypatch.setattr(_requests, "time", clock)
    monkeypatch.setattr(_requests, "_LONGEST_PAUSE", 0)
    failed = fail_far(server, 503)
    with reader.storage.patiently():
        with reader.storage.patiently():
            pass
        assert reader.error_number() == errno.EIO
    assert len(failed) > 3 and clock.now > 300
    failed = fail_far(server, 503)
    assert reader.error_number() == errno.EIO and len(failed) == 1


@pytest.mark.parametrize(("status", "number"), [(403, errno.EACCES), (404, errno.ENOENT)])
def test_a_definite_answer_gets_no_patience(status, number, server, reader):
    failed = fail_far(server, status, times=2)
    with reader.storage.patiently():
        assert reader.error_number() == number and len(failed) == 1


def test_a_server_that_never_answered_gets_no_patience(tmp_path):
    with serving(tmp_path) as gone:
        pass
    assert "refused" in run_module("export", f"{gone.url}/m.gguf", tmp_path / "out", status=1).stderr


def test_an_outage_while_listing_hides_no_file(server, tmp_path):
    (tmp_path / "m/unusual.txt").touch()
    is_away = [True]

    def away_until_a_file_is_asked_for(request):
        if request.file.is_file():
            is_away.clear()
        return request.reply(503) if is_away else request.answer()

    server.hook, storage = away_until_a_file_is_asked_for, Storage(None)
    assert (b"unusual.txt", False) in storage.list(storage.add(f"{server.url}/m/").shown.encode())
    assert not storage.warnings


@pytest.mark.parametrize("key", [np.s_[-1, :8], np.s_[2:]], ids=["on one thread", "on several"])
def test_ctrl_c_ends_the_wait_for_a_reply(key, server, pool):
    def press_ctrl_c():
        wait_until(lambda: stalled, "the server has the request")
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with qfs.open(f"{server.url}/m", threads=4) as model:
        stalled = stall_from(server, 8 * MIB)
        with pytest.raises(KeyboardInterrupt):
            pool.submit(press_ctrl_c)
            model["a"][key]
        server.may_answer.set()
        assert np.array_equal(model["a"][key], ROWS[key])


def test_an_interrupt_ends_the_pause_that_a_server_asked_for(server, reader, pool):
    asked = []
    server.hook = lambda request: asked.append(request.reply(429, Retry_After=300))
    with reader.storage.patiently():
        reading = pool.submit(reader.error_number)
        wait_until(lambda: asked, "the server has refused")
        assert not wait([reading], timeout=0.5).done and len(asked) == 1
        reader.storage.interrupt()
        assert reading.result(30) == errno.EINTR
    server.hook = None
    assert reader.error_number() == 0


def test_closing_hangs_up_on_read_ahead(server, model):
    stalled = stall_from(server, PAST_FIRST_ROW)
    model["a"][0]
    wait_until(lambda: stalled, "a request was made ahead")
    model.close()
    stalled[0].connection.settimeout(30)
    assert stalled[0].connection.recv(1) == b""


@pytest.mark.parametrize("is_dropped", [False, True])
def test_a_model_frees_its_ranges_without_the_collector(is_dropped, server, model):
    with contextlib.ExitStack() as stack:
        gc.disable()
        stack.callback(gc.enable)
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        other = qfs.open(f"{server.url}/m")
        other["a"].numpy()
        wait_until(lambda: tracemalloc.get_traced_memory()[0] < ROWS.nbytes / 4, "only the cache has the ranges", 10)
        # The library holds its files until it has closed the model, and freed the cache.
        file = weakref.ref(other._opened.storage._file(f"{server.url}/m/model.safetensors"))
        if is_dropped:
            del other
        else:
            other.close()
        wait_until(lambda: not file(), "the library has closed the model", 10)


READS_AFTER_THE_END = "threading.Thread(target=lambda: threading.main_thread().join() or read()).start()"


@pytest.mark.parametrize("program", ["read()", "read(); del model", READS_AFTER_THE_END])
def test_a_program_reads_to_its_end_and_leaves_stalled_requests_behind(program, server):
    stalled = stall_from(server, PAST_FIRST_ROW)
    # With no timeout, a program that waited for the stalled requests would never end.
    options = "storage_options={'timeout': aiohttp.ClientTimeout()}"
    opening = f"import aiohttp, qfs, sys, threading; model = qfs.open('{server.url}/m', {options})"
    reading = "def read(): print(float(model['a'][0][-1])); sys.stdin.read()"
    command = [sys.executable, "-c", f"{opening}\n{reading}\n{program}"]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    try:
        wait_until(lambda: stalled or child.poll() is not None, "a request was made ahead")
        assert child.communicate(timeout=60)[0] == f"{float(ROWS[0, -1])}\n" and child.returncode == 0 and stalled
    finally:
        child.kill()
