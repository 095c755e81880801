"""What an evaluation saves where the encoder is the same in every episode."""

from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import numpy as np
import tensorflow as tf

from tfadvmeta.attacks.pgd import own_graph
from tfadvmeta.data.episodes import Episode, EpisodeSampler
from tfadvmeta.encoders.encoder import Features
from tfadvmeta.learners.base import MetricLearner, State
from tfadvmeta.learners.closed_form import ScaledLearner
from tfadvmeta.models.calling import batch_size, never_alone

MOST_KEPT_BYTES = 2**29  # of features; the images that come after those are embedded each time


def has_fixed_encoder(model: object) -> TypeGuard[MetricLearner]:
    """Tells whether an image's features depend on that image alone. A subclass may have its own ways to answer."""
    usual = all(getattr(type(model), n, None) is getattr(MetricLearner, n) for n in ("adapt", "predict", "logits"))
    return usual and isinstance(model, MetricLearner) and model.encoder.stores_moments and not model.transductive


def logits_of_each(model: object) -> Callable[[Sequence[Any], tf.Tensor], tf.Tensor] | None:
    """Returns a function from states and images to logits [states, n, ways], if that costs little more than one state.

    It does for a head on the embedding. DN4's head is most of its cost.
    """
    if not (isinstance(model, ScaledLearner) and has_fixed_encoder(model)):
        return getattr(model, "logits_of_each", None)

    def of_each(states: Sequence[State], images: tf.Tensor) -> tf.Tensor:
        features = model.encoder((), (), images)
        return tf.stack([model.head_logits(state.head, features) for state in states])

    return of_each


class FeatureCache:
    """Answers a sampler's clean episodes, and embeds an image only the first time that it comes up."""

    def __init__(self, model: MetricLearner, sampler: EpisodeSampler) -> None:
        self._model, self._sampler, self._room = model, sampler, MOST_KEPT_BYTES
        self._kept: dict[int, list[np.ndarray]] = {}
        size = sampler.image_set.images.shape[1]
        self._batch_size = batch_size(model, size)
        encode = own_graph(lambda images: never_alone(lambda batch: model.encoder((), (), batch)[:2], images))
        self._encode = encode.get_concrete_function(tf.TensorSpec([None, size, size, 3]))
        self._fit, self._answer = own_graph(self._fit_state), own_graph(model.head_logits)

    def state_and_logits(self, number: int, episode: Episode) -> tuple[State, np.ndarray]:
        """`episode` is the sampler's episode of that number, and may lack its last queries."""
        support_rows, query_rows = self._sampler.rows(number)
        state = self._fit(self._features(support_rows, episode.support_images), tf.constant(episode.support_labels))
        queries = self._features(query_rows[: len(episode.query_labels)], episode.query_images)
        return state, self._answer(state.head, queries).numpy()

    def _fit_state(self, support: Features, labels: tf.Tensor) -> State:
        members = tf.one_hot(labels, self._sampler.shape.ways, dtype=support.embedding.dtype)
        return State(self._model.fit_head(support, members), support)

    def _features(self, rows: np.ndarray, images: np.ndarray) -> Features:
        found = [self._kept.get(row, []) for row in rows]
        new = np.flatnonzero([not parts for parts in found])
        for batch in np.array_split(new, -(-new.size // self._batch_size)) if new.size else ():
            for place, *parts in zip(batch, *map(np.array, self._encode(tf.constant(images[batch]))), strict=True):
                found[place] = parts
                if self._room > 0:
                    self._kept[rows[place]] = parts
                    self._room -= sum(part.nbytes for part in parts)
        descriptors, embedding = (tf.constant(np.stack(part)) for part in zip(*found, strict=True))
        return Features(descriptors, embedding, ())
