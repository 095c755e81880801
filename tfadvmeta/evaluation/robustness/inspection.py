"""Checks on the model itself. They run before any attack, since they decide how it has to be attacked."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfadvmeta.attacks import scores
from tfadvmeta.attacks.outputs import are_probabilities, as_logits, by_class
from tfadvmeta.classifier import Classifier, ModelInfo
from tfadvmeta.data.episodes import Episode
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.robustness.target_model import AdaptedEpisode, TargetModel
from tfadvmeta.runtime import deterministic_if_possible

INSPECTED_QUERIES = 12


class Check(NamedTuple):
    code: str
    passed: bool
    measured: str  # a phrase
    meaning: str  # of a failure, in sentences

    def message(self) -> str:
        return f"{self.measured[0].upper()}{self.measured[1:]}. {self.meaning}"


@dataclasses.dataclass(frozen=True)
class _AsLogits:
    """Gives a model that returns probabilities, or one output for two classes, a logit for each class."""

    inner: Classifier
    probabilities: bool

    def adapt(self, support_images: tf.Tensor, support_labels: tf.Tensor, ways: int) -> Any:
        return self.inner.adapt(support_images, support_labels, ways)

    def logits(self, state: Any, images: tf.Tensor) -> tf.Tensor:
        return as_logits(self.inner.logits(state, images), tf.shape(images)[0], self.probabilities)

    def embed(self, state: Any, images: tf.Tensor) -> tf.Tensor | None:
        return self.inner.embed(state, images)


@contextlib.contextmanager
def in_one_line(failure: str) -> Iterator[None]:
    """TensorFlow buries the cause of a foreign model's error at the end of pages of text."""
    try:
        yield
    except UserError:
        raise
    except (tf.errors.OpError, ValueError, TypeError) as error:
        lines = [line.strip() for line in str(getattr(error, "message", error)).splitlines()]
        cause = next((line for line in reversed(lines) if line and not line.startswith("[[")), type(error).__name__)
        raise UserError(f"{failure}: {cause[:400]}") from error


def first_queries(episode: Episode, count: int) -> Episode:
    return episode._replace(query_images=episode.query_images[:count], query_labels=episode.query_labels[:count])


@deterministic_if_possible
def inspect(classifier: Classifier, info: ModelInfo, episode: Episode, norm: str) -> tuple[TargetModel, list[Check]]:
    """The model, ready to be attacked in the way that its faults require."""
    sample = first_queries(episode, INSPECTED_QUERIES)
    target_model, answers = _first_answers(classifier, info, sample, norm)
    probabilities = bool(are_probabilities(tf.constant(answers[0]), len(answers[0])))
    logits, *again, alone = (by_class(tf.constant(answer), probabilities).numpy() for answer in answers)
    converted = probabilities or logits.shape != answers[0].shape
    checks = [_probabilities(probabilities), _repeatable(logits, np.stack(again))]
    if checks[1].passed:
        checks.append(_independent(logits, alone, info))
    whole_batch = not all(check.passed for check in checks[1:])
    if whole_batch or converted:
        attacked = _AsLogits(classifier, probabilities) if converted else classifier
        target_model = TargetModel(attacked, episode, norm=norm, whole_batch=whole_batch)
    return target_model, checks


def _first_answers(
    classifier: Classifier, info: ModelInfo, sample: Episode, norm: str
) -> tuple[TargetModel, list[np.ndarray]]:
    """The outputs of a batch, of the same batch four more times, and of its first two queries one by one."""
    count, height, width, _ = sample.query_images.shape
    expected = (count, len(sample.classes))

    def answer(images: np.ndarray) -> np.ndarray:
        state = target_model.adapt(tf.constant(sample.support_images), tf.constant(sample.support_labels))
        outputs = target_model.forward(state, tf.constant(images)).numpy()
        return outputs[:, None] if outputs.ndim == 1 else outputs

    episode = f"a {expected[1]}-way episode of {height}x{width} images (see --ways, --shots and --image_size)"
    if info.class_names:
        episode = f"{height}x{width} images (see --image_size)"
    with in_one_line(f"{info.name} failed on {episode}"):
        target_model = TargetModel(classifier, sample, norm=norm)
        logits, *again = (answer(sample.query_images) for _ in range(5))
        alone = np.concatenate([answer(image[None]) for image in sample.query_images[:2]])
    if logits.shape != expected and (logits.shape, expected[1]) != ((count, 1), 2):
        raise UserError(f"{info.name} returned shape {logits.shape} where [queries, ways] is {expected}")
    return target_model, [logits, *again, alone]


def _differ(logits: np.ndarray, others: np.ndarray, *, beyond: float) -> tuple[bool, float]:
    """Whether by more than rounding and the share `beyond` of the gaps between classes; and by how much."""
    finite = np.nan_to_num(logits, posinf=0, neginf=0)
    change = float(np.abs(finite - np.nan_to_num(others, posinf=0, neginf=0)).max())
    return change > beyond * np.ptp(finite, axis=1).mean() + 1e-5 * np.abs(finite).max(), change


def _probabilities(found: bool) -> Check:
    measured = "the outputs are probabilities, not logits" if found else "the outputs are not probabilities"
    meaning = "The attacks use their logarithm, but a softmax can round the gradient away: return logits if you can."
    return Check("probabilities", not found, measured, meaning)


def _repeatable(logits: np.ndarray, again: np.ndarray) -> Check:
    differs, change = _differ(logits, again, beyond=1e-3)
    meaning = (
        "These attacks do not average over a model's randomness, so the robust accuracy may be far too high. "
        "Turn off dropout and noise, or fix their seed."
    )
    return Check("random_outputs", not differs, f"five passes over the same images differ by {change:.3g}", meaning)


def _independent(logits: np.ndarray, alone: np.ndarray, info: ModelInfo) -> Check:
    differs, change = _differ(logits[:2], alone, beyond=1e-2)
    meaning = (
        "The model is transductive, as with batch norm on the query batch. An episode's queries are attacked "
        "together, and the figures do not compare with those of models that see one query at a time."
    )
    measured = f"a query's logits alone and among others differ by {change:.3g}"
    return Check("queries_interact", not (differs or info.transductive), measured, meaning)


@deterministic_if_possible
def gradient_checks(task: AdaptedEpisode) -> list[Check]:
    count = len(task.labels)
    try:
        climb = task.target_model.backward(scores.rival_log_odds)
    except LookupError:
        meaning = (
            "Only black-box attacks can run, and they are weaker, so the robust accuracy is an upper bound. "
            "Supply a gradient callable, or a tf.function, to get the white-box attacks."
        )
        return [Check("no_gradients", False, "the model gives no gradients", meaning)]
    rivals = tf.fill([count], scores.ALL_RIVALS)
    with in_one_line("the model's gradient failed"):
        slopes = climb(task.state, tf.constant(task.images), tf.constant(task.labels), rivals).slope.numpy()
    slopes = slopes.reshape(count, -1)
    zero, broken = (slopes == 0).all(1).sum(), (~np.isfinite(slopes)).any(1).sum()
    meaning = "Gradient attacks cannot move such a query, so their figures are too high; only a black-box one counts."
    return [
        Check("zero_gradients", not zero, f"the gradient is zero for {zero} of {count} queries", meaning),
        Check("nan_gradients", not broken, f"the gradient is not finite for {broken} of {count} queries", meaning),
    ]
