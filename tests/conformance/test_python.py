"""Each case in $QFS_SHARED/conformance gives the same bytes through Python as through the mount."""

import json
import runpy

import pytest

import qfs
from support.in_process import assert_same_as_mount, keywords
from support.mounting import SHARED, mounted

CONFORM = runpy.run_path(str(SHARED / "tools/conform.py"))
CASES = sorted(path.parent for path in (SHARED / "conformance").rglob("case.json"))
assert CASES


@pytest.mark.filterwarnings("ignore::qfs.ModelWarning")
@pytest.mark.parametrize("folder", CASES, ids=lambda folder: f"{folder.parent.name}/{folder.name}")
def test_same_bytes(folder):
    case = json.loads((folder / "case.json").read_text())
    with CONFORM["working_copy"](folder) as copy:
        source, options = copy / case["source"], CONFORM["options_of"](case, copy)
        with mounted(source, *options) as mount, qfs.open(source, **keywords(options)) as model:
            assert_same_as_mount(model, mount)
