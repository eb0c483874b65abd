"""The shared cases that come with the original model's outputs."""

import json

from support.in_process import keywords
from support.mounting import SHARED


def recorded_cases(under=""):
    return sorted(path.parent for path in (SHARED / under).rglob("logits.json"))


def source_and_options(folder):
    case = json.loads((folder / "case.json").read_text())
    return folder / case["source"], keywords(option.replace("{case}", str(folder)) for option in case["options"])
