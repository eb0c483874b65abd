import os
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from support.mounting import BUILD


@pytest.fixture(scope="session")
def original():
    """The folder of a small published model."""
    patterns = ["*.json", "*.txt", "model.safetensors"]
    return Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=patterns))


@pytest.fixture(scope="session")
def workshop():
    """Keeps costly conversions between runs."""
    folder = Path(os.environ.get("QFS_WORKSHOP", BUILD / "workshop"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder
