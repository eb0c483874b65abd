"""One tiny model through each writer and through qfs, to a verdict. All but qfs's own work is cached."""

import hashlib
import json
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from peers.sweep.originals import TOLERANCE, load, logits_of, require_same_weights, save_original
from peers.sweep.settings import single_changes
from support.mounting import QFS

STEP_CPU_SECONDS = 60
# The writers that translate settings or act on them. The others pass the config and its tensors through.
WRITERS_OF_SETTINGS = ("gguf", "mlx")


class Result(NamedTuple):
    setting: str
    writer: str
    verdict: str  # right, withheld, wrong or skipped
    reason: str = ""


class StepFailed(Exception):
    """A library refused a model, or crashed on it."""


def on_time_limit(*_):
    raise TimeoutError(f"it took more than {STEP_CPU_SECONDS} s")


def cached(path, step):
    """Has `step(path)` make that file or folder, unless an earlier run did. A failure is remembered too."""
    outcome = path.with_name(f"{path.name}.outcome")
    if not outcome.exists():
        shutil.rmtree(path, ignore_errors=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        signal.signal(signal.SIGPROF, on_time_limit)
        signal.setitimer(signal.ITIMER_PROF, STEP_CPU_SECONDS)
        try:
            step(path)
            failure = ""
        except StepFailed as error:
            failure = str(error)
        except (Exception, SystemExit) as error:
            failure = " ".join(f"{type(error).__name__}: {error}".split())[:400]
        signal.setitimer(signal.ITIMER_PROF, 0)
        outcome.write_text(failure)
    if failure := outcome.read_text():
        raise StepFailed(failure)
    return path


def cached_logits(path, compute):
    return np.load(cached(path, lambda path: np.save(path, compute())))


def digest(folder):
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.iterdir()))).hexdigest()[:16]


def distance(got, want):
    return np.abs(got - want).max() / np.abs(want).max() if got.shape == want.shape else np.inf


class Case:
    """One model type with one change of setting, or with none."""

    def __init__(self, folder, model_type, changes):
        self.folder, self.model_type, self.changes = folder, model_type, changes

    def original(self):
        return cached(self.folder / "original", lambda path: save_original(self.model_type, self.changes, path))

    def original_logits(self):
        return cached_logits(self.folder / "original.npy", lambda: logits_of(load(self.original())))

    def written(self, name, writer):
        return cached(self.folder / name, lambda path: writer.write(self.original(), path))

    def compare(self, name, writer, exported):
        """Either reference may be the odd one: a converter loses settings, and a runtime ignores some."""
        try:
            got = cached_logits(self.folder / f"export-{digest(exported)}.npy", lambda: logits_of(load(exported)))
        except StepFailed as error:
            return "wrong", f"transformers cannot run it: {error}"
        try:
            if writer.keeps_every_weight:
                cached(
                    self.folder / f"same-{digest(exported)}", lambda _: require_same_weights(exported, self.original())
                )
        except StepFailed as error:
            return "wrong", str(error)
        from_original = distance(got, self.original_logits())
        if from_original <= TOLERANCE:
            return "right", ""
        try:
            want = cached_logits(
                self.folder / f"{name}.npy", lambda: writer.run(self.original(), self.written(name, writer))
            )
        except StepFailed as error:
            return "wrong", f"it is {from_original:.2g} from the original, and the runtime fails: {error}"
        if distance(got, want) <= writer.tolerance:
            return "right", "by the writer's runtime"
        return "wrong", f"it is {from_original:.2g} from the original and {distance(got, want):.2g} from the runtime"

    def judge(self, name, writer):
        """The verdict, and the reason for it."""
        try:
            self.original_logits()
            source = self.written(name, writer)
        except StepFailed as error:
            return "skipped", str(error)
        with tempfile.TemporaryDirectory() as scratch:
            exported = Path(scratch, "exported")
            export = subprocess.run(
                [QFS, "export", "--dtype", "fp32", source, exported], capture_output=True, text=True
            )
            if export.returncode < 0:
                return "wrong", f"qfs died of signal {-export.returncode}"
            if export.returncode:
                return "withheld", export.stderr.strip()
            return self.compare(name, writer, exported)


def judge_change(case, default, name, writer):
    """A change that leaves no trace in the writer's files cannot be asked of qfs."""
    try:
        if digest(case.written(name, writer)) == digest(default.written(name, writer)):
            return "skipped", "the writer loses the setting"
    except StepFailed as error:
        return "skipped", str(error)
    return case.judge(name, writer)


def sweep_type(model_type, folder, writers):
    default = Case(folder / "default", model_type, {})
    results = [Result("default", name, *default.judge(name, writer)) for name, writer in writers.items()]
    served = [each.writer for each in results if each.verdict == "right" and each.writer in WRITERS_OF_SETTINGS]
    if not served:
        return results
    labels = cached(folder / "changes.json", lambda path: path.write_text(json.dumps(single_changes(model_type))))
    for label, changes in json.loads(labels.read_text()).items():
        case = Case(folder / label, model_type, changes)
        results += [Result(label, name, *judge_change(case, default, name, writers[name])) for name in served]
    return results
