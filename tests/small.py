"""Small models and data for quick tests."""

import contextlib

import keras
import numpy as np
from PIL import Image

from tfadvmeta.data.episodes import Episode
from tfadvmeta.learners.build import build_learner
from tfadvmeta.objectives.config import ObjectiveConfig

SIZE = 16
SMALL = {"image_size": SIZE, "width": 4, "ways": 3, "shots": 2, "queries": 2}


def small_learner(network=None, **settings):
    config = ObjectiveConfig(**SMALL | settings)
    return build_learner(config, network), config


def random_episode(seed=0, ways=3, shots=2, queries=2, size=SIZE, dtype=np.float32):
    random, labels = np.random.default_rng(seed), np.arange(ways, dtype=np.int32)
    support, query = (random.random((ways * count, size, size, 3)).astype(dtype) for count in (shots, queries))
    return Episode(support, labels.repeat(shots), query, labels.repeat(queries), labels)


def scramble(learner, seed=0):
    """Moves batch norm off its starting values, negative gammas included."""
    random = np.random.default_rng(seed)
    for variable in learner.encoder.weights + learner.encoder.moments:
        if variable.shape.rank == 1:
            low, high = (0.05, 0.3) if "variance" in variable.name else (-0.5, 1.0)
            variable.assign(random.uniform(low, high, variable.shape).astype(variable.dtype.as_numpy_dtype))


@contextlib.contextmanager
def float64():
    keras.config.set_dtype_policy("float64")
    keras.config.set_floatx("float64")
    try:
        yield
    finally:
        keras.config.set_dtype_policy("float32")
        keras.config.set_floatx("float32")


def write_colour_classes(folder, splits=("train", "val", "test"), classes=5, images=6, size=SIZE):
    """Each class is a noisy colour, so that it can be learned in a few steps."""
    random = np.random.default_rng(0)
    for split in splits:
        for index in range(classes):
            colour, place = random.uniform(40, 215, 3), folder / split / f"{split} hue {index}"
            place.mkdir(parents=True)
            for number in range(images):
                pixels = np.clip(colour + random.normal(0, 20, (size, size, 3)), 0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(place / f"{number}.png")
    return folder


def dropout_network(size=SIZE):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((size, size, 3)),
            layers.Normalization(mean=0.5, variance=0.25**2, axis=None),
            layers.Conv2D(4, 3, strides=2),
            layers.BatchNormalization(),
            layers.ReLU(),
            layers.Dropout(0.3),
        ]
    )
