"""Describes a data set as the files of each class and the classes of each split."""

import hashlib
import itertools
import re
from collections.abc import Collection, Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from tfadvmeta.common.text import first_few
from tfadvmeta.errors import UserError

# Paths are strings: making a Path of each would take most of a warm load's time.
Classes = dict[str, list[str]]
Box = tuple[int, int, int, int]  # left, top, right, bottom, in pixels

UNSPLIT = "all"
SPLIT_SPELLINGS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_USUAL_WAYS = 5
_SPLIT_NAME = re.compile(rf"(?:meta|seg)?({'|'.join(SPLIT_SPELLINGS)})(?:set|data|images|imgs|labels|1)?")


class Listing(NamedTuple):
    splits: dict[str, Classes]  # a set that gives no splits has the one key UNSPLIT
    boxes: Mapping[str, Box] = MappingProxyType({})  # the part to keep, by path
    note: str = ""  # what was left out


class MissingSplit(UserError):
    """The data set exists but lacks the split."""


def split_named(name: str) -> str | None:
    """Returns the split that a name such as "Valid", "meta-train" or "test_images" stands for, if any."""
    match = _SPLIT_NAME.fullmatch(re.sub(r"[-_ ]", "", name.lower()))
    return SPLIT_SPELLINGS[match[1]] if match else None


def share_classes(splits: Mapping[str, Collection[str]]) -> bool:
    return sum(map(len, splits.values())) > len(set().union(*splits.values()))


def split_by_class(names: Iterable[str]) -> dict[str, list[str]]:
    """Gives train 64%, val 16% and test 20% of the classes. Test, train and val in turn each get five or none.

    The order is that of the names' digests: the same everywhere, and little moved by a new class.
    """
    order = sorted(names, key=lambda name: hashlib.sha256(name.encode(errors="surrogateescape")).digest())
    count = len(order)
    test = max(_USUAL_WAYS, round(0.2 * count)) if count >= 2 * _USUAL_WAYS else count
    val = max(_USUAL_WAYS, round(0.16 * count)) if count >= 3 * _USUAL_WAYS else 0
    splits = {"train": order[test + val :], "val": order[test : test + val], "test": order[:test]}
    return {split: sorted(chosen) for split, chosen in splits.items() if chosen}


def check_disjoint(splits: Mapping[str, Classes], place: str) -> None:
    for first, second in itertools.combinations(splits, 2):
        if shared := sorted(splits[first].keys() & splits[second].keys()):
            raise UserError(
                f"{place}: splits that share classes are for finetune, which trains an ordinary classifier; few-shot "
                f"splits must not share any, but {first} and {second} both hold {first_few(shared)}"
            )


def pooled(splits: Iterable[Classes]) -> Classes:
    merged: Classes = {}
    for classes in splits:
        for name, paths in classes.items():
            merged.setdefault(name, []).extend(paths)
    return merged


def select_split(splits: Mapping[str, Classes], split: str, place: str, disjoint: bool = True) -> Classes:
    """Returns the classes of one split, or of all for UNSPLIT. A set that brings no splits is split by class."""
    if split == UNSPLIT:
        return pooled(splits.values())
    if UNSPLIT in splits:
        classes = splits[UNSPLIT]
        if names := split_by_class(classes).get(split):
            return {name: classes[name] for name in names}
        raise MissingSplit(
            f"{place}: {len(classes)} classes are too few to leave a {split} split (train needs {2 * _USUAL_WAYS} in "
            f"all, val {3 * _USUAL_WAYS}); add classes, or split them yourself into train, val and test"
        )
    if disjoint:
        check_disjoint(splits, place)
    if split not in splits:
        raise MissingSplit(f"{place} has no {split} split, only {', '.join(splits)}")
    return splits[split]
