"""Draw the training table of docs/performance.md, so that the chart cannot disagree with it.

python -m benchmarks.chart
"""

from itertools import dropwhile, takewhile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

DOCS = Path(__file__).parent.parent / "docs"
_COLOURS = {"lumenboost": "#e8871e", "hessboost": "#5b7c99", "LightGBM": "#b8c4cf"}


def read_table() -> dict[str, list[str]]:
    lines = (DOCS / "performance.md").read_text(encoding="utf-8").splitlines()
    table = takewhile(bool, dropwhile(lambda line: "| hessboost |" not in line, lines))
    header, _, *rows = ([cell.strip(" *") for cell in line.split("|")[1:-1]] for line in table)
    return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))


def main() -> None:
    table = read_table()
    places = np.arange(len(table["Job"]))
    figure, axes = plt.subplots(figsize=(8, 8), layout="constrained")
    for offset, (name, colour) in enumerate(_COLOURS.items(), -1):
        speeds = [0 if cell == "–" else float(cell) for cell in table[name]]
        bars = axes.barh(places + 0.27 * offset, speeds, 0.27, color=colour, label=name)
        axes.bar_label(bars, table[name], padding=2, fontsize=7)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(places, table["Job"], fontsize=9)
    axes.set(xlabel="Training speed, XGBoost 3.4.1 = 1", ylim=(len(places) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    figure.savefig(DOCS / "training-speed.png", dpi=110)


if __name__ == "__main__":
    main()
