"""Recognises a query that is one of the support images, whose class the user has already given.

No head promises that class: a mean, a ridge fit and one gradient step all misplace some of their own support images.
A copy has the same 8-bit pixels at the model's size. It is known by a one-way digest, so an export needs no pixels.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

# SipHash's keys are part of the export format. One digest of 63 bits could be matched by a search, so there are two.
_KEYS = ([1, 2], [3, 4])
_AT_ONCE = 16


def digests_of(images: tf.Tensor) -> tf.Tensor:
    """Returns int64 [n, 2] for images in [0, 1]."""
    levels = tf.saturate_cast(tf.round(255 * images), tf.uint8)
    contents = tf.map_fn(tf.io.serialize_tensor, levels, fn_output_signature=tf.TensorSpec([], tf.string))
    return tf.stack([tf.strings.to_hash_bucket_strong(contents, 2**63 - 1, key) for key in _KEYS], 1)


def support_digests(images: np.ndarray) -> np.ndarray:
    """Returns `digests_of` any number of images, of which it copies only a few at a time."""
    return np.concatenate([digests_of(images[start : start + _AT_ONCE]) for start in range(0, len(images), _AT_ONCE)])


class Copies(NamedTuple):
    """Knows the support images by their digests."""

    digests: tf.Tensor  # int64 [n, 2]
    labels: tf.Tensor  # int32 [n]; -1 for an image that is in two classes

    def labels_of(self, images: tf.Tensor) -> tf.Tensor:
        """Returns the class of the support image that each image is a copy of, or -1."""
        same = tf.reduce_all(digests_of(images)[:, None] == self.digests, -1)
        return tf.reduce_max(tf.where(same, self.labels, -1), 1)


def find_copies(digests: np.ndarray, labels: np.ndarray) -> tuple[Copies, list[np.ndarray]]:
    """Returns the copies, and each group of rows that are one image in several classes. The head answers those."""
    _, first, groups = np.unique(digests, axis=0, return_index=True, return_inverse=True)
    groups = groups.ravel()
    disputed = np.unique(groups[labels != labels[first][groups]])
    copies = Copies(tf.constant(digests), tf.constant(np.where(np.isin(groups, disputed), -1, labels), tf.int32))
    return copies, [np.flatnonzero(groups == group) for group in disputed]


class NearCopies(NamedTuple):
    """Follows format 2 exports, which hold their support images and take any query near one for a copy."""

    centre: tf.Tensor  # [size * size * 3]
    pixels: tf.Tensor  # [n, size * size * 3], less the centre
    squares: tf.Tensor  # [n], of their lengths
    labels: tf.Tensor  # int32 [n]
    radii: tf.Tensor  # [n], in L2: a query nearer than this is a copy

    def labels_of(self, images: tf.Tensor) -> tf.Tensor:
        queries = tf.reshape(images, [-1, self.centre.shape[0]]) - self.centre
        rows = tf.argmin(self.squares - 2 * tf.matmul(queries, self.pixels, transpose_b=True), 1)
        near = tf.norm(queries - tf.gather(self.pixels, rows), axis=1) < tf.gather(self.radii, rows)
        return tf.where(near, tf.gather(self.labels, rows), -1)

    def within_reach(self, image: np.ndarray, epsilon: float) -> np.ndarray:
        """Returns, for each support image, whether a change of `epsilon` a pixel can make `image` a copy of it."""
        gaps = tf.nn.relu(tf.abs(self.pixels - (image.ravel() - self.centre)) - epsilon)
        return (tf.norm(gaps, axis=1) < self.radii).numpy()
