"""Decides whether a result establishes its robust accuracy. Importing this does not import TensorFlow."""

from typing import Any

from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.result import DatasetResult, Result, bounds, with_upper_bound

NOT_ESTABLISHED = "not established"
BROKEN_SHARE = 0.1  # a model is called not robust if at most this share of its right answers survive

_ALWAYS_DOUBTED = (
    *("no_gradients", "no_support_gradients", "wrong_gradient", "decisions_only"),
    *("large_epsilon_survivors", "adaptive_stronger"),
)
_DOUBTED_UNTIL_CLEARED = ("random_outputs", "zero_gradients", "nan_gradients", "not_converged")


def doubts(dataset: DatasetResult) -> list[str]:
    """Returns the codes of the failed checks that leave a data set's robust accuracy in doubt.

    A check that a sound model can fail by chance is never one of them. It adds the adaptive attacks, and what those
    find on all the queries decides.
    """
    passed = {check["code"]: check["passed"] for check in dataset["checks"]}
    cleared = passed.get("adaptive_stronger") and passed.get("large_epsilon_survivors")
    return [code for code in _ALWAYS_DOUBTED + (() if cleared else _DOUBTED_UNTIL_CLEARED) if passed.get(code) is False]


def marked(result: Result) -> Result:
    """Returns a copy for display, in which a figure in doubt has a `verdict`, and its upper bound as its accuracy.

    An attack that succeeds is proof whatever else went wrong, so the figure of a broken model is never in doubt.
    """

    def mark(row: Any, codes: list[str]) -> Any:
        return {**row, "f_beta": None, "verdict": NOT_ESTABLISHED, "doubts": codes} if codes else row

    datasets: list[Any] = []
    for dataset in result["datasets"]:
        broken, codes = BROKEN_SHARE * dataset["clean"]["accuracy"], doubts(dataset)
        bounded = map(with_upper_bound, dataset["robust"])
        rows = [mark(row, codes if row["epsilon"] and row["accuracy"] > broken else []) for row in bounded]
        datasets.append({**dataset, "robust": rows})
    average = [
        mark(row, sorted({code for dataset in datasets for code in dataset["robust"][index].get("doubts", ())}))
        for index, row in enumerate(map(with_upper_bound, result["robust"]))
    ]
    return {**result, "robust": average, "datasets": datasets}


def withheld(result: Result) -> Result:
    """Returns the result as programs get it: a figure in doubt is None, so that none takes it for a robust accuracy."""
    copy: Any = marked(result)
    for row in (row for summary in (copy, *copy["datasets"]) for row in summary["robust"] if "verdict" in row):
        row["upper_bound"] = {name: row[name] for name in ("accuracy", "ci95", "low", "high")}
        row.update(dict.fromkeys(row["upper_bound"]))
    return copy


def require_robust(result: Result, least: float | None) -> None:
    """Raises `UserError` unless the interval lies at or above `least`, on every data set and at every radius."""
    if least is None:
        return
    for dataset in result["datasets"]:
        failure = f"--require_robust={least:g} is not met on {dataset['name']}"
        collapsed = [found["code"] for found in dataset["warnings"] if found["code"] == "collapsed"]
        if codes := doubts(dataset) + collapsed:
            raise UserError(f"{failure}: robustness is {NOT_ESTABLISHED} ({', '.join(codes)})")
        for row in dataset["robust"]:
            if (interval := bounds(row)) is None:
                raise UserError(f"{failure}: the test is too small to give an interval")
            if interval[0] < least:
                raise UserError(f"{failure}: at epsilon {row['epsilon']:.4g}, the interval starts at {interval[0]:.4f}")
