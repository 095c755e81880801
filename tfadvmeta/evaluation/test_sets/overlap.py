"""Chooses the images that a model is tested on: none that it has met, and no image twice.

A user's folder or manifest is judged by the content of its images. Class names count only between named benchmarks,
and for a model whose record holds nothing else. Whatever is left out is said in a remark.
"""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.common.text import first_few
from tfadvmeta.data import fingerprints
from tfadvmeta.data.image_set import CONTENT_KEY, ImageSet, class_keys
from tfadvmeta.data.layouts.listing import UNSPLIT, split_by_class
from tfadvmeta.data.sources import is_flat, is_named, load_images, load_split
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.config import USUAL_WAYS, EvaluateConfig
from tfadvmeta.evaluation.robustness.inspection import Check

# CIFAR's own test sets repeat a few training images, and nearly repeat more. They stay in, so that figures compare
# with published ones.
BENCHMARK_REPEATS = 0.01
BENCHMARK_NEAR_REPEATS = 0.15
# A class is not new if the model met this share of its images, or this many. A single image is a coincidence.
_KNOWN_SHARE, _KNOWN_COUNT = 0.05, 20
_TRAINED = "the model was trained on"
_NOT_NEW = "These figures do not say how it does on new images."
_CHECKS = {"classes": ("class_overlap", "These are not few-shot figures."), "images": ("image_overlap", _NOT_NEW)}

Loader = Callable[..., ImageSet]  # takes a split and `image_size`


class Selection:
    """The images of one data set that a test may use, with what its result has to say about them."""

    def __init__(self, image_set: ImageSet, info: ModelInfo, config: EvaluateConfig) -> None:
        self.image_set, self._config, self._few_shot = image_set, config, not info.class_names
        self.usable = np.ones(len(image_set.labels), bool)
        self.remarks: list[str] = []
        self.checks: list[Check] = []

    def leave_out(self, rows: np.ndarray, what: str) -> None:
        """`rows` is a mask over the images, and `what` names them."""
        if (rows := rows & self.usable).any():
            self.usable &= ~rows
            self.remarks.append(f"Left out {what}: {rows.sum():,} in {first_few(self.image_set.classes_of(rows))}.")

    def can_spare(self, rows: np.ndarray) -> bool:
        """Episodes must keep their number of ways, since fewer would be an easier test."""
        ways = min(self._config.ways or USUAL_WAYS, len(self.image_set.classes_of(self.usable)))
        return len(self.image_set.classes_of(self.usable & ~rows)) >= (ways if self._few_shot else 1)

    def overlap(self, rows: np.ndarray, kind: str, how: str = _TRAINED, *, fixed: bool = False) -> None:
        """Leaves out `rows`, or refuses if the set is `fixed` or cannot spare them. --allow_overlap keeps them.

        `kind` is "classes" or "images", and `how` begins the sentence that says how the model met them.
        """
        if not (rows := rows & self.usable).any():
            return
        some, every, names = self._count(rows, kind)
        check = self._check(rows, kind, how)
        if self._config.allow_overlap:
            self.checks.append(check)
        elif fixed or not self.can_spare(rows):
            raise UserError(f"{check.measured}; test on other {kind}, or pass --allow_overlap to go on")
        else:
            self.remarks.append(f"Left out the {kind} that {how}: {some:,} of {every:,} ({names}).")
            self.usable &= ~rows

    def tolerate(self, rows: np.ndarray) -> None:
        """Records that `rows`, which the model was trained on, stay in a benchmark."""
        if rows.any():
            self.checks.append(self._check(rows, "images", _TRAINED)._replace(passed=True))

    def _check(self, rows: np.ndarray, kind: str, how: str) -> Check:
        (some, every, names), (code, meaning) = self._count(rows, kind), _CHECKS[kind]
        split = "" if self.image_set.split == UNSPLIT else f"{self.image_set.split} "
        measured = f"{how} {some:,} of the {every:,} {split}{kind} of {self.image_set.name} ({names})"
        return Check(code, False, measured, meaning)

    def _count(self, rows: np.ndarray, kind: str) -> tuple[int, int, str]:
        """Returns how many classes or images `rows` are, of how many, and the first few of their classes."""
        names = self.image_set.classes_of(rows)
        counts = (len(names), len(self.image_set.class_names)) if kind == "classes" else (int(rows.sum()), len(rows))
        return *counts, first_few(names)


def select_images(dataset: str, image_size: int, info: ModelInfo, config: EvaluateConfig) -> Selection:
    """Loads the split that `config` asks for, or that suits the model, and takes out what would flatter the model."""
    data_dir = config.data_dir or info.data_dir
    read: Loader = load_images if info.class_names else functools.partial(load_split, disjoint=False)
    load = functools.partial(read, dataset, data_dir=data_dir)
    if is_named(dataset):
        return _of_benchmark(dataset, load, image_size, info, config)
    return _of_own_images(dataset, load, image_size, info, config, flat=is_flat(dataset, data_dir))


def _of_benchmark(dataset: str, load: Loader, size: int, info: ModelInfo, config: EvaluateConfig) -> Selection:
    """A benchmark keeps all its images, so an overlap is refused or, where it is slight, reported."""
    split = config.split or "test"
    selection = Selection(load(split, image_size=size), info, config)
    as_trained = load(split, image_size=info.image_size or size) if info.train_images else selection.image_set
    exact = _trained_images(dataset, as_trained, load, info, near=False)
    # Near copies between the splits of one benchmark are part of its standard.
    near = exact if dataset == info.dataset else _trained_images(dataset, as_trained, load, info)
    if not info.class_names:
        names = info.train_classes if info.benchmark_classes is None else info.benchmark_classes
        known = _known_classes(as_trained, near) | _named_in_record(as_trained, info, names)
        selection.overlap(known, "classes", fixed=True)
        selection.tolerate(near & ~known)
    elif exact.mean() > BENCHMARK_REPEATS or near.mean() > BENCHMARK_NEAR_REPEATS:
        selection.overlap(near, "images", fixed=True)
    else:
        selection.tolerate(near)
    return selection


def _of_own_images(
    dataset: str, load: Loader, size: int, info: ModelInfo, config: EvaluateConfig, flat: bool
) -> Selection:
    """Looks at all the splits, since an image in one of them shows that its class and its copies are not new."""
    # Digests are of the model's image size. Without any, thumbnails spare decoding a large train split in full.
    small = size if flat else min(size, fingerprints.THUMBNAIL_SIZE)
    whole = load(UNSPLIT, image_size=(info.image_size or size) if info.train_images else small)
    groups = fingerprints.originals(whole)
    trained = np.isin(groups, groups[_trained_images(dataset, whole, load, info)])
    validated = np.isin(groups, groups[fingerprints.among(whole, info.val_images, info.val_fingerprints)])
    known = np.zeros_like(trained)
    if not info.class_names:
        known = _known_classes(whole, trained, groups) | _named_in_record(whole, info)
        validated |= _known_classes(whole, validated, groups)

    entire = flat and not config.split and not _was_split_for_training(dataset, whole, trained, known, info)
    selection = Selection(load(config.split or (UNSPLIT if entire else "test"), image_size=size), info, config)
    part = selection.image_set
    rows = _rows_within(whole, part)
    if flat and not (entire or config.split):
        selection.remarks.append(
            f"Tested only the test split, as the model was trained on this data set: {len(rows):,} of its "
            f"{len(groups):,} images, in {len(part.class_names)} of its {len(whole.class_names)} classes."
        )
    # A name alone is too weak a reason to change a split that the user chose, so the user decides.
    selection.overlap(known[rows], "classes", fixed=bool(config.split) and not info.train_images)
    selection.overlap((trained & ~known)[rows], "images")
    if part.split != "train":
        elsewhere = np.bincount(groups, minlength=len(groups)) > np.bincount(groups[rows], minlength=len(groups))
        selection.overlap((elsewhere[groups] & ~trained)[rows], "images", "another split holds copies of")
    _set_aside_validation(selection, (validated & ~trained)[rows], asked=bool(config.split) or config.allow_overlap)
    _set_aside_copies(selection, groups[rows], config.allow_overlap and not info.class_names)
    selection.remarks += fingerprints.label_conflicts(fingerprints.class_pairs(whole, whole, groups))
    return selection


def _set_aside_validation(selection: Selection, rows: np.ndarray, asked: bool) -> None:
    """Images that chose the checkpoint flatter it only a little, so they are tested where the test needs them."""
    rows = rows & selection.usable
    if not asked and selection.can_spare(rows):
        selection.leave_out(rows, "the images of the validation that chose the model's checkpoint")
    elif rows.any():
        names = first_few(selection.image_set.classes_of(rows))
        selection.remarks.append(
            f"The model's checkpoint was chosen by validation on {names} "
            f"({rows.sum():,} of these images), so the figures may be slightly high."
        )


def _set_aside_copies(selection: Selection, groups: np.ndarray, may_keep_near: bool) -> None:
    """Keeps one image of each group, since a copy would be counted twice, or be scored against its original."""
    image_set, usable = selection.image_set, selection.usable

    def repeats(keys: np.ndarray) -> np.ndarray:
        return usable & (fingerprints.first_rows(np.where(usable, keys, -1)) != np.arange(len(keys)))

    copies = repeats(groups)
    if may_keep_near and (np.bincount(image_set.labels[usable & ~copies]) >= 2).sum() < 2:
        # Photos from a fixed camera may all be near copies, and then there is no other test of them.
        near, copies = copies, repeats(fingerprints.exact_originals(image_set))
        if count := (near & ~copies).sum():
            found = f"{count:,} images of {image_set.name} are near copies of others"
            selection.checks.append(Check("near_copies", False, found, _NOT_NEW))
    selection.leave_out(copies, "exact and near copies of other images")


def _trained_images(dataset: str, image_set: ImageSet, load: Loader, info: ModelInfo, near: bool = True) -> np.ndarray:
    if info.class_names and not info.train_images and _is_its_data_set(dataset, info):
        return np.isin(image_set.image_digests, load("train", image_size=image_set.images.shape[1]).image_digests)
    return fingerprints.among(image_set, info.train_images, info.train_fingerprints if near else "")


def _known_classes(image_set: ImageSet, met: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """Returns whether each image is of a class that the model has met, given the images that it has met."""
    labels, classes = image_set.labels, len(image_set.class_names)
    counted = np.arange(len(labels))
    if groups is not None:  # the copies of an image count once in each class
        counted = np.unique(fingerprints.first_rows(groups.astype(np.int64) * classes + labels))
    hits, sizes = (np.bincount(labels[rows], minlength=classes) for rows in (counted[met[counted]], counted))
    return ((hits >= np.clip(_KNOWN_SHARE * sizes, 2, _KNOWN_COUNT)) | (hits == sizes))[labels]


def _named_in_record(image_set: ImageSet, info: ModelInfo, names: tuple[str, ...] = ()) -> np.ndarray:
    """Returns whether each image's class is one of `names`, or one that the model knows by its key alone."""
    keys = {*names, *info.classes_without_images}
    keys.update(key for key in info.train_classes if key.startswith(CONTENT_KEY) or not info.train_images)
    return np.array([key in keys for key in class_keys(image_set)])[image_set.labels]


def _was_split_for_training(
    dataset: str, whole: ImageSet, trained: np.ndarray, known: np.ndarray, info: ModelInfo
) -> bool:
    """Whether training split this flat set, so that every model trained on it should meet the same test split."""
    if _is_its_data_set(dataset, info) and (trained | known).any():
        return True
    if info.class_names:
        return bool(trained.mean() >= 0.5)
    known_names = whole.classes_of(known)
    return known_names == split_by_class(whole.class_names).get("train")


def _is_its_data_set(dataset: str, info: ModelInfo) -> bool:
    return info.dataset in (dataset, str(Path(dataset).expanduser().absolute()))


def _rows_within(whole: ImageSet, part: ImageSet) -> np.ndarray:
    """Returns the row in `whole` of each image of `part`. The two may have different image sizes."""

    def keys(image_set: ImageSet) -> list[tuple[str, int]]:
        names = [image_set.class_names[label] for label in image_set.labels]
        return list(zip(names, image_set.image_digests.tolist(), strict=True))

    row_of = {key: row for row, key in enumerate(keys(whole))}
    try:
        return np.array([row_of[key] for key in keys(part)])
    except KeyError:
        raise UserError(f"{part.name}: its images changed while they were being read; run the command again") from None
