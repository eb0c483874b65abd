import os
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from support.gguf_conversion import smollm2
from support.llama_cpp import fetch_source
from support.mounting import BUILD, mounted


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


@pytest.fixture(scope="session")
def llama_cpp(workshop):
    return fetch_source(workshop)


@pytest.fixture(scope="module")
def quantized(original, workshop):
    return smollm2(original, workshop, "Q4_K_M")


@pytest.fixture(scope="module")
def mount(quantized):
    with mounted(quantized) as mount:
        yield mount
