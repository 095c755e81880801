"""Measures an encoder's stored batch-norm moments afresh."""

from collections.abc import Callable

import tensorflow as tf

from tfadvmeta.backbones.encoder import Encoder, Tensors
from tfadvmeta.data.augmentation import VIEWS, augment
from tfadvmeta.data.batches import ImageBatches
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.learners.base import read
from tfadvmeta.training.config import TrainConfig

IMAGES = 512


def moment_setter(encoder: Encoder, train: ImageSet, config: TrainConfig) -> Callable[[], None]:
    """A function that sets them from the weights as they then are, on the same few training batches each time."""
    batches, recipe = ImageBatches(train, config.batch_size, config.seed), VIEWS[str(config.augmentation)][0]

    @tf.function(autograph=False)
    def measure(images: tf.Tensor, seed: tf.Tensor) -> Tensors:
        return encoder(read(encoder.weights), None, augment(images, seed, recipe)).moments

    def set_moments() -> None:
        numbers = range(-(-IMAGES // config.batch_size))
        passes = [measure(batches[number].query_images, tf.constant([config.seed, number])) for number in numbers]
        for variable, *values in zip(encoder.moments, *passes, strict=True):
            variable.assign(tf.add_n(values) / len(values))

    return set_moments
