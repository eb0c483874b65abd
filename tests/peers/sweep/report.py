"""usage: python -m peers.sweep.report WORKSHOP MODEL_TYPE...

Sends a tiny model of each type through each writer, and says what qfs lacks for it. Exits 1 if it lacks anything."""

import contextlib
import difflib
import json
import os
import sys
import tempfile
from pathlib import Path

from peers.sweep.changes import gguf_settings, tensor_changes
from peers.sweep.originals import CLASS_NAMES
from peers.sweep.running import cache_folder, sweep

WHERE_TO_ADD = {"gguf": "architectures/gguf/", "mlx": "architectures/mlx.c", "mlx-vlm": "architectures/mlx.c"}


def require_known(model_type):
    if model_type not in CLASS_NAMES:
        nearest = ", ".join(difflib.get_close_matches(model_type, CLASS_NAMES)) or "none"
        sys.exit(f"transformers has no causal or image-text model of type {model_type!r}; the nearest: {nearest}")


def sweep_quietly(workshop, model_types):
    """The results by model type, but for a type whose process crashed. The writers' own output is dropped."""
    with tempfile.TemporaryDirectory() as scratch, open(os.devnull, "w") as nowhere:
        with contextlib.redirect_stdout(nowhere), contextlib.redirect_stderr(nowhere):
            sweep(workshop, Path(scratch), model_types)
        return {path.stem: json.loads(path.read_text()) for path in Path(scratch).iterdir()}


def print_work(folder, writer):
    """What a mapping for that writer has to undo."""
    print(f"    A mapping in {WHERE_TO_ADD[writer]} has to account for:")
    for line in gguf_settings(folder / writer) + tensor_changes(folder / "original", folder / writer):
        print(f"      {line}")


def print_results(folder, results):
    for result in results:
        writer, verdict, setting = result["writer"], result["verdict"], result["setting"]
        if setting != "default" and verdict in ("right", "skipped"):
            continue
        label = writer if setting == "default" else f"{writer}, with another {setting}"
        reason = result["reason"].replace(f"{folder / setting}/", "")
        print(f"  {label}: {verdict}" + (f": {reason}" if reason else ""))
        if setting == "default" and verdict in ("withheld", "wrong") and writer in WHERE_TO_ADD:
            print_work(folder / setting, writer)


def main(workshop, *model_types):
    for model_type in model_types:
        require_known(model_type)
    found = sweep_quietly(Path(workshop), model_types)
    lacks_something = False
    for model_type in model_types:
        print(model_type if model_type in found else f"{model_type}: its process crashed")
        print_results(cache_folder(Path(workshop)) / model_type, found.get(model_type, []))
        verdicts = {result["verdict"] for result in found.get(model_type, [])}
        lacks_something |= model_type not in found or not verdicts <= {"right", "skipped"}
    return int(lacks_something)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
