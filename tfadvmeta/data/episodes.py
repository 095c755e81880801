"""Few-shot episodes, drawn from an image set."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfadvmeta.common.text import first_few
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.errors import UserError


@dataclasses.dataclass(frozen=True)
class EpisodeShape:
    ways: int
    shots: int
    queries: int  # per class


class Episode(NamedTuple):
    support_images: np.ndarray  # float32 [ways * shots, h, w, 3] in [0, 1], class by class
    support_labels: np.ndarray  # int32 [ways * shots]
    query_images: np.ndarray  # float32 [ways * queries, h, w, 3] in [0, 1], shuffled
    query_labels: np.ndarray  # int32 [ways * queries]
    classes: np.ndarray  # int32 [ways]; classes[label] is the index into class_names


class EpisodeSampler:
    """`sampler[n]` is a pure function of (seed, n), so that runs resume exactly and models meet the same tasks.

    Where the image set has `originals`, an episode holds at most one image of each group of copies, and a class with
    no usable image does not count.
    """

    def __init__(self, image_set: ImageSet, shape: EpisodeShape, seed: int) -> None:
        self.image_set, self.shape, self.seed = image_set, shape, seed
        rows = np.argsort(image_set.labels, kind="stable")
        self._copies: dict[int, list[int]] = {}  # the images that may stand in for an original
        if (originals := image_set.originals) is not None:
            rows = rows[(originals[rows] >= 0) & (image_set.labels[originals[rows]] == image_set.labels[rows])]
            for row in rows[originals[rows] != rows].tolist():
                self._copies.setdefault(int(originals[row]), [int(originals[row])]).append(row)
            rows = rows[originals[rows] == rows]
        self._classes, counts = np.unique(image_set.labels[rows], return_counts=True)
        _check_enough_data(image_set, shape, self._classes, counts)
        self._members = np.split(rows, np.cumsum(counts)[:-1])

    def __getitem__(self, n: int) -> Episode:
        classes, support, queries, query_labels = self._draw(n)
        return Episode(
            support_images=self.image_set.pixels(support),
            support_labels=np.arange(self.shape.ways, dtype=np.int32).repeat(self.shape.shots),
            query_images=self.image_set.pixels(queries),
            query_labels=query_labels,
            classes=self._classes[classes].astype(np.int32),
        )

    def rows(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows in the image set of episode n's support images, and those of its queries."""
        return self._draw(n)[1:3]

    def _draw(self, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        ways, shots, queries = self.shape.ways, self.shape.shots, self.shape.queries
        rng = np.random.default_rng([self.seed % 2**64, int(n)])
        classes = rng.choice(len(self._members), ways, replace=False)
        drawn = np.stack([rng.choice(self._members[index], shots + queries, replace=False) for index in classes])
        order = rng.permutation(ways * queries)
        if self._copies:
            drawn = np.array([[rng.choice(self._copies.get(row, [row])) for row in own] for own in drawn.tolist()])
        labels = np.arange(ways, dtype=np.int32).repeat(queries)
        return classes, drawn[:, :shots].ravel(), drawn[:, shots:].ravel()[order], labels[order]


class EpisodesInTurn:
    """Takes episodes of one shape from several image sets in turn."""

    def __init__(self, image_sets: Sequence[ImageSet], shape: EpisodeShape, seed: int) -> None:
        self.shape, self._samplers = shape, [EpisodeSampler(image_set, shape, seed) for image_set in image_sets]

    def __getitem__(self, n: int) -> Episode:
        number, turn = divmod(n, len(self._samplers))
        return self._samplers[turn][number]


def _check_enough_data(image_set: ImageSet, shape: EpisodeShape, classes: np.ndarray, counts: np.ndarray) -> None:
    where = f"{image_set.name} ({image_set.split})"
    left_out = len(image_set.labels) - counts.sum()
    aside = f" (not counting {left_out:,} images that are copies or were left out)" if left_out else ""
    if len(counts) < shape.ways:
        raise UserError(f"{where} has {len(counts)} classes{aside}, but {shape.ways}-way episodes need {shape.ways}")
    needed = shape.shots + shape.queries
    smallest_first = sorted(zip(counts, classes, strict=True))
    short = [f"{image_set.class_names[label]} has {count}" for count, label in smallest_first if count < needed]
    if short:
        raise UserError(
            f"{where}: add images, or lower --shots and --queries: {shape.shots} shots and {shape.queries} queries "
            f"need {needed} images a class, but {first_few(short)}{aside}"
        )
