"""Loads the data set that `--dataset` names: a benchmark, a folder or a manifest, split by class or by image."""

import contextlib
import dataclasses
import difflib
import functools
import os
from collections.abc import Iterator
from pathlib import Path

from tfadvmeta.common.files import public_name
from tfadvmeta.data.benchmarks import glyphs
from tfadvmeta.data.benchmarks.completeness import differences
from tfadvmeta.data.benchmarks.finding import find_benchmark
from tfadvmeta.data.benchmarks.registry import BENCHMARKS, CORRUPTED_CIFAR
from tfadvmeta.data.image_set import SPLITS, ImageSet
from tfadvmeta.data.images.files import file_source
from tfadvmeta.data.layouts import manifests
from tfadvmeta.data.layouts.folders import read_folder, split_folders, why_no_labels
from tfadvmeta.data.layouts.listing import SPLIT_SPELLINGS, UNSPLIT, Listing, pooled, select_split
from tfadvmeta.data.layouts.packed import why_unread
from tfadvmeta.data.layouts.walking import data_folder, images_under
from tfadvmeta.data.splitting import Splits, load_part, split_by_image
from tfadvmeta.errors import UserError

MAX_IMAGE_SIZE = 1024
NO_CLASS = "(no class)"
_PATH_IMAGE_SIZE = 84


def is_named(dataset: str) -> bool:
    """Returns True for a benchmark or the embedded set, and False for a path."""
    return dataset in BENCHMARKS


def has_class_split(dataset: str) -> bool:
    """Returns False for a benchmark that is only split by image."""
    return not (is_named(dataset) and BENCHMARKS[dataset].class_names)


def is_flat(dataset: str, data_dir: str | None) -> bool:
    """Returns True for a folder or manifest that brings no splits of its own."""
    with _reading():
        return not is_named(dataset) and UNSPLIT in _read_path(dataset, data_folder(data_dir))[1].splits


def absolute_dataset(dataset: str, data_dir: str | None) -> str:
    """Returns a benchmark's name as it is, and for a path the absolute path at which it was found. It reads nothing."""
    folder = data_folder(data_dir)
    with _reading():
        return dataset if is_named(dataset) else str(_find_path(dataset, folder).absolute())


def default_image_size(dataset: str) -> int:
    return BENCHMARKS[dataset].image_size if is_named(dataset) else _PATH_IMAGE_SIZE


def load_split(
    dataset: str,
    split: str,
    *,
    data_dir: str | None,
    image_size: int,
    by_image: bool = False,
    disjoint: bool = True,
    near_copies: bool = True,
    crop: bool = False,
) -> ImageSet:
    """Returns the split train, val, test or all. Raises MissingSplit if the set lacks it, and UserError otherwise.

    Splits are by class, and with `disjoint`, which training needs, a set whose splits share classes is refused.
    With `by_image`, all splits have the same classes and label numbers. One that is held out of a user's images
    then keeps exact copies together, and with `near_copies` near ones too. A benchmark ignores `crop`.
    """
    split = SPLIT_SPELLINGS.get(split, split)
    if split not in (*SPLITS, UNSPLIT):
        raise UserError(f"--split={split}: choose from {', '.join(SPLITS)}, {UNSPLIT}")
    if not 1 <= image_size <= MAX_IMAGE_SIZE:
        raise UserError(f"--image_size={image_size}: must be from 1 to {MAX_IMAGE_SIZE}")
    _require_kind_of_split(dataset, by_image)
    with _reading():
        splits = _find_splits(dataset, split, data_dir, by_image, disjoint, crop)
    # The name goes into results, so it hides where a folder is, yet must not make the folder pass for a benchmark.
    name, benchmark = public_name(dataset), BENCHMARKS.get(dataset)
    name = f"./{name}" if is_named(name) and not benchmark else name
    image_set = load_part(splits, name, split, image_size, near_copies and not benchmark)
    note = differences(benchmark, splits, image_set) if benchmark and benchmark.download else splits.note
    return dataclasses.replace(image_set, note=note)


load_images = functools.partial(load_split, by_image=True)


def load_all_training_images(dataset: str, data_dir: str | None, image_size: int, crop: bool = False) -> ImageSet:
    """Returns the train split that `dataset` brings, or all of it if it brings none. Nothing is held out."""
    _require_kind_of_split(dataset, by_image=True)
    with _reading():
        splits = _find_splits(dataset, "train", data_dir, True, True, crop)
    split = "train" if "train" in splits.sources else UNSPLIT
    if split not in splits.sources:
        raise UserError(f"{splits.place} has no train split, only {', '.join(splits.sources)}")
    image_set = load_part(splits, public_name(dataset), split, image_size, hold_out=False)
    return dataclasses.replace(image_set, note=splits.note)


def load_without_labels(dataset: str, data_dir: str | None, image_size: int, crop: bool = False) -> ImageSet | None:
    """Returns None if `dataset` has labels, and else the images at any depth of it, or of its train folder."""
    with contextlib.suppress(UserError):
        is_flat(dataset, data_dir)
        return None
    with _reading():
        path, classes = _find_path(dataset, data_folder(data_dir)).resolve(), {}
        if path.is_dir() and (images := list(images_under(split_folders(path).get("train", path)))):
            classes[NO_CLASS] = images
        splits = Splits(str(path), {"train": file_source(classes, classes, crop=crop)}, crop=crop)
    return load_part(splits, public_name(dataset), "train", image_size) if classes else None


def _require_kind_of_split(dataset: str, by_image: bool) -> None:
    if not (by_image or has_class_split(dataset)):
        hint = "; cifar_fs and fc100 split it by class" if dataset == "cifar100" else ""
        raise UserError(
            f"--dataset={dataset} has no split by class for few-shot tasks; it is for ordinary classifiers, "
            f"which finetune makes{hint}"
        )
    if dataset == CORRUPTED_CIFAR:
        raise UserError(f"--dataset={dataset} holds test images only, for evaluate; train on cifar10")
    ordinary = [name for name, benchmark in BENCHMARKS.items() if "train" in benchmark.split_sizes]
    if by_image and is_named(dataset) and dataset not in ordinary:
        raise UserError(
            f"--dataset={dataset} is split by class, for few-shot tasks; an ordinary classifier takes "
            f"{', '.join(ordinary)}, a folder or a CSV file"
        )


def _find_splits(dataset: str, split: str, data_dir: str | None, by_image: bool, disjoint: bool, crop: bool) -> Splits:
    if dataset == glyphs.NAME:
        return Splits(dataset, {split: glyphs.glyph_source(split)})
    if is_named(dataset):
        splits = find_benchmark(BENCHMARKS[dataset], split, data_folder(data_dir), by_image)
        return splits._replace(benchmark=dataset)
    place, listing = _read_path(dataset, data_folder(data_dir), class_lists=not by_image)
    if by_image:
        return split_by_image(place, listing.splits, crop=crop)._replace(note=listing.note)
    source = file_source(
        select_split(listing.splits, split, place, disjoint), pooled(listing.splits.values()), crop=crop
    )
    return Splits(place, {split: source}, note=listing.note, crop=crop)


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}") from None


def _read_path(dataset: str, data_dir: Path, class_lists: bool = True) -> tuple[str, Listing]:
    path = _find_path(dataset, data_dir)
    # A manifest that is a link lists the images beside the link.
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    listing = read_folder(path, class_lists=class_lists) if path.is_dir() else manifests.read_manifest(path)
    if not listing.splits:
        raise UserError(f"{path}: {why_no_labels(path)}")
    return str(path), listing


def _find_path(dataset: str, data_dir: Path) -> Path:
    if not dataset:
        raise UserError("--dataset is required")
    for path in (Path(os.path.expanduser(dataset)), data_dir / dataset):  # noqa: PTH111 (Path's raises on ~nobody)
        if path.is_dir() or (path.exists() and path.suffix.lower() in manifests.SUFFIXES):
            return path
        if path.exists():
            cause = why_unread(path) or "unpack it or save it as CSV"
            raise UserError(f"--dataset={dataset}: expected a folder or a CSV file; {cause}")
        if path.is_symlink():
            raise UserError(f"--dataset={dataset}: the link leads to nothing, or back to itself")
    close = difflib.get_close_matches(dataset.lower(), BENCHMARKS, n=1)
    hint = f"did you mean {close[0]}?" if close else f"the names are {', '.join(BENCHMARKS)}"
    raise UserError(f"--dataset={dataset}: no such benchmark, folder or file; {hint}")
