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
    "views",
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
