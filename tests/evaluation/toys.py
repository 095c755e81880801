"""Tiny models whose robustness is known, and images for them."""

import numpy as np
import tensorflow as tf
from PIL import Image

from tfadvmeta.cluster.workers import Cluster
from tfadvmeta.data.episodes import EpisodeSampler, EpisodeShape
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.evaluation.robustness.target_model import AdaptedEpisode, TargetModel
from tfadvmeta.training.validation import validate_together

SIZE = 8
EPSILON = 0.02  # leaves about half of the right answers of `Linear` unbroken


def toy_images(classes=6, per_class=20, seed=0):
    """uint8 [classes, per_class, SIZE, SIZE, 3]: a pattern for each class under noise, with some pixels at 0 and 1."""
    rng = np.random.default_rng(seed)
    background = rng.uniform(0, 1, (SIZE, SIZE, 3))
    patterns = background + rng.normal(0, 0.05, (classes, 1, SIZE, SIZE, 3))
    noisy = patterns + rng.normal(0, 0.12, (classes, per_class, SIZE, SIZE, 3))
    return np.round(255 * noisy.clip(0, 1)).astype(np.uint8)


def toy_sampler(ways=5, shots=5, queries=6):
    images = toy_images()
    image_set = ImageSet(
        name="toy",
        split="test",
        images=images.reshape(-1, SIZE, SIZE, 3),
        labels=np.arange(len(images), dtype=np.int32).repeat(images.shape[1]),
        class_names=tuple(f"class{index}" for index in range(len(images))),
        fingerprint="toy",
        note="",
    )
    return EpisodeSampler(image_set, EpisodeShape(ways, shots, queries), 0)


def write_images(folder, images_by_class):
    for name, images in images_by_class.items():
        (folder / name).mkdir(parents=True)
        for index, image in enumerate(images):
            Image.fromarray(image).save(folder / name / f"{index:02}.png")
    return folder


def write_toy_dataset(folder, names="abcdef", seed=0):
    return write_images(folder / "test", dict(zip(names, toy_images(len(names), seed=seed), strict=True))).parent


def toy_task(classifier, ways=5, queries=6, **options):
    episode = toy_sampler(ways, queries=queries)[0]
    return AdaptedEpisode(TargetModel(classifier, episode, **options), episode, (0,))


def validate(validator, episodes, attacked_episodes):
    return validate_together(Cluster(), [validator], episodes, attacked_episodes)


class Linear:
    """The nearest class mean in pixel space, which is linear in the query."""

    def __init__(self, scale=20.0):
        self.scale = scale

    def adapt(self, support_images, support_labels, ways):
        return tf.math.unsorted_segment_mean(self.embed(None, support_images), support_labels, ways)

    def logits(self, state, images):
        products = tf.matmul(self.embed(state, images), state, transpose_b=True)
        return self.scale * (products - tf.reduce_sum(state**2, -1) / 2)

    def embed(self, state, images):
        return tf.reshape(images, [-1, SIZE * SIZE * 3]) - 0.5


class Jagged(Linear):
    """Fine ripples that barely move the logits but swamp their gradient."""

    def __init__(self, height=2e-4):
        super().__init__()
        self.height = height

    def logits(self, state, images):
        return super().logits(state, images + self.height * tf.sin(1e5 * images))


def exactly_robust(episode, epsilon, norm="linf"):
    """[queries]: whether `Linear` is right on the whole ball, within [0, 1]."""
    support = episode.support_images.reshape(len(episode.support_images), -1).astype(float) - 0.5
    means = np.stack([support[episode.support_labels == label].mean(0) for label in range(len(episode.classes))])
    robust = []
    for image, label in zip(episode.query_images, episode.query_labels, strict=True):
        pixels, rivals = image.ravel().astype(float), np.delete(means, label, 0)
        slopes = rivals - means[label]
        if norm == "linf":
            worst = np.clip(pixels + epsilon * np.sign(slopes), 0, 1)
        else:  # the best point is the clipped ray along the slope, at the length that uses the whole radius
            low, high = np.zeros((len(slopes), 1)), np.full((len(slopes), 1), 1e3)
            for _ in range(50):
                worst = np.clip(pixels + (low + high) / 2 * slopes, 0, 1)
                inside = np.linalg.norm(worst - pixels, axis=1, keepdims=True) <= epsilon
                low, high = np.where(inside, (low + high) / 2, low), np.where(inside, high, (low + high) / 2)
        leads = ((worst - 0.5) * slopes).sum(1) - ((rivals**2).sum(1) - (means[label] ** 2).sum()) / 2
        robust.append(leads.max() < 0)
    return np.array(robust)


class Changed(Linear):
    """`Linear` with a function applied to its queries, to its logits, or to both."""

    def __init__(self, before=tf.identity, after=tf.identity):
        super().__init__()
        self.before, self.after = before, after

    def logits(self, state, images):
        return self.after(super().logits(state, self.before(images)))
