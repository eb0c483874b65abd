"""As a candidate, a folder of variants stands for all of them: in the command, in Python and on a cluster."""

import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import qfs
from models import all_builders
from qfs._plans import opened_sides
from support.clusters import cluster
from support.containers import write_model
from support.gguf_file import write_gguf
from support.mounting import BUILD, IS_SANITIZED, run_qfs
from support.servers import serving

VALUES = {"m-F32.gguf": 1, "m-Q2,K.gguf": 5, "m-Q4.gguf": 3, "more/m-Q8.gguf": 2}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "quants/more").mkdir(parents=True)
    for name, value in (VALUES | {"mmproj-m.gguf": 9, "m-imatrix.gguf": 9}).items():
        write_gguf(tmp_path / "quants" / name, {"w": np.full(4, value, np.float32)})
    return tmp_path / "quants"


@pytest.fixture(scope="module")
def client():
    with cluster(1) as client:
        yield client


def by_command(*sources):
    """The package's command, which is the plain one unless a source is a URL."""
    environment = os.environ | {"PYTHONPATH": str(BUILD / "python")}
    command = [sys.executable, "-m", "qfs", "diff", *sources, "--json"]
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 1 and result.stdout, result.stderr
    return json.loads(result.stdout)


@pytest.fixture(params=["command", "python", "dask"])
def diff(request):
    if IS_SANITIZED and request.param == "dask":
        pytest.skip("a worker's interpreter cannot load a sanitized module")
    if request.param == "command":
        return by_command
    if request.param == "dask":
        request.getfixturevalue("client")
    return lambda *sources: (qfs.dask if request.param == "dask" else qfs).diff(*sources, progress=False)


def errors(report):
    return [(each["source"], each["overall"]["max_error"]) for each in report["candidates"]]


def expected(root):
    return [(f"{root}/{name}", value - 1) for name, value in VALUES.items() if value != 1]


def test_each_variant_but_the_original_is_a_candidate(diff, folder):
    report = diff(folder / "m-F32.gguf", folder)
    assert errors(report) == expected(folder)
    assert report == qfs.diff(*(folder / name for name in VALUES))


def test_the_same_by_url(diff, folder):
    with serving(folder.parent) as server:
        root = f"{server.url}/quants"
        assert errors(diff(f"{root}/m-F32.gguf", f"{root}/")) == expected(root)


def test_the_original_is_known_by_any_path(folder, tmp_path, monkeypatch):
    (tmp_path / "link.gguf").symlink_to(folder / "m-F32.gguf")
    monkeypatch.chdir(folder)
    for original in "m-F32.gguf", tmp_path / "link.gguf", qfs.open(folder, variant="F32"):
        assert errors(qfs.diff(original, folder)) == expected(folder)


def test_a_copy_of_the_original_is_compared(folder, tmp_path):
    (tmp_path / "m-F32.gguf").write_bytes((folder / "m-F32.gguf").read_bytes())
    report = qfs.diff(tmp_path / "m-F32.gguf", folder / "m-Q4.gguf", folder)
    assert [error for _, error in errors(report)] == [2, 0, 4, 2, 1]


def test_an_original_with_a_base_of_its_own_is_no_variant(folder, tmp_path):
    base = write_model(tmp_path / "base", {"w": np.ones(4, np.float32)}, {})
    assert len(qfs.diff(qfs.open(folder / "m-F32.gguf", base=base), folder)["candidates"]) == len(VALUES)


def test_a_warning_about_the_folder_is_printed_once(folder):
    write_model(folder / "unused", {"w": np.ones(4)})
    assert run_qfs("diff", folder / "m-F32.gguf", folder, status=1).stderr.count("unused") == 1


def test_the_table_names_each(folder):
    lines = run_qfs("diff", folder / "m-F32.gguf", folder, status=1).stdout.splitlines()
    assert [line.split()[0] for line in lines[-4:]] == ["candidate", "m-Q2,K.gguf", "m-Q4.gguf", "m-Q8.gguf"]


def test_variant_still_chooses_one(folder):
    report = qfs.diff(folder / "m-F32.gguf", folder, variant="Q4")
    assert (report["source"], report["overall"]["max_error"]) == (str(folder), 2)


def test_the_original_must_be_one_model(folder):
    assert "the variants are" in run_qfs("diff", folder, folder, status=1).stderr
    with pytest.raises(qfs.MisuseError, match="the variants are"):
        qfs.diff(folder, folder)


def test_a_broken_variant_is_not_passed_over(folder):
    (folder / "m-Q4.gguf").write_bytes((folder / "m-Q4.gguf").read_bytes()[:-30])
    assert "m-Q4.gguf" in run_qfs("diff", folder / "m-F32.gguf", folder, status=1).stderr
    with pytest.raises(qfs.DamagedError, match="m-Q4.gguf"):
        qfs.diff(folder / "m-F32.gguf", folder)


def test_variants_that_share_files(tmp_path, rng):
    all_builders()["uqff-q4_k"](tmp_path, 256, 256, rng)
    stored = next(tmp_path.glob("*.uqff"))
    for name in "one.uqff", "two.uqff":
        (tmp_path / name).write_bytes(stored.read_bytes())
    assert errors(qfs.diff(stored, tmp_path)) == [(f"{tmp_path}/one.uqff", 0), (f"{tmp_path}/two.uqff", 0)]


def test_sides_have_names_and_are_closed(folder):
    original = qfs.open(folder / "m-F32.gguf")
    with opened_sides([original, folder], {}) as sides:
        assert [side.name for side in sides] == [str(folder / name) for name in VALUES]
        assert pickle.loads(pickle.dumps(sides[1])).name == sides[1].name
    assert [side.is_closed for side in sides] == [False, True, True, True]


@pytest.mark.parametrize("option", ["variant", "revision"])
def test_a_choice_that_no_side_has_is_refused_without_a_job(option, tmp_path):
    model = write_model(tmp_path / "m", {"w": np.ones(2)})
    with pytest.raises(qfs.MisuseError, match=f"{option}=x was asked for"), opened_sides([model, model], {option: "x"}):
        pass
