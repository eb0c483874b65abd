import itertools
import os
import shutil
import signal
import subprocess
import sys

import hypothesis
import numpy as np
import pytest

pytest.register_assert_rewrite("support", "models")

from support.library import end_workers  # noqa: E402
from support.mounting import BUILD, REPOSITORY  # noqa: E402
from support.sized import SizedModel  # noqa: E402

# The build's Python package, here and in child processes.
sys.path.insert(0, str(BUILD / "python"))
os.environ["PYTHONPATH"] = str(BUILD / "python")

# A shell's background job starts with SIGINT ignored, and would pass that on to the processes under test.
signal.signal(signal.SIGINT, signal.default_int_handler)

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("seeded")

folder_numbers = itertools.count()


@pytest.fixture
def tmp_path(tmp_path_factory, request):
    """Unlike pytest's own it is not named after the test, whose words would then be in every message with a path.

    It is kept only after a failure: pytest would leave gigabytes behind, from each of its last three runs.
    """
    folder = tmp_path_factory.getbasetemp() / f"t{next(folder_numbers)}"
    folder.mkdir(0o700)
    failures = request.session.testsfailed
    yield folder
    if request.session.testsfailed == failures:
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def big(tmp_path, rng):
    """A Q4_K tensor of 16 MiB in fp16, with `.values` in that dtype."""
    return SizedModel(tmp_path / "big", "gguf-q4_k", 2048, 4096, rng)


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """A small Llama in GGUF."""
    path = tmp_path_factory.mktemp("demo") / "demo.gguf"
    subprocess.run(["/usr/bin/python3", REPOSITORY / "scripts/make_demo_model.py", path], check=True)
    return path


@pytest.fixture(scope="module", autouse=True)
def library_ends_cleanly():
    """The workers end with each file of tests, so a leak is reported beside the tests that caused it."""
    yield
    end_workers()


@pytest.fixture(scope="session", autouse=True)
def no_sanitizer_reports(tmp_path_factory):
    """A daemon has no standard error, so its sanitizers report into files."""
    folder = tmp_path_factory.mktemp("sanitizers")
    with pytest.MonkeyPatch.context() as patch:
        for tool in ("ASAN", "UBSAN", "TSAN"):
            options = f"log_path={folder}/report:exitcode=99:allocator_may_return_null=1:die_after_fork=0"
            patch.setenv(f"{tool}_OPTIONS", options)
        yield
    assert not [report.read_text() for report in folder.iterdir()]
