"""Gives class names and confidences to any number of images, a batch at a time."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfadvmeta.errors import UserError
from tfadvmeta.learners.base import Learner
from tfadvmeta.models.calling import batch_size, in_one_line
from tfadvmeta.serving.adapted import AdaptedModel
from tfadvmeta.serving.reading import Images, LoadedImage, read_batches

_SUPPORT_PER_BATCH = 100  # DN4's memory grows with queries times support images, so beyond this batches shrink


@dataclasses.dataclass(frozen=True, kw_only=True)
class Prediction:
    path: str | None  # None for an array or bytes
    label: str | None = None  # None for "none of these", and with an error
    best_guess: str | None = None  # the label, were no answer withheld
    confidence: float = float("nan")  # the score of the best guess
    novelty: float = float("nan")  # higher the less the image looks like any class
    scores: dict[str, float] = dataclasses.field(default_factory=dict)  # of every class
    in_support: bool = False  # it is a copy of a support image, and has that image's class
    survives: bool | None = None  # the attack; None where none was asked for
    error: str | None = None  # why there is no answer


class Predictor:
    """Holds an adapted model, whose `predict` may be called any number of times. Make one with `api.predictor`.

    One that is `used_once` does not trace the model for less than a batch, since tracing takes longer than answering.
    """

    def __init__(
        self,
        adapted: AdaptedModel,
        min_confidence: float = 0.0,
        epsilon: float | None = None,
        reject_unknown: bool = False,
        used_once: bool = False,
    ) -> None:
        if reject_unknown and not adapted.cross_validated:
            raise UserError(f"--reject_unknown needs a threshold of novelty, but {adapted.why_not_measured}")
        self.reject_unknown, self.withholds = reject_unknown, bool(reject_unknown or min_confidence)
        self.choice, self.novelty_threshold = adapted.choice, 1.0 if adapted.cross_validated else None
        self.info, self.min_confidence, self.epsilon = adapted.info, min_confidence, epsilon
        self.class_names, self.calibrated = self.info.class_names, adapted.calibrated
        self._warnings, self._size = adapted.warnings, self.info.image_size or 0
        crowding = max(1, len(adapted.copies.labels) // _SUPPORT_PER_BATCH) if adapted.copies else 1
        self._batch_size = max(2, batch_size(adapted.model, self._size) // crowding)
        self._answer = tf.function(adapted.answer, [tf.TensorSpec([None, self._size, self._size, 3])], autograph=False)
        own_layers = isinstance(adapted.model, Learner) and adapted.model.encoder.network.built_here
        self._answer_few = adapted.answer if used_once and own_layers else self._answer
        self._survival = None
        if epsilon is not None:
            from tfadvmeta.serving.survival import SurvivalCheck  # late, since its imports slow every start

            self._survival = SurvivalCheck(adapted, epsilon, min_confidence, reject_unknown)

    @property
    def warnings(self) -> list[str]:
        """Warnings about the attack are added as images are checked."""
        return [*self._warnings, *(self._survival.warnings if self._survival else ())]

    def predict(self, images: Images) -> list[Prediction]:
        """Returns a prediction for each image, in order. A file that cannot be read gets one with an `error`."""
        return list(self.stream(images))

    def stream(self, images: Images) -> Iterator[Prediction]:
        """Yields what `predict` returns, in memory that does not grow with the number of images."""
        batches = read_batches(images, self._size, self._batch_size, self.info.pixel_depth, self.info.crop)
        for number, batch in enumerate(batches):
            answer = self._answer if number or len(batch) == self._batch_size else self._answer_few
            answers = self._answer_all(answer, [each for each in batch if not each.error])
            for each in batch:
                yield Prediction(path=each.path, error=each.error) if each.error else next(answers)

    def _answer_all(self, answer: Callable[[tf.Tensor], Any], batch: list[LoadedImage]) -> Iterator[Prediction]:
        images, names = np.array([each.pixels for each in batch]), self.class_names
        with in_one_line(f"{self.info.name} failed on {len(names)} classes of {self._size} px images"):
            scores, labels, in_support, novelty = (part.numpy() for part in answer(tf.constant(images)))
        if scores.shape != (len(batch), len(names)):
            raise UserError(f"{self.info.name} gives {scores.shape[1]} scores an image, for {len(names)} classes")
        confidences = scores[np.arange(len(batch)), labels]
        accepted = in_support | ((confidences >= self.min_confidence) & ((novelty <= 1) | (not self.reject_unknown)))
        survives = self._survival(images, np.where(accepted, labels, len(names))) if self._survival else None
        for row, (path, *_) in enumerate(batch):
            if not np.isfinite([*scores[row], novelty[row]]).all():
                yield Prediction(path=path, error=f"{path or 'an image'}: the model's scores are not finite")
                continue
            yield Prediction(
                path=path,
                label=names[labels[row]] if accepted[row] else None,
                best_guess=names[labels[row]],
                confidence=float(confidences[row]),
                novelty=float(novelty[row]),
                scores=dict(zip(names, scores[row].tolist(), strict=True)),
                in_support=bool(in_support[row]),
                survives=None if survives is None else bool(survives[row]),
            )
