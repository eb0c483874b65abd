"""`qfs score`, which only the Python package's command has."""

from __future__ import annotations

import argparse
import json
import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from qfs import _display
from qfs._options import from_text
from qfs.errors import Error, MisuseError
from qfs.scoring import score

_SHOWN_GROUPS = 12


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "qfs score",
        description="Run each model on a text, and tell how far the candidates' outputs are from the original's.",
        epilog="example: qfs score original/ model-Q4_K_M.gguf model-mlx/ --text wiki.txt --chunks 20",
        allow_abbrev=False,
    )
    parser.add_argument("original", metavar="ORIGINAL")
    parser.add_argument("candidates", metavar="CANDIDATE", nargs="+", help="a model, or a folder of variants")
    inputs = parser.add_mutually_exclusive_group(required=True)
    inputs.add_argument("--text", metavar="FILE", type=Path, help="in UTF-8, for the original's tokenizer")
    inputs.add_argument("--tokens", metavar="FILE.npy", type=Path, help="ids, which are used as they are")
    parser.add_argument("--context", metavar="N", type=int, default=512, help="tokens in a chunk (default 512)")
    parser.add_argument("--chunks", metavar="N", type=int, help="score only the first N")
    parser.add_argument("--by", choices=["layer", "role"], help="which weights are to blame; each group takes a run")
    parser.add_argument("--device", help="such as cuda (default cpu)")
    parser.add_argument("--html", metavar="FILE", help="write a report that draws divergence against size")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("-o", dest="options", metavar="NAME=VALUE", action="append", default=[], help="see qfs --help")
    return parser


def _read_input(arguments: argparse.Namespace) -> dict[str, Any]:
    try:
        if arguments.text:
            return {"text": arguments.text.read_text(encoding="utf-8-sig")}
        return {"tokens": np.load(arguments.tokens)}
    except (ValueError, EOFError):
        expected = "text in UTF-8" if arguments.text else "an .npy file of integers"
        raise MisuseError(f"{arguments.text or arguments.tokens} is not {expected}") from None


def _printable(text: str) -> str:
    """A model's names and messages must not drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    """The first and the last column are text, and the others figures."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *figures, last in rows:
        aligned = [figure.rjust(width) for figure, width in zip(figures, widths[1:], strict=False)]
        print("  ".join([first.ljust(widths[0]), *aligned, last]).rstrip())


def _verdict(candidate: dict[str, Any], candidates: list[dict[str, Any]]) -> str:
    """Names the closest candidate among those that are no larger, if that is another."""
    no_larger = [other for other in candidates if other["bytes"] <= candidate["bytes"]]
    best = min(no_larger, key=lambda other: other["kld"]["mean"])
    if best["kld"]["mean"] < candidate["kld"]["mean"]:
        return f"{_printable(best['label'])} is closer, and no larger"
    return "best at its size" if len(candidates) > 1 else ""


def _print_groups(candidate: dict[str, Any], by: str) -> None:
    print(f"\n{_printable(candidate['label'])}, with only one {by} quantized at a time:")
    groups = sorted(candidate["groups"], key=lambda group: -group["kld"])
    largest = max(groups[0]["kld"], sys.float_info.min)
    rows = [[by, "size", "divergence", ""]]
    for group in groups[:_SHOWN_GROUPS]:
        bar = "#" * round(20 * group["kld"] / largest)
        rows.append([_printable(group["name"]), _display.size_text(group["bytes"]), f"{group['kld']:.5f}", bar])
    _print_table(rows)
    if len(groups) > _SHOWN_GROUPS:
        print(f"and {len(groups) - _SHOWN_GROUPS} more, in --json and --html")


def _print_result(result: dict[str, Any]) -> None:
    original = result["original"]
    candidates = sorted(result["candidates"], key=lambda candidate: candidate["kld"]["mean"])

    def first_cells(label: str, model: dict[str, Any]) -> list[str]:
        return [label, _display.size_text(model["bytes"]), f"{model['bits']:.2f}", f"{model['perplexity']:.3f}"]

    rows = [["model", "size", "bits", "perplexity", "divergence", "p99", "top-1", ""]]
    rows.append([*first_cells("original", original), "", "", "", ""])
    for candidate in candidates:
        kld = candidate["kld"]
        mean = f"{kld['mean']:.4f}"
        if kld["error"] is not None:
            mean += f" +-{kld['error']:.4f}"
        figures = [mean, f"{kld['p99']:.3f}", f"{candidate['top1']:.1%}"]
        label = _printable(candidate["label"])
        rows.append([*first_cells(label, candidate), *figures, _verdict(candidate, candidates)])
    _print_table(rows)
    print(f"\n{result['tokens']:,} positions in {result['chunks']} chunks of {result['context']} tokens")
    for candidate in candidates:
        for note in candidate["notes"]:
            print(f"{_printable(candidate['label'])}: {note}")
    for candidate in candidates:
        if candidate.get("groups"):
            _print_groups(candidate, result["by"])


def _show_warning(message: Warning | str, *details: Any) -> None:
    print(f"qfs: warning: {_printable(str(message))}", file=sys.stderr)


def main(words: list[str]) -> int:
    """Takes the words after "score", and gives the exit status."""
    arguments = _parser().parse_intermixed_args(words)
    warnings.showwarning = _show_warning  # type: ignore[assignment]
    try:
        settings = {name: getattr(arguments, name) for name in ("context", "chunks", "by", "device", "html")}
        options = from_text(arguments.options)
        result = score(arguments.original, *arguments.candidates, **_read_input(arguments), **settings, **options)
    except (Error, OSError) as error:
        text = error.strerror if isinstance(error, Error) and isinstance(error, OSError) else error
        print(f"qfs: {_printable(str(text))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    if arguments.json:
        print(json.dumps(result, indent=2))
    else:
        _print_result(result)
    return 0
