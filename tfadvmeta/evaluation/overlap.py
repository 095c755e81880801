"""Recognises images by their pixels: those that a model was trained on, and copies within a test set."""

import base64
import hashlib

import numpy as np

from tfadvmeta.data.image_set import ImageSet

_BYTES = 6  # a chance match between 10,000 and 50,000 images has odds of 2 in a million
_CHARACTERS = _BYTES * 4 // 3


def image_digests(image_set: ImageSet) -> str:
    """Eight characters for each image, in order. Two sets' digests may be joined with `+`."""
    digests = b"".join(hashlib.sha256(image.tobytes()).digest()[:_BYTES] for image in np.asarray(image_set.images))
    return base64.b64encode(digests).decode()


def _each(digests: str) -> list[str]:
    return [digests[start : start + _CHARACTERS] for start in range(0, len(digests), _CHARACTERS)]


def among(image_set: ImageSet, digests: str) -> np.ndarray:
    """[images]: whether each is one of those that `digests` stands for."""
    return np.isin(_each(image_digests(image_set)), _each(digests))


def copies(image_set: ImageSet) -> np.ndarray:
    """[images]: whether each repeats an earlier image of its class."""
    keys = np.rec.fromarrays([_each(image_digests(image_set)), image_set.labels])
    return ~np.isin(np.arange(len(keys)), np.unique(keys, return_index=True)[1])
