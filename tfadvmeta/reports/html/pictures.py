"""The page's charts, as data URIs, and `compare`'s figure.

matplotlib lacks most scripts, so the page has names in its captions, and the figure leaves its text to the viewer.
"""

import base64
import io
import warnings
from collections.abc import Callable, Sequence

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfadvmeta.common.text import printable
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.result import Cka, EpsilonCurve, FBetaCurve, LossSurface, Result, bounds
from tfadvmeta.evaluation.statistics.metrics import f_beta
from tfadvmeta.reports.terminal import format_epsilon

BLUE, GREY = "#1f5fa8", "#5b6572"
_STYLE = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.edgecolor": GREY,
    "font.size": 10,
    "legend.frameon": False,
    "svg.hashsalt": "tfadvmeta",  # the same result gives the same page
}


def _chart(draw: Callable[[Axes], None], size: tuple[float, float] = (4.4, 3.0)) -> str:
    file = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure(size, layout="constrained")
        draw(figure.subplots())
        figure.savefig(file, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()


def accuracy_curve(curve: EpsilonCurve, ways: int) -> str:
    epsilons = [point["epsilon"] for point in curve["points"]]
    accuracies = 100 * np.array([point["accuracy"] for point in curve["points"]])
    band = 100 * np.reshape([bounds(point) or (point["accuracy"],) * 2 for point in curve["points"]], (-1, 2))

    def draw(axes: Axes) -> None:
        axes.fill_between(epsilons, band[:, 0], band[:, 1], color=BLUE, alpha=0.15, linewidth=0)
        axes.plot(epsilons, accuracies, "o-", color=BLUE, clip_on=False)
        axes.axhline(100 / ways, color=GREY, linestyle=":", label="a guess")
        ticks = np.linspace(0, max(epsilons, default=0), 5).tolist()
        axes.set_xticks(ticks, [format_epsilon(tick) for tick in ticks])
        axes.set(xlabel="ε", ylabel="accuracy, %", ylim=(0, 100))
        axes.legend()

    return _chart(draw)


def f_beta_curves(curves: Sequence[FBetaCurve]) -> str:
    def draw(axes: Axes) -> None:
        for curve in curves:
            label = f"ε = {format_epsilon(curve['epsilon'])}"
            axes.plot(curve["betas"], 100 * np.array(curve["values"]), label=label, clip_on=False)
        axes.axvline(0.5, color=GREY, linestyle=":")
        axes.set(xlabel="β", ylabel="F-beta, %", ylim=(0, 100))
        axes.legend()

    return _chart(draw)


def f_beta_figure(results: Sequence[Result], names: Sequence[str]) -> str:
    """MDAT's Figure 2, as SVG: a panel for each data set and epsilon, and in it a curve for each result."""
    panels: dict[str, dict[int, tuple[float, float]]] = {}
    for index, result in enumerate(results):
        for dataset in result["datasets"]:
            for robust in dataset["robust"]:
                title = f"{printable(dataset['name'])}, ε = {format_epsilon(robust['epsilon'])}"
                panels.setdefault(title, {})[index] = dataset["clean"]["accuracy"], robust["accuracy"]
    if not panels:
        raise UserError("--figure: no result has a robust accuracy")
    file, betas, columns = io.StringIO(), np.linspace(0, 2, 41), min(len(panels), 3)
    rows = -(-len(panels) // columns)
    as_text = {"svg.fonttype": "none", "text.parse_math": False}
    with matplotlib.style.context(["default", _STYLE, as_text]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure((4.4 * columns, 3.4 * rows), layout="constrained")
        for place, (title, curves) in enumerate(panels.items(), 1):
            axes, lines = figure.add_subplot(rows, columns, place), []
            for index, pair in curves.items():
                lines += axes.plot(betas, [100 * f_beta(*pair, beta) for beta in betas], color=f"C{index}")
            axes.set(title=title, xlabel="β", ylabel="F-beta, %")
            axes.legend(lines, [printable(names[index]) for index in curves])
        figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()


def loss_surface(surface: LossSurface) -> str:
    loss, offsets = np.array(surface["loss"], dtype=float), surface["offsets"]

    def draw(axes: Axes) -> None:
        mesh = axes.pcolormesh(offsets, offsets, loss.T, shading="nearest", rasterized=True)
        axes.figure.colorbar(mesh, ax=axes, label="cross-entropy", format="%.3g")
        axes.plot(0, 0, "o", color="white", markeredgecolor="black")
        ticks, labels = [-1, 0, 1], ["−ε", "0", "ε"]
        axes.set_xticks(ticks, labels)
        axes.set_yticks(ticks, labels)
        axes.set(xlabel="towards the attack", ylabel="a random direction")

    return _chart(draw, (3.6, 2.8))


def cka_bars(cka: Cka) -> str:
    values = {"class-wise attack": cka["class_wise"], "latent attack": cka["latent"]}

    def draw(axes: Axes) -> None:
        bars = axes.barh(list(values), [value or 0 for value in values.values()], color=BLUE, height=0.55)
        axes.bar_label(bars, ["undefined" if value is None else f"{value:.3f}" for value in values.values()], padding=4)
        axes.set(xlabel="CKA of clean and attacked features", xlim=(0, 1))

    return _chart(draw, (4.4, 1.5))
