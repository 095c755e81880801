"""A classifier compiled for one shape of episode: each pass and each search is traced once, for any batch size."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfadvmeta.attacks import scores
from tfadvmeta.attacks.balls import BALLS, Ball, contains
from tfadvmeta.attacks.pgd import Start, own_graph
from tfadvmeta.attacks.search import Budget, Probe, Reading, Search, SearchResult
from tfadvmeta.classifier import Classifier
from tfadvmeta.data.episodes import Episode

Goal = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]  # (logits, labels, rivals) -> [n]

# Bounds the memory of a backward pass, and the time for which an interrupt has to wait.
PIXELS_PER_BATCH = 110_000
NEVER = 2**30
_INTEGERS = tf.TensorSpec([None], tf.int32)
_COUNT, _SIZE = tf.TensorSpec([], tf.int32), tf.TensorSpec([], tf.float32)
_BUDGET = Budget(steps=_COUNT, step_size=_SIZE, seed=tf.TensorSpec([2], tf.int32), patience=_COUNT, elapsed=_COUNT)


def read_logits(logits: tf.Tensor, labels: tf.Tensor, may_finish: bool) -> Reading:
    margin = tf.where(tf.reduce_any(tf.math.is_nan(logits), -1), float("inf"), scores.margin(logits, labels))
    # Another batch size rounds differently, so an image has to cross the boundary by more than rounding.
    rounding = 1e-6 * tf.abs(tf.reduce_max(logits, -1))
    return Reading(margin, margin, ((margin > rounding) | (margin == float("inf"))) & may_finish)


class Judgement(NamedTuple):
    correct: np.ndarray
    margin: np.ndarray


@tf.function(input_signature=[tf.TensorSpec([None, None]), _INTEGERS], autograph=False)
def _verdict(logits: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return scores.is_correct(logits, labels), read_logits(logits, labels, may_finish=False).margin


def verdict(logits: np.ndarray, labels: np.ndarray) -> Judgement:
    return Judgement(*(part.numpy() for part in _verdict(logits, labels)))


def _never_alone(function: Callable[..., Any]) -> Callable[..., Any]:
    """Gives `function(state, *batches)` a lone row twice: oneDNN is many times slower on one image than on two."""

    def doubled(state: Any, *batches: tf.Tensor) -> Any:
        again = tf.cast(tf.shape(batches[0])[0] == 1, tf.int32)
        outputs = function(state, *(tf.concat([batch, batch[:again]], 0) for batch in batches))
        return tf.nest.map_structure(lambda part: part[: tf.shape(part)[0] - again], outputs)

    return doubled


class TargetModel:
    """`whole_batch` is for models whose answer varies by chance or with the other queries.

    Their searches keep every query in the batch to the end, and push each as far past the boundary as they can.
    """

    def __init__(
        self, classifier: Classifier, example: Episode, *, norm: str = "linf", whole_batch: bool = False
    ) -> None:
        self.classifier, self.norm, self.whole_batch = classifier, norm, whole_batch
        self.ways = len(example.classes)
        height, width, channels = example.query_images.shape[1:]
        self.batch_size = NEVER if whole_batch else max(1, PIXELS_PER_BATCH // (height * width))
        self._images = tf.TensorSpec([None, height, width, channels], tf.float32)
        self.adapt = own_graph(
            lambda images, labels: classifier.adapt(images, labels, self.ways)
        ).get_concrete_function(
            tf.TensorSpec(example.support_images.shape, tf.float32),
            tf.TensorSpec(example.support_labels.shape, tf.int32),
        )
        self._state = tf.nest.map_structure(
            lambda part: None if part is None else tf.TensorSpec(part.shape, part.dtype), self.adapt.structured_outputs
        )
        self.forward = own_graph(_never_alone(classifier.logits)).get_concrete_function(self._state, self._images)
        self._backward: dict[Goal, Any] = {}
        self._searches: dict[tuple[Search, Goal], Any] = {}

    def backward(self, goal: Goal) -> Any:
        """(state, images, labels, rivals) -> Reading. Raises LookupError where a gradient is missing."""

        def climb(state: Any, images: tf.Tensor, labels: tf.Tensor, rivals: tf.Tensor) -> Reading:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(images)
                logits = self.classifier.logits(state, images)
                score = goal(logits, labels, rivals)
            slope = tape.gradient(score, images)
            if slope is None:
                raise LookupError("the logits have no gradient in the query images")
            reading = read_logits(logits, labels, not self.whole_batch)
            return reading._replace(score=score, slope=tf.ensure_shape(slope, images.shape))

        if goal not in self._backward:
            specs = (self._state, self._images, _INTEGERS, _INTEGERS)
            self._backward[goal] = own_graph(_never_alone(climb)).get_concrete_function(*specs)
        return self._backward[goal]

    def compiled(self, search: Search, goal: Goal) -> Any:
        """(state, clean, start, labels, rivals, epsilon, budget) -> SearchResult"""

        def attack(
            state: Any, clean: Any, start: Any, labels: Any, rivals: Any, epsilon: Any, budget: Budget
        ) -> SearchResult:
            def climb(images: tf.Tensor, rows: tf.Tensor) -> Reading:
                return self.backward(goal)(state, images, tf.gather(labels, rows), tf.gather(rivals, rows))

            def look(images: tf.Tensor, rows: tf.Tensor) -> Reading:
                return read_logits(self.forward(state, images), tf.gather(labels, rows), not self.whole_batch)

            return search(Probe(climb, look), clean, start, BALLS[self.norm](epsilon), budget)

        if (search, goal) not in self._searches:
            specs = (self._state, self._images, self._images, _INTEGERS, _INTEGERS, _SIZE, _BUDGET)
            self._searches[search, goal] = tf.function(attack, autograph=False).get_concrete_function(*specs)
        return self._searches[search, goal]

    def batches(self, count: int) -> list[np.ndarray]:
        """Row numbers in batches of even size. No rows give no batch."""
        return np.array_split(np.arange(count), -(-count // self.batch_size)) if count else []

    def task(self, episode: Episode, seed: tuple[int, ...]) -> "AdaptedEpisode":
        state = self.adapt(tf.constant(episode.support_images), tf.constant(episode.support_labels))
        return AdaptedEpisode(self, episode, state, seed)


def make_budget(steps: int, step_size: float, seed: tf.Tensor, patience: int = NEVER, elapsed: int = 0) -> Budget:
    return Budget(
        tf.constant(steps), tf.constant(step_size, tf.float32), seed, tf.constant(patience), tf.constant(elapsed)
    )


@dataclasses.dataclass
class AdaptedEpisode:
    """One episode, adapted to. Attacks propose images for some `rows` of its queries, and `judge` rules on them."""

    target_model: TargetModel
    episode: Episode
    state: Any
    seed: tuple[int, ...]

    def __post_init__(self) -> None:
        self.images, self.labels = self.episode.query_images, self.episode.query_labels
        self.clean_logits = self.logits(self.images)
        self.correct, self.clean_margin = verdict(self.clean_logits, self.labels)

    def ball(self, epsilon: float) -> Ball:
        return BALLS[self.target_model.norm](epsilon)

    def draw_seed(self, *purpose: int) -> tf.Tensor:
        return tf.constant(np.random.SeedSequence([*self.seed, *purpose]).generate_state(2).view(np.int32))

    def logits(self, images: np.ndarray) -> np.ndarray:
        parts = [
            self.target_model.forward(self.state, tf.constant(images[rows]))
            for rows in self.target_model.batches(len(images))
        ]
        return np.concatenate(parts) if parts else np.zeros((0, self.target_model.ways), np.float32)

    def rows_to_attack(self, standing: np.ndarray) -> np.ndarray:
        return (
            np.arange(len(standing)) if self.target_model.whole_batch and standing.any() else np.flatnonzero(standing)
        )

    def require_within(self, images: np.ndarray, clean: np.ndarray, epsilon: float) -> None:
        if not contains(self.ball(epsilon), images, clean).numpy().all():
            raise RuntimeError(f"an attack returned an image outside the ball of radius {epsilon:g}")

    def judge(self, rows: np.ndarray, images: np.ndarray, epsilon: float) -> Judgement:
        """From a forward pass of the evaluator's own, whatever the attack believes."""
        self.require_within(images, self.images[rows], epsilon)
        return verdict(self.logits(images), self.labels[rows])

    def search(
        self,
        search: Search,
        rows: np.ndarray,
        epsilon: float,
        *,
        steps: int,
        step_size: float = 0.0,
        start: Start | np.ndarray = "uniform",
        goal: Goal = scores.rival_log_odds,
        rivals: int | np.ndarray = scores.ALL_RIVALS,
        patience: int = NEVER,
        elapsed: int = 0,
        attempt: int = 0,
    ) -> SearchResult:
        """NumPy arrays for `rows`, of which there is at least one. Another `attempt` draws other random numbers."""
        if isinstance(start, str):
            # Drawn for every query, so that a query's start does not depend on which others still stand.
            start = np.asarray(self.ball(epsilon).start(tf.constant(self.images), self.draw_seed(attempt), start))[rows]
        if self.target_model.whole_batch:
            patience = NEVER
        budget = make_budget(steps, step_size, self.draw_seed(attempt, 1), patience, elapsed)
        columns = (self.images[rows], start, self.labels[rows], np.broadcast_to(rivals, len(rows)).astype(np.int32))
        attack, radius = self.target_model.compiled(search, goal), tf.constant(epsilon, tf.float32)
        parts = [
            attack(self.state, *(tf.constant(column[batch]) for column in columns), radius, budget)
            for batch in self.target_model.batches(len(rows))
        ]
        return SearchResult(*map(np.concatenate, zip(*parts, strict=True)))
