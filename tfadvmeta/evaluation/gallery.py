"""Attacked queries as PNG files that lie within the ball and get the answers that their captions state."""

import base64
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfadvmeta.evaluation.result import GalleryItem
from tfadvmeta.evaluation.robustness.progress import AttackOutcome
from tfadvmeta.evaluation.robustness.target_model import AdaptedEpisode, verdict

GALLERY = 8
KEPT_LENGTH = 0.75  # of the perturbation, at least, so that a survivor's picture still shows the attack
CLEAR_MARGIN = 1e-5  # of the largest logit; a nearer call may go the other way in a batch of another size


class _Stored(NamedTuple):
    pixels: np.ndarray  # uint8 or uint16
    change: np.ndarray  # from the clean image, in levels of that type
    answer: int


def gallery(task: AdaptedEpisode, outcome: AttackOutcome, epsilon: float, class_names: list[str]) -> list[GalleryItem]:
    """Right answers: as many that fell as that survived, where there are enough of both."""
    stored = _storable(task, outcome, epsilon)
    fallen, survivors = ([row for row in sorted(stored) if outcome.standing[row] == side] for side in (False, True))
    items: list[GalleryItem] = []
    for row in [*fallen[: max(GALLERY // 2, GALLERY - len(survivors))], *survivors][:GALLERY]:
        pixels, change, answer = stored[row]
        items.append(
            {
                "class_name": class_names[task.labels[row]],
                "clean_prediction": class_names[task.clean_logits[row].argmax()],
                "attacked_prediction": class_names[answer],
                "survived": bool(outcome.standing[row]),
                "clean_png": _png(np.round(255 * task.images[row]).astype(np.uint8)),
                "perturbation_png": _png(
                    np.round(127.5 + 127.5 * change / max(np.abs(change).max(), 1)).astype(np.uint8)
                ),
                "attacked_png": _png(pixels),
                "bits": 8 * pixels.itemsize,
            }
        )
    return items


def _storable(task: AdaptedEpisode, outcome: AttackOutcome, epsilon: float) -> dict[int, _Stored]:
    """Rounds each right answer's attacked image in the first way that keeps it in the ball and keeps its outcome.

    Eight bits come first, since every program reads them. A query that no rounding suits is left out.
    """
    stored: dict[int, _Stored] = {}
    exact, order = outcome.images - task.images.astype(float), np.inf if task.target_model.norm == "linf" else 2

    def length(changes: np.ndarray) -> np.ndarray:
        return np.linalg.norm(changes.reshape(len(changes), -1), order, axis=1)

    for kind in (np.uint8, np.uint16):
        top = np.iinfo(kind).max
        clean = np.round(255 * task.images) * (top // 255)
        for rounding in (np.round, np.trunc):
            changes = rounding(top * exact)
            pixels = (clean + changes).astype(kind)
            logits = task.logits(np.divide(pixels, top, dtype=np.float32))
            correct, margin = verdict(logits, task.labels)
            lengths = length(changes) / top
            suits = task.correct & (lengths <= epsilon * (1 + 1e-9)) & (correct == outcome.standing)
            suits &= np.abs(margin) > CLEAR_MARGIN * np.abs(logits.max(1))
            suits &= lengths >= KEPT_LENGTH * length(exact)
            for row in np.flatnonzero(suits).tolist():
                stored.setdefault(row, _Stored(pixels[row], changes[row], int(logits[row].argmax())))
    return stored


def _png(pixels: np.ndarray) -> str:
    # Pillow cannot write 16 bits in colour.
    return base64.b64encode(tf.io.encode_png(pixels).numpy()).decode()
