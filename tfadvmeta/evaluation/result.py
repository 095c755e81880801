"""Defines and reads the JSON result of an evaluation. Importing this does not import TensorFlow.

Accuracies are fractions. Names of models, data sets and classes are the user's text: escape them for each output.
"""

from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired, cast

from pydantic import BeforeValidator, Field, PositiveInt, TypeAdapter, ValidationError
from typing_extensions import TypedDict  # pydantic refuses the standard library's before Python 3.12

from tfadvmeta.common.files import read_json
from tfadvmeta.common.text import printable
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.support_result import SupportReview

FORMAT_VERSION = 3

Share = Annotated[float, Field(ge=0, le=1)]
_NOT_EMPTY = Field(min_length=1)


class Accuracy(TypedDict):
    accuracy: float
    ci95: float | None  # the longer side of the 95% interval; None for a single episode
    low: NotRequired[float | None]  # the interval's bounds, which formats 1 and 2 lack
    high: NotRequired[float | None]


class CurvePoint(Accuracy):
    epsilon: float


class Robust(CurvePoint):
    """A query counts if it is right when clean and after every attack."""

    f_beta: float | None  # beta = 0.5
    by_attack: dict[str, float]  # in running order; `AttackRecord.alone` says what a figure means
    # Only where the checks leave the figure in doubt. Then `accuracy`, its interval and `f_beta` are None.
    verdict: NotRequired[str]  # "not established"
    doubts: NotRequired[list[str]]  # the codes of those checks
    upper_bound: NotRequired[Accuracy]  # what the attacks left


def with_upper_bound(row: Any) -> Any:
    """Returns a `Robust` whose `upper_bound`, if it has one, stands in for its accuracy and interval."""
    return row | row["upper_bound"] if isinstance(row, dict) and isinstance(row.get("upper_bound"), dict) else row


class Finding(TypedDict):
    code: str  # docs/reference/evaluation.md lists them
    message: str  # whole sentences, for people


class ModelRecord(TypedDict):
    name: str
    source: str | None  # --model as given; None for a model passed from Python
    method: str | None
    dataset: str | None  # what the model was trained on
    epsilon: float | None  # what the model was trained against
    step: int | None
    fingerprint: str | None
    head: NotRequired[str | None]  # --head, where it replaced the run's own; with --support, the head in use
    seed: NotRequired[int | None]  # of its training
    recipe: NotRequired[str | None]  # a digest of its training's other settings; runs that share it differ only by seed


class Sampling(TypedDict):
    """Two results with equal `Sampling` met the same episodes in the same order, as far as the shorter one goes.

    An ordinary classifier has no shots, as many ways as it has classes, and one test image in place of each episode.
    """

    data_fingerprint: str
    split: str
    image_size: int
    ways: Annotated[int, Field(ge=2)]
    shots: int
    queries: PositiveInt  # for each class
    seed: int


class Threat(TypedDict):
    """Robust accuracies at one epsilon measure the same thing only if their `Threat`s are equal."""

    attack: str  # as run: "square" where a model without gradients could not have the one asked for
    norm: Literal["linf", "l2"]
    target: Literal["queries", "support", "both"]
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
    clean: list[Share]  # [episode]
    robust: list[list[Share]]  # [epsilon][episode], epsilons as in `robust`
    by_attack: list[dict[str, list[float]]]  # [epsilon][name][episode]


class Draws(TypedDict):
    """Records which images each episode used, by their place in the data set."""

    labels: list[int]  # [image]; -1 for one that was left out
    support: list[list[int]]  # [episode][image]
    queries: list[list[int]]


class PerQuery(Draws):
    """Records each query's outcome, as 1 for a right answer and 0 for a wrong one."""

    clean: list[list[int]]  # [episode][query]
    robust: list[list[list[int]]]  # [epsilon][episode][query]


class Corruption(TypedDict):
    """A corruption's accuracies are the means over its severities."""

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
    each: Annotated[list[Corruption], _NOT_EMPTY]
    means: Annotated[list[CorruptionMean], _NOT_EMPTY]  # "core" needs all 15; the first is the data set's figure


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


class EpsilonCurve(TypedDict):
    attack: str
    episodes: int  # the first few only, so it need not pass through the main figures
    points: list[CurvePoint]  # from epsilon 0


class FBetaCurve(TypedDict):
    epsilon: float
    betas: list[float]
    values: list[float]


class LossSurface(TypedDict):
    """Holds the cross-entropy around one query."""

    class_name: str
    offsets: Annotated[list[float], _NOT_EMPTY]  # of both axes, in units of `Analysis.epsilon`
    loss: list[list[float | None]]  # [along the attack's direction][along a random one]; None where not finite


class Cka(TypedDict):
    """Holds the linear CKA of clean against attacked features: 1 if unchanged, None if they are constant."""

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
    bits: NotRequired[int]  # in each channel of `attacked_png`: 8, or 16 where 8 cannot hold the attack


class Analysis(TypedDict):
    """Holds the data of the report's pictures, which attack the queries whatever the target is."""

    epsilon: float  # of the surfaces, CKA and gallery
    accuracy_curve: EpsilonCurve
    f_beta_curves: list[FBetaCurve]  # one for each entry of `robust`
    loss_surfaces: list[LossSurface]
    cka: Cka | None  # None if the model shows no features or has no gradients
    gallery: list[GalleryItem]


class Summary(TypedDict):
    episodes: PositiveInt  # of each data set; test images, for an ordinary classifier
    clean: Accuracy
    robust: list[Annotated[Robust, BeforeValidator(with_upper_bound)]]  # by rising epsilon; empty for --attack=none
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
    # What the interval is over. Format 1 lacks it.
    interval: NotRequired[Literal["episodes", "images", "reused images", "left-out images"]]
    remarks: NotRequired[list[str]]  # what was chosen or left out, in sentences
    pretrained: NotRequired[str]  # the model that the encoder began as: say so beside the figures
    per_query: NotRequired[PerQuery]  # where the interval is over reused images
    corruptions: NotRequired[Corruptions]
    analysis: NotRequired[Analysis]
    support: NotRequired[SupportReview]  # with --support


class Result(Summary):
    """The summary is that of the only data set, or the mean over several, whose names then begin the warnings."""

    format_version: int
    tfadvmeta_version: str
    date: NotRequired[str]  # on which the evaluation ended, such as 2025-01-31
    model: ModelRecord
    request: NotRequired[str]  # in a sweep: a digest of the model, data and flags, by which it is found again
    seconds: float  # of this run; a resumed evaluation took longer in all
    datasets: Annotated[list[DatasetResult], _NOT_EMPTY]


def read_result(path: Path) -> Result:
    """Returns the file's content as it was stored. Raises `UserError` if a field is missing or has a wrong value."""
    content = read_json(path, FORMAT_VERSION)
    try:
        TypeAdapter(Result).validate_python(content, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        field = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in first["loc"])
        complaints = {"missing": "is missing", "too_short": "is empty", "dict_type": "should be of type dict"}
        complaint = complaints.get(first["type"], first["msg"].removeprefix("Input "))
        raise UserError(f"{path}: result{printable(field)} {complaint}") from None
    return cast(Result, content)


def bounds(figure: Accuracy) -> tuple[float, float] | None:
    """Returns the 95% interval, or None if there is none."""
    mean, side, low, high = figure["accuracy"], figure["ci95"], figure.get("low"), figure.get("high")
    if low is not None and high is not None:
        return low, high
    return None if side is None else (max(mean - side, 0.0), min(mean + side, 1.0))


def is_ordinary(dataset: DatasetResult) -> bool:
    """Returns True for an ordinary classifier's result, and False for one on few-shot episodes."""
    return not dataset["protocol"]["sampling"]["shots"]


def epsilon_key(epsilon: float) -> float:
    """Returns a number that is the same for 8/255 and for its decimals written out."""
    return float(f"{epsilon:.9g}")


def epsilon_indices(summary: Summary) -> dict[float, int]:
    """Returns the index in `robust` of each `epsilon_key`."""
    return {epsilon_key(row["epsilon"]): index for index, row in enumerate(summary["robust"])}


def answers(dataset: DatasetResult, by_query: bool) -> dict[float | None, list]:
    """Returns the [episode] or [episode][query] values at each `epsilon_key`, and the clean ones under None."""
    kept = dataset["per_query"] if by_query else dataset["per_episode"]
    return {None: kept["clean"], **{key: kept["robust"][index] for key, index in epsilon_indices(dataset).items()}}
