"""Measures what fine-tuning gains, for a run that is to train on every image.

A trial is a shorter run that leaves some images out. The starting model and the trial's are compared on those.
"""

from typing import Any

import numpy as np

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.cluster.workers import Cluster
from tfadvmeta.data import fingerprints
from tfadvmeta.data.batches import ImageBatches
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.evaluation.statistics.intervals import over_images
from tfadvmeta.models.checkpoints import Checkpoint
from tfadvmeta.training.loop import Loop
from tfadvmeta.training.setup.budget import VALIDATION_BATCH
from tfadvmeta.training.setup.few_shot_start import set_few_shot_head
from tfadvmeta.training.setup.parts import RunParts
from tfadvmeta.training.validation import ATTACK, Validator, validate_together

HELD_OUT_SHARE, MOST_HELD_OUT = 0.3, 200


def hold_out(images: ImageSet, origin: ModelInfo) -> tuple[np.ndarray, np.ndarray]:
    """Returns masks of the images that a trial trains on, and of those that measure it.

    Neither mask has the copies of a measuring image. None of those is an image that `origin` was trained on.
    """
    groups, kept = fingerprints.originals(images), np.ones(len(images.labels), bool)
    known = np.isin(groups, groups[fingerprints.among(images, origin.train_images, origin.train_fingerprints)])
    wanted = np.minimum(np.ceil(HELD_OUT_SHARE * images.class_sizes(kept)), MOST_HELD_OUT / len(images.class_names))
    held = np.zeros_like(kept)
    for row in np.argsort(images.file_digests, kind="stable"):  # an order that the files' names do not decide
        label, rest = images.labels[row], kept & (groups != groups[row])
        if kept[row] and not known[row] and wanted[label] > 0 and images.class_sizes(rest).all():
            kept, held[row] = rest, True
            wanted[label] -= 1
    return kept, held


def judge(parts: RunParts, loop: Loop, trial: Loop, kept: np.ndarray, held: np.ndarray, epsilon: float) -> None:
    """Makes the run go on from the trial's state, or ends it with its starting model if that is the better."""
    model, start = parts.model, Checkpoint.of(parts.model.variables, {})
    batches = ImageBatches(parts.train.only(held), VALIDATION_BATCH, 0, most=len(held))
    validator = Validator(model, batches, epsilon)
    if parts.has_few_shot_head:  # whose class means must not hold the images that measure it
        set_few_shot_head(model, parts.train.only(kept))
    before = _right_answers(validator, batches, loop.cluster)
    Checkpoint.of(trial.saver.variables, {}).assign_to(loop.saver.variables, trial.saver.run.path)
    after = _right_answers(validator, batches, loop.cluster)
    record: dict[str, Any] = {"steps": trial.config.steps, "trained_on": int(kept.sum()), "held_out": batches.total}
    record |= {"attack": ATTACK, "epsilon": epsilon}
    for name, counts in (("before", before), ("after", after)):
        clean, robust = (over_images(np.arange(batches.total) < count) for count in counts)
        record[name] = {"clean": clean, "robust": robust}
    loop.progress.trial = record
    if np.dot([1 - parts.robust_weight, parts.robust_weight], after - before) < 0:
        start.assign_to(model.variables, "the starting model")
        loop.keep_start()


def _right_answers(validator: Validator, batches: ImageBatches, cluster: Cluster) -> np.ndarray:
    """Returns the number of right answers on the clean images, and under attack."""
    result = validate_together(cluster, [validator], len(batches), len(batches))
    return np.rint(np.multiply([result.clean, result.robust], batches.total))


def describe(record: dict[str, Any], kept_start: bool) -> str:
    def figure(accuracy: dict[str, Any]) -> str:
        low, high = accuracy["low"] or 0, 1 if accuracy["high"] is None else accuracy["high"]
        return f"{accuracy['accuracy']:4.0%} ({low:.0%} to {high:.0%})".ljust(19)

    rows = [
        f"  {name:6}  clean {figure(record[name]['clean'])}  robust {figure(record[name]['robust'])}".rstrip()
        for name in ("before", "after")
    ]
    outcome = (
        "The trial did worse, so the run keeps the starting model."
        if kept_start
        else "The run's model is the trial's, trained further on all the images. No image is left to measure it."
    )
    heading = (
        f"A trial of {record['steps']} steps on {record['trained_on']:,} images was measured on "
        f"{record['held_out']:,} others, with 95% intervals.\n"
        f"The attack is {record['attack']}, at epsilon {255 * record['epsilon']:.3g}/255."
    )
    return "\n".join([heading, *rows, outcome])
