"""Batches of plain images for training."""

import functools

import numpy as np

from tfadvmeta.data.episodes import Episode
from tfadvmeta.data.image_set import ImageSet


class ImageBatches:
    """Shuffled passes over a set, end to end. `batches[n]` is a pure function of (seed, n), and has no support set."""

    def __init__(self, image_set: ImageSet, size: int, seed: int) -> None:
        self.image_set, self.size, self.seed = image_set, size, seed
        count = len(image_set.labels)
        self._order = functools.lru_cache(2)(lambda epoch: np.random.default_rng([seed, epoch, 2]).permutation(count))

    def __getitem__(self, n: int) -> Episode:
        image_set = self.image_set
        epochs, places = np.divmod(np.arange(n * self.size, (n + 1) * self.size), len(image_set.labels))
        rows = np.concatenate([self._order(int(epoch))[places[epochs == epoch]] for epoch in np.unique(epochs)])
        images, labels = image_set.pixels(rows), image_set.labels[rows]
        return Episode(images[:0], labels[:0], images, labels, np.arange(len(image_set.class_names), dtype=np.int32))
