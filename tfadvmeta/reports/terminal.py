"""A result as text for the terminal. Importing this does not import TensorFlow."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from tfadvmeta.common.text import printable
from tfadvmeta.evaluation.config import ENSEMBLES
from tfadvmeta.evaluation.result import (
    Accuracy,
    Corruptions,
    DatasetResult,
    ModelRecord,
    Result,
    Sampling,
    Summary,
    bounds,
)
from tfadvmeta.evaluation.robustness.skipped_checks import skipped_checks

WIDTH = 100
INTERVALS = {"episodes": "episodes", "images": "images", "reused images": "images and episodes"}


def format_epsilon(epsilon: float) -> str:
    levels = epsilon * 255
    return f"{round(levels)}/255" if 0 < epsilon < 1 and abs(levels - round(levels)) < 1e-6 else f"{epsilon:.4g}"


def percent(fraction: float, signed: bool = False) -> str:
    points = round(100 * fraction, 2) + 0.0  # so that none prints as -0.00
    return f"{'+' * (signed and points > 0)}{points:.2f}"


def format_range(figure: Accuracy, signed: bool = False) -> str | None:
    """The 95% interval in percent, if there is one."""
    found = bounds(figure)
    return " to ".join(percent(bound, signed) for bound in found) if found else None


def format_accuracy(figure: Accuracy, signed: bool = False) -> str:
    """In percent, with its interval where it has one. A difference is `signed`."""
    interval = format_range(figure, signed)
    return percent(figure["accuracy"], signed) + (f" ({interval})" if interval else "")


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows]


def paragraph(text: str) -> list[str]:
    return textwrap.wrap(printable(text), WIDTH, subsequent_indent="  ", break_on_hyphens=False)


def is_ordinary(dataset: DatasetResult) -> bool:
    return not dataset["protocol"]["sampling"]["shots"]


def unit(dataset: DatasetResult) -> str:
    """What its `episodes` counts."""
    return "image" if is_ordinary(dataset) else "episode"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def format_size(*datasets: DatasetResult) -> str:
    """Such as "100 test episodes", or "30 to 580 images" where the data sets differ."""
    sizes, splits = sorted({part["episodes"] for part in datasets}), {_sampling(part)["split"] for part in datasets}
    split = f"{splits.pop()} " if len(splits) == 1 and "all" not in splits else ""
    return f"{sizes[0]:,} to " * (len(sizes) > 1) + count(sizes[-1], split + unit(datasets[0]))


def format_task(dataset: DatasetResult) -> str:
    sampling = _sampling(dataset)
    ways, shots, queries = sampling["ways"], sampling["shots"], sampling["queries"]
    return (
        f"{ways}-way {shots}-shot, {queries} quer{'ies' if queries > 1 else 'y'} a class"
        if shots
        else f"a choice of {ways} classes"
    )


def format_interval(*datasets: DatasetResult) -> str:
    """What the intervals are over."""
    return " or ".join(dict.fromkeys(INTERVALS[part.get("interval", "episodes")] for part in datasets))


def format_model(model: ModelRecord) -> str:
    return model["name"] + (f" with the {model['head']} head" if model.get("head") else "")


def _sampling(dataset: DatasetResult) -> Sampling:
    return dataset["protocol"]["sampling"]


def _heading(result: Result) -> list[str]:
    datasets = result["datasets"]
    threat = datasets[0]["protocol"]["threat"]
    step = "" if result["model"]["step"] is None else f" (step {result['model']['step']})"
    lines = [
        f"{printable(format_model(result['model']))}{step}: {format_size(*datasets)}, {format_task(datasets[0])}",
        f"Accuracy in %, with 95% intervals over {format_interval(*datasets)}."
        if bounds(result["clean"])
        else f"Accuracy in %. One {unit(datasets[0])} gives no interval.",
    ]
    if result["robust"]:
        target = {"queries": "the queries", "support": "the support set", "both": "the support set and the queries"}
        norm = {"linf": "L-infinity", "l2": "L2"}[threat["norm"]]
        where = "" if is_ordinary(datasets[0]) else f", on {target[threat['target']]}"
        lines[1] += f" Attack: {threat['attack']}, {norm}{where}."
    return lines


def _figures(result: Result) -> list[str]:
    named: list[tuple[str, Summary]] = [(printable(dataset["name"]), dataset) for dataset in result["datasets"]]
    if len(named) > 1:
        named.append(("average", result))
    clean = "corrupted" if "corruptions" in result["datasets"][0] else "clean"
    if not result["robust"]:
        return columns([["data set", clean], *([name, format_accuracy(part["clean"])] for name, part in named)])
    attacks = {attack["name"]: attack["alone"] for dataset in result["datasets"] for attack in dataset["attacks"]}
    shown = attacks if len(attacks) > 1 else {}
    rows = [["data set", "epsilon", clean, "robust", "F0.5", *("+" * (not shown[name]) + name for name in shown)]]
    for index in range(len(result["robust"])):
        for name, part in named:
            robust = part["robust"][index]
            own = (f"{100 * robust['by_attack'][key]:.2f}" if key in robust["by_attack"] else "" for key in shown)
            figures = format_accuracy(part["clean"]), format_accuracy(robust), f"{100 * robust['f_beta']:.2f}"
            rows.append([name, format_epsilon(robust["epsilon"]), *figures, *own])
    legend = ["A + marks an attack on the survivors of those to its left."] if not all(shown.values()) else []
    return [*columns(rows), *legend]


def corruption_label(row: Mapping[str, Any]) -> str:
    """Of a `Corruption` or a `CorruptionMean`."""
    if "core" in row:
        return row["name"] + " (extra)" * (not row["core"])
    return f"mean of {'the core' if row['name'] == 'core' else 'all'} {row['corruptions']}"


def corruption_table(found: Corruptions, epsilons: Sequence[float]) -> list[list[str]]:
    """A header, a row for each corruption, and one for each mean."""
    severities = sorted({severity for row in found["each"] for severity in row["by_severity"]})
    attacked = [f"robust at {format_epsilon(epsilon)}" for epsilon in epsilons]
    rows = [["corruption, by severity", *severities, "mean", *attacked]]
    for row in found["each"]:
        cells = (f"{100 * row['by_severity'][key]:.2f}" if key in row["by_severity"] else "" for key in severities)
        rows.append([corruption_label(row), *cells, *map(format_accuracy, [row["clean"], *row["robust"]])])
    for mean in found["means"]:
        rows.append(
            [corruption_label(mean), *[""] * len(severities), *map(format_accuracy, [mean["clean"], *mean["robust"]])]
        )
    return rows


def _corruptions(dataset: DatasetResult) -> list[str]:
    if "corruptions" not in dataset:
        return []
    rows = corruption_table(dataset["corruptions"], [row["epsilon"] for row in dataset["robust"]])
    return ["", *columns([[printable(cell) for cell in row] for row in rows])]


def _remarks(datasets: Sequence[DatasetResult]) -> list[str]:
    notes = [f"Note on {dataset['name']}: {dataset['note']}" for dataset in datasets if dataset["note"]]
    for dataset in datasets:
        notes += [f"{dataset['name']}: " * (len(datasets) > 1) + remark for remark in dataset.get("remarks", [])]
    skipped = [f"Skipped {s['name']}: {s['reason']}." for dataset in datasets for s in dataset["skipped_attacks"]]
    unchecked = dict.fromkeys(code for dataset in datasets if dataset["robust"] for code in skipped_checks(dataset))
    if unchecked:
        skipped.append(f"Skipped checks: {', '.join(unchecked)}.")
    if datasets[0]["protocol"]["threat"]["attack"] not in (*ENSEMBLES, "none", "square"):
        notes.append("One attack alone can overstate robustness; --attack=worst gives the figure to rely on.")
    return [*notes, *dict.fromkeys(skipped)]


def format_result(result: Result) -> str:
    warnings = [f"WARNING ({warning['code']}): {warning['message']}" for warning in result["warnings"]]
    remarks = [line for text in [*_remarks(result["datasets"]), *warnings] for line in paragraph(text)]
    tables = [*_figures(result), *_corruptions(result["datasets"][0])]
    return "\n".join([*_heading(result), "", *tables, *([""] if remarks else []), *remarks])
