"""Few-shot tasks drawn from an image set."""

import dataclasses
from typing import NamedTuple

import numpy as np

from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.data.messages import first_few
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
    """`sampler[n]` is a pure function of (seed, n), so that runs resume exactly and models meet the same tasks."""

    def __init__(self, image_set: ImageSet, shape: EpisodeShape, seed: int) -> None:
        self.image_set, self.shape, self.seed = image_set, shape, seed
        counts = np.bincount(image_set.labels, minlength=len(image_set.class_names))
        _check_enough_data(image_set, shape, counts)
        self._members = np.split(np.argsort(image_set.labels, kind="stable"), np.cumsum(counts)[:-1])
        # A plain view of the mapping: np.memmap's own indexing is slower.
        self._images = np.asarray(image_set.images)

    def __getitem__(self, n: int) -> Episode:
        ways, shots, queries = self.shape.ways, self.shape.shots, self.shape.queries
        rng = np.random.default_rng([self.seed % 2**64, int(n)])
        classes = rng.choice(len(self._members), ways, replace=False)
        drawn = np.stack([rng.choice(self._members[index], shots + queries, replace=False) for index in classes])
        order = rng.permutation(ways * queries)
        labels = np.arange(ways, dtype=np.int32)
        return Episode(
            support_images=self._scaled(drawn[:, :shots].ravel()),
            support_labels=labels.repeat(shots),
            query_images=self._scaled(drawn[:, shots:].ravel()[order]),
            query_labels=labels.repeat(queries)[order],
            classes=classes.astype(np.int32),
        )

    def _scaled(self, indices: np.ndarray) -> np.ndarray:
        return np.divide(self._images[indices], 255, dtype=np.float32)


def _check_enough_data(image_set: ImageSet, shape: EpisodeShape, counts: np.ndarray) -> None:
    where = f"{image_set.name} ({image_set.split})"
    if len(counts) < shape.ways:
        raise UserError(f"{where} has {len(counts)} classes, but {shape.ways}-way episodes need {shape.ways}")
    needed = shape.shots + shape.queries
    short = [f"{image_set.class_names[index]} has {counts[index]}" for index in np.flatnonzero(counts < needed)]
    if short:
        raise UserError(
            f"{where}: {shape.shots} shots and {shape.queries} queries need {needed} images a class, "
            f"but {first_few(short)}"
        )
