"""Measures qfs against its peers in one run, and prints Markdown tables."""

import argparse
import importlib
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from bench.measuring import Row  # noqa: E402
from support.mounting import BUILD  # noqa: E402

# The build's Python package, here and in child processes.
sys.path.insert(0, str(BUILD / "python"))
os.environ["PYTHONPATH"] = str(BUILD / "python")

# Name: its module, and the peer. A module is imported only when it is needed, since some need heavy peers.
BENCHMARKS = {
    "sequential": ("transport", "nullfs"),
    "readers": ("transport", "one reader"),
    "adapter": ("transport", "nullfs"),
    "single_file": ("images", "tensor files"),
    "single_file_loras": ("images", "tensor files"),
    "random_faults": ("transport", "nullfs"),
    "warm": ("transport", "cold"),
    "slow_storage": ("transport", "cat"),
    "whole_model": ("jobs", "peer"),
    "reused_buffer": ("jobs", "numpy"),
    "schemes": ("jobs", "peer"),
    "from_pretrained": ("jobs", "transformers"),
    "commands": ("jobs", "peer"),
    "packed_memory": ("running", "limit"),
    "packed_pass": ("running", "dense"),
    "scoring": ("running", "llama-perplexity"),
    "remote_open": ("spreading", "limit"),
    "remote_read": ("spreading", "fsspec"),
    "workers": ("spreading", "peer"),
    "worker_memory": ("spreading", "its cache and 256 MiB"),
    "scheduling": ("spreading", "peer"),
    "first_row": ("opening", "gguf-py"),
    "many_tensors": ("opening", "10,000"),
    "ggml_kernels": ("decoding", "ggml"),
    "libraries": ("decoding", "library"),
    "numpy_formulas": ("decoding", "numpy"),
}


def print_row(row: Row) -> None:
    target = "" if row.target is None else f"{'≤' if row.is_ceiling else '≥'} {row.target}"
    figures = f"{row.ours:.4g} | {row.peer:.4g} | {row.unit} | {row.ratio:.2f}"
    print(f"| {row.measure} | {figures} | {target}{'' if row.is_met else ' **missed**'} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(BENCHMARKS)}")
    parser.add_argument("--only", default="", help="keep the encodings whose label matches this regular expression")
    parser.add_argument("--chart", type=Path, help="draw what a user gets from qfs and its peers into this SVG file")
    arguments = parser.parse_args()
    rows = []
    for name in arguments.names or BENCHMARKS:
        module, peer = BENCHMARKS[name]
        print(f"\n{name}\n\n| measure | qfs | {peer} | unit | ratio | target |\n|---|---:|---:|---|---:|---|")
        for row in getattr(importlib.import_module(f"bench.{module}"), name)(arguments.only):
            print_row(row)
            rows.append(row)
    if arguments.chart:
        importlib.import_module("bench.chart").draw(rows, arguments.chart)


if __name__ == "__main__":
    main()
