"""Recognises images by their pixels: those that a model was trained on, and copies within a test set."""

import base64
import hashlib

import numpy as np

from tfadvmeta.data.holdout import first_copies
from tfadvmeta.data.image_set import ImageSet

_BYTES = 6  # a chance match between 10,000 and 50,000 images has odds of 2 in a million
_CHARACTERS = _BYTES * 4 // 3
_BLOCK = 256


def image_digests(image_set: ImageSet) -> str:
    """Eight characters for each image, in order. Two sets' digests may be joined with `+`."""
    count = len(image_set.labels)
    blocks = (image_set.rows(range(start, min(start + _BLOCK, count))) for start in range(0, count, _BLOCK))
    digests = b"".join(hashlib.sha256(image.tobytes()).digest()[:_BYTES] for block in blocks for image in block)
    return base64.b64encode(digests).decode()


def _each(digests: str) -> list[str]:
    return [digests[start : start + _CHARACTERS] for start in range(0, len(digests), _CHARACTERS)]


def among(image_set: ImageSet, digests: str) -> np.ndarray:
    """[images]: whether each is one of those that `digests` stands for."""
    return np.isin(_each(image_digests(image_set)), _each(digests))


def copies(image_set: ImageSet) -> np.ndarray:
    """[images]: whether each repeats an earlier one."""
    rows = np.arange(len(image_set.labels))
    return first_copies(image_set, rows) != rows
