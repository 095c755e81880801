"""Recognises a query that is one of the support images, whose class the user has already given.

No head promises that class: a mean, a ridge fit and one gradient step all misplace some of their own support images.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

# As a root mean square over pixels at the model's size. It covers re-encoding and rescaling, but no other photo.
TOLERANCE = 2 / 255
# Of the distance to another class's image. It narrows the tolerance where all images look alike, as scans may.
RIVAL_SHARE = 0.25
_BLOCK = 256


class Copies(NamedTuple):
    centre: tf.Tensor  # [size * size * 3]; without it, rounding would hide the differences between near-white images
    pixels: tf.Tensor  # [n, size * size * 3], less the centre
    squares: tf.Tensor  # [n], of their lengths
    labels: tf.Tensor  # int32 [n]
    radii: tf.Tensor  # [n], in L2: a query nearer than this is a copy

    def labels_of(self, images: tf.Tensor) -> tf.Tensor:
        """int32 [queries]: the class of the support image that each is a copy of, or -1."""
        nearest, distances = self.nearest(tf.reshape(images, [-1, self.centre.shape[0]]) - self.centre)
        return tf.where(distances < tf.gather(self.radii, nearest), tf.gather(self.labels, nearest), -1)

    def rival_within_reach(self, image: np.ndarray, label: int, epsilon: float) -> bool:
        """Whether a change of at most `epsilon` a pixel can make the image a copy of another class's."""
        gaps = tf.nn.relu(tf.abs(self.pixels - (image.ravel() - self.centre)) - epsilon)
        return bool(tf.reduce_any((tf.norm(gaps, axis=1) < self.radii) & (self.labels != label)))

    def nearest(self, queries: tf.Tensor, barred: np.ndarray | bool = False) -> tuple[tf.Tensor, tf.Tensor]:
        """Rows and distances. The product finds the row but rounds its distance badly, so that is measured again."""
        squares = self.squares - 2 * tf.matmul(queries, self.pixels, transpose_b=True)
        rows = tf.argmin(tf.where(barred, np.inf, squares), 1)
        return rows, tf.norm(queries - tf.gather(self.pixels, rows), axis=1)


def find_copies(images: np.ndarray, labels: np.ndarray) -> tuple[Copies, list[tuple[Any, ...]]]:
    """Also gives the pairs of rows that are one image under two labels. Those are left to the head."""
    centre = tf.constant(images.mean(0).ravel())
    pixels = images.reshape(len(images), -1) - centre
    copies = Copies(centre, pixels, tf.reduce_sum(tf.square(pixels), 1), tf.constant(labels), None)
    blocks = [slice(start, start + _BLOCK) for start in range(0, len(labels), _BLOCK)]
    found = [copies.nearest(pixels[block], barred=labels[block, None] == labels) for block in blocks]
    rivals, distances = map(np.concatenate, zip(*found, strict=True))
    radii = np.minimum(RIVAL_SHARE * distances, TOLERANCE * np.sqrt(images[0].size))
    twice = sorted({tuple(sorted((row, rivals[row]))) for row in np.flatnonzero(distances == 0)})
    return copies._replace(radii=tf.constant(radii, tf.float32)), twice
