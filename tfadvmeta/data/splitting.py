"""Loads one split of a data set that has been found, and holds out the splits by image that the set does not bring."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tfadvmeta.common.text import first_few
from tfadvmeta.data import fingerprints
from tfadvmeta.data.cache import EmptySource, Example, Source, digest_of, joined, load_cached
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.data.images.files import file_source
from tfadvmeta.data.layouts.listing import UNSPLIT, Classes, MissingSplit, pooled
from tfadvmeta.errors import UserError

# Out of a whole set or its train split, these take their shares of every class in turn, and train keeps the rest.
_HELD_OUT = {UNSPLIT: {"test": 0.2, "val": 0.1}, "train": {"val": 0.1}}


class Splits(NamedTuple):
    """Holds the splits that a data set brings, or for a set that is split by class only the one to load."""

    place: str
    sources: Mapping[str, Source]  # a set that brings no splits has the one key UNSPLIT
    shared_classes: tuple[str, ...] = ()  # the sorted classes of a set that is split by image
    note: str = ""  # what was left out
    benchmark: str = ""  # its name, if it is one
    crop: bool = False  # whether the sources crop their images


def split_by_image(
    place: str, splits: Mapping[str, Classes], ignore_profile: bool = False, crop: bool = False
) -> Splits:
    whole = pooled(splits.values())
    if "train" in splits and (unseen := sorted(whole.keys() - splits["train"].keys())):
        raise UserError(
            f"{place}: an ordinary classifier needs training images of every class, but train has none of "
            f"{first_few(unseen)}; a set that is split by class is for few-shot learning"
        )
    sources = {
        split: file_source(part, whole, ignore_profile=ignore_profile, crop=crop) for split, part in splits.items()
    }
    return Splits(place, sources, tuple(sorted(whole)), crop=crop)


def load_part(
    splits: Splits, name: str, split: str, size: int, near_copies: bool = False, hold_out: bool = True
) -> ImageSet:
    """Returns one split. Splits by image number their labels alike, even where one of them lacks a class.

    A split that is held out keeps exact copies together, and with `near_copies` it keeps near ones together too.
    """
    sources = splits.sources
    # Several benchmarks, and both kinds of split, may come from one place and must not replace each other's entries.
    key = [splits.place, splits.benchmark, bool(splits.shared_classes), *["crop"] * splits.crop]
    if not splits.shared_classes:
        return load_cached(key, sources[split], name, split, size)
    if split == UNSPLIT:
        part = load_cached(key, joined(sources.values()), name, split, size)
    elif hold_out and sources.keys() in ({UNSPLIT}, {"train"}):
        part = _hold_out(key, joined(sources.values()), UNSPLIT, name, split, size, near_copies)
    elif hold_out and split != "test" and "train" in sources and "val" not in sources:
        part = _hold_out(key, sources["train"], "train", name, split, size, near_copies)
    elif split in sources:
        part = load_cached(key, sources[split], name, split, size)
    else:
        raise MissingSplit(f"{splits.place} has no {split} split, only {', '.join(sources)}")
    return renumbered(part, splits.shared_classes)


def renumbered(image_set: ImageSet, class_names: tuple[str, ...]) -> ImageSet:
    """Returns `image_set` with labels that index `class_names`. A class that is not among them gets -1."""
    if class_names == image_set.class_names:
        return image_set
    label_of = {name: label for label, name in enumerate(class_names)}
    labels = np.array([label_of.get(name, -1) for name in image_set.class_names], np.int32)[image_set.labels]
    fingerprint = digest_of([image_set.fingerprint, class_names])
    return dataclasses.replace(image_set, labels=labels, class_names=class_names, fingerprint=fingerprint)


def _hold_out(key: list, source: Source, whole: str, name: str, split: str, size: int, near_copies: bool) -> ImageSet:
    """Returns the part that `split` takes of `source`, which is the split `whole`."""
    pool, shares = load_cached(key, source, name, whole, size), _HELD_OUT[whole]

    def read(size: int) -> Iterator[Example]:
        groups = fingerprints.originals(pool) if near_copies else fingerprints.exact_originals(pool)
        for row in np.flatnonzero(_assign(pool, shares, groups) == split).tolist():
            digest = pool.file_digests[[row]].tobytes()  # a scalar would lose the byte order
            yield Example(pool.class_names[pool.labels[row]], pool.rows([row])[0], digest, pool.pixel_depth)

    try:
        part = load_cached([*key, whole, near_copies], Source(source.stamp, read), name, split, size)
    except EmptySource:
        raise MissingSplit(f"{key[0]}: too few different images in each class to leave a {split} split") from None
    return renumbered(part, pool.class_names)


def _assign(pool: ImageSet, shares: Mapping[str, float], groups: np.ndarray) -> np.ndarray:
    """Returns each image's split.

    A class is ordered by the digests of its files, which depend on neither their names nor the image size, and which
    a new file shifts by one place. Copies, which have the same number in `groups`, follow the first of them.
    """
    order = np.lexsort((pool.labels, pool.file_digests))
    original = np.empty_like(order)
    original[order] = order[fingerprints.first_rows(groups[order])]
    distinct = order[original[order] == order]
    splits = np.full(len(order), "train")
    for label in range(len(pool.class_names)):
        members = distinct[pool.labels[distinct] == label]
        taken = 0
        for split, share in shares.items():
            count = min(max(1, round(share * len(members))), max(0, len(members) - taken - 1))
            splits[members[taken : taken + count]] = split
            taken += count
    return splits[original]
