"""Finds a named benchmark: under `--data_dir` if it is there, else in TensorFlow Datasets."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from tfadvmeta.common.text import first_few
from tfadvmeta.data.benchmarks.binary_downloads import cifar_source
from tfadvmeta.data.benchmarks.registry import Benchmark, plain_name
from tfadvmeta.data.benchmarks.tfds_source import find_prepared, prepare, tfds_source
from tfadvmeta.data.cache import Source
from tfadvmeta.data.images.files import file_source
from tfadvmeta.data.layouts import folders
from tfadvmeta.data.layouts.listing import UNSPLIT, Classes, Listing, MissingSplit, pooled, select_split
from tfadvmeta.data.layouts.packed import why_unread, why_unread_under
from tfadvmeta.data.layouts.walking import entries, levels, subfolders
from tfadvmeta.errors import UserError

T = TypeVar("T")


def benchmark_source(benchmark: Benchmark, split: str, data_dir: Path) -> Source:
    def local(root: Path, trusted: bool) -> Source | None:
        if benchmark.tfds == "cifar100" and (source := cifar_source(root, benchmark.classes(split))):
            return source
        if listing := find_listing(benchmark, root, trusted):
            return file_source(str(root), _select(benchmark, split, listing, str(root)), listing.boxes)
        if benchmark.tfds:  # before a download that would not help
            _require_standard_split(benchmark, split)
        return None

    def from_tfds(prepared: Path) -> Source:
        _require_standard_split(benchmark, split)
        return tfds_source(benchmark, split, prepared)

    return locate(benchmark, data_dir, local, from_tfds)


def locate(
    benchmark: Benchmark,
    data_dir: Path,
    local: Callable[[Path, bool], T | None],
    from_tfds: Callable[[Path], T],
) -> T:
    """`local` takes a folder and whether it is named after the benchmark; `from_tfds` takes a prepared folder."""
    home = data_dir / benchmark.name
    if not data_dir.is_dir():
        raise UserError(
            f"--data_dir={data_dir}: no such folder; create it, then download {benchmark.download} "
            f"and unpack it in {home}"
        )
    # Looked for first, because TFDS's own folder for EuroSAT is also called eurosat.
    prepared = find_prepared(benchmark, data_dir) if benchmark.tfds else None
    if prepared and (not home.is_dir() or prepared.is_relative_to(home)):
        return from_tfds(prepared)
    name = plain_name(benchmark.name)
    if not home.is_dir():
        home = next((folder for folder in subfolders(data_dir) if plain_name(folder.name) == name), home)
    root = home if home.is_dir() else data_dir
    # A folder that is not named after the benchmark must show by its classes that it holds it. Nor is it searched,
    # since a subfolder may be another set with the same class names.
    trusted = plain_name(root.name) == name
    for level in levels(root.resolve()) if trusted else [[root]]:
        found = {folder: source for folder in level if (source := local(folder, trusted))}
        if len(found) > 1:
            raise UserError(f"{benchmark.name} could be any of {first_few(list(map(str, found)))}; keep one in {root}")
        if found:
            return found.popitem()[1]
    if trusted:
        cause = why_unread_under(root)
    else:
        causes = (why_unread(Path(entry.path)) for entry in entries(root) if name in plain_name(entry.name))
        cause = next(filter(None, causes), "")
    problem = f"{root}: {cause}. For {benchmark.name}," if cause else f"{benchmark.name} is not in {home}:"
    by_hand = f"{problem} download {benchmark.download} and unpack it {f'in {home}' if cause else 'there'}"
    if not benchmark.tfds or (root == home and any(home.iterdir())):
        raise UserError(by_hand)
    return from_tfds(prepared or prepare(benchmark, by_hand))


def find_listing(benchmark: Benchmark, root: Path, trusted: bool) -> Listing | None:
    if benchmark.read_download and (listing := benchmark.read_download(root)):
        return listing
    for folder in (*(root / inner for inner in benchmark.inner_folders), root):
        if folder.is_dir() and _may_hold(benchmark, folder, trusted):
            listing = folders.read_folder(folder)
            if listing.splits and (trusted or _agrees(benchmark, listing)):
                return listing
    return None


def _may_hold(benchmark: Benchmark, folder: Path, trusted: bool) -> bool:
    """A glance at names, which spares listing every image of a folder that holds something else."""
    splits = folders.split_folders(folder)
    if (trusted and splits) or (folders.split_manifests(folder) and (trusted or (folder / "images").is_dir())):
        return True
    children = (child for parent in splits.values() or [folder] for child in subfolders(parent))
    return any(benchmark.standard_name(child.name) for child in children)


def _agrees(benchmark: Benchmark, listing: Listing) -> bool:
    """CIFAR-FS's folders hold FC100's classes, but in other splits."""
    if _is_split_by_class(listing):
        return all(
            benchmark.standard_name(name) in benchmark.classes(split)
            for split, classes in listing.splits.items()
            for name in classes
        )
    return sum(bool(benchmark.standard_name(name)) for name in pooled(listing.splits.values())) > 1


def _select(benchmark: Benchmark, split: str, listing: Listing, place: str) -> Classes:
    """Split folders are taken as they are; anything else is split by the packaged lists."""
    splits = standard_names(benchmark, listing)
    if _is_split_by_class(listing):
        return select_split(splits, split, place)
    _require_standard_split(benchmark, split)
    available = splits["train"] if benchmark.train_images_only and "train" in splits else pooled(splits.values())
    if chosen := {name: available[name] for name in benchmark.classes(split) if name in available}:
        return chosen
    raise MissingSplit(f"{place} holds no {split} class of {benchmark.name}, such as {benchmark.classes(split)[0]}")


def standard_names(benchmark: Benchmark, listing: Listing) -> dict[str, Classes]:
    return {
        part: pooled({benchmark.standard_name(name) or name: paths} for name, paths in classes.items())
        for part, classes in listing.splits.items()
    }


def _is_split_by_class(listing: Listing) -> bool:
    """False for no splits, and for splits by image, which all hold the same classes."""
    class_sets = {frozenset(classes) for classes in listing.splits.values()}
    return UNSPLIT not in listing.splits and (len(listing.splits) == 1 or len(class_sets) > 1)


def _require_standard_split(benchmark: Benchmark, split: str) -> None:
    if not benchmark.classes(split):
        raise MissingSplit(f"{benchmark.name} has no {split} split: all its classes are for testing")
