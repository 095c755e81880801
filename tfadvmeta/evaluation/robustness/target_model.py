"""A classifier compiled for one shape of episode: each pass and each search is traced once, for any batch size."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from tfadvmeta.attacks import scores
from tfadvmeta.attacks.balls import Ball
from tfadvmeta.attacks.pgd import own_graph
from tfadvmeta.attacks.search import NEVER, Budget, Scored, Scorer, Search, SearchResult, with_gradient
from tfadvmeta.classifier import Classifier
from tfadvmeta.data.episodes import Episode
from tfadvmeta.evaluation.robustness.fixed_encoders import logits_of_each
from tfadvmeta.models.bridge import in_queries_only
from tfadvmeta.models.calling import batch_size, in_batches, is_thread_safe, most_held, never_alone

Loss = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]  # (logits, labels, rivals) -> [n]

BATCHES_PER_SEARCH = 4  # Queries leave a search one by one, and those that remain then still fill a batch.
SHORT_SEARCH = 25  # steps
MOST_POOLED = 16  # episodes
# A search is one long chain of small operations, between which a CPU's cores wait. A second one fills those gaps.
SEARCHES_AT_ONCE = 2
FEWEST_SHARED = 8  # rows; fewer are not worth splitting between searches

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

    If `pooled`, and the classifier allows it, one batch holds queries of up to `pool_size` episodes.
    """

    def __init__(
        self,
        classifier: Classifier,
        example: Episode,
        norm: str = "linf",
        whole_batch: bool = False,
        to_logits: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] | None = None,
        draws: int = 1,
        pooled: bool = False,
    ) -> None:
        self.classifier, self.norm, self.whole_batch, self._to_logits = classifier, norm, whole_batch, to_logits
        self.ways, self.draws = len(example.classes), draws
        height, width, channels = example.query_images.shape[1:]
        self.batch_size = NEVER if whole_batch else batch_size(classifier, height)
        self._most_searched = max(self.batch_size, min(BATCHES_PER_SEARCH * self.batch_size, most_held(height)))
        self.is_plain = not (whole_batch or to_logits)
        on_one_cpu = len(tf.config.list_logical_devices()) == 1
        self._at_once = SEARCHES_AT_ONCE if on_one_cpu and is_thread_safe(classifier) and not whole_batch else 1
        self._logits_of_each = logits_of_each(classifier) if pooled and self.is_plain else None
        # About half of the queries are wrong, or are broken at once.
        filling = 2 * self._at_once * self._most_searched // len(example.query_labels)
        self.pool_size = min(max(filling, 1), MOST_POOLED) if self._logits_of_each else 1
        support = tf.TensorSpec(example.support_images.shape), tf.TensorSpec(example.support_labels.shape, tf.int32)
        adapt = own_graph(lambda images, labels: classifier.adapt(images, labels, self.ways))
        self.adapt = adapt.get_concrete_function(*support)
        state = tf.nest.map_structure(
            lambda part: None if part is None else tf.TensorSpec(part.shape, part.dtype), self.adapt.structured_outputs
        )
        self._states, self._images = [state] * self.pool_size, tf.TensorSpec([None, height, width, channels])
        self._forward = self._trace(self._pooled_logits)
        self._backward, self._search = functools.cache(self._trace_backward), functools.cache(self._trace_search)

    def logits(self, state: Any, images: tf.Tensor) -> tf.Tensor:
        outputs = self.classifier.logits(state, images)
        return self._to_logits(outputs, tf.shape(images)[0]) if self._to_logits else outputs

    def forward(self, state: Any, images: tf.Tensor) -> tf.Tensor:
        """Returns `logits`, from a function that is traced already."""
        return self._forward(*self._of_one(state, images))

    def backward(self, loss: Loss) -> Callable[..., Scored]:
        """Returns a function of (state, images, labels, rivals). Raises `LookupError` if the model has no gradient."""
        traced = self._backward(loss)
        return lambda state, images, *columns: traced(*self._of_one(state, images), *columns)

    def search(
        self,
        search: Search,
        loss: Loss,
        states: Sequence[Any],
        columns: Sequence[np.ndarray],
        epsilon: float,
        budget: Budget,
    ) -> SearchResult:
        """`columns` has each row's clean image, start, owner, label and rival. An owner is a place in `states`."""
        traced, count = self._search(search, loss), len(columns[0])
        filled = [*states, *[states[0]] * (self.pool_size - len(states))]

        def run(rows: np.ndarray) -> SearchResult:
            clean, start, *integers = (tf.constant(column[rows]) for column in columns)
            return traced(filled, clean, start, integers, epsilon, budget)

        at_once = self._at_once if count >= FEWEST_SHARED else 1
        rounds = -(-count // (at_once * self.search_size(budget.steps, budget.patience)))
        parts = np.array_split(np.arange(count), min(at_once * rounds, count))
        with ThreadPoolExecutor(at_once) as threads:
            results = list((threads.map if at_once > 1 else map)(run, parts))
        return SearchResult(*map(np.concatenate, zip(*results, strict=True)))

    def search_size(self, steps: int, patience: int) -> int:
        """Returns the number of rows for one search. An interrupt waits for it, so a long one gets a single batch."""
        return self._most_searched if steps <= SHORT_SEARCH or patience < NEVER else self.batch_size

    def batches(self, count: int, size: int | None = None) -> list[np.ndarray]:
        """Returns row numbers in batches of even size. No rows give no batch."""
        return np.array_split(np.arange(count), -(-count // (size or self.batch_size))) if count else []

    def _of_one(self, state: Any, images: tf.Tensor) -> tuple[list[Any], tf.Tensor, tf.Tensor]:
        return [state] * self.pool_size, images, tf.zeros(tf.shape(images)[:1], tf.int32)

    def _pooled_logits(self, states: Sequence[Any], images: tf.Tensor, owners: tf.Tensor) -> tf.Tensor:
        if self.pool_size == 1:
            return self.logits(states[0], images)
        assert self._logits_of_each
        owned = tf.one_hot(owners, self.pool_size, True, False, axis=0)[..., None]
        return tf.reduce_sum(tf.where(owned, self._logits_of_each(states, images), 0.0), 0)

    def _trace(self, function: Callable[..., Any], *specs: tf.TensorSpec) -> Any:
        def padded(states: Any, *batches: tf.Tensor) -> Any:
            return never_alone(functools.partial(function, states), *batches, model=self.classifier)

        return own_graph(padded).get_concrete_function(self._states, self._images, _INTEGERS, *specs)

    def _trace_backward(self, loss: Loss) -> Any:
        def backward(states: Any, images: tf.Tensor, owners: tf.Tensor, labels: tf.Tensor, rivals: tf.Tensor) -> Scored:
            def score(images: tf.Tensor) -> Scored:
                logits = self._pooled_logits(states, images, owners)
                return score_margin(logits, labels, not self.whole_batch)._replace(score=loss(logits, labels, rivals))

            with in_queries_only():
                return with_gradient(score, images)

        return self._trace(backward, _INTEGERS, _INTEGERS)

    def _trace_search(self, search: Search, loss: Loss) -> Any:
        def attack(states: Any, clean: Any, start: Any, columns: Any, epsilon: Any, budget: Budget) -> SearchResult:
            def backward(images: tf.Tensor, rows: tf.Tensor) -> Scored:
                empty = Scored(tf.zeros(0), tf.zeros(0), tf.zeros(0, tf.bool), images[:0])
                function, own = functools.partial(self._backward(loss), states), [tf.gather(c, rows) for c in columns]
                return in_batches(function, self.batch_size, empty, images, *own)

            def forward(images: tf.Tensor, rows: tf.Tensor) -> Scored:  # It needs little memory, so takes all rows.
                owners, labels, _ = (tf.gather(column, rows) for column in columns)
                return score_margin(self._forward(states, images, owners), labels, not self.whole_batch)

            return search(Scorer(backward, forward), clean, start, Ball(epsilon, self.norm), budget)

        specs = (self._states, self._images, self._images, [_INTEGERS] * 3, _SIZE, _BUDGET)
        return tf.function(attack, autograph=False).get_concrete_function(*specs)


class AdaptedEpisode:
    """One episode, with the model adapted to its support set, and the answers to its clean queries.

    A caller that has the state and the clean logits already gives them as `known`.
    """

    def __init__(
        self, target_model: TargetModel, episode: Episode, seed: tuple[int, ...], known: tuple | None = None
    ) -> None:
        self.target_model, self.episode, self.seed = target_model, episode, seed
        self.images, self.labels = episode.query_images, episode.query_labels
        if known:
            self.state, self.clean_logits = known
            self.correct, self.clean_margin = map(np.array, _correct_and_margin(self.clean_logits, self.labels))
        else:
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
