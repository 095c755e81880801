"""A classifier compiled for one shape of episode: each pass and each search is traced once, for any batch size."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfadvmeta.attacks import scores
from tfadvmeta.attacks.balls import Ball
from tfadvmeta.attacks.pgd import own_graph
from tfadvmeta.attacks.search import NEVER, Budget, Scored, Scorer, Search, with_gradient
from tfadvmeta.classifier import Classifier
from tfadvmeta.data.episodes import Episode
from tfadvmeta.models.calling import batch_size, never_alone

Loss = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]  # (logits, labels, rivals) -> [n]

_INTEGERS = tf.TensorSpec([None], tf.int32)
_COUNT, _SIZE = tf.TensorSpec([], tf.int32), tf.TensorSpec([], tf.float32)
_BUDGET = Budget(steps=_COUNT, step_size=_SIZE, seed=tf.TensorSpec([2], tf.int32), patience=_COUNT, elapsed=_COUNT)


def score_margin(logits: tf.Tensor, labels: tf.Tensor, may_finish: bool) -> Scored:
    margin = tf.where(tf.reduce_any(tf.math.is_nan(logits), -1), float("inf"), scores.margin(logits, labels))
    # Another batch size rounds differently, so an image has to cross the boundary by more than rounding.
    rounding = 1e-6 * tf.abs(tf.reduce_max(logits, -1))
    return Scored(margin, margin, ((margin > rounding) | (margin == float("inf"))) & may_finish)


@tf.function(input_signature=[tf.TensorSpec([None, None]), _INTEGERS], autograph=False)
def _correct_and_margin(logits: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return scores.is_correct(logits, labels), score_margin(logits, labels, may_finish=False).margin


class TargetModel:
    """A classifier under attack. `to_logits(outputs, count)` converts its outputs, where they are no logits.

    `whole_batch` is for models whose answer varies by chance or with the other queries. Their searches keep every
    query in the batch to the end, and push each as far past the boundary as they can. An answer is judged by the
    majority of `draws` passes, which is an odd number.
    """

    def __init__(
        self,
        classifier: Classifier,
        example: Episode,
        norm: str = "linf",
        whole_batch: bool = False,
        to_logits: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] | None = None,
        draws: int = 1,
    ) -> None:
        self.classifier, self.norm, self.whole_batch, self._to_logits = classifier, norm, whole_batch, to_logits
        self.ways, self.draws = len(example.classes), draws
        height, width, channels = example.query_images.shape[1:]
        self.batch_size = NEVER if whole_batch else batch_size(classifier, height)
        support = tf.TensorSpec(example.support_images.shape), tf.TensorSpec(example.support_labels.shape, tf.int32)
        adapt = own_graph(lambda images, labels: classifier.adapt(images, labels, self.ways))
        self.adapt = adapt.get_concrete_function(*support)
        self._state = tf.nest.map_structure(
            lambda part: None if part is None else tf.TensorSpec(part.shape, part.dtype), self.adapt.structured_outputs
        )
        self._images = tf.TensorSpec([None, height, width, channels])
        self.forward = self._trace(self.logits)
        self.backward, self.search = functools.cache(self._trace_backward), functools.cache(self._trace_search)

    def logits(self, state: Any, images: tf.Tensor) -> tf.Tensor:
        outputs = self.classifier.logits(state, images)
        return self._to_logits(outputs, tf.shape(images)[0]) if self._to_logits else outputs

    def batches(self, count: int) -> list[np.ndarray]:
        """Returns row numbers in batches of even size. No rows give no batch."""
        return np.array_split(np.arange(count), -(-count // self.batch_size)) if count else []

    def _trace(self, function: Callable[..., Any], *specs: tf.TensorSpec) -> Any:
        padded = own_graph(lambda state, *batches: never_alone(functools.partial(function, state), *batches))
        return padded.get_concrete_function(self._state, self._images, *specs)

    def _trace_backward(self, loss: Loss) -> Any:
        """Returns a function (state, images, labels, rivals) -> Scored. Raises `LookupError` if it has no gradient."""

        def backward(state: Any, images: tf.Tensor, labels: tf.Tensor, rivals: tf.Tensor) -> Scored:
            def score(images: tf.Tensor) -> Scored:
                logits = self.logits(state, images)
                return score_margin(logits, labels, not self.whole_batch)._replace(score=loss(logits, labels, rivals))

            return with_gradient(score, images)

        return self._trace(backward, _INTEGERS, _INTEGERS)

    def _trace_search(self, search: Search, loss: Loss) -> Any:
        """Returns a function (state, clean, start, labels, rivals, epsilon, budget) -> SearchResult."""

        def attack(state: Any, clean: Any, start: Any, labels: Any, rivals: Any, epsilon: Any, budget: Budget) -> Any:
            def backward(images: tf.Tensor, rows: tf.Tensor) -> Scored:
                return self.backward(loss)(state, images, tf.gather(labels, rows), tf.gather(rivals, rows))

            def forward(images: tf.Tensor, rows: tf.Tensor) -> Scored:
                return score_margin(self.forward(state, images), tf.gather(labels, rows), not self.whole_batch)

            return search(Scorer(backward, forward), clean, start, Ball(epsilon, self.norm), budget)

        specs = (self._state, self._images, self._images, _INTEGERS, _INTEGERS, _SIZE, _BUDGET)
        return tf.function(attack, autograph=False).get_concrete_function(*specs)


class AdaptedEpisode:
    """One episode, with the model adapted to its support set, and the answers to its clean queries."""

    def __init__(self, target_model: TargetModel, episode: Episode, seed: tuple[int, ...]) -> None:
        self.target_model, self.episode, self.seed = target_model, episode, seed
        self.images, self.labels = episode.query_images, episode.query_labels
        self.state = target_model.adapt(tf.constant(episode.support_images), tf.constant(episode.support_labels))
        self.clean_logits, self.correct, self.clean_margin = self.judge(self.images, self.labels)

    def draw_seed(self, *purpose: int) -> tf.Tensor:
        return tf.constant(np.random.SeedSequence([*self.seed, *purpose]).generate_state(2).view(np.int32))

    def generator(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([*self.seed, purpose])

    def gradient(self, images: np.ndarray, labels: np.ndarray, rivals: np.ndarray) -> np.ndarray:
        """Returns the gradient of `scores.rival_log_odds`. Raises `LookupError` if the model has none."""
        backward, batches = self.target_model.backward(scores.rival_log_odds), self.target_model.batches(len(images))
        columns = ((tf.constant(column[rows]) for column in (images, labels, rivals)) for rows in batches)
        return np.concatenate([backward(self.state, *batch).gradient for batch in columns])

    def logits(self, images: np.ndarray) -> np.ndarray:
        model = self.target_model
        parts = [model.forward(self.state, tf.constant(images[rows])) for rows in model.batches(len(images))]
        return np.concatenate(parts) if parts else np.zeros((0, model.ways), np.float32)

    def judge(self, images: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns each image's `answer` in the draw with the median margin, which is right if most draws are."""
        draws = [self.answer(images, labels) for _ in range(self.target_model.draws)]
        logits, correct, margin = map(np.stack, zip(*draws, strict=True))
        median = np.lexsort((margin, ~correct), axis=0)[len(draws) // 2], np.arange(len(images))
        return logits[median], correct[median], margin[median]

    def answer(self, images: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the logits of `images` in one pass, whether each answer is right, and its margin."""
        logits = self.logits(images)
        correct, margin = _correct_and_margin(logits, labels)
        return logits, correct.numpy(), margin.numpy()
