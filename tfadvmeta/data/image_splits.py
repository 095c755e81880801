"""Sets for ordinary classification, whose splits share their classes."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tfadvmeta.common.text import first_few
from tfadvmeta.data import holdout
from tfadvmeta.data.cache import EmptySource, Source, digest_of, load_cached
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.data.images.files import file_source
from tfadvmeta.data.layouts.listing import UNSPLIT, Classes, MissingSplit, pooled
from tfadvmeta.errors import UserError


class ImageSplits(NamedTuple):
    place: str
    class_names: tuple[str, ...]  # sorted
    sources: Mapping[str, Source]  # the splits that the set brings, or the one key UNSPLIT
    near_copies: bool = False  # whether a split that is held out keeps near copies together, as well as exact ones


def listed_splits(place: str, splits: Mapping[str, Classes]) -> ImageSplits:
    names = pooled(splits.values()).keys()
    if "train" in splits and (unseen := sorted(names - splits["train"].keys())):
        raise UserError(
            f"{place}: an ordinary classifier needs training images of every class, but train has none of "
            f"{first_few(unseen)}; a set that is split by class is for few-shot learning"
        )
    sources = {split: file_source(place, classes) for split, classes in splits.items()}
    return ImageSplits(place, tuple(sorted(names)), sources)


def load_part(splits: ImageSplits, name: str, split: str, image_size: int) -> ImageSet:
    """Labels are numbered alike in every split, even one that lacks a class."""
    return renumbered(_load(splits, name, split, image_size), splits.class_names)


def renumbered(image_set: ImageSet, class_names: tuple[str, ...]) -> ImageSet:
    """`image_set` with labels that index `class_names`, which must hold all its classes."""
    if class_names == image_set.class_names:
        return image_set
    label_of = {name: label for label, name in enumerate(class_names)}
    digests = dict(zip(image_set.class_names, image_set.class_digests, strict=False))
    return dataclasses.replace(
        image_set,
        labels=np.array([label_of[name] for name in image_set.class_names], np.int32)[image_set.labels],
        class_names=class_names,
        class_digests=tuple(digests.get(name) or digest_of([image_set.fingerprint, name]) for name in class_names),
        fingerprint=digest_of([image_set.fingerprint, class_names]),
    )


def _load(splits: ImageSplits, name: str, split: str, size: int) -> ImageSet:
    sources = splits.sources
    # Apart from the entries of the same set split by class, which would otherwise take these for stale.
    place = f"{splits.place} by image"
    if split == UNSPLIT:
        return load_cached(_joined(place, list(sources.values())), name, split, size)
    if sources.keys() in ({UNSPLIT}, {"train"}):
        pool, shares = _load(splits, name, UNSPLIT, size), holdout.TEST_AND_VAL
    elif split != "test" and "train" in sources and "val" not in sources:
        pool, shares = load_cached(sources["train"]._replace(place=place), name, "train", size), holdout.VAL_ONLY
    elif split in sources:
        return load_cached(sources[split]._replace(place=place), name, split, size)
    else:
        raise MissingSplit(f"{splits.place} has no {split} split, only {', '.join(sources)}")
    try:
        part = load_cached(holdout.held_out(pool, place, shares, split, splits.near_copies), name, split, size)
    except EmptySource:
        raise MissingSplit(f"{splits.place}: too few different images in each class to leave a {split} split") from None
    # The classes are the pool's, so that `class_keys` finds them shared.
    return dataclasses.replace(renumbered(part, pool.class_names), class_digests=pool.class_digests)


def _joined(place: str, sources: list[Source]) -> Source:
    stamp = digest_of([source.stamp for source in sources])
    return Source(place, stamp, lambda size: itertools.chain.from_iterable(source.read(size) for source in sources))
