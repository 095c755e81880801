"""From `--dataset` to images."""

import contextlib
import dataclasses
import difflib
import os
from collections.abc import Iterator
from pathlib import Path

from tfadvmeta.common.files import public_name
from tfadvmeta.data.benchmarks import corruptions, glyphs
from tfadvmeta.data.benchmarks.finding import benchmark_source
from tfadvmeta.data.benchmarks.image_benchmarks import IMAGE_BENCHMARKS
from tfadvmeta.data.benchmarks.registry import BENCHMARKS
from tfadvmeta.data.cache import load_cached
from tfadvmeta.data.image_set import SPLITS, ImageSet, class_keys
from tfadvmeta.data.image_splits import ImageSplits, listed_splits, load_part
from tfadvmeta.data.images.files import file_source
from tfadvmeta.data.layouts import manifests
from tfadvmeta.data.layouts.folders import read_folder, why_no_labels
from tfadvmeta.data.layouts.listing import SPLIT_SPELLINGS, UNSPLIT, Listing, MissingSplit, pooled, select_split
from tfadvmeta.data.layouts.packed import why_unread
from tfadvmeta.data.layouts.walking import data_folder
from tfadvmeta.errors import UserError

__all__ = [
    "MissingSplit",
    "absolute_dataset",
    "class_keys",
    "default_image_size",
    "has_class_split",
    "is_flat",
    "is_named",
    "load_images",
    "load_split",
    "require_findable",
]

MAX_IMAGE_SIZE = 1024
_PATH_IMAGE_SIZE = 84
_IMAGE_SIZES = {glyphs.NAME: glyphs.IMAGE_SIZE, corruptions.NAME: corruptions.IMAGE_SIZE} | {
    known.name: known.image_size for known in (*BENCHMARKS.values(), *(b.origin for b in IMAGE_BENCHMARKS.values()))
}


def is_named(dataset: str) -> bool:
    """True for a benchmark or the embedded set, False for a path."""
    return dataset in _IMAGE_SIZES


def has_class_split(dataset: str) -> bool:
    """False for a benchmark that is only split by image."""
    return dataset in BENCHMARKS or dataset not in (*IMAGE_BENCHMARKS, corruptions.NAME)


def is_flat(dataset: str, data_dir: str | None) -> bool:
    """True for a folder or manifest that brings no splits of its own."""
    return not is_named(dataset) and UNSPLIT in _read_path(dataset, data_folder(data_dir))[1].splits


def require_findable(dataset: str, data_dir: str | None) -> None:
    """Reads nothing, so that a mistyped name can be reported before TensorFlow is imported."""
    absolute_dataset(dataset, data_dir)


def absolute_dataset(dataset: str, data_dir: str | None) -> str:
    """Returns a benchmark's name as it is, and for a path the absolute path at which it was found."""
    folder = data_folder(data_dir)
    with _reading():
        return dataset if is_named(dataset) else str(_find_path(dataset, folder).absolute())


def default_image_size(dataset: str) -> int:
    return _IMAGE_SIZES.get(dataset, _PATH_IMAGE_SIZE)


def load_split(
    dataset: str, split: str, *, data_dir: str | None, image_size: int, faithful: bool = True, disjoint: bool = True
) -> ImageSet:
    """A split by class: train, val, test or all. Raises MissingSplit if the set lacks it, else UserError.

    Unless `faithful`, a path is decoded as benchmarks are, which is what runs from release 0.1 were trained on.
    With `disjoint`, which training needs, a set whose splits share classes is refused.
    """
    split = _checked(split, image_size)
    if not has_class_split(dataset):
        hint = "; cifar_fs and fc100 split it by class" if dataset == "cifar100" else ""
        raise UserError(
            f"--dataset={dataset} has no split by class for few-shot tasks; it is for ordinary classifiers, "
            f"which finetune makes{hint}"
        )
    if dataset == glyphs.NAME:
        return load_cached(glyphs.glyph_source(split), dataset, split, image_size)
    if benchmark := BENCHMARKS.get(dataset):
        with _reading():
            source = benchmark_source(benchmark, split, data_folder(data_dir))
        # CIFAR-FS and FC100 may come from one place, and must not take each other for stale.
        image_set = load_cached(source._replace(place=f"{dataset} {source.place}"), dataset, split, image_size)
        return dataclasses.replace(image_set, note=benchmark.note(image_set))
    place, listing = _read_path(dataset, data_folder(data_dir))
    classes = select_split(listing.splits, split, place, disjoint)
    source = file_source(place, classes, faithful=faithful, whole=pooled(listing.splits.values()))
    return dataclasses.replace(load_cached(source, _public_name(dataset), split, image_size), note=listing.note)


def load_images(
    dataset: str, split: str, *, data_dir: str | None, image_size: int, faithful: bool = True, near_copies: bool = True
) -> ImageSet:
    """As `load_split`, but a split by image: all splits have the same classes and label numbers."""
    split = _checked(split, image_size)
    with _reading():
        splits, note = _find_image_splits(dataset, data_folder(data_dir), faithful)
    image_set = load_part(
        splits._replace(near_copies=near_copies and not is_named(dataset)), _public_name(dataset), split, image_size
    )
    if benchmark := IMAGE_BENCHMARKS.get(dataset):
        note = benchmark.note(splits, image_set)
    return dataclasses.replace(image_set, note=note)


def _checked(split: str, image_size: int) -> str:
    """The split's usual spelling."""
    split = SPLIT_SPELLINGS.get(split, split)
    if split not in (*SPLITS, UNSPLIT):
        raise UserError(f"--split={split}: choose from {', '.join(SPLITS)}, {UNSPLIT}")
    if not 1 <= image_size <= MAX_IMAGE_SIZE:
        raise UserError(f"--image_size={image_size}: must be from 1 to {MAX_IMAGE_SIZE}")
    return split


def _public_name(dataset: str) -> str:
    """The name goes into results, so it hides where a folder is, yet must not make the folder pass for a benchmark."""
    name = public_name(dataset)
    return f"./{name}" if is_named(name) and not is_named(dataset) else name


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}") from None


def _find_image_splits(dataset: str, data_dir: Path, faithful: bool) -> tuple[ImageSplits, str]:
    """Also returns the note on what was left out."""
    if dataset in IMAGE_BENCHMARKS:
        return IMAGE_BENCHMARKS[dataset].find(data_dir), ""
    if dataset == corruptions.NAME:
        raise UserError(f"--dataset={dataset} holds test images only, for evaluate; train on cifar10")
    if is_named(dataset):
        raise UserError(
            f"--dataset={dataset} is split by class, for few-shot tasks; an ordinary classifier takes "
            f"{', '.join(IMAGE_BENCHMARKS)}, a folder or a CSV file"
        )
    place, listing = _read_path(dataset, data_dir, class_lists=False)
    whole = pooled(listing.splits.values())
    sources = {
        split: file_source(place, part, faithful=faithful, whole=whole) for split, part in listing.splits.items()
    }
    return listed_splits(place, listing.splits)._replace(sources=sources), listing.note


def _read_path(dataset: str, data_dir: Path, class_lists: bool = True) -> tuple[str, Listing]:
    with _reading():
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
    close = difflib.get_close_matches(dataset.lower(), _IMAGE_SIZES, n=1)
    hint = f"did you mean {close[0]}?" if close else f"the names are {', '.join(_IMAGE_SIZES)}"
    raise UserError(f"--dataset={dataset}: no such benchmark, folder or file; {hint}")
