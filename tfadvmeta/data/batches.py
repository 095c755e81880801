"""Batches of plain images, for training, validating and testing an ordinary classifier."""

import functools
import sys
from collections.abc import Sequence

import numpy as np

from tfadvmeta.data.episodes import Episode, EpisodeShape
from tfadvmeta.data.image_set import ImageSet


class ImageBatches:
    """`batches[n]` is a pure function of (seed, n), and is an episode with no support set.

    By default the batches never end, and each pass over the usable images is shuffled afresh. Given `most`, they make
    one pass over at most that many, and the last batch may be shorter. Given also `versions` of the set, which
    hold other pixels in the same rows, they make a pass for each, and the versions take turns from image to image.
    """

    def __init__(
        self, image_set: ImageSet, size: int, seed: int, most: int | None = None, versions: Sequence[ImageSet] = ()
    ) -> None:
        self.image_set, self.size, self.seed, self._versions = image_set, size, seed, versions or [image_set]
        rows = np.flatnonzero(image_set.usable)
        self._order = None if most is None else np.random.default_rng(seed).permutation(rows)[:most]
        self.per_pass = count = len(rows if self._order is None else self._order)
        self.total = sys.maxsize if most is None else len(self._versions) * count
        self.shape = EpisodeShape(ways=len(image_set.class_names), shots=0, queries=min(size, self.total))
        self._shuffled = functools.lru_cache(2)(lambda n: np.random.default_rng([seed, n, 2]).permutation(rows))

    def __len__(self) -> int:
        return -(-self.total // self.size)

    def __getitem__(self, n: int) -> Episode:
        if not 0 <= n < len(self):
            raise IndexError(f"batch {n} of {len(self)}")
        positions = np.arange(n * self.size, min((n + 1) * self.size, self.total))
        epochs, (versions, places) = positions // self.per_pass, self.locate(positions)
        if self._order is None:
            rows = np.concatenate([self._shuffled(int(epoch))[places[epochs == epoch]] for epoch in np.unique(epochs)])
        else:
            rows = self._order[places]
        if len(self._versions) == 1:
            images = self._versions[0].pixels(rows)
        else:
            images = np.concatenate([self._versions[v].pixels([row]) for v, row in zip(versions, rows, strict=True)])
        labels = self.image_set.labels[rows]
        return Episode(images[:0], labels[:0], images, labels, np.arange(self.shape.ways, dtype=np.int32))

    def locate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the version that is shown at each position in the run of batches, and its place within its pass."""
        epochs, places = np.divmod(positions, self.per_pass)
        return (epochs + places) % len(self._versions), places
