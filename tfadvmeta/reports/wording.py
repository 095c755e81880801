"""Phrases that the page and the comparison share."""

from tfadvmeta.data.sources import is_named
from tfadvmeta.evaluation.result import DatasetResult, Threat

STRONG_ATTACKS = ("worst", "autoattack")
NORMS = {"linf": "L-infinity", "l2": "L2"}
TARGETS = {"queries": "the queries", "support": "the support set", "both": "the support set and the queries"}


def outdated_interval_caveat(dataset: DatasetResult) -> str | None:
    if "interval" in dataset or is_named(dataset["name"]):
        return None
    return (
        f"An earlier release measured {dataset['name']}, and did not record which images it drew. Its intervals "
        "hold for these very images; evaluate it again for ones that hold for other images of its classes."
    )


def attack_label(threat: Threat) -> str:
    """Short enough for a table: the attack's name, with the norm and target where they are not the usual ones."""
    norm = ", L2" if threat["norm"] == "l2" else ""
    return threat["attack"] + norm + ("" if threat["target"] == "queries" else f", on {threat['target']}")


def weak_attack_caveat(threat: Threat) -> str | None:
    if threat["attack"] in STRONG_ATTACKS:
        return None
    return (
        f"Only {threat['attack']} was run. One attack alone can show that a model is not robust, but not that it is: "
        "stronger attacks may leave far less."
    )
