"""Stores attacked queries as PNG files that lie within the ball and get the answers that their captions state."""

import base64

import numpy as np
import tensorflow as tf
from numpy.typing import DTypeLike

from tfadvmeta.evaluation.result import GalleryItem
from tfadvmeta.evaluation.robustness.progress import AttackOutcome
from tfadvmeta.evaluation.robustness.target_model import AdaptedEpisode

GALLERY = 8
KEPT_LENGTH = 0.75  # of the perturbation, at least, so that a survivor's picture still shows the attack
CLEAR_MARGIN = 1e-5  # of the largest logit; a nearer call may go the other way in a batch of another size


def gallery(tasks: list[tuple[AdaptedEpisode, AttackOutcome]], epsilon: float, names: list[str]) -> list[GalleryItem]:
    """Returns right answers under attack: as many that were broken as that survived, if there are enough of both."""
    stored = [(*task, *each) for task in tasks for each in sorted(_storable(*task, epsilon).items())]
    broken, survivors = ([each for each in stored if each[1].survived[each[2]] == side] for side in (False, True))
    chosen = [*broken[: max(GALLERY // 2, GALLERY - len(survivors))], *survivors][:GALLERY]
    items: list[GalleryItem] = []
    for adapted, outcome, row, (pixels, change, answer) in chosen:
        items.append(
            {
                "class_name": names[adapted.labels[row]],
                "clean_prediction": names[adapted.clean_logits[row].argmax()],
                "attacked_prediction": names[answer],
                "survived": bool(outcome.survived[row]),
                "clean_png": as_png(255 * adapted.images[row]),
                "perturbation_png": as_png(127.5 + 127.5 * change / max(np.abs(change).max(), 1)),
                "attacked_png": as_png(pixels, pixels.dtype),
                "bits": 8 * pixels.itemsize,
            }
        )
    return items


def _storable(adapted: AdaptedEpisode, outcome: AttackOutcome, epsilon: float) -> dict[int, tuple]:
    """Rounds each right answer's attacked image in the first way that keeps it in the ball and keeps its outcome.

    It returns each such query's pixels, their change from the clean ones in levels, and the model's answer.
    Eight bits come first, since every program reads them. A query that no rounding suits is left out.
    """
    stored: dict[int, tuple] = {}
    exact, order = outcome.images - adapted.images.astype(float), np.inf if adapted.target_model.norm == "linf" else 2

    def length(changes: np.ndarray) -> np.ndarray:
        return np.linalg.norm(changes.reshape(len(changes), -1), order, axis=1)

    for kind in (np.uint8, np.uint16):
        top = np.iinfo(kind).max
        clean = np.round(255 * adapted.images) * (top // 255)
        for rounding in (np.round, np.trunc):
            changes = rounding(top * exact)
            pixels = (clean + changes).astype(kind)
            logits, correct, margin = adapted.judge(np.divide(pixels, top, dtype=np.float32), adapted.labels)
            lengths = length(changes) / top
            suits = adapted.correct & (lengths <= epsilon * (1 + 1e-9)) & (correct == outcome.survived)
            suits &= np.abs(margin) > CLEAR_MARGIN * np.abs(logits.max(1))
            suits &= lengths >= KEPT_LENGTH * length(exact)
            for row in np.flatnonzero(suits).tolist():
                stored.setdefault(row, (pixels[row], changes[row], int(logits[row].argmax())))
    return stored


def as_png(pixels: np.ndarray, dtype: DTypeLike = np.uint8) -> str:
    # Pillow cannot write 16 bits in colour.
    return base64.b64encode(tf.io.encode_png(np.round(pixels).astype(dtype)).numpy()).decode()
