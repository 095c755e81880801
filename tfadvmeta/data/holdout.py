"""Splits by image, for sets that do not bring all of their own."""

from collections.abc import Iterator, Mapping

import numpy as np

from tfadvmeta.data import fingerprints
from tfadvmeta.data.cache import Example, Source, digest_of
from tfadvmeta.data.image_set import ImageSet

VAL_ONLY = {"val": 0.1}
TEST_AND_VAL = {"test": 0.2, "val": 0.1}


def held_out(pool: ImageSet, place: str, shares: Mapping[str, float], split: str, near_copies: bool) -> Source:
    """One split of `pool`. Each of `shares` in turn takes its share of every class, and train takes the rest.

    Exact copies stay in one split, and with `near_copies` so do near ones.
    """

    def read(size: int) -> Iterator[Example]:
        groups = fingerprints.originals(pool) if near_copies else fingerprints.exact_originals(pool)
        for row in np.flatnonzero(_assign(pool, shares, groups) == split).tolist():
            digest = pool.image_digests[[row]].tobytes()  # a scalar would lose the byte order
            yield Example(pool.class_names[pool.labels[row]], pool.rows([row])[0], digest)

    stamp = digest_of([pool.class_names, pool.class_digests, dict(shares)])
    return Source(f"held out of {place}" + " with near copies together" * near_copies, stamp, read)


def _assign(pool: ImageSet, shares: Mapping[str, float], groups: np.ndarray) -> np.ndarray:
    """Each image's split.

    A class is ordered by the digests of its files, which depend on neither their names nor the image size, and which
    a new file shifts by one place. Copies, which have the same number in `groups`, follow the first of them.
    """
    order = np.lexsort((pool.labels, pool.image_digests))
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
