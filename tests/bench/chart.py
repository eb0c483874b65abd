"""The sequential results as bars."""

from pathlib import Path

import matplotlib.pyplot as plt

from bench.measuring import Row

SERIES = {
    "read, nopush": "#1f5fa8",
    "memmap, nopush": "#8fb8e6",
    "read, push": "#c2571a",
    "memmap, push": "#f2b48c",
}


def draw(rows: list[Row], path: Path) -> None:
    ratios = {row.measure: row.ratio for row in rows}
    labels = list(dict.fromkeys(measure.split(",")[0] for measure in ratios))
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(10, 4), layout="constrained")
    for offset, (series, colour) in enumerate(SERIES.items()):
        bars = {i + (offset - 1.5) / 5: ratios.get(f"{label}, {series}") for i, label in enumerate(labels)}
        shown = {place: ratio for place, ratio in bars.items() if ratio}
        axes.bar(list(shown), list(shown.values()), 1 / 5, color=colour, label=series)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(range(len(labels)), labels, rotation=40, ha="right")
    axes.set_ylabel("times a daemon that does no work")
    axes.set_title("Cold sequential fp16")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=2)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
