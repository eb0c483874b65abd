"""The sources depend on each other in one direction."""

import graphlib
import re

from support.mounting import REPOSITORY

LAYERS = [
    "include",
    "base",
    "kernels",
    "cache",
    "io",
    "tensor",
    "architectures",
    "formats",
    "checkpoint",
    "lib",
    "program",
    "fs",
    "cli",
    "python",
]
INCLUDES = {
    str(path.relative_to(REPOSITORY)): re.findall(r'^#include "(.*/.*)"', path.read_text(), re.MULTILINE)
    for layer in LAYERS
    for path in (REPOSITORY / layer).rglob("*.[ch]")
}


def test_no_folder_includes_a_later_one():
    def layer(path):
        return LAYERS.index(path.split("/")[0])

    assert [(path, each) for path in INCLUDES for each in INCLUDES[path] if layer(each) > layer(path)] == []


def test_modules_have_no_cycle():
    """A module is a header and the source of the same name."""
    modules = graphlib.TopologicalSorter()
    for path, included in INCLUDES.items():
        modules.add(path[:-2], *{each[:-2] for each in included} - {path[:-2]})
    assert "base/error" in list(modules.static_order())


def test_python_modules_have_no_cycle():
    """Imports inside functions count too."""
    modules = graphlib.TopologicalSorter()
    for path in (REPOSITORY / "python/qfs").rglob("*.py"):
        name = ".".join(path.relative_to(REPOSITORY / "python").with_suffix("").parts).removesuffix(".__init__")
        text = path.read_text()
        imported = re.findall(r"^\s*from (qfs\.[\w.]+) import", text, re.MULTILINE)
        for names in re.findall(r"^\s*from qfs import (.*)", text, re.MULTILINE):
            imported += [f"qfs.{each}" for each in names.split(", ")]
        modules.add(name, *imported)
    assert "qfs.errors" in list(modules.static_order())
