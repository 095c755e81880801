"""Gradients that are averages over many points, for models whose own are random, shattered or missing."""

from collections.abc import Callable

import numpy as np

from tfadvmeta.attacks.annealing import normalised
from tfadvmeta.attacks.balls import Ball

GRIDS = (8, 16, 16, 32)  # cells a side; a network's gradient has much of its length at these scales

OfImages = Callable[[np.ndarray], np.ndarray]


def random_signs(shape: tuple[int, ...], random: np.random.Generator, cells: int | None = None) -> np.ndarray:
    """Returns images of 1 and -1. With `cells`, they are constant on each cell of a grid with so many a side."""
    count, height, width, channels = shape
    rows, columns = min(cells or height, height), min(cells or width, width)
    signs = 2 * random.integers(0, 2, (count, rows, columns, channels), np.int8).astype(np.float32) - 1
    return signs.take(np.arange(height) * rows // height, 1).take(np.arange(width) * columns // width, 2)


def pixel_radius(ball: Ball, images: np.ndarray) -> float:
    """Returns the change to every pixel at once that reaches the ball's surface."""
    return float(ball.epsilon / (1 if ball.norm == "linf" else np.sqrt(images[0].size)))


def smoothed_gradient(
    gradient: OfImages, images: np.ndarray, spread: float, samples: int, random: np.random.Generator
) -> np.ndarray:
    """Sums the gradient over noisy copies. Each is a call of its own, and so a new draw of a random model."""
    noises = (spread * (2 * random.random(images.shape, np.float32) - 1) for _ in range(samples))
    return sum((normalised(gradient(np.clip(images + noise, 0, 1))).numpy() for noise in noises), np.zeros_like(images))


def estimated_gradient(
    score: OfImages, images: np.ndarray, spread: float, samples: int, random: np.random.Generator
) -> np.ndarray:
    """Estimates the gradient, up to its length, from scores alone: SPSA (Uesato et al., 2018) on coarse grids.

    A wide `spread` steps over the flat parts of a rounded input, and rises above a random model's noise.
    """
    total = np.zeros_like(images)
    for _ in range(samples):
        change = spread * random_signs(images.shape, random, random.choice(GRIDS))
        ahead, behind = (np.nan_to_num(score(np.clip(images + side, 0, 1)), posinf=0) for side in (change, -change))
        total += (ahead - behind)[:, None, None, None] * change
    return total
