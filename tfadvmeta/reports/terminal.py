"""Formats one result as text for the terminal."""

from collections.abc import Iterator
from typing import Any

from tfadvmeta.common.text import printable
from tfadvmeta.evaluation.result import DatasetResult, Result, Summary, bounds
from tfadvmeta.evaluation.robustness.skipped_checks import skipped_checks
from tfadvmeta.evaluation.robustness.verdicts import marked
from tfadvmeta.reports import wording
from tfadvmeta.reports.support import format_support
from tfadvmeta.reports.tables import Table, paragraph, terminal_table
from tfadvmeta.reports.wording import format_accuracy, format_epsilon, percent


def format_result(result: Result) -> str:
    result = marked(result)
    first = result["datasets"][0]
    corruptions = terminal_table(corruption_table(first)) if "corruptions" in first else ""
    notes = "\n".join(map(paragraph, _notes(result)))
    return "\n\n".join(
        filter(None, [_heading(result), _accuracies(result), corruptions, *format_support(result), notes])
    )


def corruption_table(dataset: DatasetResult) -> Table:
    """Returns a table with a row for each corruption, and then one for each mean over corruptions."""
    each: list[Any] = dataset["corruptions"]["each"]
    severities = sorted({severity for row in each for severity in row["by_severity"]})
    rows = [
        [
            wording.corruption_label(row),
            *(percent(row.get("by_severity", {}).get(severity)) for severity in severities),
            *map(format_accuracy, [row["clean"], *row["robust"]]),
        ]
        for row in each + dataset["corruptions"]["means"]
    ]
    attacked = [f"robust at {format_epsilon(robust['epsilon'])}" for robust in dataset["robust"]]
    return Table(["corruption, by severity", *severities, "mean", *attacked], rows)


def _heading(result: Result) -> str:
    datasets, first = result["datasets"], result["datasets"][0]
    step = "" if result["model"]["step"] is None else f" (step {result['model']['step']})"
    model = printable(wording.format_model(result["model"])) + step
    legend = f"Accuracy in %, with 95% intervals over {wording.interval_over(*datasets)}."
    if not bounds(result["clean"]):
        legend = f"Accuracy in %. One {wording.unit(first)} gives no interval."
    if result["robust"]:
        legend += f" Attack: {first['protocol']['threat']['attack']}, {wording.format_threat(first)}."
    return f"{model}: {wording.format_size(*datasets)}, {wording.format_task(first)}\n{legend}"


def _accuracies(result: Result) -> str:
    named: list[tuple[str, Summary]] = [(dataset["name"], dataset) for dataset in result["datasets"]]
    if len(named) > 1:
        named.append(("average", result))
    clean = "corrupted" if "corruptions" in result["datasets"][0] else "clean"
    if not result["robust"]:
        rows = [[name, format_accuracy(summary["clean"])] for name, summary in named]
        return terminal_table(Table(["data set", clean], rows))
    alone = {attack["name"]: attack["alone"] for dataset in result["datasets"] for attack in dataset["attacks"]}
    attacks, rows = list(alone) if len(alone) > 1 else [], []
    for index in range(len(result["robust"])):
        for name, summary in named:
            robust = summary["robust"][index]
            figures = format_accuracy(summary["clean"]), format_accuracy(robust), percent(robust["f_beta"])
            by_attack = (percent(robust["by_attack"].get(attack)) for attack in attacks)
            rows.append([name, format_epsilon(robust["epsilon"]), *figures, *by_attack])
    header = ["data set", "epsilon", clean, "robust", "F0.5", *("+" * (not alone[name]) + name for name in attacks)]
    legend = "" if all(map(alone.get, attacks)) else "\nA + marks an attack on the survivors of those to its left."
    return terminal_table(Table(header, rows)) + legend


def _notes(result: Result) -> Iterator[str]:
    datasets = result["datasets"]
    yield from wording.remarks(datasets) + wording.caveats(*datasets)
    if skipped := dict.fromkeys(code for dataset in datasets if dataset["robust"] for code in skipped_checks(dataset)):
        yield f"Skipped checks: {', '.join(skipped)}."
    for warning in result["warnings"]:
        yield f"WARNING ({warning['code']}): {warning['message']}"
