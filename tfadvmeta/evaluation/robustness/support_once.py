"""Spares a foreign TensorFlow model from encoding its support set on each call, where that changes nothing."""

import numpy as np

from tfadvmeta.attacks import scores
from tfadvmeta.evaluation.robustness.target_model import AdaptedEpisode, TargetModel
from tfadvmeta.models.graph_split import split_at_support

FEWEST_SUPPORT_PIXELS = 10_000  # A smaller support set does not repay two seconds of tracing.
COMPARED_QUERIES = 4
# Rounding moves a logit by far less than the first share of the gaps between classes. It may tip a maximum the other
# way, and so move a gradient by somewhat more.
LOGIT_TOLERANCE, GRADIENT_TOLERANCE = 1e-3, 2e-2


def with_support_encoded_once(sample: AdaptedEpisode) -> TargetModel:
    """Returns the model cut in two, if it then gives the sample the same logits and gradients, and else as it was."""
    model, episode = sample.target_model, sample.episode
    costly = episode.support_images[..., 0].size >= FEWEST_SUPPORT_PIXELS
    if not (getattr(model.classifier, "encodes_support_each_call", False) and costly and model.is_plain):
        return model
    images, labels = sample.images[:COMPARED_QUERIES], sample.labels[:COMPARED_QUERIES]
    rivals = np.full_like(labels, scores.ALL_RIVALS)
    try:
        if not (halves := split_at_support(model.classifier, episode)):
            return model
        split = AdaptedEpisode(TargetModel(halves, episode, model.norm), episode, sample.seed)
        theirs, ours = (each.gradient(images, labels, rivals) for each in (sample, split))
    except Exception:  # A graph that cannot be frozen or cut raises many kinds, and is then called whole.
        return model
    logits = sample.clean_logits
    allowed = LOGIT_TOLERANCE * np.ptp(logits, axis=1).mean() + 1e-6 * np.abs(logits).max()
    same_gradients = np.linalg.norm(ours - theirs) <= GRADIENT_TOLERANCE * np.linalg.norm(theirs)
    return split.target_model if same_gradients and np.abs(split.clean_logits - logits).max() <= allowed else model
