"""Names the data sets, tasks and attacks of a comparison, so that those which differ never share a name."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tfadvmeta.evaluation.result import DatasetResult, is_ordinary
from tfadvmeta.reports import wording

_THREAT_DETAILS = {
    "attack_steps": "{} steps",
    "step_size": "step size {:.6g}",
    "paper": "protocol {}",
    "square_queries": "{:,} Square queries",
}


class Images(NamedTuple):
    """Identifies a test's images by their content, since a folder may have moved."""

    fingerprint: str
    split: str
    size: int
    note: str


def images_of(dataset: DatasetResult) -> Images:
    sampling = dataset["protocol"]["sampling"]
    return Images(sampling["data_fingerprint"], sampling["split"], sampling["image_size"], dataset["note"])


def numbered(names: Sequence[str]) -> list[str]:
    """Returns the names, with a number after those that are not unique."""
    return [f"{name} #{place}" if names.count(name) > 1 else name for place, name in enumerate(names, 1)]


def dataset_labels(datasets: Sequence[DatasetResult]) -> dict[Images, str]:
    """Labels each set of images with the first name that it has, and with what tells it from its namesakes."""
    names: dict[Images, str] = {}
    for dataset in datasets:
        names.setdefault(images_of(dataset), dataset["name"])

    def label(images: Images, name: str) -> str:
        namesakes = [other for other in names if names[other] == name]
        details = [
            images.split if images.split in ("train", "val") or len({each.split for each in namesakes}) > 1 else "",
            f"{images.size} px" if len({each.size for each in namesakes}) > 1 else "",
            images.note if len({each.note for each in namesakes}) > 1 else "",
        ]
        return f"{name} ({', '.join(filter(None, details))})" if any(details) else name

    return dict(zip(names, numbered([label(*item) for item in names.items()]), strict=True))


def task_labels(datasets: Sequence[DatasetResult]) -> Callable[[DatasetResult], str]:
    """An ordinary classifier's task has no label, unless another one chose among more or fewer classes."""
    choices = {(images_of(each), each["protocol"]["sampling"]["ways"]) for each in datasets if is_ordinary(each)}

    def label(dataset: DatasetResult) -> str:
        sampling = dataset["protocol"]["sampling"]
        if not is_ordinary(dataset):
            return few_shot_label(sampling["ways"], sampling["shots"])
        return f"{sampling['ways']} classes" if sum(images == images_of(dataset) for images, _ in choices) > 1 else ""

    return label


def few_shot_label(ways: int, shots: int) -> str:
    return f"{ways}-way {shots}-shot"


def attack_labels(datasets: Sequence[DatasetResult]) -> Callable[[DatasetResult], str]:
    """An attack's label has the settings that the user chose, and those in which its namesakes differ."""
    threats = [dataset["protocol"]["threat"] for dataset in datasets]

    def label(dataset: DatasetResult) -> str:
        threat = dict(dataset["protocol"]["threat"])
        name = wording.attack_label(dataset["protocol"]["threat"])
        namesakes = [dict(other) for other in threats if wording.attack_label(other) == name]
        shown = {"attack_steps", "step_size"} | {
            key for other in namesakes for key in threat if other.get(key) != threat[key]
        }
        details = [text.format(threat[key]) for key, text in _THREAT_DETAILS.items() if key in shown and threat[key]]
        return ", ".join([name, *details])

    return label
