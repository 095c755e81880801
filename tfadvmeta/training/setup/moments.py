"""Measures an encoder's stored batch-norm moments afresh."""

from collections.abc import Callable

import tensorflow as tf

from tfadvmeta.data.augmentation import VIEWS, augment
from tfadvmeta.data.batches import ImageBatches
from tfadvmeta.encoders.encoder import Encoder, Tensors

IMAGES = 512


def moment_setter(encoder: Encoder, batches: ImageBatches, augmentation: str) -> Callable[[], None]:
    """Returns a function that sets the moments from the weights as they then are, on the same few batches each time."""

    @tf.function(autograph=False)
    def measure(images: tf.Tensor, seed: tf.Tensor) -> Tensors:
        return encoder((), None, augment(images, seed, VIEWS[augmentation][0])).moments

    def set_moments() -> None:
        numbers = range(-(-IMAGES // batches.size))
        passes = [measure(batches[number].query_images, tf.constant([batches.seed, number])) for number in numbers]
        for variable, *values in zip(encoder.moments, *passes, strict=True):
            variable.assign(tf.add_n(values) / len(values))

    return set_moments
