"""Splits by image, for sets that do not bring all of their own."""

import hashlib
from collections.abc import Iterator, Mapping

import numpy as np

from tfadvmeta.data.cache import Example, Source, digest_of
from tfadvmeta.data.image_set import ImageSet

VAL_ONLY = {"val": 0.1}
TEST_AND_VAL = {"test": 0.2, "val": 0.1}


def held_out(pool: ImageSet, place: str, shares: Mapping[str, float], split: str) -> Source:
    """One split of `pool`. Each of `shares` in turn takes its share of every class, and train takes the rest."""

    def read(size: int) -> Iterator[Example]:
        for row in np.flatnonzero(_assign(pool, shares) == split).tolist():
            yield Example(pool.class_names[pool.labels[row]], pool.rows([row])[0], pool.image_digests[row].tobytes())

    return Source(f"held out of {place}", digest_of([pool.class_names, pool.class_digests, dict(shares)]), read)


def first_copies(image_set: ImageSet, rows: np.ndarray) -> np.ndarray:
    """For each of `rows`, the first of them that has the same pixels."""
    digests = np.fromiter((hashlib.sha256(image_set.rows([row]).data).digest()[:12] for row in rows), "V12", len(rows))
    _, first, group = np.unique(digests, return_index=True, return_inverse=True)
    return rows[first[group]]


def _assign(pool: ImageSet, shares: Mapping[str, float]) -> np.ndarray:
    """Each image's split.

    A class is ordered by the digests of its files, which depend on neither their names nor the image size, and which
    a new file shifts by one place. Copies, which decode to the same pixels, follow the first of them.
    """
    order = np.lexsort((pool.labels, pool.image_digests))
    original = np.empty_like(order)
    original[order] = first_copies(pool, order)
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
