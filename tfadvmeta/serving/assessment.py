"""Prepares `evaluate --support`: the classifier that `predict` builds, and the photos on which it is tested."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfadvmeta.classifier import Classifier, ModelInfo
from tfadvmeta.common.files import public_name
from tfadvmeta.common.text import printable
from tfadvmeta.data import fingerprints
from tfadvmeta.data.sources import absolute_dataset, is_named
from tfadvmeta.encoders.encoder import Features
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.config import EvaluateConfig
from tfadvmeta.evaluation.job import Prepared
from tfadvmeta.evaluation.robustness.inspection import Check
from tfadvmeta.evaluation.running import say
from tfadvmeta.evaluation.support_result import Mistake, SupportSet
from tfadvmeta.evaluation.test_sets.kinds import TestSet
from tfadvmeta.evaluation.test_sets.overlap import select_photos
from tfadvmeta.evaluation.test_sets.photos import LeftOutTestSet, PhotoTestSet
from tfadvmeta.learners.base import MetricLearner
from tfadvmeta.learners.closed_form import ScaledLearner
from tfadvmeta.serving.adapted import AdaptedModel, adapt, at_size
from tfadvmeta.serving.answerer import Answerer, Logits
from tfadvmeta.serving.cross_validation import FittedHead, HeadFitter, assign_folds, take
from tfadvmeta.serving.support import Support, read_test_photos

MOST_FOLDS = 20  # A larger class leaves several photos out at a time, which changes it by 5% at most.
SUSPECT_ODDS = 20  # A photo looks mislabelled if another class is so many times as likely as its own.


def prepare(model: Classifier, info: ModelInfo, config: EvaluateConfig) -> Prepared:
    _refuse_other_kind_of_test(config)
    adapted = adapt(model, at_size(info, config.image_size), config.support)
    support, info = adapted.support, adapted.info
    assert support
    shown = support.image_set(public_name(str(config.support)))
    test_sets: list[tuple[TestSet, list[Check]]] = []
    record: SupportSet = {
        "name": shown.name,
        "fingerprint": shown.fingerprint,
        "shots": support.shots,
        "choice": adapted.choice,
        "suspects": _suspects(adapted, support),
    }
    for name in config.dataset_names():
        photos, files, notes = read_test_photos(
            name, absolute_dataset(name, config.data_dir), config.split, support, info
        )
        chosen = select_photos(photos, info, config.allow_overlap, shown)
        for note in notes:
            say(config, f"warning: {printable(note)}")
        test_sets.append((PhotoTestSet(chosen, files, record, info, config), chosen.checks))
    if test_sets:
        logits = lambda fold, images: adapted.model.logits(adapted.state, images) / adapted.temperature  # noqa: E731
        of_each = None
    else:
        groups = fingerprints.originals(shown)
        folds = assign_folds(support.labels, groups, MOST_FOLDS)
        if (folds < 0).all():
            raise UserError(
                f"--support={config.support}: no class has two different photos; add some, or give --dataset"
            )
        chosen = select_photos(shown, info, config.allow_overlap)
        chosen.leave_out(folds < 0, "photos that their class cannot spare, as it has no different one")
        test_sets.append((LeftOutTestSet(chosen, support.image_names, record, info, config, folds), chosen.checks))
        logits, of_each = _left_out_logits(model, adapted, support, groups, folds)
    for warning in adapted.warnings:  # They name paths, so they stay out of the result.
        say(config, f"warning: {printable(warning)}")
    return Prepared(Answerer(adapted, logits, of_each), info, test_sets)


def _refuse_other_kind_of_test(config: EvaluateConfig) -> None:
    unused = [name for name in ("episodes", "ways", "shots", "queries", "protocol") if getattr(config, name)]
    for name in unused + ["target"] * (config.target != "queries"):
        raise UserError(f"--{name} is for episodes, and --support tests one classifier on plain images; drop one")
    for name in filter(is_named, config.dataset_names()):
        raise UserError(f"--dataset={name} is a benchmark, and --support is tested on a folder or a CSV file")
    if config.split and not config.dataset:
        raise UserError(f"--split={config.split} chooses a part of --dataset; give that too")


def fit_without(
    fitter: HeadFitter, features: Features, labels: np.ndarray, groups: np.ndarray, folds: np.ndarray
) -> list[FittedHead]:
    """Returns a head for each fold. Each is chosen and calibrated anew, so the fold's photos have no say in it."""
    kept = [np.flatnonzero(folds != fold) for fold in range(folds.max() + 1)]
    return [fitter.fit(take(features, rows), labels[rows], fingerprints.first_rows(groups[rows])) for rows in kept]


def _left_out_logits(
    given: Classifier, adapted: AdaptedModel, support: Support, groups: np.ndarray, folds: np.ndarray
) -> tuple[Logits, Logits | None]:
    """Returns a function that answers with the classifier that lacks a fold, and for cheap heads one of many folds."""
    model, state = adapted.model, adapted.state
    if not isinstance(model, MetricLearner):
        kept, ways = [folds != fold for fold in range(folds.max() + 1)], len(support.class_names)
        states = [
            model.adapt(tf.constant(support.images[rows]), tf.constant(support.labels[rows]), ways) for rows in kept
        ]
        branches = [functools.partial(model.logits, each) for each in states]
        return lambda fold, images: _branch(fold, branches, images) / adapted.temperature, None

    def head_logits(fitted: FittedHead, features: Features) -> tf.Tensor:
        temperature = fitted.held_out.temperature if fitted.held_out else adapted.temperature
        return fitted.model.head_logits(fitted.head, features) / temperature

    fitter = HeadFitter(given if isinstance(given, MetricLearner) else model)
    fits = fit_without(fitter, state.support, support.labels, groups, folds)
    branches = [functools.partial(head_logits, fitted) for fitted in fits]
    encode = functools.partial(model.encoder, (), state.moments)
    if not isinstance(model, ScaledLearner):
        return lambda fold, images: _branch(fold, branches, encode(images)), None

    def of_each(numbers: Sequence[tf.Tensor], images: tf.Tensor) -> tf.Tensor:
        features = encode(images)
        return tf.gather(tf.stack([branch(features) for branch in branches]), numbers)

    return lambda fold, images: of_each([fold], images)[0], of_each


def _branch(number: tf.Tensor, functions: Sequence[Callable[[Any], tf.Tensor]], argument: Any) -> tf.Tensor:
    return tf.switch_case(number, [functools.partial(function, argument) for function in functions])


def _suspects(adapted: AdaptedModel, support: Support) -> list[Mistake]:
    """Returns the support photos that look mislabelled, the plainest first."""
    if not adapted.held_out:
        return []
    rows, probabilities = adapted.held_out[:2]
    own, names = probabilities[np.arange(len(rows)), support.labels[rows]], support.class_names
    return [
        {
            "file": Path(support.image_names[rows[index]]).name,
            "class_name": names[support.labels[rows[index]]],
            "taken_for": names[probabilities[index].argmax()],
            "confidence": float(probabilities[index].max()),
        }
        for index in np.argsort(own)
        if probabilities[index].max() > SUSPECT_ODDS * own[index]
    ]
