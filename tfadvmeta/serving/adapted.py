"""Adapts a model to a support set. `predict` asks the result, and `export --support` saves it."""

import copy
import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tfadvmeta.classifier import Classifier, ModelInfo
from tfadvmeta.encoders.encoder import Features
from tfadvmeta.errors import UserError
from tfadvmeta.learners.balance import balanced_rounds
from tfadvmeta.learners.base import Learner, MetricLearner
from tfadvmeta.learners.closed_form import Ridge
from tfadvmeta.models.calibration import temperature_for
from tfadvmeta.models.calling import in_one_line, never_alone
from tfadvmeta.models.foreign import FunctionClassifier
from tfadvmeta.serving.copies import Copies, NearCopies, digests_of, find_copies
from tfadvmeta.serving.support import Support, SupportSource, read_support

# These bound memory: a forward pass takes about 0.5 kB a pixel, and a gradient step several times that.
PIXELS_PER_PASS = 1_000_000
MOST_INNER_STEP_PIXELS = 2_000_000
MOST_ROUNDS = 10


@dataclasses.dataclass(frozen=True)
class AdaptedModel:
    """A model whose classes are fixed."""

    model: Classifier
    state: Any
    info: ModelInfo  # with the class names, and a calibration that is one temperature or None
    support: Support | None = None
    copies: Copies | NearCopies | None = None
    notes: tuple[str, ...] = ()

    @property
    def temperature(self) -> float:
        return self.info.calibration["temperature"] if self.info.calibration else 1.0

    @property
    def warnings(self) -> list[str]:
        uncalibrated = "confidence is uncalibrated: the model holds no calibration for this head"
        return [*self.notes, *[uncalibrated] * (not self.info.calibration)]

    def logits(self, images: tf.Tensor) -> tf.Tensor:
        return never_alone(lambda batch: self.model.logits(self.state, batch), images)

    def answer(self, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns scores [n, classes] that sum to 1, labels [n], and whether each image is a copy of a support image.

        A copy gets that image's class. The scores stay the head's, so no confidence is made up.
        """
        logits = self.logits(images)
        best = tf.argmax(logits, 1, tf.int32)
        known = self.copies.labels_of(images) if self.copies else tf.fill(tf.shape(best), -1)
        return tf.nn.softmax(logits / self.temperature), tf.where(known < 0, best, known), known >= 0


def adapt(model: Classifier, info: ModelInfo, source: SupportSource | None) -> AdaptedModel:
    """Adapts the model to the support set in `source`, which is None for a model that has classes of its own."""
    size, notes = info.image_size, []
    assert size
    if info.transductive:
        if not isinstance(model, Learner):
            raise UserError(f"{info.name} is transductive, so an answer would depend on the other images; give its run")
        model, info = copy.copy(model), dataclasses.replace(info, transductive=False, calibration=None)
        model.transductive = False
        notes.append(f"{info.name} was trained with --transductive, but each image is answered on its own")
    if info.class_names:
        if source is not None:
            other_head = ", or choose a few-shot --head for its encoder" * isinstance(model, Learner)
            raise UserError(f"--support: {info.name} has its own {len(info.class_names)} classes; drop it{other_head}")
        state = model.adapt(tf.zeros((0, size, size, 3)), tf.zeros(0, tf.int32), 0)
        stored = model.copies if isinstance(model, FunctionClassifier) else None
        copies = (NearCopies if "pixels" in stored else Copies)(**stored) if stored else None
        return AdaptedModel(model, state, info, copies=copies, notes=tuple(notes))
    if source is None:
        raise UserError(f"--support is required: {info.name} learns its classes from a few images of each")
    support = read_support(source, size, info.crop)
    if isinstance(model, Learner) and (reason := _why_head_cannot_adapt(model, support)):
        model, info = Ridge(model.encoder), dataclasses.replace(info, head="ridge", calibration=None)
        notes.append(f"{reason}, so a ridge head on its encoder answers instead")
    elif isinstance(model, FunctionClassifier) and not model.balances_classes and len(set(support.shots)) > 1:
        model = _on_equal_classes(model)
    with in_one_line(f"{info.name} failed on {len(support.class_names)} classes of {size} px images"):
        state = _adapt_to(model, support)
    copies, disputed = find_copies(digests_of(support.images).numpy(), support.labels)
    notes += [f"{' and '.join(np.take(support.image_names, rows))} are one image in two classes" for rows in disputed]
    calibration = info.calibration and {"temperature": temperature_for(info.calibration, support.shots)}
    info = dataclasses.replace(
        info, class_names=support.class_names, calibration=calibration, pixel_depth=support.depth
    )
    return AdaptedModel(model, state, info, support, copies, (*support.notes, *notes))


def _why_head_cannot_adapt(learner: Learner, support: Support) -> str | None:
    if learner.max_ways and len(support.class_names) > learner.max_ways:
        return f"this model's own head tells at most {learner.max_ways} classes apart"
    most = MOST_INNER_STEP_PIXELS // learner.encoder.image_size**2
    if learner.adapts_encoder and len(support.labels) > most:
        return f"this model's own head adapts to at most {most:,} images"
    return None


def _adapt_to(model: Classifier, support: Support) -> Any:
    """Returns the model's state. A large support set is encoded in several passes, where the head allows that."""
    images, labels, ways = support.images, tf.constant(support.labels), len(support.class_names)
    passes = -(-images[..., 0].size // PIXELS_PER_PASS)
    if passes == 1 or not isinstance(model, MetricLearner):
        return model.adapt(tf.constant(images), labels, ways)
    # An encoder that stores no moments takes them from an even sample of the support set.
    sample = images[::passes]
    state = model.adapt(tf.constant(sample), tf.zeros(len(sample), tf.int32), 1)
    parts = [model.encoder((), state.moments, part)[:2] for part in np.array_split(images, passes)]
    descriptors, embedding = (tf.concat(each, 0) for each in zip(*parts, strict=True))
    return state._replace(head=model.fit_head(Features(descriptors, embedding, ()), tf.one_hot(labels, ways)))


def _on_equal_classes(model: Classifier) -> Classifier:
    """Averages the logits on support sets of equal classes, for a model that may favour large classes or fail."""

    def adapt_in_rounds(images: tf.Tensor, labels: tf.Tensor, ways: int) -> list[Any]:
        rounds = [tf.reshape(rows, [-1]) for rows in balanced_rounds(tf.one_hot(labels, ways))[:MOST_ROUNDS]]
        return [model.adapt(tf.gather(images, rows), tf.gather(labels, rows), ways) for rows in rounds]

    return FunctionClassifier(
        lambda states, images: tf.add_n([model.logits(each, images) for each in states]) / len(states), adapt_in_rounds
    )
