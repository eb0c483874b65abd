"""Tells what a writer did to a model's tensors, by finding each stored one's values among the original's."""

import json
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from support.mounting import QFS


def changed_forms(values):
    """What writers are known to make of a tensor, each with the words for it."""
    yield "", values
    yield "plus one", values + 1
    yield "as -exp", -np.exp(values)
    if values.ndim > 1:
        yield "transposed", values.swapaxes(-1, -2)
    if values.ndim > 3:
        yield "with its channels last", np.moveaxis(values, 1, -1)


def fingerprint(values):
    """Shapes do not count, so a reshape is found too."""
    return np.round(values.astype(np.float32), 4).tobytes()


def index_forms(originals):
    index = {}
    for name, values in originals.items():
        for change, form in changed_forms(values):
            index.setdefault(fingerprint(form), (name, change))
    return index


def stored_tensors(source):
    """As qfs shows them, without any translation. None if it cannot read the model at all."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "stored")
        command = [QFS, "export", "--names", "stored", "--dtype", "fp32", source, folder]
        return (
            None if subprocess.run(command, capture_output=True).returncode else load_file(folder / "model.safetensors")
        )


def describe(name, values, originals, index):
    """The original's names that the stored tensor accounts for, and a line about it, or None if it is unchanged."""
    stored = f"{name} {list(values.shape)}"
    if found := index.get(fingerprint(values)):
        source, change = found
        # qfs takes off the prefix that mlx-vlm gives every language model.
        is_unchanged = (
            source in (name, name.removeprefix("language_model."))
            and not change
            and originals[source].shape == values.shape
        )
        return {source}, None if is_unchanged else f"{stored} is {source} {list(originals[source].shape)} {change}"
    slices = [index.get(fingerprint(each)) for each in values] if values.ndim == 3 else [None]
    if all(slices):
        return {source for source, _ in slices}, f"{stored} is a stack of {slices[0][0]} {slices[0][1]}"
    return set(), f"{stored} is joined, cut or reordered"


def tensor_changes(original, source):
    """A line for each kind of tensor that differs. Layers and experts count as one."""
    originals, stored = load_file(original / "model.safetensors"), stored_tensors(source)
    if stored is None:
        return []
    index = index_forms(originals)
    lines, found = [], set()
    for name, values in stored.items():
        sources, line = describe(name, values, originals, index)
        found |= sources
        lines += [line] if line else []
    lines += [f"{name} {list(originals[name].shape)} is not stored whole" for name in originals if name not in found]
    return sorted({re.sub(r"\.\d+\.", ".N.", line).rstrip() for line in lines})


def gguf_settings(source):
    """A line for each key that a mapping has to read or to list as ignored."""
    result = subprocess.run([QFS, "info", "--json", source], capture_output=True)
    metadata = {} if result.returncode else json.loads(result.stdout)["metadata"]
    prefix = f"{metadata.get('general.architecture')}."
    return [f"{key} = {json.dumps(value)}" for key, value in metadata.items() if key.startswith(prefix)]
