"""Every language model type of transformers, through every writer: no checkpoint may be a wrong model."""

import collections
import json
import os
import subprocess
import sys

import pytest

from peers.sweep.originals import CLASS_NAMES
from support.model_types import served
from support.mounting import REPOSITORY

VERDICTS = "right", "withheld", "wrong", "skipped"


SERVED = served()


def count_verdicts(results):
    """The lines of a table, with a row for each writer, and one more for its changed settings."""
    counts = collections.defaultdict(collections.Counter)
    for result in results:
        row = result["writer"] if result["setting"] == "default" else f"{result['writer']}, one setting changed"
        counts[row][result["verdict"]] += 1
    rows = [["", *VERDICTS]] + [[row, *(counts[row][verdict] for verdict in VERDICTS)] for row in sorted(counts)]
    return [f"{row:28}" + "".join(f"{cell:>10}" for cell in cells) for row, *cells in rows]


@pytest.fixture(scope="module")
def results(request, workshop, tmp_path_factory):
    """Sweeps the types of the selected tests at once, in a process of its own, which is safe to fork."""
    folder = tmp_path_factory.mktemp("sweep")
    model_types = [item.callspec.params["model_type"] for item in request.session.items if is_swept(item)]
    command = [sys.executable, "-m", "peers.sweep", workshop, folder, *model_types]
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY / "tests"), "OMP_NUM_THREADS": "1"}
    sweep = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert sweep.returncode == 0, sweep.stderr[-3000:]
    found = {path.stem: json.loads(path.read_text()) for path in folder.iterdir()}
    yield found
    every_result = [result for each in found.values() for result in each]
    with request.config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        print("", *count_verdicts(every_result), f"Each verdict and its reason is in {folder}", sep="\n")


def is_swept(item):
    return getattr(item, "function", None) is test_no_checkpoint_is_wrong_and_none_is_lost


@pytest.mark.parametrize("model_type", sorted(CLASS_NAMES.keys() | SERVED.keys()))
def test_no_checkpoint_is_wrong_and_none_is_lost(model_type, results):
    assert model_type in results, "its process crashed"
    assert [result for result in results[model_type] if result["verdict"] == "wrong"] == []
    by_writer = {result["writer"]: result for result in results[model_type] if result["setting"] == "default"}
    assert by_writer["plain"]["verdict"] != "withheld", by_writer["plain"]
    lost = [by_writer[writer] for writer in SERVED.get(model_type, ()) if by_writer[writer]["verdict"] != "right"]
    assert lost == []
