"""Which writers give a checkpoint for which model type, by the registry and by the sweep's list.

`python3 -m support.model_types`, in tests/, prints the table for docs/formats.md."""

import re

from support.mounting import REPOSITORY

HEADER = ["| `model_type` | GGUF architecture | MLX | UQFF | ONNX |", "|---|---|---|---|---|"]


def registry_rows():
    """The text of each model type's row."""
    table = (REPOSITORY / "architectures/registry.c").read_text().partition("architectures[] = {")[2]
    return {row.partition('"')[0]: row for row in table.partition("\n};")[0].split('\n    {"')[1:]}


def served():
    """For each model type, the writers whose files the sweep requires to give a right checkpoint."""
    lines = (REPOSITORY / "tests/peers/sweep/served.txt").read_text().splitlines()
    rows = [line.split() for line in lines if not line.startswith("#")]
    return {model_type: set(writers) for model_type, *writers in rows}


def gguf_names():
    """The architectures that each mapping is for."""
    text = "".join(path.read_text() for path in (REPOSITORY / "architectures/gguf").glob("*.c"))
    return dict(re.findall(r'const GgufMapping (\w+) = \{\s*(?:\.gguf_names = )?"([^"]+)"', text))


def gguf_cell(row, writers, names):
    """A type without a mapping of its own may give one that computes the same, such as its language model."""
    mappings = re.findall(r"&(\w+_in_gguf\w*)", row)
    own = dict.fromkeys(name for mapping in mappings for name in names[mapping].split())
    if "clip" in own:
        return "yes, and whole with `mmproj=`"
    return ", ".join(f"`{name}`" for name in own) or ("yes" if "gguf" in writers else "")


def table():
    rows, swept, names = registry_rows(), served(), gguf_names()
    lines = []
    for model_type in sorted(rows.keys() | swept.keys()):
        row, writers = rows.get(model_type, ""), swept.get(model_type, set())
        cells = [
            gguf_cell(row, writers, names),
            ", ".join(label for label, writer in [("lm", "mlx"), ("vlm", "mlx-vlm")] if writer in writers),
            "yes" if ".is_compared = true" in row else "",
            ", ".join(label for label, mark in [("torch", "_in_onnx"), ("genai", "_in_genai")] if mark in row),
        ]
        if any(cells):
            lines.append(f"| `{model_type}` | {' | '.join(cells)} |")
    return HEADER + lines


if __name__ == "__main__":
    print(*table(), sep="\n")
