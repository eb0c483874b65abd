"""Decoding on one thread, without a mount, in 10^9 weights a second."""

import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from bench.measuring import Row, medians, model, seconds
from models import all_builders, svdquant, vptq
from support.mounting import BUILD, QFS, REPOSITORY

UNIT = "G/s"
ROWS, COLUMNS = 2048, 4096
# ggml_kernels, numpy_formulas and the mount's rows have the others.
QUANTIZED = "^(?!gguf|uqff|dense|lora|vptq|svdquant|cellpose|trellis|pytorch|onnx-f32)"
MAIN_TYPES = ["q4_0", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k"]
FULLSIZE = Path(os.environ.get("QFS_SHARED", REPOSITORY.parent / "shared")) / "tools" / "fullsize.py"


def decode_seconds(source: Path, name: str, *options: str) -> float:
    return float(subprocess.check_output([BUILD / "tests/decode-rate", source, name, ",".join(options)]))


def best_level(case: dict[str, float]) -> float:
    """The rate at the level that qfs would choose."""
    return next(case[level] for level in ("avx512", "avx2", "neon") if level in case)


def ggml_kernels(only: str) -> Iterator[Row]:
    library = Path(sys.prefix) / "lib" / "libggml-base.so"
    lines = subprocess.check_output([BUILD / "tests/kernels/check-kernels", "--bench", "--ggml", library, only])
    rows = {
        case["name"]: Row(case["name"], best_level(case), case["ggml"], UNIT, 1.3)
        for case in map(json.loads, lines.splitlines())
        if "ggml" in case
    }
    yield from rows.values()
    if rows.keys() >= set(MAIN_TYPES):
        ours = statistics.geometric_mean(rows[name].ours for name in MAIN_TYPES)
        peer = statistics.geometric_mean(rows[name].peer for name in MAIN_TYPES)
        target = 6 if b"avx512" in lines else 3
        yield Row("geometric mean of q4_0, q8_0 and q2_k to q6_k", ours, peer, UNIT, target)


def libraries(only: str) -> Iterator[Row]:
    """Every encoding. One that no installed library decodes is compared with the tests' numpy reference."""
    from bench.libraries import library_decoders

    billions = ROWS * COLUMNS / 1e9
    with tempfile.TemporaryDirectory() as folder:
        peers = {
            label: (name, call)
            for label, name, call in library_decoders(Path(folder), np.random.default_rng(0), ROWS, COLUMNS, only)
        }
        for label in filter(re.compile(only or QUANTIZED).search, all_builders()):
            with model(label, ROWS, COLUMNS) as built:
                sample = partial(decode_seconds, built.source, built.name, *built.options)
                name, call = peers.get(label, ("numpy", built.expected))
                with np.errstate(all="ignore"):
                    ours, peer = medians(sample, partial(seconds, call), rounds=3)
            # These libraries have vector kernels or little to do, and write 16 bits where qfs writes 32.
            target = 1 if re.match("bnb-(nf4|fp4)|hqq", label) else 2
            yield Row(f"{label}, against {name}", billions / ours, billions / peer, UNIT, target)


def block_zero(folder: Path) -> dict[str, int]:
    """The quantized weights of the first block, with their sizes."""
    listed = json.loads(subprocess.check_output([QFS, "ls", folder, "*s.0.*", "--json"], stderr=subprocess.DEVNULL))
    return {row["name"]: math.prod(row["shape"]) for row in listed if len(row["shape"]) == 2}


def numpy_formulas(only: str) -> Iterator[Row]:
    """Block 0 of the full-size models, for which it needs the conformance tools."""
    for name, module in (("vptq", vptq), ("svdquant", svdquant)):
        if not re.search(only, name) or not FULLSIZE.exists():
            continue
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.executable, FULLSIZE, name, folder], check=True)
            ours = peer = billions = 0.0
            for weight, size in block_zero(Path(folder)).items():
                with_numpy = partial(module.decode_with_numpy, Path(folder), weight.removesuffix(".weight"))
                times = medians(partial(decode_seconds, Path(folder), weight), partial(seconds, with_numpy), rounds=3)
                ours, peer, billions = ours + times[0], peer + times[1], billions + size / 1e9
        yield Row(name, billions / ours, billions / peer, UNIT, 5)
