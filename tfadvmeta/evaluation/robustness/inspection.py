"""Checks on the model itself. They run before any attack, since they decide how it has to be attacked."""

import functools
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfadvmeta.attacks import scores
from tfadvmeta.attacks.outputs import are_probabilities, as_logits, by_class
from tfadvmeta.classifier import Classifier, ModelInfo
from tfadvmeta.data.episodes import Episode
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.robustness.target_model import AdaptedEpisode, TargetModel
from tfadvmeta.models.calling import in_one_line
from tfadvmeta.runtime import deterministic_if_possible

INSPECTED_QUERIES = 12
DRAWS = 21  # of a random model, for one verdict


class Check(NamedTuple):
    code: str
    passed: bool
    measured: str  # a phrase
    meaning: str  # of a failure, in sentences

    def message(self) -> str:
        return f"{self.measured[0].upper()}{self.measured[1:]}. {self.meaning}"


def first_queries(episode: Episode, count: int | None) -> Episode:
    return episode._replace(query_images=episode.query_images[:count], query_labels=episode.query_labels[:count])


@deterministic_if_possible
def inspect(classifier: Classifier, info: ModelInfo, episode: Episode, norm: str) -> tuple[TargetModel, list[Check]]:
    """Returns the model, ready to be attacked in the way that its faults require, and the checks that found them."""
    images, ways = episode.query_images[:INSPECTED_QUERIES], len(episode.classes)
    count, height, width, _ = images.shape

    def answer(images: np.ndarray) -> np.ndarray:
        state = target_model.adapt(tf.constant(episode.support_images), tf.constant(episode.support_labels))
        outputs = target_model.forward(state, tf.constant(images)).numpy()
        return outputs[:, None] if outputs.ndim == 1 else outputs

    kind, flags = ("", "") if info.class_names else (f"a {ways}-way episode of ", "--ways, --shots and ")
    with in_one_line(f"{info.name} failed on {kind}{height}x{width} images (see {flags}--image_size)"):
        target_model = TargetModel(classifier, episode, norm, pooled=True)
        first, *repeats = (answer(images) for _ in range(5))
        singly = np.concatenate([answer(image[None]) for image in images[:2]])
    one_output = (first.shape, ways) == ((count, 1), 2)
    if first.shape != (count, ways) and not one_output:
        raise UserError(f"{info.name} returned shape {first.shape} where [queries, ways] is {(count, ways)}")

    probabilities = bool(are_probabilities(tf.constant(first), count))
    measured = "the outputs are probabilities, not logits" if probabilities else "the outputs are not probabilities"
    meaning = "The attacks use their logarithm, but a softmax can round the gradient away: return logits if you can."
    checks = [Check("probabilities", not probabilities, measured, meaning)]

    logits, alone, *again = (by_class(tf.constant(rows), probabilities).numpy() for rows in (first, singly, *repeats))
    varies, change = _differ(logits, np.stack(again), beyond=1e-3)
    meaning = (
        f"An answer counts as right if it is right in most of {DRAWS} passes, and only --attack=worst on the queries "
        "averages its gradients over passes. If the model is not meant to be random, turn off its dropout."
    )
    draws = DRAWS if varies else 1
    measured = f"five passes over the same images differ by {change:.3g}"
    checks.append(Check("random_outputs", not varies, measured, meaning))
    if not varies:
        varies, change = _differ(logits[:2], alone, beyond=1e-2)
        meaning = (
            "The model is transductive, as with batch norm on the query batch. An episode's queries are attacked "
            "together, and the figures do not compare with those of models that see one query at a time."
        )
        measured = f"a query's logits alone and among others differ by {change:.3g}"
        checks.append(Check("queries_interact", not (varies or info.transductive), measured, meaning))

    whole_batch = not checks[-1].passed
    to_logits = functools.partial(as_logits, probabilities=probabilities) if probabilities or one_output else None
    if whole_batch or to_logits:
        target_model = TargetModel(classifier, episode, norm, whole_batch, to_logits, draws)
    return target_model, checks


def _differ(logits: np.ndarray, others: np.ndarray, *, beyond: float) -> tuple[bool, float]:
    """Returns whether they differ by over `beyond` times the gaps between classes plus rounding, and by how much."""
    finite = np.nan_to_num(logits, posinf=0, neginf=0)
    change = float(np.abs(finite - np.nan_to_num(others, posinf=0, neginf=0)).max())
    return change > beyond * np.ptp(finite, axis=1).mean() + 1e-5 * np.abs(finite).max(), change


@deterministic_if_possible
def gradient_checks(adapted: AdaptedEpisode) -> list[Check]:
    count = len(adapted.labels)
    try:
        adapted.target_model.backward(scores.rival_log_odds)
    except LookupError:
        meaning = (
            "Only black-box attacks can run, and they are weaker, so the robust accuracy is an upper bound. "
            "Supply a gradient callable, or a tf.function, to get the white-box attacks."
        )
        return [Check("no_gradients", False, "the model gives no gradients", meaning), *_decisions_only(adapted)]
    with in_one_line("the model's gradient failed"):
        rivals = np.full_like(adapted.labels, scores.ALL_RIVALS)
        gradients = adapted.gradient(adapted.images, adapted.labels, rivals).reshape(count, -1)
    zero, broken = (gradients == 0).all(1).sum(), (~np.isfinite(gradients)).any(1).sum()
    meaning = "Gradient attacks cannot move such a query, so their figures are too high; only a black-box one counts."
    return [
        Check("zero_gradients", not zero, f"the gradient is zero for {zero} of {count} queries", meaning),
        Check("nan_gradients", not broken, f"the gradient is not finite for {broken} of {count} queries", meaning),
        *(_decisions_only(adapted) if zero else ()),
    ]


def _decisions_only(adapted: AdaptedEpisode) -> list[Check]:
    """Finds one-hot outputs, and probabilities so rounded that they say little more. Only a failure is recorded."""
    count, alike = len(adapted.labels), np.unique(np.abs(adapted.clean_margin), return_counts=True)[1].max()
    measured = f"{alike} of {count} queries have the very same margin, so the outputs show only the decision"
    meaning = "Attacks that see no scores are the weakest of all: return logits if you can."
    return [Check("decisions_only", False, measured, meaning)] if alike > max(count / 2, 1) else []
