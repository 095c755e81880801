"""Says in plain words what a result shows, and what it does not."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tfadvmeta.evaluation.config import ENSEMBLES
from tfadvmeta.evaluation.result import Accuracy, Result, Robust, bounds, epsilon_indices, epsilon_key, is_ordinary
from tfadvmeta.evaluation.robustness.skipped_checks import skipped_checks
from tfadvmeta.evaluation.robustness.verdicts import BROKEN_SHARE
from tfadvmeta.reports import wording
from tfadvmeta.reports.wording import count, format_epsilon, format_range, percent, unit

Tone = Literal["good", "doubtful", "bad"]


class Verdict(NamedTuple):
    tone: Tone
    headline: str
    findings: list[str]  # the figures, as sentences
    limits: list[str]  # what they do not show


def main_index(result: Result) -> int | None:
    """Returns the index of the epsilon to judge: the model's own if tested, else the largest. None means no attack."""
    indices = {epsilon: index for epsilon, index in epsilon_indices(result).items() if epsilon > 0}
    if not indices:
        return None
    trained = result["model"]["epsilon"] if result["datasets"][0]["protocol"]["threat"]["norm"] == "linf" else None
    return indices.get(epsilon_key(trained or 0), indices[max(indices)])


def judge(result: Result) -> Verdict:
    return Verdict(*_headline(result), list(_findings(result)), list(_limits(result)))


def _chance(result: Result) -> float:
    return 1 / result["datasets"][0]["protocol"]["sampling"]["ways"]


def _headline(result: Result) -> tuple[Tone, str]:
    """Tests for bad outcomes first, since a successful attack is proof whatever else went wrong."""
    datasets, attack = result["datasets"], result["datasets"][0]["protocol"]["threat"]["attack"]
    collapsed = [part["name"] for part in datasets if any(found["code"] == "collapsed" for found in part["warnings"])]
    if collapsed:
        where = f" on {_listed(collapsed)}" if len(datasets) > 1 else ""
        return "bad", f"The model has collapsed{where}: it hardly tells clean images apart, so robustness means nothing"
    warnings = count(len(result["warnings"]), "warning") if result["warnings"] else None
    also = f" ({warnings} below)" if warnings else ""
    index = main_index(result)
    if index is None:
        tested = "Common corruptions were tested, and attacks were not" if "corruptions" in datasets[0] else None
        return "doubtful", f"{tested or 'Robustness was not tested'}{also}"

    robust, clean = result["robust"][index], result["clean"]["accuracy"]
    at = f"at ε = {format_epsilon(robust['epsilon'])}" + " on average" * (len(datasets) > 1)
    if not clean:
        return "bad", f"The model gets no clean image right, so there was nothing to attack{also}"
    if robust["accuracy"] <= BROKEN_SHARE * clean:
        share = "nearly every" if robust["accuracy"] else "every"
        return "bad", f"Not robust {at}: the attack overturns {share} right answer{also}"
    if "verdict" in robust:
        return "doubtful", f"Robustness is not established {at}: the attacks may not work on this model{also}"
    if robust["accuracy"] <= _chance(result):
        return "bad", f"Little robustness {at}: under attack, the model does no better than a guess{also}"
    if warnings:
        return "doubtful", f"Do not take these figures at face value: the checks gave {warnings}"
    if attack not in ENSEMBLES:
        return "doubtful", f"Robustness is not established: only {attack} was run"
    kept = robust["accuracy"] / clean
    if kept < 0.5:
        return "doubtful", f"Partly robust {at}: {kept:.0%} of the right answers survive strong attacks"
    interval = bounds(robust)
    if interval is None or interval[0] <= _chance(result):
        doubt = "the interval includes a guess" if interval else "there is no interval"
        few = "images or episodes" if "per_query" in datasets[0] else f"{unit(datasets[0])}s"
        return "doubtful", f"Too few {few} to tell: most right answers survive {at}, but {doubt}"
    for dataset in datasets:
        if dataset["robust"][index]["accuracy"] <= _chance(result):
            return "doubtful", f"Most right answers survive {at}, but on {dataset['name']} a guess does as well"
    return "good", f"Most right answers survive strong attacks {at}"


def _with_interval(figure: Accuracy) -> str:
    if verdict := figure.get("verdict"):
        return f"at most {percent(figure['accuracy'])}% ({verdict})"
    return f"{percent(figure['accuracy'])}% ({format_range(figure) or 'no interval'})"


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _under(robust: Robust) -> str:
    return f"{_with_interval(robust)} at ε = {format_epsilon(robust['epsilon'])}"


def _findings(result: Result) -> Iterator[str]:
    datasets, attack = result["datasets"], result["datasets"][0]["protocol"]["threat"]["attack"]
    where = f"On {datasets[0]['name']}" if len(datasets) == 1 else f"On average over {len(datasets)} data sets"
    ordinary, corrupted = is_ordinary(datasets[0]), datasets[0].get("corruptions")
    asked = "corrupted images" if corrupted else "clean images" if ordinary else "clean queries"
    clean = (
        f"{where}, the model gets {_with_interval(result['clean'])} of {asked} right, "
        f"where a guess gets {100 * _chance(result):.2g}%."
    )
    if corrupted:
        hardest = min(corrupted["each"], key=lambda row: row["clean"]["accuracy"])
        clean += (
            f" That is the mean of {count(corrupted['means'][0]['corruptions'], 'corruption')} over their severities. "
            f"It does worst under {hardest['name']}, with {_with_interval(hardest['clean'])}."
        )
    if not result["robust"]:
        yield clean
        return
    names = list(dict.fromkeys(part["name"] for dataset in datasets for part in dataset["attacks"]))
    parts = f", which combines {_listed(names)}" if len(names) > 1 else ""
    yield (
        f"{clean} Under the attack “{attack}”{parts} ({wording.format_threat(datasets[0])}), "
        f"it gets {_listed([_under(robust) for robust in result['robust']])}."
    )
    if len(datasets) > 1 and (index := main_index(result)) is not None:
        weakest = min(datasets, key=lambda dataset: dataset["robust"][index]["accuracy"])
        yield (
            f"It does worst on {weakest['name']}: {_under(weakest['robust'][index])} under the same attack, "
            f"and {_with_interval(weakest['clean'])} clean."
        )


def _limits(result: Result) -> Iterator[str]:
    datasets = result["datasets"]
    yield from wording.caveats(*datasets) + wording.remarks(datasets)
    if (split := datasets[0]["protocol"]["sampling"]["split"]) in ("train", "val"):
        kind = "images" if is_ordinary(datasets[0]) else "classes"
        yield f"These are the {split} {kind}, not the test {kind}."
    if main_index(result) is None:
        yield "These figures were measured with no attack, so they say nothing about attacks."
        return
    if any("large_epsilon_survivors" in skipped_checks(dataset) for dataset in datasets):
        yield "The checks that gradient attacks work on this model did not run."
    yield "A robust accuracy is an upper bound: a better attack may lower it, and it says nothing of other threats."
