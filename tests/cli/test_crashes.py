"""An export survives a kill or a power cut at any step."""

import numpy as np
import pytest

from support.containers import files_of, write_model
from support.file_steps import steps_of, stopped_before
from support.mounting import run_qfs


@pytest.fixture
def model(tmp_path):
    folder = write_model(tmp_path / "m", {name: np.ones(100, np.float16) for name in "ab"}, {})
    (folder / "tokenizer.json").write_text("{}")
    return folder


@pytest.mark.parametrize("shard_size", ["1G", "300"])
def test_a_rerun_finishes_an_export_that_was_killed_at_any_step(shard_size, model, tmp_path):
    steps = steps_of("export", model, tmp_path / "whole", "--shard-size", shard_size)
    assert steps[-1] == ("remove", str(tmp_path / "whole/.qfs-export"), "")
    for step in range(len(steps)):
        export = ["export", model, tmp_path / str(step), "--shard-size", shard_size]
        with stopped_before(step, *export) as process:
            process.kill()
        run_qfs(*export)
        assert files_of(tmp_path / str(step)) == files_of(tmp_path / "whole")


def test_each_file_is_synced_before_it_is_named_and_its_folder_after(model, tmp_path):
    out = tmp_path / "out"
    steps = steps_of("export", model, out, "--shard-size", "300")
    named = []
    for number, (kind, hidden, path) in enumerate(steps):
        if kind == "rename":
            assert (steps[number - 1], steps[number + 1]) == (("sync", hidden, ""), ("sync", str(out), ""))
            named.append(path.removeprefix(f"{out}/"))
    assert (named[0], named[-1]) == (".qfs-export", "config.json") and set(named[1:]) == files_of(out).keys()
