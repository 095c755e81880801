"""Recognises an image by its content: an exact copy by its digest, and a near copy by its coarse pattern.

The pattern is the 120 lowest frequencies of the image's brightness, which hardly change when the image is brightened,
re-encoded or rescaled. A fingerprint is their signs. A model records digests and fingerprints as text, and the texts
of two sets may be joined with `+`.
"""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator

import numpy as np
from PIL import Image
from scipy import fft
from scipy.cluster.hierarchy import DisjointSet

from tfadvmeta.common.text import first_few
from tfadvmeta.data.cache import computed_once
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.data.images.decoding import resized

_DIGEST_BYTES = 6  # a chance match between 10,000 and 50,000 images has odds of 2 in a million
THUMBNAIL_SIZE = 32  # the image size at which patterns and pixels are compared
_ROWS, _COLUMNS = (axis.ravel()[1:] for axis in np.indices((11, 11)))
# A photo's amplitudes fall with their frequency. Unweighted, a blob on a plain background would match any other.
_WEIGHTS = np.hypot(_ROWS, _COLUMNS).astype(np.float32)
_MIRROR = np.where(_COLUMNS % 2, -1, 1).astype(np.float32)  # what mirroring the image does to its pattern
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_FAINTEST = 100  # a shorter pattern is the rounding noise of a flat image

# Each is a distance: 1 less a correlation. The first two decide splits, which a run needs unchanged to resume.
_PATTERN_DISTANCE = 0.12
_PIXEL_DISTANCE = 0.10
_FINGERPRINT_DISTANCE = 0.12
# An image that is nearer than this to the others of its set, as scans of one form are, has no telling fingerprint.
_LOOK_ALIKE_DISTANCE = 0.35

_CANDIDATES = 8  # the nearest patterns, whose pixels are then compared
_BLOCK_VALUES = 2**22


def image_digests(image_set: ImageSet) -> str:
    """Returns eight characters for each image, which stand for its exact pixels at the set's image size."""
    return base64.b64encode(_digests(image_set).tobytes()).decode()


def image_fingerprints(image_set: ImageSet) -> str:
    """Returns twenty characters for each image, which are nearly the same at any image size."""
    return base64.b64encode(np.packbits(_patterns(image_set) > 0, axis=1).tobytes()).decode()


def among(image_set: ImageSet, digests: str, fingerprints: str = "") -> np.ndarray:
    """Returns whether each image is one of the recorded images, or a near copy of one."""
    if not digests:
        return np.zeros(len(image_set.labels), bool)
    found = np.isin(_digests(image_set), np.frombuffer(base64.b64decode(digests), f"S{_DIGEST_BYTES}"))
    if not fingerprints:
        return found
    bits = np.unpackbits(np.frombuffer(base64.b64decode(fingerprints), np.uint8)).reshape(-1, len(_WEIGHTS))
    patterns = _patterns(image_set)
    rows = np.flatnonzero(~found & patterns.any(1) & (_usual_distances(patterns) > _LOOK_ALIKE_DISTANCE))
    # A weak frequency changes sign easily, so it counts for less. The root keeps a few strong ones from deciding.
    weighted = np.sign(patterns[rows]) * np.sqrt(np.abs(patterns[rows]))
    weighted /= np.abs(weighted).sum(1, keepdims=True)
    for start, similarities in _similarities(weighted, 2 * bits.astype(np.float32) - 1):
        found[rows[start : start + len(similarities)]] = similarities.max(1) > 1 - _FINGERPRINT_DISTANCE
    return found


def exact_originals(image_set: ImageSet) -> np.ndarray:
    """Returns, for each image, the first row that has the same pixels."""
    return first_rows(_digests(image_set))


def originals(image_set: ImageSet) -> np.ndarray:
    """Returns, for each image, the first row of its group of exact and near copies. A copy of a copy counts."""

    def compute() -> np.ndarray:
        exact = exact_originals(image_set)
        groups = DisjointSet(range(len(exact)))
        for row, other in _near_pairs(image_set, np.unique(exact), image_set):
            groups.merge(row, other)
        return first_rows(np.array([groups[row] for row in exact.tolist()]))

    return computed_once(image_set, "originals", compute)


def originals_in(image_set: ImageSet, others: ImageSet) -> np.ndarray:
    """Returns, for each image, a row of `others` that it is an exact or near copy of, or -1. The sizes must agree."""
    row_of = {digest: row for row, digest in enumerate(_digests(others).tolist())}
    found = np.array([row_of.get(digest, -1) for digest in _digests(image_set).tolist()])
    for row, other in _near_pairs(image_set, np.flatnonzero(found < 0), others):
        found[row] = other
    return found


def label_conflicts(image_set: ImageSet, other_split: ImageSet | None = None) -> list[str]:
    """Returns a sentence that reports the images that have a copy in another class, or none."""
    compared = [(each, each, originals(each)) for each in (image_set, other_split) if each]
    if other_split:
        compared.append((other_split, image_set, originals_in(other_split, image_set)))
    pairs: Counter[tuple[str, ...]] = Counter()
    for own, others, rows in compared:
        labels = zip(own.labels[rows >= 0], others.labels[rows[rows >= 0]], strict=True)
        pairs.update(tuple(sorted({own.class_names[first], others.class_names[second]})) for first, second in labels)
    where = [f"{count} in both {' and '.join(names)}" for names, count in sorted(pairs.items()) if len(names) == 2]
    return [f"Some images are filed under two classes, as exact or near copies: {first_few(where)}."] if where else []


def first_rows(keys: np.ndarray) -> np.ndarray:
    """Returns, for each key, where it first occurs."""
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    return first[group]


def _near_pairs(image_set: ImageSet, rows: np.ndarray, others: ImageSet) -> Iterator[tuple[int, int]]:
    """Yields pairs of one of `rows` and a row of `others`. Within one set, it looks among the earlier of `rows`."""
    within = others is image_set
    other_rows = rows if within else np.unique(exact_originals(others))
    patterns = _patterns(image_set)
    # Where all the images look alike, a copy has to be that much nearer.
    scales = np.minimum(1, _usual_distances(patterns))
    for start, block in _similarities(patterns[rows], _patterns(others)[other_rows], earlier_only=within):
        least = 1 - _PATTERN_DISTANCE * scales[rows[start : start + len(block)]]
        for index in np.flatnonzero(block.max(1) > least):
            row, near = int(rows[start + index]), np.flatnonzero(block[index] > least[index])
            near = other_rows[near[np.argsort(-block[index, near], kind="stable")[:_CANDIDATES]]]
            distances = _pixel_distances(_thumbnails(image_set, np.array([row]))[0], _thumbnails(others, near))
            yield from ((row, int(other)) for other in near[distances < _PIXEL_DISTANCE])


def _similarities(
    patterns: np.ndarray, others: np.ndarray, earlier_only: bool = False
) -> Iterator[tuple[int, np.ndarray]]:
    """Yields a first row and a block of products [patterns, others], each of the pattern or of its mirror image."""
    (even, odd), (other_even, other_odd) = ((each[:, _MIRROR > 0], each[:, _MIRROR < 0]) for each in (patterns, others))
    step = max(1, _BLOCK_VALUES // max(1, len(others)))
    for start in range(0, len(patterns), step):
        stop = start + step
        width = stop if earlier_only else len(others)
        block = odd[start:stop] @ other_odd[:width].T
        np.abs(block, out=block)
        block += even[start:stop] @ other_even[:width].T
        if earlier_only:
            block[:, start:] = np.tril(block[:, start:], -1)
        yield start, block


def _usual_distances(patterns: np.ndarray) -> np.ndarray:
    """Returns the mean distance from each pattern to the others."""
    return 1 - (patterns @ patterns.sum(0) - np.square(patterns).sum(1)) / max(1, len(patterns) - 1)


def _pixel_distances(image: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Brightness, contrast and mirroring do not count, but colour does."""
    flat = np.concatenate([[image, image[:, ::-1]], others]).reshape(2 + len(others), -1)
    return 1 - np.corrcoef(flat)[:2, 2:].max(0)


def _digests(image_set: ImageSet) -> np.ndarray:
    def compute() -> np.ndarray:
        images = (image for rows in _blocks(image_set) for image in image_set.rows(rows))
        return np.fromiter((hashlib.sha256(image.tobytes()).digest() for image in images), f"S{_DIGEST_BYTES}")

    return computed_once(image_set, "digests", compute)


def _patterns(image_set: ImageSet) -> np.ndarray:
    """Returns float32 [images, 120], each row of length 1, or 0 for a flat image."""

    def of(rows: np.ndarray) -> np.ndarray:
        spectra = fft.dctn(_thumbnails(image_set, rows) @ _LUMA, axes=(1, 2), norm="ortho")
        patterns = spectra[:, _ROWS, _COLUMNS] * _WEIGHTS
        lengths = np.linalg.norm(patterns, axis=1, keepdims=True)
        return patterns / np.where(lengths < _FAINTEST, np.inf, lengths)

    return computed_once(image_set, "patterns", lambda: np.concatenate([of(rows) for rows in _blocks(image_set)]))


def _thumbnails(image_set: ImageSet, rows: np.ndarray) -> np.ndarray:
    images = image_set.rows(rows)
    if images.shape[1] != THUMBNAIL_SIZE:
        images = np.stack([resized(Image.fromarray(image), THUMBNAIL_SIZE) for image in images])
    return images.astype(np.float32)


def _blocks(image_set: ImageSet) -> Iterator[np.ndarray]:
    count, size = image_set.images.shape[:2]
    step = max(1, _BLOCK_VALUES // (3 * max(size, THUMBNAIL_SIZE) ** 2))
    return (np.arange(start, min(start + step, count)) for start in range(0, count, step))
