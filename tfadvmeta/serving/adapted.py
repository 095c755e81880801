"""Adapts a model to a support set. `predict` asks the result, and `export --support` saves it."""

import copy
import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tfadvmeta.classifier import Classifier, ModelInfo
from tfadvmeta.data import fingerprints
from tfadvmeta.encoders.encoder import Features, Tensors
from tfadvmeta.errors import UserError
from tfadvmeta.learners.balance import balanced_rounds
from tfadvmeta.learners.base import Learner, MetricLearner, State
from tfadvmeta.learners.closed_form import Ridge, ScaledLearner
from tfadvmeta.learners.config import GRADIENT_LEARNERS, HEADS
from tfadvmeta.models.calibration import temperature_for
from tfadvmeta.models.calling import in_one_line, never_alone
from tfadvmeta.models.foreign import FunctionClassifier
from tfadvmeta.serving.copies import Copies, NearCopies, find_copies, support_digests
from tfadvmeta.serving.cross_validation import FEWEST_ANSWERS, FEWEST_SHOTS, HeadFitter, HeldOut
from tfadvmeta.serving.novelty import Novelty
from tfadvmeta.serving.support import Support, SupportSource, read_support

# These bound memory: a forward pass takes about 0.5 kB a pixel, and a gradient step several times that.
PIXELS_PER_PASS = 1_000_000
MOST_INNER_STEP_PIXELS = 2_000_000
MOST_ROUNDS = 10
_PASSES_THAT_REPAY_TRACING = 16
_RIDGE = "damped_ridge"


@dataclasses.dataclass(frozen=True)
class AdaptedModel:
    """A model whose classes are fixed."""

    model: Classifier
    state: Any
    info: ModelInfo  # with the class names, and a calibration that is one temperature or None
    support: Support | None = None
    copies: Copies | NearCopies | None = None
    notes: tuple[str, ...] = ()
    novelty: Novelty | None = None
    held_out: HeldOut | None = None
    choice: str = ""  # a sentence on the head, where the support set was cross-validated

    @property
    def temperature(self) -> float:
        return self.info.calibration["temperature"] if self.info.calibration else 1.0

    @property
    def cross_validated(self) -> bool:
        """Whether support images measured the temperature, and the novelty's threshold, which is then 1."""
        return bool(self.info.calibration and self.info.calibration.get("on_support"))

    @property
    def calibrated(self) -> bool:
        """Whether the temperature was measured on images of these classes, as an ordinary classifier's is too."""
        record, few_shot = self.info.calibration, self.info.head in (*HEADS, *GRADIENT_LEARNERS)
        return bool(record and record.get("on_support", not few_shot))

    @property
    def why_not_measured(self) -> str:
        if isinstance(self.model, MetricLearner):
            return f"measuring it takes {FEWEST_ANSWERS} different photos, in classes that have {FEWEST_SHOTS} or more"
        advice = "; a run with --head=cosine measures it on the support set" * bool(self.support)
        return f"it was not measured on photos of these classes{advice}"

    @property
    def warnings(self) -> list[str]:
        return [*self.notes, *[f"confidence is uncalibrated: {self.why_not_measured}"] * (not self.calibrated)]

    def logits(self, images: tf.Tensor) -> tf.Tensor:
        return never_alone(lambda batch: self.model.logits(self.state, batch), images, model=self.model)

    def logits_and_novelty(self, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """A model that has no class means gives its largest logit, negated, as the novelty."""

        def both(batch: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            if self.novelty and isinstance(self.model, MetricLearner):
                outputs = self.model.predict(self.state, batch)
                return outputs.logits, self.novelty.of(self.model.vectors(outputs))
            if isinstance(self.model, FunctionClassifier) and self.model.logits_and_novelty:
                return self.model.logits_and_novelty(batch)
            logits = self.model.logits(self.state, batch)
            return logits, -tf.reduce_max(logits, 1)

        return never_alone(both, images, model=self.model)

    def answer(self, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns scores [n, classes] that sum to 1, labels, whether each image is a support image's copy, and novelty.

        A copy gets that image's class. The scores stay the head's, so no confidence is made up.
        """
        logits, novelty = self.logits_and_novelty(images)
        best = tf.argmax(logits, 1, tf.int32)
        known = self.copies.labels_of(images) if self.copies else tf.fill(tf.shape(best), -1)
        return tf.nn.softmax(logits / self.temperature), tf.where(known < 0, best, known), known >= 0, novelty


def at_size(info: ModelInfo, image_size: int | None) -> ModelInfo:
    """Returns `info` with the size at which the model works, which a flag gives only where the model does not."""
    if not (size := info.image_size or image_size):
        raise UserError(f"--image_size is required: {info.name} does not say what size its images have")
    if image_size not in (None, size):
        raise UserError(f"--image_size={image_size}: {info.name} works at {size}, to which images are resized")
    return dataclasses.replace(info, image_size=size)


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
    novelty, held_out, head = None, None, info.head
    with in_one_line(f"{info.name} failed on {len(support.class_names)} classes of {size} px images"):
        if isinstance(model, MetricLearner):
            features, moments = _encode(model, support.images)
            fitted = HeadFitter(model).fit(features, support.labels, fingerprints.originals(support.image_set()))
            head = head if fitted.model is model else _RIDGE
            model, novelty, held_out = fitted.model, fitted.novelty, fitted.held_out
            state = State(fitted.head, features, (), moments)
        else:
            state = model.adapt(tf.constant(support.images), tf.constant(support.labels), len(support.class_names))
    copies, disputed = find_copies(support_digests(support.images), support.labels)
    notes += [f"{' and '.join(np.take(support.image_names, rows))} are one image in two classes" for rows in disputed]
    calibration, choice = None, ""
    if held_out:
        calibration = {"temperature": held_out.temperature, "on_support": True}
        choice = _describe_choice(held_out, info.head or "given", head or "given")
    elif info.calibration:
        calibration = {"temperature": temperature_for(info.calibration, support.shots), "on_support": False}
    info = dataclasses.replace(
        info, head=head, class_names=support.class_names, calibration=calibration, pixel_depth=support.depth
    )
    return AdaptedModel(model, state, info, support, copies, (*support.notes, *notes), novelty, held_out, choice)


def _why_head_cannot_adapt(learner: Learner, support: Support) -> str | None:
    if learner.max_ways and len(support.class_names) > learner.max_ways:
        return f"this model's own head tells at most {learner.max_ways} classes apart"
    most = MOST_INNER_STEP_PIXELS // learner.encoder.image_size**2
    if learner.adapts_encoder and len(support.labels) > most:
        return f"this model's own head adapts to at most {most:,} images"
    return None


def _encode(model: MetricLearner, images: np.ndarray) -> tuple[Features, Tensors]:
    """Returns the images' features, and the moments that normalise them if the encoder stores none."""
    passes = -(-images[..., 0].size // PIXELS_PER_PASS)
    # A large support set is encoded in several passes, and takes its moments from an even sample.
    moments = () if model.encoder.stores_moments else model.encoder((), None, tf.constant(images[::passes])).moments

    def encode(part: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        descriptors, embedding, _ = model.encoder((), moments, part)
        # A head on the embedding needs no descriptors, which are many times as large.
        return tf.zeros_like(embedding)[:, None][:, :0] if isinstance(model, ScaledLearner) else descriptors, embedding

    if passes >= _PASSES_THAT_REPAY_TRACING:
        encode = tf.function(encode, [tf.TensorSpec([None, *images.shape[1:]])], autograph=False)
    parts = [encode(tf.constant(part)) for part in np.array_split(images, passes)]
    descriptors, embedding = (tf.concat(each, 0) for each in zip(*parts, strict=True))
    return Features(descriptors, embedding, ()), moments


def _describe_choice(held_out: HeldOut, own: str, chosen: str) -> str:
    figures = [f"{accuracy:.0%}" for accuracy in held_out.accuracies]
    if len(figures) == 1:
        return f"The {own} head got {figures[0]} of {len(held_out.rows):,} held-out support photos right."
    return (
        f"Chose the {chosen} head: of {len(held_out.rows):,} held-out support photos, "
        f"{own} got {figures[0]} right and {_RIDGE} {figures[1]}."
    )


def _on_equal_classes(model: Classifier) -> Classifier:
    """Averages the logits on support sets of equal classes, for a model that may favour large classes or fail."""

    def adapt_in_rounds(images: tf.Tensor, labels: tf.Tensor, ways: int) -> list[Any]:
        rounds = [tf.reshape(rows, [-1]) for rows in balanced_rounds(tf.one_hot(labels, ways))[:MOST_ROUNDS]]
        return [model.adapt(tf.gather(images, rows), tf.gather(labels, rows), ways) for rows in rounds]

    return FunctionClassifier(
        lambda states, images: tf.add_n([model.logits(each, images) for each in states]) / len(states), adapt_in_rounds
    )
