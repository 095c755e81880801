"""Chooses the images that a model is tested on: none that it has met, and no image twice.

A user's folder or manifest is judged by the content of its images. Class names count only between named benchmarks,
and for a model that records no images. Whatever is left out is said in a remark.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.common.text import first_few
from tfadvmeta.data import fingerprints
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.data.layouts.listing import UNSPLIT, split_by_class
from tfadvmeta.data.sources import is_flat, is_named, load_split
from tfadvmeta.errors import UserError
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


class Request(NamedTuple):
    data_dir: str | None
    split: str | None  # None leaves the choice to `select_images`
    ways: int
    allow_overlap: bool


class Selection:
    """A selection holds the images of one data set that a test may use, and what its result has to say about them."""

    def __init__(self, image_set: ImageSet, ways: int, allow_overlap: bool) -> None:
        self.image_set, self._ways, self._allow_overlap = image_set, ways, allow_overlap
        self.usable = np.ones(len(image_set.labels), bool)
        self.remarks: list[str] = []
        self.checks: list[Check] = []

    def leave_out(self, rows: np.ndarray, what: str) -> None:
        """`rows` is a mask over the images, and `what` names them."""
        if (rows := rows & self.usable).any():
            self.usable &= ~rows
            self.remarks.append(f"Left out {what}: {rows.sum():,} in {first_few(self.image_set.classes_of(rows))}.")

    def can_spare(self, rows: np.ndarray) -> bool:
        """Returns whether episodes would keep their number of ways without `rows`. Fewer would be an easier test."""
        ways = min(self._ways, len(self.image_set.classes_of(self.usable)))
        return len(self.image_set.classes_of(self.usable & ~rows)) >= max(ways, 1)

    def overlap(
        self, rows: np.ndarray, kind: str, how: str = _TRAINED, *, fixed: bool = False, slight: bool = False
    ) -> None:
        """Leaves out `rows`, or refuses if the set is `fixed` or cannot spare them. --allow_overlap keeps them.

        `kind` is "classes" or "images", and `how` begins the sentence that says how the model met them.
        A `slight` overlap stays in the test, and is counted in a check that passes.
        """
        if not (rows := rows & self.usable).any():
            return
        image_set, names, (code, meaning) = self.image_set, self.image_set.classes_of(rows), _CHECKS[kind]
        some, every = (len(names), len(image_set.class_names)) if kind == "classes" else (rows.sum(), len(rows))
        split = "" if image_set.split == UNSPLIT else f"{image_set.split} "
        measured = f"{how} {some:,} of the {every:,} {split}{kind} of {image_set.name} ({first_few(names)})"
        if slight or self._allow_overlap:
            self.checks.append(Check(code, slight, measured, meaning))
        elif fixed or not self.can_spare(rows):
            raise UserError(f"{measured}; test on other {kind}, or pass --allow_overlap to go on")
        else:
            self.remarks.append(f"Left out the {kind} that {how}: {some:,} of {every:,} ({first_few(names)}).")
            self.usable &= ~rows


def select_images(dataset: str, size: int, info: ModelInfo, request: Request) -> Selection:
    """Loads the split that is asked for, or that suits the model, and takes out what would flatter the model."""
    load = functools.partial(
        load_split, dataset, data_dir=request.data_dir, by_image=bool(info.class_names), disjoint=False, crop=info.crop
    )
    request = request._replace(ways=1) if info.class_names else request
    return (_of_benchmark if is_named(dataset) else _of_own_images)(dataset, load, size, info, request)


def select_photos(photos: ImageSet, info: ModelInfo, allow_overlap: bool, support: ImageSet | None = None) -> Selection:
    """Chooses the photos on which a support set's classifier is tested. Its classes need not be new to the model."""
    selection = Selection(photos, 1, allow_overlap)
    if support:
        selection.leave_out(fingerprints.originals_in(photos, support) >= 0, "exact and near copies of support photos")
        if not selection.usable.any():
            raise UserError(f"{photos.name} holds only copies of support photos; drop --dataset to test on those")
    selection.overlap(fingerprints.among(photos, info.train_images, info.train_fingerprints), "images")
    _set_aside_validation(selection, fingerprints.among(photos, info.val_images, info.val_fingerprints), asked=True)
    _set_aside_copies(selection, fingerprints.originals(photos), may_keep_near=False)
    selection.remarks += fingerprints.label_conflicts(photos)
    return selection


def _of_benchmark(dataset: str, load: Loader, size: int, info: ModelInfo, request: Request) -> Selection:
    """A benchmark keeps all its images, so an overlap is refused or, where it is slight, reported."""
    split = request.split or "test"
    selection = Selection(load(split, image_size=size), request.ways, request.allow_overlap)
    as_trained = _as_trained(load, split, size, info) if info.train_images else selection.image_set
    exact = _trained_images(dataset, as_trained, load, info, near=False)
    # Near copies between the splits of one benchmark are part of its standard.
    near = exact if dataset == info.dataset else _trained_images(dataset, as_trained, load, info)
    if info.class_names:
        slight = exact.mean() <= BENCHMARK_REPEATS and near.mean() <= BENCHMARK_NEAR_REPEATS
        selection.overlap(near, "images", fixed=True, slight=bool(slight))
    else:
        names = (
            info.train_classes if info.benchmark_classes is None or not info.train_images else info.benchmark_classes
        )
        known = _known_classes(as_trained, near) | _in_classes(as_trained, names)
        selection.overlap(known, "classes", fixed=True)
        selection.overlap(near & ~known, "images", slight=True)
    return selection


def _of_own_images(dataset: str, load: Loader, size: int, info: ModelInfo, request: Request) -> Selection:
    """Looks at all the splits, since an image in one of them shows that its class and its copies are not new."""
    flat = is_flat(dataset, request.data_dir)
    # Without any digests, thumbnails spare decoding a large train split in full.
    small = size if flat else min(size, fingerprints.THUMBNAIL_SIZE)
    whole = _as_trained(load, UNSPLIT, size, info) if info.train_images else load(UNSPLIT, image_size=small)
    groups = fingerprints.originals(whole)
    trained = np.isin(groups, groups[_trained_images(dataset, whole, load, info)])
    validated = np.isin(groups, groups[fingerprints.among(whole, info.val_images, info.val_fingerprints)])
    known = np.zeros_like(trained)
    if not info.class_names:
        known = _known_classes(whole, trained, groups) | _in_classes(
            whole, () if info.train_images else info.train_classes
        )
        validated |= _known_classes(whole, validated, groups)

    entire = flat and not request.split and not _was_split_for_training(dataset, whole, trained, known, info)
    part = load(request.split or (UNSPLIT if entire else "test"), image_size=size)
    selection = Selection(part, request.ways, request.allow_overlap)
    rows = _rows_within(whole, part)
    if flat and not (entire or request.split):
        selection.remarks.append(
            f"Tested only the test split, as the model was trained on this data set: {len(rows):,} of its "
            f"{len(groups):,} images, in {len(part.class_names)} of its {len(whole.class_names)} classes."
        )
    # A name alone is too weak a reason to change a split that the user chose, so the user decides.
    selection.overlap(known[rows], "classes", fixed=bool(request.split) and not info.train_images)
    selection.overlap((trained & ~known)[rows], "images")
    if part.split != "train":
        elsewhere = np.bincount(groups, minlength=len(groups)) > np.bincount(groups[rows], minlength=len(groups))
        selection.overlap((elsewhere[groups] & ~trained)[rows], "images", "another split holds copies of")
    _set_aside_validation(selection, (validated & ~trained)[rows], asked=bool(request.split) or request.allow_overlap)
    _set_aside_copies(selection, groups[rows], request.allow_overlap and not info.class_names)
    selection.remarks += fingerprints.label_conflicts(whole)
    return selection


def _as_trained(load: Loader, split: str, size: int, info: ModelInfo) -> ImageSet:
    """Reads the images as the model's digests of its training images were read."""
    size, crop = info.digest_frame or (info.image_size or size, info.crop)
    return load(split, image_size=size, crop=crop)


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
    if may_keep_near and (image_set.class_sizes(usable & ~copies) >= 2).sum() < 2:
        # Photos from a fixed camera may all be near copies, and then there is no other test of them.
        near, copies = copies, repeats(fingerprints.exact_originals(image_set))
        if count := (near & ~copies).sum():
            found = f"{count:,} images of {image_set.name} are near copies of others"
            selection.checks.append(Check("near_copies", False, found, _NOT_NEW))
    selection.leave_out(copies, "exact and near copies of other images")


def _trained_images(dataset: str, image_set: ImageSet, load: Loader, info: ModelInfo, near: bool = True) -> np.ndarray:
    """Returns whether the model was trained on each image. A user's own classifier may name only its data set."""
    if info.class_names and not info.train_images and _is_training_dataset(dataset, info):
        return np.isin(image_set.file_digests, load("train", image_size=image_set.images.shape[1]).file_digests)
    return fingerprints.among(image_set, info.train_images, info.train_fingerprints if near else "")


def _known_classes(image_set: ImageSet, met: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """Returns whether each image is of a class that the model has met, given the images that it has met."""
    labels, classes = image_set.labels, len(image_set.class_names)
    counted = np.arange(len(labels))
    if groups is not None:  # the copies of an image count once in each class
        counted = np.unique(fingerprints.first_rows(groups.astype(np.int64) * classes + labels))
    hits, sizes = image_set.class_sizes(counted[met[counted]]), image_set.class_sizes(counted)
    return ((hits >= np.clip(_KNOWN_SHARE * sizes, 2, _KNOWN_COUNT)) | (hits == sizes))[labels]


def _in_classes(image_set: ImageSet, names: tuple[str, ...]) -> np.ndarray:
    return np.isin(image_set.class_names, names)[image_set.labels]


def _was_split_for_training(
    dataset: str, whole: ImageSet, trained: np.ndarray, known: np.ndarray, info: ModelInfo
) -> bool:
    """Returns whether training split this flat set, in which case all its models should meet the same test split."""
    if _is_training_dataset(dataset, info) and (trained | known).any():
        return True
    if info.class_names:
        return bool(trained.mean() >= 0.5)
    return whole.classes_of(known) == split_by_class(whole.class_names).get("train")


def _is_training_dataset(dataset: str, info: ModelInfo) -> bool:
    return info.dataset in (dataset, str(Path(dataset).expanduser().absolute()))


def _rows_within(whole: ImageSet, part: ImageSet) -> np.ndarray:
    """Returns the row in `whole` of each image of `part`. The two may have different image sizes."""

    def keys(image_set: ImageSet) -> list[tuple[str, int]]:
        names = [image_set.class_names[label] for label in image_set.labels]
        return list(zip(names, image_set.file_digests.tolist(), strict=True))

    row_of = {key: row for row, key in enumerate(keys(whole))}
    try:
        return np.array([row_of[key] for key in keys(part)])
    except KeyError:
        raise UserError(f"{part.name}: its images changed while they were being read; run the command again") from None
