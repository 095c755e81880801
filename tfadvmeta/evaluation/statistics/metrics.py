"""Computes the papers' interval, F-beta and CKA."""

from collections.abc import Sequence

import numpy as np


def ci95(values: Sequence[float] | np.ndarray) -> float | None:
    """Returns the papers' 1.96 standard errors. Results use `intervals` instead, which also suit few episodes."""
    return float(1.96 * np.std(values, ddof=1) / np.sqrt(len(values))) if len(values) > 1 else None


def f_beta(clean: float, robust: float, beta: float = 0.5) -> float:
    """Returns MDAT's single figure for both accuracies. A beta under 1 favours the clean one."""
    return (1 + beta**2) * clean * robust / (beta**2 * clean + robust) if robust > 0 else 0.0


def linear_cka(first: np.ndarray, second: np.ndarray) -> float | None:
    """Returns the similarity of two sets of features [n, any] of the same images, or None if either is constant."""
    centred = (features - features.mean(0, dtype=np.float64) for features in (first, second))
    # Through the [n, n] Gram matrices, since DN4 has far more features than there are images.
    first_gram, second_gram = (features @ features.T for features in centred)
    scale = np.linalg.norm(first_gram) * np.linalg.norm(second_gram)
    return float((first_gram * second_gram).sum() / scale) if scale > 0 else None
