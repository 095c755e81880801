"""Reads the accuracies that the MDAT and MAVRL papers print.

paper_figures.csv has them in percent, and paper_tables.csv says how each of the papers' tables was measured.
"""

import csv
from collections.abc import Iterator
from fractions import Fraction
from importlib import resources
from typing import NamedTuple

_CITATIONS = {
    "MDAT": "Li et al., Defensive Few-shot Adversarial Learning",
    "MAVRL": "the supplement of Learning Transferable Adversarial Robust Representations via Multi-view Consistency",
}


class Published(NamedTuple):
    method: str
    dataset: str
    attack: str
    epsilon: float | None
    clean: float
    robust: float | None
    source: str  # the paper, its table and its setting
    shots: int  # of 5-way episodes; 0 for an ordinary classifier
    paper: str


def published_figures() -> Iterator[Published]:
    tables = {(row["paper"], row["table"]): row for row in _read("paper_tables.csv")}
    for row in _read("paper_figures.csv"):
        paper, table = row["paper"], tables[row["paper"], row["table"]]
        numbers = (float(Fraction(row[name])) if row[name] else None for name in ("epsilon", "clean", "robust"))
        source = f"Table {row['table']} of {_CITATIONS[paper]} ({paper}): {table['setting']}"
        shots = int(table["shots"])
        yield Published._make([row["method"], row["dataset"], row["attack"], *numbers, source, shots, paper])


def _read(name: str) -> Iterator[dict[str, str]]:
    return csv.DictReader(resources.files(__package__).joinpath(name).read_text(encoding="utf-8").splitlines())
