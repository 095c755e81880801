"""The result of an evaluation, as it is written to JSON. Importing this does not import TensorFlow.

Accuracies are fractions. Names of models, data sets and classes are the user's text: escape them for each output.
"""

import types
import typing
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from tfadvmeta.common.files import read_json
from tfadvmeta.errors import UserError

FORMAT_VERSION = 3


class Accuracy(TypedDict):
    accuracy: float
    ci95: float | None  # the longer side of the 95% interval; None for a single episode
    low: NotRequired[float | None]  # the interval's bounds, which formats 1 and 2 lack
    high: NotRequired[float | None]


def bounds(figure: Accuracy) -> tuple[float, float] | None:
    """The 95% interval, if there is one."""
    mean, side, low, high = figure["accuracy"], figure["ci95"], figure.get("low"), figure.get("high")
    if low is not None and high is not None:
        return low, high
    return None if side is None else (max(mean - side, 0.0), min(mean + side, 1.0))


class Robust(Accuracy):
    """A query counts if it is right when clean and after every attack."""

    epsilon: float
    f_beta: float  # beta = 0.5
    by_attack: dict[str, float]  # in running order; `AttackRecord.alone` says what a figure means


class Finding(TypedDict):
    code: str  # docs/auditing.md lists them
    message: str  # whole sentences, for people


class ModelRecord(TypedDict):
    name: str
    source: str | None  # --model as given; None for a model passed from Python
    method: str | None
    dataset: str | None  # trained on
    epsilon: float | None  # trained against
    step: int | None
    fingerprint: str | None
    head: NotRequired[str | None]  # --head, where it replaced the run's own


class Sampling(TypedDict):
    """Two results with equal `Sampling` met the same episodes in the same order, as far as the shorter one goes.

    An ordinary classifier has no shots, as many ways as it has classes, and one test image in place of each episode.
    """

    data_fingerprint: str
    split: str
    image_size: int
    ways: int
    shots: int
    queries: int  # a class
    seed: int


class Threat(TypedDict):
    """Robust accuracies at one epsilon measure the same thing only if their `Threat`s are equal."""

    attack: str  # as run: "square" where a model without gradients could not have the one asked for
    norm: str  # "linf" or "l2"
    target: str  # "queries", "support" or "both"
    attack_steps: int | None  # None: the attack's default
    step_size: float | None
    square_queries: int
    paper: str | None  # --protocol, which also sets PGD's start, step size and steps


class Protocol(TypedDict):
    sampling: Sampling
    threat: Threat


class AttackRecord(TypedDict):
    name: str  # its key in `by_attack`
    description: str
    alone: bool  # True: its figure is its own. False: it met the survivors of those before it, so the figure is joint.


class SkippedAttack(TypedDict):
    name: str
    reason: str


class PerEpisode(TypedDict):
    clean: list[float]  # [episode]
    robust: list[list[float]]  # [epsilon][episode], epsilons as in `robust`
    by_attack: list[dict[str, list[float]]]  # [epsilon][name][episode]


class Draws(TypedDict):
    """Which images each episode used, by their place in the data set."""

    labels: list[int]  # [image]; -1 for one that was left out
    support: list[list[int]]  # [episode][image]
    queries: list[list[int]]


class PerQuery(Draws):
    """1 for a right answer."""

    clean: list[list[int]]  # [episode][query]
    robust: list[list[list[int]]]  # [epsilon][episode][query]


class Corruption(TypedDict):
    """Its accuracies are the means over its severities."""

    name: str
    core: bool  # one of the benchmark's 15
    clean: Accuracy  # with no attack
    robust: list[Accuracy]  # [epsilon]
    by_severity: dict[str, float]  # with no attack, from "1" to "5"


class CorruptionMean(TypedDict):
    name: str  # "core" or "all"
    corruptions: int
    clean: Accuracy
    robust: list[Accuracy]


class Corruptions(TypedDict):
    each: list[Corruption]
    means: list[CorruptionMean]  # "core" only if all 15 are there; the first is the data set's figure


class ClassResult(TypedDict):
    name: str
    queries: int
    images: NotRequired[int]  # that those queries were drawn from, where the interval is over reused images
    tested_images: NotRequired[int]  # those of `images` that were a query at least once
    clean: float
    robust: list[float]  # [epsilon]


class CheckRecord(TypedDict):
    code: str  # also in `warnings` if it did not pass
    passed: bool
    measured: str  # what was seen, as a phrase


class CurvePoint(Accuracy):
    epsilon: float


class EpsilonCurve(TypedDict):
    attack: str
    episodes: int  # the first few only, so it need not pass through the main figures
    points: list[CurvePoint]  # from epsilon 0


class FBetaCurve(TypedDict):
    epsilon: float
    betas: list[float]
    values: list[float]


class LossSurface(TypedDict):
    """Cross-entropy around one query."""

    class_name: str
    offsets: list[float]  # of both axes, in units of `Analysis.epsilon`
    loss: list[list[float | None]]  # [along the attack's direction][along a random one]; None where not finite


class Cka(TypedDict):
    """Linear CKA of clean against attacked features: 1 is unchanged. None where the features are constant."""

    images: int
    latent: float | None  # PGD on the contrastive loss of the features, with no labels
    class_wise: float | None  # PGD on cross-entropy


class GalleryItem(TypedDict):
    class_name: str
    clean_prediction: str
    attacked_prediction: str
    survived: bool
    clean_png: str  # base64, at the model's size
    perturbation_png: str  # stretched to the full range; grey is no change
    attacked_png: str  # within epsilon of `clean_png`; `attacked_prediction` is the answer to this very image
    bits: NotRequired[int]  # a channel of `attacked_png`: 8, or 16 where 8 cannot hold the attack


class Analysis(TypedDict):
    """Always of attacks on the queries, whatever the target."""

    epsilon: float  # of the surfaces, CKA and gallery
    accuracy_curve: EpsilonCurve
    f_beta_curves: list[FBetaCurve]  # one for each entry of `robust`
    loss_surfaces: list[LossSurface]
    cka: Cka | None  # None if the model shows no features or has no gradients
    gallery: list[GalleryItem]


class Summary(TypedDict):
    episodes: int  # of each data set; test images, for an ordinary classifier
    clean: Accuracy
    robust: list[Robust]  # by rising epsilon; empty for --attack=none
    warnings: list[Finding]


class DatasetResult(Summary):
    name: str
    note: str  # not empty if the data is only a part of the benchmark: show it beside the figures
    protocol: Protocol
    attacks: list[AttackRecord]
    skipped_attacks: list[SkippedAttack]
    checks: list[CheckRecord]
    per_episode: PerEpisode
    per_class: list[ClassResult]
    interval: NotRequired[str]  # over "episodes", "images" or "reused images"; format 1 has only the first
    remarks: NotRequired[list[str]]  # what was chosen or left out, in sentences
    per_query: NotRequired[PerQuery]  # where the interval is over reused images
    corruptions: NotRequired[Corruptions]
    analysis: NotRequired[Analysis]


class Result(Summary):
    """The summary is that of the only data set, or the mean over several, whose names then begin the warnings."""

    format_version: int
    tfadvmeta_version: str
    model: ModelRecord
    seconds: float  # of this run; a resumed evaluation took longer in all
    datasets: list[DatasetResult]


def read_result(path: Path) -> Result:
    content = read_json(path, FORMAT_VERSION)
    _check_shape(content, Result, f"{path}: result")
    if not content["datasets"]:
        raise UserError(f"{path}: result.datasets is empty")
    return typing.cast(Result, content)


def _check_shape(value: Any, kind: Any, where: str) -> None:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        if value is not None:
            _check_shape(value, arguments[0], where)
        return
    expected = dict if typing.is_typeddict(kind) else origin or kind
    fits = isinstance(value, (int, float) if expected is float else expected)
    if not fits:
        raise UserError(f"{where} should be of type {expected.__name__}")
    if origin:
        for key, item in enumerate(value) if origin is list else value.items():
            _check_shape(item, arguments[-1], f"{where}[{key!r}]")
    elif expected is dict:
        for name, field in typing.get_type_hints(kind).items():
            if name in value:
                _check_shape(value[name], field, f"{where}.{name}")
            elif name in kind.__required_keys__:
                raise UserError(f"{where}.{name} is missing")
