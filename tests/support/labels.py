"""Which encodings the quick tests mount."""

import re

import pytest

from models import all_builders


def labels_for_mounts():
    """Every label as a parameter of a test. All but the first of each family, such as "gguf", are stress tests."""
    firsts = {re.match("[a-z]+", label)[0]: label for label in reversed(all_builders())}.values()
    return [pytest.param(label, marks=() if label in firsts else pytest.mark.stress) for label in all_builders()]
