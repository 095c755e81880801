"""Tells a reader who is new to the field what epsilon means, and what to do about a result."""

from collections.abc import Iterator

import numpy as np

from tfadvmeta.common.text import first_few
from tfadvmeta.evaluation.config import ENSEMBLES
from tfadvmeta.evaluation.result import DatasetResult, Result, bounds, is_ordinary
from tfadvmeta.evaluation.support_result import SupportReview
from tfadvmeta.reports.html.verdict import main_index
from tfadvmeta.reports.wording import TARGETS, count, format_epsilon

WIDE_INTERVAL = 0.2
AMPLE_SHOTS = 20


def explain_epsilon(epsilon: float, dataset: DatasetResult) -> str:
    threat, size = dataset["protocol"]["threat"], dataset["protocol"]["sampling"]["image_size"]
    change = f"move the red, green and blue of every pixel by up to {255 * epsilon:.3g} of their 255 levels"
    if threat["norm"] == "l2":
        levels = 255 * epsilon / np.sqrt(3 * size**2)
        change = f"spend as much change as {levels:.2g} of the 255 levels on every pixel, or more on fewer pixels"
    images = "each image" if is_ordinary(dataset) else TARGETS[threat["target"]]
    return (
        f"ε limits how much an attacker may change {images}. At ε = {format_epsilon(epsilon)}, the attacker may "
        f"{change}, in whichever way misleads this model most. An answer is robust if it is right both before and "
        "after that. This measures deliberate tampering with a file, and says nothing about blur, lighting or stickers."
    )


def next_steps(result: Result) -> list[str]:
    return list(_steps(result)) or ["Test on images from the place where the model will be used, before relying on it."]


def _steps(result: Result) -> Iterator[str]:
    first, index = result["datasets"][0], main_index(result)
    if result["warnings"]:
        yield "Resolve the warnings above first, since they can make the figures misleading."
    if "support" in first:
        yield from _steps_for_photos(first["support"])
    if index is None or first["protocol"]["threat"]["attack"] not in (*ENSEMBLES, "square"):
        yield "Run evaluate with --attack=worst and an --epsilon above 0, to learn how the model fares under attack."
    elif result["robust"][index]["accuracy"] < result["clean"]["accuracy"] / 2:
        how = "finetune on these photos" if "support" in first else "train or finetune at this ε"
        yield f"If anyone could tamper with the images, harden the model: run tfadvmeta {how}, and measure again."
    low, high = bounds(result["clean"]) or (0, 1)
    if high - low > WIDE_INTERVAL:
        more = "photos, with --dataset" if "support" in first else "images" if is_ordinary(first) else "episodes"
        yield f"Test on more {more}: the clean accuracy is only known to lie between {low:.0%} and {high:.0%}."
    if "support" in first and first["support"]["choice"]:
        yield "If images of other things can occur, give predict --reject_unknown, which withholds most such answers."


def _steps_for_photos(support: SupportReview) -> Iterator[str]:
    if suspects := [f"{each['class_name']}/{each['file']}" for each in support["suspects"]]:
        yield f"Check the label of {count(len(suspects), 'support photo')}: {first_few(suspects)}."
    confusion = np.array(support["confusion"])
    between = np.triu(confusion + confusion.T, 1)
    if between.max() > 1:
        pair = np.unravel_index(between.argmax(), between.shape)
        first, second = (support["classes"][label] for label in pair)
        yield (
            f"Add photos that show how {first} differs from {second}, or merge the two classes: "
            f"they were confused {between.max()} times."
        )
    if between.any() and min(support["shots"]) < AMPLE_SHOTS:
        yield f"Add varied photos, cropped to their subject. The smallest class has {min(support['shots'])}."
