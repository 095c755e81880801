"""Finds a named benchmark: under `--data_dir` if it is there, else in TensorFlow Datasets."""

from pathlib import Path

from tfadvmeta.common.text import first_few
from tfadvmeta.data.benchmarks.registry import Benchmark, plain_name
from tfadvmeta.data.benchmarks.tfds_source import find_prepared, prepare, tfds_source
from tfadvmeta.data.cache import joined
from tfadvmeta.data.images.files import file_source
from tfadvmeta.data.layouts import folders
from tfadvmeta.data.layouts.listing import UNSPLIT, Listing, MissingSplit, pooled, select_split, share_classes
from tfadvmeta.data.layouts.packed import why_unread, why_unread_under
from tfadvmeta.data.layouts.walking import entries, levels, subfolders
from tfadvmeta.data.splitting import Splits, split_by_image
from tfadvmeta.errors import MissingBenchmark, UserError


def find_benchmark(benchmark: Benchmark, split: str, data_dir: Path, by_image: bool) -> Splits:
    """Returns the benchmark's splits by image, or else its one `split` by class."""
    home = data_dir / benchmark.name
    if not data_dir.is_dir():
        raise MissingBenchmark(
            f"--data_dir={data_dir}: no such folder; create it, then download {benchmark.download} "
            f"and unpack it in {home}"
        )
    # Looked for first, because TFDS's own folder for EuroSAT is also called eurosat.
    prepared = find_prepared(benchmark, data_dir) if benchmark.tfds else None
    if prepared and (not home.is_dir() or prepared.is_relative_to(home)):
        return _from_tfds(benchmark, split, by_image, prepared)
    name = plain_name(benchmark.name)
    if not home.is_dir():
        home = next((folder for folder in subfolders(data_dir) if plain_name(folder.name) == name), home)
    root = home if home.is_dir() else data_dir
    # A folder that is not named after the benchmark must show by its classes that it holds it. Nor is it searched,
    # since a subfolder may be another set with the same class names.
    trusted = plain_name(root.name) == name
    for level in levels(root.resolve()) if trusted else [[root]]:
        found = {path: held for path in level if (held := _from_folder(benchmark, split, by_image, path, trusted))}
        if len(found) > 1:
            raise UserError(f"{benchmark.name} could be any of {first_few(list(map(str, found)))}; keep one in {root}")
        if found:
            return found.popitem()[1]
    if benchmark.tfds:  # before a download that would not help
        _require_standard_split(benchmark, split, by_image)
    if trusted:
        cause = why_unread_under(root)
    else:
        causes = (why_unread(Path(entry.path)) for entry in entries(root) if name in plain_name(entry.name))
        cause = next(filter(None, causes), "")
    problem = f"{root}: {cause}. For {benchmark.name}," if cause else f"{benchmark.name} is not in {home}:"
    by_hand = f"{problem} download {benchmark.download} and unpack it {f'in {home}' if cause else 'there'}"
    if not cause:
        by_hand += f", or set --data_dir to the folder that holds {benchmark.name}"
    if not benchmark.tfds or (root == home and any(home.iterdir())):
        raise MissingBenchmark(by_hand)
    try:
        prepared = prepared or prepare(benchmark, by_hand)
    except UserError as error:
        raise MissingBenchmark(error) from None
    return _from_tfds(benchmark, split, by_image, prepared)


def _from_tfds(benchmark: Benchmark, split: str, by_image: bool, prepared: Path) -> Splits:
    _require_standard_split(benchmark, split, by_image)
    if not by_image:
        return Splits(str(prepared), {split: tfds_source(benchmark, split, prepared)})
    parts = {part: tfds_source(benchmark, UNSPLIT, prepared, [part]) for part in benchmark.split_sizes}
    return Splits(str(prepared), parts, benchmark.classes(UNSPLIT))


def _from_folder(benchmark: Benchmark, split: str, by_image: bool, root: Path, trusted: bool) -> Splits | None:
    """Returns None if `root` does not hold the benchmark. `trusted` says whether it is named after the benchmark."""
    place, classes = str(root), benchmark.classes(UNSPLIT if by_image else split)
    if benchmark.read_binary and (parts := benchmark.read_binary(root, classes)):
        return Splits(place, parts, classes) if by_image else Splits(place, {split: joined(parts.values())})
    if not (listing := _find_listing(benchmark, by_image, root, trusted)):
        return None
    splits = {
        part: pooled({benchmark.standard_name(name) or name: paths} for name, paths in listed.items())
        for part, listed in listing.splits.items()
    }
    if by_image:
        # The few-shot folders of the same images say nothing of the official split.
        few_shot = benchmark.splits and not share_classes(splits)
        return split_by_image(place, {UNSPLIT: pooled(splits.values())} if few_shot else splits, ignore_profile=True)
    # Folders that are split by class are taken as they are, and anything else is split by the packaged lists.
    if _is_split_by_class(listing):
        chosen = select_split(splits, split, place)
    else:
        _require_standard_split(benchmark, split, by_image)
        available = splits["train"] if benchmark.train_images_only and "train" in splits else pooled(splits.values())
        if not (chosen := {name: available[name] for name in classes if name in available}):
            raise MissingSplit(f"{place} holds no {split} class of {benchmark.name}, such as {classes[0]}")
    return Splits(place, {split: file_source(chosen, chosen, listing.boxes, ignore_profile=True)})


def _find_listing(benchmark: Benchmark, by_image: bool, root: Path, trusted: bool) -> Listing | None:
    if benchmark.read_download and (listing := benchmark.read_download(root, by_image)):
        return listing
    for folder in (*(root / inner for inner in benchmark.inner_folders), root):
        if folder.is_dir() and _may_hold(benchmark, folder, trusted):
            listing = folders.read_folder(folder)
            if listing.splits and (trusted or _agrees(benchmark, listing)):
                return listing
    return None


def _may_hold(benchmark: Benchmark, folder: Path, trusted: bool) -> bool:
    """Judges by names alone, which spares listing every image of a folder that holds something else."""
    splits = folders.split_folders(folder)
    if (trusted and splits) or (folders.split_manifests(folder) and (trusted or (folder / "images").is_dir())):
        return True
    children = (child for parent in splits.values() or [folder] for child in subfolders(parent))
    return any(benchmark.standard_name(child.name) for child in children)


def _agrees(benchmark: Benchmark, listing: Listing) -> bool:
    """Returns whether the classes are the benchmark's. CIFAR-FS's folders hold FC100's, but in other splits."""
    if _is_split_by_class(listing):
        return all(
            benchmark.standard_name(name) in benchmark.classes(split)
            for split, classes in listing.splits.items()
            for name in classes
        )
    return sum(bool(benchmark.standard_name(name)) for name in pooled(listing.splits.values())) > 1


def _is_split_by_class(listing: Listing) -> bool:
    """Returns False for no splits, and for splits by image, which all hold the same classes."""
    class_sets = {frozenset(classes) for classes in listing.splits.values()}
    return UNSPLIT not in listing.splits and (len(listing.splits) == 1 or len(class_sets) > 1)


def _require_standard_split(benchmark: Benchmark, split: str, by_image: bool) -> None:
    if not (by_image or benchmark.classes(split)):
        raise MissingSplit(f"{benchmark.name} has no {split} split: all its classes are for testing")
