"""How long a read waits for a server that fails, and what ends the wait."""

import contextlib
import errno
import gc
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import qfs
from qfs.remote import Storage, _requests
from support.containers import files_of, write_model
from support.mounting import run_qfs, wait_until
from support.remote_cases import run_module
from support.servers import serving

MIB = 2**20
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


def fail_from(server, start, failure, times=sys.maxsize):
    """Fails that many requests for the first range past `start` that is asked for. Gives the list of those so far."""
    failed = []

    def hook(request):
        if request.start >= start and len(failed) < times and request.start == (failed or [request.start])[0]:
            failed.append(request.start)
            request.failure = failure
        request.answer()

    server.hook = hook
    return failed


def stall_from(server, start):
    """Leaves the requests past `start` unanswered. Gives the list of those so far."""
    stalled = []

    def hook(request):
        if request.start >= start:
            stalled.append(request)
            server.may_answer.wait()
        request.answer()

    server.hook = hook
    return stalled


def error_number(read):
    with pytest.raises(qfs.Error) as raised:
        read()
    return raised.value.errno


def test_an_export_outlasts_what_ends_an_ordinary_read(server, model, tmp_path):
    failed = fail_from(server, 8 * MIB, 503)
    assert error_number(lambda: model["a"][-1, -1]) == errno.EIO and 1 < len(failed) <= 5
    failed = fail_from(server, 8 * MIB, 503, times=7)
    run_module("export", f"{server.url}/m", tmp_path / "got", "-o", "threads=1")
    run_qfs("export", tmp_path / "m", tmp_path / "want")
    assert len(failed) == 7 and files_of(tmp_path / "got") == files_of(tmp_path / "want")


def test_patience_lasts_for_minutes_and_until_its_outermost_block_ends(server, model, monkeypatch):
    clock = Clock(step=100)
    monkeypatch.setattr(_requests, "time", clock)
    monkeypatch.setattr(_requests, "_LONGEST_PAUSE", 0)
    storage = model._opened.storage
    failed = fail_from(server, 8 * MIB, 503)
    with storage.patiently():
        with storage.patiently():
            pass
        assert error_number(lambda: model["a"][-1, -1]) == errno.EIO
    assert len(failed) > 3 and clock.now > 300
    failed = fail_from(server, 8 * MIB, 503)
    assert error_number(lambda: model["a"][-1, -1]) == errno.EIO and len(failed) == 1


@pytest.mark.parametrize(("status", "number"), [(403, errno.EACCES), (404, errno.ENOENT)])
def test_a_definite_answer_gets_no_patience(status, number, server, model):
    failed = fail_from(server, 8 * MIB, status, times=2)
    with model._opened.storage.patiently():
        assert error_number(lambda: model["a"][-1, -1]) == number and len(failed) == 1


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


def test_an_interrupt_ends_the_wait_for_a_reply(server, model):
    stalled = stall_from(server, 8 * MIB)
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(lambda: model["a"][-1, -1])
        wait_until(lambda: stalled, "the server has the request")
        model._opened.storage.interrupt()
        assert error_number(reading.result) == errno.EINTR
    server.hook = None
    assert model["a"][-1, -1] == ROWS[-1, -1]


def test_an_interrupt_ends_the_pause_that_a_server_asked_for(server, model):
    asked = []
    server.hook = lambda request: asked.append(request.reply(429, Retry_After=300))
    storage = model._opened.storage
    with storage.patiently(), ThreadPoolExecutor(1) as pool:
        reading = pool.submit(lambda: model["a"][-1, -1])
        wait_until(lambda: asked, "the server has refused")
        assert not wait([reading], timeout=0.5).done and len(asked) == 1
        storage.interrupt()
        assert error_number(lambda: reading.result(60)) == errno.EINTR
    server.hook = None
    assert model["a"][-1, -1] == ROWS[-1, -1]


def test_closing_hangs_up_on_read_ahead(server, model):
    stalled = stall_from(server, 6 * MIB)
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
        assert tracemalloc.get_traced_memory()[0] >= ROWS.nbytes
        if is_dropped:
            del other
        else:
            other.close()
        wait_until(lambda: tracemalloc.get_traced_memory()[0] < ROWS.nbytes / 4, "the ranges are freed", 10)


READS_AND_ENDS = "print(model['a'][0][-1])"
READS_AFTER_THE_END = (
    "threading.Thread(target=lambda: print(threading.main_thread().join() or model['a'][0][-1])).start()"
)


@pytest.mark.parametrize("program", [READS_AND_ENDS, READS_AFTER_THE_END])
def test_a_program_reads_to_its_end_and_leaves_stalled_requests_behind(program, server):
    stall_from(server, 6 * MIB)
    # With no timeout, a program that waited for the stalled requests would never end.
    options = "storage_options={'timeout': aiohttp.ClientTimeout()}"
    opening = f"import aiohttp, qfs, threading; model = qfs.open('{server.url}/m', {options})"
    result = subprocess.run([sys.executable, "-c", f"{opening}\n{program}"], capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout) == (0, f"{ROWS[0, -1]}\n"), result.stderr
