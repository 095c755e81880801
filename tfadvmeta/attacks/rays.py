"""A search in L-infinity that needs only the model's decisions, after RayS (Chen and Gu, 2020)."""

from collections.abc import Callable

import numpy as np

LEAST_SHRINK, MOST_SHRINK = 0.001, 0.25  # of the radius, in one step


def rays(
    is_wrong: Callable[[np.ndarray, np.ndarray], np.ndarray],
    clean: np.ndarray,
    hint: np.ndarray,
    epsilon: float,
    queries: int,
) -> np.ndarray:
    """Returns an image within `epsilon` of each clean one. `is_wrong` takes images and their rows in `clean`.

    It keeps a pattern of signs, at first that of `hint`, and a radius at which the pattern is misclassified. It flips
    ever smaller blocks of the pattern, keeps a flip if the answer stays wrong, and then shrinks the radius.
    """
    count, height, width, channels = clean.shape
    size = height * width * channels
    # Blocks are runs of pixels in one channel.
    place = np.arange(size, dtype=np.int32).reshape(channels, height, width).transpose(1, 2, 0).copy()
    signs, radius = np.where(hint < 0, -1, 1).astype(np.float32), np.ones(count, np.float32)
    shrink, flips = np.full(count, MOST_SHRINK, np.float32), np.zeros(count, int)
    for _ in range(queries):
        rows = np.flatnonzero(radius > np.float32(epsilon))
        if not rows.size:
            break
        flipping = shrink[rows] < LEAST_SHRINK
        # Block 1 is the whole image, and the halves of block n are blocks 2n and 2n + 1.
        block = flips[rows] % (2 * size - 1) + 1
        blocks = 2 ** np.log2(block).astype(int)
        first, end = ((flipping * (block - blocks + edge) * size // blocks).astype(np.int32) for edge in (0, 1))
        tried = signs[rows]
        tried[(place >= first[:, None, None, None]) & (place < end[:, None, None, None])] *= -1
        nearer = np.maximum(radius[rows] * np.where(flipping, 1, 1 - shrink[rows]), np.float32(epsilon))
        wrong = is_wrong(np.clip(clean[rows] + nearer[:, None, None, None] * tried, 0, 1), rows)
        signs[rows[wrong]], radius[rows[wrong]] = tried[wrong], nearer[wrong]
        shrink[rows] = np.where(wrong, np.clip(2 * shrink[rows], 2 * LEAST_SHRINK, MOST_SHRINK), shrink[rows] / 4)
        flips[rows] += flipping
    return np.clip(clean + np.float32(epsilon) * signs, 0, 1)
