"""Draws the page's charts, as data URIs, and `compare`'s figure.

matplotlib lacks most scripts, so the page has names in its captions, and the figure leaves its text to the viewer.
"""

import base64
import contextlib
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfadvmeta.common.text import printable
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.result import Cka, EpsilonCurve, FBetaCurve, LossSurface, bounds
from tfadvmeta.evaluation.statistics.metrics import f_beta
from tfadvmeta.reports.compare.rows import Row
from tfadvmeta.reports.compare.summary import Column
from tfadvmeta.reports.compare.titles import title_of
from tfadvmeta.reports.wording import format_epsilon

BLUE, GREY = "#1f5fa8", "#5b6572"
_STYLE = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.edgecolor": GREY,
    "font.size": 10,
    "legend.frameon": False,
    "svg.hashsalt": "tfadvmeta",  # the same result gives the same page
}


@contextlib.contextmanager
def _drawing(size: tuple[float, float], style: dict[str, Any]) -> Iterator[Figure]:
    with matplotlib.style.context(["default", _STYLE, style]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        yield Figure(size, layout="constrained")


def _svg(figure: Figure) -> str:
    file = io.StringIO()
    figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()


def chart(draw: Callable[..., None], *data: Any, size: tuple[float, float] = (4.4, 3.0)) -> str:
    """Calls one of the functions below on new axes, and returns the picture as a data URI."""
    with _drawing(size, {}) as figure:
        draw(figure.subplots(), *data)
        return "data:image/svg+xml;base64," + base64.b64encode(_svg(figure).encode()).decode()


def accuracy_curve(axes: Axes, curve: EpsilonCurve, ways: int) -> None:
    epsilons = [point["epsilon"] for point in curve["points"]]
    band = 100 * np.reshape([bounds(point) or (point["accuracy"],) * 2 for point in curve["points"]], (-1, 2))
    axes.fill_between(epsilons, band[:, 0], band[:, 1], color=BLUE, alpha=0.15, linewidth=0)
    axes.plot(epsilons, [100 * point["accuracy"] for point in curve["points"]], "o-", color=BLUE, clip_on=False)
    axes.axhline(100 / ways, color=GREY, linestyle=":", label="a guess")
    ticks = np.linspace(0, max(epsilons, default=0), 5).tolist()
    axes.set_xticks(ticks, [format_epsilon(tick) for tick in ticks])
    axes.set(xlabel="ε", ylabel="accuracy, %", ylim=(0, 100))
    axes.legend()


def f_beta_curves(axes: Axes, curves: Sequence[FBetaCurve]) -> None:
    for curve in curves:
        label = f"ε = {format_epsilon(curve['epsilon'])}"
        axes.plot(curve["betas"], 100 * np.array(curve["values"]), label=label, clip_on=False)
    axes.axvline(0.5, color=GREY, linestyle=":")
    axes.set(xlabel="β", ylabel="F-beta, %", ylim=(0, 100))
    axes.legend()


def loss_surface(axes: Axes, surface: LossSurface) -> None:
    loss, offsets = np.array(surface["loss"], dtype=float), surface["offsets"]
    mesh = axes.pcolormesh(offsets, offsets, loss.T, shading="nearest", rasterized=True)
    axes.figure.colorbar(mesh, ax=axes, label="cross-entropy", format="%.3g")
    axes.plot(0, 0, "o", color="white", markeredgecolor="black")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks([-1, 0, 1], ["−ε", "0", "ε"])
    axes.set(xlabel="towards the attack", ylabel="a random direction")


def cka_bars(axes: Axes, cka: Cka) -> None:
    values = {"class-wise attack": cka["class_wise"], "latent attack": cka["latent"]}
    bars = axes.barh(list(values), [value or 0 for value in values.values()], color=BLUE, height=0.55)
    axes.bar_label(bars, ["undefined" if value is None else f"{value:.3f}" for value in values.values()], padding=4)
    axes.set(xlabel="CKA of clean and attacked features", xlim=(0, 1))


def f_beta_figure(rows: Sequence[Row]) -> str:
    """Returns MDAT's Figure 2 as SVG, with a panel for each test and a curve for each method."""
    panels: dict[str, dict[tuple[int, str], tuple[float, float]]] = {}
    for row in rows:
        if row.robust and "verdict" not in row.robust and row.dataset is not None and not row.published:
            *test, threat = map(printable, Column(row.dataset, row.task, row.attack, row.epsilon).headings())
            curves = panels.setdefault(f"{', '.join(filter(None, test))}\n{threat}", {})
            curves[row.place, title_of(row.model)] = row.clean["accuracy"], row.robust["accuracy"]
    if not panels:
        raise UserError("--figure: no result has a robust accuracy")
    betas, columns = np.linspace(0, 2, 41), min(len(panels), 3)
    height = -(-len(panels) // columns)
    with _drawing((4.4 * columns, 3.4 * height), {"svg.fonttype": "none", "text.parse_math": False}) as figure:
        for place, (title, curves) in enumerate(panels.items(), 1):
            axes, lines = figure.add_subplot(height, columns, place), []
            for (index, _), pair in curves.items():
                lines += axes.plot(betas, [100 * f_beta(*pair, beta) for beta in betas], color=f"C{index}")
            axes.set(title=title, xlabel="β", ylabel="F-beta, %")
            axes.legend(lines, [printable(name) for _, name in curves])
        return _svg(figure)
