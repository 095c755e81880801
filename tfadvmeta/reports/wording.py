"""Words the numbers, phrases and caveats that the terminal, the page and the comparison share."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tfadvmeta.data.sources import is_named
from tfadvmeta.evaluation.config import ENSEMBLES
from tfadvmeta.evaluation.result import Accuracy, DatasetResult, ModelRecord, Threat, bounds, is_ordinary

NORMS = {"linf": "L-infinity", "l2": "L2"}
TARGETS = {"queries": "the queries", "support": "the support set", "both": "the support set and the queries"}
_INTERVALS = {
    "episodes": "episodes",
    "images": "images",
    "reused images": "images and episodes",
    "left-out images": "images that were left out in turn",
}


def format_epsilon(epsilon: float) -> str:
    levels = epsilon * 255
    return f"{round(levels)}/255" if 0 < epsilon < 1 and abs(levels - round(levels)) < 1e-6 else f"{epsilon:.4g}"


def percent(fraction: float | None, signed: bool = False) -> str:
    """Returns two decimals with no percent sign, or an empty cell for None."""
    if fraction is None:
        return ""
    points = round(100 * fraction, 2) + 0.0  # adding 0.0 turns -0.0 into 0.0
    return f"{'+' * (signed and points > 0)}{points:.2f}"


def format_range(figure: Accuracy, signed: bool = False) -> str:
    """Returns the 95% interval in percent, or empty text if there is none."""
    return " to ".join(percent(bound, signed) for bound in bounds(figure) or ())


def format_accuracy(figure: Accuracy, signed: bool = False) -> str:
    """Returns an accuracy in percent, with its interval where it has one. A difference is `signed`."""
    if verdict := figure.get("verdict"):
        return f"{verdict} (at most {percent(figure['accuracy'])})"
    interval = format_range(figure, signed)
    return percent(figure["accuracy"], signed) + (f" ({interval})" if interval else "")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def unit(dataset: DatasetResult) -> str:
    """Returns the word for what the result's `episodes` field counts."""
    return "image" if is_ordinary(dataset) else "episode"


def format_size(*datasets: DatasetResult) -> str:
    """Returns a phrase such as "100 test episodes", or "30 to 580 images" where the data sets differ."""
    sizes = sorted({dataset["episodes"] for dataset in datasets})
    splits = {dataset["protocol"]["sampling"]["split"] for dataset in datasets}
    split = f"{splits.pop()} " if len(splits) == 1 and "all" not in splits else ""
    return f"{sizes[0]:,} to " * (len(sizes) > 1) + count(sizes[-1], split + unit(datasets[0]))


def format_task(dataset: DatasetResult) -> str:
    sampling = dataset["protocol"]["sampling"]
    if is_ordinary(dataset):
        return f"a choice of {sampling['ways']} classes"
    noun = "queries" if sampling["queries"] > 1 else "query"
    return f"{sampling['ways']}-way {sampling['shots']}-shot, {sampling['queries']} {noun} a class"


def interval_over(*datasets: DatasetResult) -> str:
    """Returns what the intervals treat as a random sample, such as "episodes"."""
    return " or ".join(dict.fromkeys(_INTERVALS[dataset.get("interval", "episodes")] for dataset in datasets))


def format_model(model: ModelRecord) -> str:
    return model["name"] + (f" with the {model['head']} head" if model.get("head") else "")


def format_threat(dataset: DatasetResult) -> str:
    """Returns the attack's norm and target, such as "L2, on the queries"."""
    threat = dataset["protocol"]["threat"]
    return NORMS[threat["norm"]] + ("" if is_ordinary(dataset) else f", on {TARGETS[threat['target']]}")


def attack_label(threat: Threat) -> str:
    """Returns the attack's name for a table, with its norm and target only where they are not the usual ones."""
    norm = ", L2" if threat["norm"] == "l2" else ""
    return threat["attack"] + norm + ("" if threat["target"] == "queries" else f", on {threat['target']}")


def corruption_label(row: Mapping[str, Any]) -> str:
    """Returns the name to show for a `Corruption` or a `CorruptionMean`."""
    if "core" in row:
        return row["name"] + " (extra)" * (not row["core"])
    return f"mean of {'the core' if row['name'] == 'core' else 'all'} {row['corruptions']}"


def remarks(datasets: Sequence[DatasetResult]) -> list[str]:
    """Returns what the evaluation chose or left out. With several data sets, each sentence starts with a name."""
    return [f"{part['name']}: " * (len(datasets) > 1) + text for part in datasets for text in part.get("remarks", [])]


def caveats(*datasets: DatasetResult, among_others: bool = False) -> list[str]:
    """Returns the sentences that must be shown beside these data sets' figures, each once.

    `among_others` says that figures under other attacks are shown too.
    """
    return list(dict.fromkeys(caveat for dataset in datasets for caveat in _caveats(dataset, among_others)))


def _caveats(dataset: DatasetResult, among_others: bool) -> Iterator[str]:
    name, note, attack = dataset["name"], dataset["note"], dataset["protocol"]["threat"]["attack"]
    if note:
        yield f"This is not the whole standard {name} ({note}), so these figures do not compare with published ones."
    if source := dataset.get("pretrained"):
        yield (
            f"The encoder is pretrained ({source}), perhaps on these very classes and images, so these figures do "
            "not compare with those of models that were trained from scratch."
        )
    if "interval" not in dataset and not is_named(name):
        yield (
            f"An earlier release measured {name}, and did not record which images it drew. Its intervals "
            "hold for these very images; evaluate it again for ones that hold for other images of its classes."
        )
    if dataset["robust"] and attack not in ENSEMBLES:
        # A model without gradients gets square even under --attack=worst.
        advice = "" if attack == "square" else " --attack=worst gives the figure to rely on."
        yield (
            f"Only {attack} was run{f' for the figures under {attack}' * among_others}. One attack alone can show that "
            f"a model is not robust, but not that it is: stronger attacks may leave far less.{advice}"
        )
    if codes := next((row["doubts"] for row in dataset["robust"] if "doubts" in row), None):
        yield (
            f"Robustness on {name} is not established ({', '.join(codes)}). Every figure under attack is only what "
            "these attacks left, and the true one may be far lower."
        )
    for skipped in dataset["skipped_attacks"]:
        yield f"An attack could not run: {skipped['name']}, because {skipped['reason']}."
