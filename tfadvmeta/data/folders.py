"""Data sets laid out as folders."""

import os
import unicodedata
from pathlib import Path

from tfadvmeta.data.class_lists import read_class_lists
from tfadvmeta.data.listing import SPLIT_SPELLINGS, UNSPLIT, Classes, Listing, pooled
from tfadvmeta.data.manifests import read_manifest
from tfadvmeta.data.walking import contents, entries, subfolders
from tfadvmeta.errors import UserError


def read_folder(root: Path, *, class_lists: bool = True) -> Listing:
    """Split folders, else a manifest for each split (miniImageNet's layout), else class folders. May be empty."""
    note = ""
    if folders := split_folders(root):
        splits = {split: class_folders(folder) for split, folder in folders.items()}
    elif manifests := split_manifests(root):
        splits = {split: pooled(read_manifest(path).splits.values()) for split, path in manifests.items()}
    else:
        classes = class_folders(root)
        splits = {UNSPLIT: classes}
        if class_lists and classes and (lists := read_class_lists(_split_files(root, ".txt"), classes)):
            splits = {split: {name: classes[name] for name in names} for split, names in lists.items()}
            if unlisted := len(classes) - sum(map(len, lists.values())):
                note = f"{unlisted} of {len(classes)} class folders in no split list"
    return Listing({split: classes for split, classes in splits.items() if classes}, note=note)


def split_folders(root: Path) -> dict[str, Path]:
    """A folder that mostly holds images is a class whatever its name: CIFAR-100 has one called "train"."""
    named = {folder: contents(folder) for folder in subfolders(root) if folder.name.lower() in SPLIT_SPELLINGS}
    return _by_split([folder for folder, (images, nested) in named.items() if len(nested) >= max(1, len(images))])


def split_manifests(root: Path) -> dict[str, Path]:
    return _split_files(root, ".csv")


def class_folders(root: Path) -> Classes:
    """The images under each subfolder that has any."""
    found = ({_class_name(folder): _class_images(folder)} for folder in subfolders(root))
    return {name: paths for name, paths in pooled(found).items() if paths}


def _class_name(folder: Path) -> str:
    """Printable even if it is not UTF-8, and alike on macOS and Linux, which spell accents differently."""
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


def _split_files(root: Path, suffix: str) -> dict[str, Path]:
    paths = [Path(entry.path) for entry in entries(root) if entry.name.lower().endswith(suffix)]
    return _by_split([path for path in paths if path.stem.lower() in SPLIT_SPELLINGS])


def _by_split(paths: list[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in sorted(paths):
        split = SPLIT_SPELLINGS[path.stem.lower()]
        if split in found:
            raise UserError(f"{path.parent}: both {found[split].name} and {path.name} could be the {split} split")
        found[split] = path
    return found
