"""python scripts/plot_results.py OUT.svg LABEL=RESULT.json...

Draws clean against robust accuracy: each result's mean with its 95% intervals, and a small dot for each data set.
"""

import json
import sys
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure


def _point(figures: dict[str, Any]) -> list[dict[str, float]]:
    return [
        {key: 100 * part[key] for key in ("accuracy", "low", "high")}
        for part in (figures["clean"], figures["robust"][0])
    ]


def plot(output: str, results: dict[str, dict[str, Any]]) -> None:
    figure = Figure((5.6, 3.2), layout="constrained")
    axes = figure.subplots()
    for (label, result), colour, marker in zip(results.items(), ("#0072b2", "#d55e00", "#555555"), "osD", strict=False):
        dots = [[part["accuracy"] for part in _point(each)] for each in result["datasets"]]
        axes.scatter(*zip(*dots, strict=True), s=12, color=colour, marker=marker, alpha=0.35, linewidths=0)
        x, y = (part["accuracy"] for part in _point(result))
        errors = ([[part["accuracy"] - part["low"]], [part["high"] - part["accuracy"]]] for part in _point(result))
        axes.errorbar(x, y, xerr=next(errors), yerr=next(errors), fmt=marker, color=colour, label=label)
    epsilon = 255 * next(iter(results.values()))["robust"][0]["epsilon"]
    axes.set(
        xlabel="Clean accuracy (%)", ylabel=f"Under attack at {epsilon:.3g}/255 (%)", xlim=(30, 101), ylim=(-4, 90)
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tfadvmeta"}):
        figure.savefig(output, metadata={"Date": None})


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    pairs = (argument.rpartition("=") for argument in sys.argv[2:])
    plot(sys.argv[1], {label: json.loads(Path(file).read_bytes()) for label, _, file in pairs})
