"""Data sets laid out as folders."""

import contextlib
import os
import re
import unicodedata
from pathlib import Path

from tfadvmeta.common.text import first_few
from tfadvmeta.data.layouts.class_lists import read_class_lists
from tfadvmeta.data.layouts.listing import SPLIT_SPELLINGS, UNSPLIT, Classes, Listing, pooled, split_named
from tfadvmeta.data.layouts.manifests import NoLabels, read_manifest
from tfadvmeta.data.layouts.packed import why_unread_under
from tfadvmeta.data.layouts.walking import contents, entries, images_under, subfolders, unwrapped
from tfadvmeta.errors import UserError

# Only the usual names count: any other table may be a sample submission, or a model's answers.
_LABEL_FILE = re.compile(r"metadata|labels?|_classes|annotations|project-\d+-at-.*", re.IGNORECASE)


def read_folder(root: Path, *, class_lists: bool = True) -> Listing:
    """Reads split folders, label files or class folders. The listing is empty if nothing gives labels."""
    if folders := split_folders(root):
        return _read_split_folders(root, folders)
    # Hubs keep the split folders in data/, and a label file either beside them or above.
    if len(inner := subfolders(root)) == 1 and (folders := split_folders(inner[0])):
        listing = _read_split_folders(inner[0], folders)
        return listing if listing.splits else _read_split_folders(root, folders)
    if (manifests := split_manifests(root)) and (splits := _read_label_files(root)):
        return Listing(splits, note=_unlabelled([path for path in manifests if split_named(path.stem) not in splits]))
    splits = _read_unsplit(root)
    classes = splits.get(UNSPLIT)
    if class_lists and classes and (lists := read_class_lists(_class_list_files(root), classes)):
        unlisted = len(classes) - sum(map(len, lists.values()))
        return Listing(
            {split: {name: classes[name] for name in names} for split, names in lists.items()},
            note=f"{unlisted} of {len(classes)} class folders in no split list" if unlisted else "",
        )
    return Listing(splits)


def why_no_labels(root: Path) -> str:
    """Returns the cause and the remedy for a folder whose listing is empty."""
    folders = [unwrapped(folder) for folder in split_folders(root).values()]
    for path in (path for folder in (root, *folders) for path in _label_files(folder)):
        try:
            read_manifest(path)
        except NoLabels as error:
            return f"no labels were found: {error}"
    if not next(images_under(root), None) and (cause := why_unread_under(root)):
        return f"there are no class folders with images; {cause}"
    return (
        "no labels were found: there are no class folders with images; put each class's images in a folder of its "
        "own, add a metadata.csv with the columns file_name and label, or give the path of your own CSV file"
    )


def split_folders(root: Path) -> dict[str, Path]:
    """Returns the folders that are splits. One of loose images may be a class: CIFAR-100 has one called "train"."""
    folders = subfolders(root)
    named = {folder: contents(folder) for folder in folders if split_named(folder.name)}
    nested = [folder for folder, (images, inner) in named.items() if len(inner) >= max(1, len(images))]
    filled = [folder for folder, (images, inner) in named.items() if images or inner]
    if not filled:
        return {}
    others = sum(any(images_under(folder)) for folder in folders if folder not in named)
    outnumber = not others or len(filled) >= min(max(2, others), 3)
    labelled = any(map(_label_files, filled)) or (others < 2 and bool(split_manifests(root)))
    if not (nested or outnumber or labelled):
        return {}
    # Beside train/, a folder such as train_images/ is something else.
    plain = {split_named(folder.name) for folder in filled if folder.name.lower() in SPLIT_SPELLINGS}
    return _by_split([f for f in filled if f.name.lower() in SPLIT_SPELLINGS or split_named(f.name) not in plain])


def split_manifests(root: Path) -> list[Path]:
    return [path for path in _label_files(root) if split_named(path.stem)]


def _read_split_folders(root: Path, folders: dict[str, Path]) -> Listing:
    splits = {}
    for split, folder in folders.items():
        inner = unwrapped(folder)
        images, nested = contents(inner)
        found = _read_unsplit(inner) if len(nested) >= len(images) else _read_label_files(inner)
        if found := found or (_read_label_files(folder) if inner != folder else {}):
            splits[split] = pooled(found.values())
    if splits.keys() != folders.keys():
        listed = _read_label_files(root)
        if UNSPLIT in listed:
            listed |= _by_folder(listed.pop(UNSPLIT), folders)
        if splits:
            listed.pop(UNSPLIT, None)
        splits = listed | splits
    unlabelled = [folder for split, folder in folders.items() if split not in splits and UNSPLIT not in splits]
    # A competition labels only its train/, which is then all that there is to split.
    if splits.keys() == {"train"} and any(contents(unwrapped(folders.get("train", root)))[0]) and unlabelled:
        splits = {UNSPLIT: splits["train"]}
    return Listing(splits, note=_unlabelled(unlabelled))


def _unlabelled(paths: list[Path]) -> str:
    return f"no labels were found for {first_few([path.name for path in paths])}" if paths else ""


def _by_folder(classes: Classes, folders: dict[str, Path]) -> dict[str, Classes]:
    """Gives each image the split of the folder that it lies in. If one lies in none, the set has no splits."""
    splits: dict[str, Classes] = {}
    for name, paths in classes.items():
        for path in paths:
            split = next((split for split, folder in folders.items() if path.startswith(f"{folder}{os.sep}")), None)
            if not split:
                return {UNSPLIT: classes}
            splits.setdefault(split, {}).setdefault(name, []).append(path)
    return splits


def _read_unsplit(folder: Path) -> dict[str, Classes]:
    """Subfolders are the classes, unless a label file shows that they are mere batches of several classes."""
    if not _label_files(folder):
        listed = {}
    elif sum(any(images_under(inner)) for inner in subfolders(folder)) < 2:
        listed = _read_label_files(folder)
    else:
        try:
            listed = _read_label_files(folder)
        except UserError:  # class folders need no label file, so a faulty one does not stop them
            listed = {}
        classes = pooled(listed.values())
        placed = {(os.path.dirname(path), name) for name in classes for path in classes[name]}  # noqa: PTH120
        if len(placed) == len({parent for parent, _ in placed}):
            listed = {}
    return listed or ({UNSPLIT: found} if (found := class_folders(folder)) else {})


def _label_files(folder: Path) -> list[Path]:
    tables = (Path(entry.path) for entry in entries(folder) if entry.name.lower().endswith((".csv", ".tsv", ".jsonl")))
    return [path for path in tables if split_named(path.stem) or _LABEL_FILE.fullmatch(path.stem)]


def _read_label_files(folder: Path) -> dict[str, Classes]:
    """Files that are named after splits come before the others. A file without labels is passed over."""
    named = split_manifests(folder)
    if found := _read_manifests(named):
        return {split: pooled(found[path].splits.values()) for split, path in _by_split(list(found)).items()}
    found = _read_manifests([path for path in _label_files(folder) if path not in named])
    if len(found) > 1:
        raise UserError(f"{folder}: {' and '.join(path.name for path in found)} give labels; name the file to use")
    return next((listing.splits for listing in found.values()), {})


def _read_manifests(paths: list[Path]) -> dict[Path, Listing]:
    found = {}
    for path in paths:
        with contextlib.suppress(NoLabels):
            found[path] = read_manifest(path)
    return found


def class_folders(root: Path) -> Classes:
    """Returns the images under each subfolder that has any."""
    found = ({_class_name(folder): _class_images(folder)} for folder in subfolders(root))
    return {name: paths for name, paths in pooled(found).items() if paths}


def _class_name(folder: Path) -> str:
    """Returns a name that is printable even if it is not UTF-8, and whose accents are alike on macOS and Linux."""
    return unicodedata.normalize("NFC", os.fsencode(folder.name).decode(errors="backslashreplace"))


def _class_images(folder: Path, above: tuple[Path, ...] = ()) -> list[str]:
    direct, inner = contents(folder, above)
    nested = [_class_images(path, (*above, folder)) for path in inner]
    # Only a class folder itself is in doubt: further down, several folders are just albums.
    if not above and not direct and sum(map(bool, nested)) > 1:
        raise UserError(
            f"{folder}: expected one class's images, but found several folders of images; "
            "the layout is <class>/<image>, alone or inside train/, val/ and test/"
        )
    return direct + [path for paths in nested for path in paths]


def _class_list_files(root: Path) -> dict[str, Path]:
    paths = [Path(entry.path) for entry in entries(root) if entry.name.lower().endswith(".txt")]
    return _by_split([path for path in paths if path.stem.lower() in SPLIT_SPELLINGS])


def _by_split(paths: list[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in sorted(paths):
        split = str(split_named(path.stem))
        if split in found:
            raise UserError(f"{path.parent}: both {found[split].name} and {path.name} could be the {split} split")
        found[split] = path
    return found
