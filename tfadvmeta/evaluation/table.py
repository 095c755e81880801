"""A result as text for the terminal. Importing this does not import TensorFlow."""

import textwrap
from collections.abc import Sequence

from tfadvmeta.evaluation.config import ENSEMBLES
from tfadvmeta.evaluation.result import Accuracy, DatasetResult, Result, Summary

WIDTH = 100


def format_epsilon(epsilon: float) -> str:
    levels = epsilon * 255
    return f"{round(levels)}/255" if 0 < epsilon < 1 and abs(levels - round(levels)) < 1e-6 else f"{epsilon:.4g}"


def format_accuracy(figure: Accuracy) -> str:
    """In percent, with its interval where it has one."""
    return f"{100 * figure['accuracy']:.2f}" + ("" if figure["ci95"] is None else f" ± {100 * figure['ci95']:.2f}")


def printable(text: str) -> str:
    """A name from a user's files cannot send commands to the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows]


def paragraph(text: str) -> list[str]:
    return textwrap.wrap(printable(text), WIDTH, subsequent_indent="  ")


def _heading(result: Result) -> list[str]:
    protocol = result["datasets"][0]["protocol"]
    sampling, threat = protocol["sampling"], protocol["threat"]
    step = "" if result["model"]["step"] is None else f" (step {result['model']['step']})"
    episodes = f"{result['episodes']} {sampling['split']} episode{'s' * (result['episodes'] > 1)}"
    lines = [
        f"{printable(result['model']['name'])}{step}: {episodes}, {sampling['ways']}-way {sampling['shots']}-shot, "
        f"{sampling['queries']} queries a class",
        "Accuracy in %, with 95% intervals.",
    ]
    if result["robust"]:
        target = {"queries": "the queries", "support": "the support set", "both": "the support set and the queries"}
        norm = {"linf": "L-infinity", "l2": "L2"}[threat["norm"]]
        lines[1] += f" Attack: {threat['attack']}, {norm}, on {target[threat['target']]}."
    return lines


def _figures(result: Result) -> list[str]:
    named: list[tuple[str, Summary]] = [(printable(dataset["name"]), dataset) for dataset in result["datasets"]]
    if len(named) > 1:
        named.append(("average", result))
    if not result["robust"]:
        return columns([["data set", "clean"], *([name, format_accuracy(part["clean"])] for name, part in named)])
    attacks = {attack["name"]: attack["alone"] for dataset in result["datasets"] for attack in dataset["attacks"]}
    shown = attacks if len(attacks) > 1 else {}
    rows = [["data set", "epsilon", "clean", "robust", "F0.5", *("+" * (not shown[name]) + name for name in shown)]]
    for index in range(len(result["robust"])):
        for name, part in named:
            robust = part["robust"][index]
            own = (f"{100 * robust['by_attack'][key]:.2f}" if key in robust["by_attack"] else "" for key in shown)
            figures = format_accuracy(part["clean"]), format_accuracy(robust), f"{100 * robust['f_beta']:.2f}"
            rows.append([name, format_epsilon(robust["epsilon"]), *figures, *own])
    legend = ["A + marks an attack on the survivors of those to its left."] if not all(shown.values()) else []
    return [*columns(rows), *legend]


def _remarks(datasets: Sequence[DatasetResult]) -> list[str]:
    notes = [f"Note on {dataset['name']}: {dataset['note']}" for dataset in datasets if dataset["note"]]
    skipped = [f"Skipped {s['name']}: {s['reason']}." for dataset in datasets for s in dataset["skipped_attacks"]]
    if datasets[0]["protocol"]["threat"]["attack"] not in (*ENSEMBLES, "none", "square"):
        notes.append("One attack alone can overstate robustness; --attack=worst gives the figure to rely on.")
    return [*notes, *dict.fromkeys(skipped)]


def format_result(result: Result) -> str:
    warnings = [f"WARNING ({warning['code']}): {warning['message']}" for warning in result["warnings"]]
    remarks = [line for text in [*_remarks(result["datasets"]), *warnings] for line in paragraph(text)]
    return "\n".join([*_heading(result), "", *_figures(result), *([""] if remarks else []), *remarks])
