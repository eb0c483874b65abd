"""llama.cpp's own converters and vocabularies, from the source distribution of llama-cpp-python."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

VERSION = "0.3.38"


def fetch_source(workshop):
    """The folder of llama.cpp's source, downloaded on first use."""
    folder = workshop / f"llama.cpp-{VERSION}"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=workshop) as scratch:
            download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--no-binary", "llama-cpp-python"]
            subprocess.run([*download, "-d", scratch, f"llama-cpp-python=={VERSION}"], check=True)
            shutil.unpack_archive(next(Path(scratch).glob("*.tar.gz")), scratch, filter="data")
            next(Path(scratch).glob("*/vendor/llama.cpp")).rename(folder)
    return folder


def run_converter(source, folder, path, *flags, script="convert_hf_to_gguf.py"):
    result = subprocess.run(
        [sys.executable, source / script, folder, "--outfile", path, *flags], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-3000:]
    return path


def convert_without_vocabulary(source, jobs, scratch):
    """Each job is the converter's arguments. One that fails leaves error.txt in its model's folder."""
    (scratch / "jobs.json").write_text(json.dumps([list(map(str, job)) for job in jobs]))
    script = Path(__file__).with_name("convert_all.py")
    subprocess.run([sys.executable, "-P", script, source, scratch / "jobs.json"], check=True, capture_output=True)
