"""What a user gets from qfs and from each peer, as pairs of bars."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

from bench.measuring import Row

# The start of a row's measure, and the job that it stands for.
JOBS = {
    "Python to fp16, against gguf-py": "GGUF to fp16, in Python",
    "Python to f32": "GGUF to f32, in Python",
    "the mount to fp16": "GGUF to fp16, through the mount",
    "from_pretrained": "GGUF into transformers",
    "gptq4, against (?!Q4_K)": "GPTQ to bf16",
    "awq4, against (?!Q4_K)": "AWQ to bf16",
    "mlx-afq4, against (?!Q4_K)": "MLX to bf16",
    "bnb-nf4, against (?!Q4_K)": "NF4 to bf16",
    "fp8-block, against (?!Q4_K)": "FP8 to bf16",
    "compressed-int4, against (?!Q4_K)": "compressed-tensors to bf16",
}


def draw(rows: list[Row], path: Path) -> None:
    found = {job: next((row for row in rows if re.match(start, row.measure)), None) for start, job in JOBS.items()}
    shown = {job: row for job, row in found.items() if row}
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(9, 5), layout="constrained")
    for place, row in enumerate(shown.values()):
        bars = axes.barh([place - 0.2, place + 0.2], [row.ours, row.peer], 0.38, color=["#0b62a4", "#b3b8bf"])
        peer = row.measure.partition("against ")[2]
        axes.bar_label(bars, [f"qfs: {row.ours:.2g}", f"{peer}: {row.peer:.2g}"], padding=4, fontsize=8)
    axes.set_yticks(range(len(shown)), list(shown))
    axes.invert_yaxis()
    axes.margins(x=0.15, y=0.02)
    axes.set_xlabel("billions of weights a second, on two cores")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
