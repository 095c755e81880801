"""Data sets laid out as folders."""

import os
import unicodedata
from pathlib import Path

from tfadvmeta.data.decoding import is_image_name
from tfadvmeta.data.listing import SPLIT_SPELLINGS, UNSPLIT, Classes, Listing, pooled
from tfadvmeta.data.manifests import read_manifest
from tfadvmeta.errors import UserError

_SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found")


def read_folder(root: Path) -> Listing:
    """Split folders, else a manifest for each split (miniImageNet's layout), else class folders. May be empty."""
    if folders := split_folders(root):
        splits = {split: class_folders(folder) for split, folder in folders.items()}
    elif manifests := split_manifests(root):
        splits = {split: pooled(read_manifest(path).splits.values()) for split, path in manifests.items()}
    else:
        splits = {UNSPLIT: class_folders(root)}
    return Listing({split: classes for split, classes in splits.items() if classes})


def split_folders(root: Path) -> dict[str, Path]:
    """A folder of images is a class whatever its name: CIFAR-100 has one called "train"."""
    named = [folder for folder in subfolders(root) if folder.name.lower() in SPLIT_SPELLINGS]
    return _by_split([folder for folder in named if subfolders(folder)])


def split_manifests(root: Path) -> dict[str, Path]:
    paths = [Path(entry.path) for entry in _entries(root) if entry.name.lower().endswith(".csv")]
    return _by_split([path for path in paths if path.stem.lower() in SPLIT_SPELLINGS])


def class_folders(root: Path) -> Classes:
    """The images under each subfolder that has any."""
    # macOS and Linux spell accented names differently.
    found = ({unicodedata.normalize("NFC", folder.name): _class_images(folder)} for folder in subfolders(root))
    return {name: paths for name, paths in pooled(found).items() if paths}


def subfolders(root: Path) -> list[Path]:
    return sorted(Path(entry.path) for entry in _entries(root) if entry.is_dir())


def _class_images(folder: Path) -> list[str]:
    direct, nested = [], []
    for entry in _entries(folder):
        # Links to folders are not followed here, since they may loop.
        if entry.is_dir(follow_symlinks=False):
            nested.append(_class_images(Path(entry.path)))
        elif is_image_name(entry.name):
            direct.append(entry.path)
    if not direct and sum(map(bool, nested)) > 1:
        raise UserError(
            f"{folder}: expected one class's images, but found several folders of images; "
            "the layout is <class>/<image>, alone or inside train/, val/ and test/"
        )
    return direct + [path for paths in nested for path in paths]


def _by_split(paths: list[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in sorted(paths):
        split = SPLIT_SPELLINGS[path.stem.lower()]
        if split in found:
            raise UserError(f"{path.parent}: both {found[split].name} and {path.name} could be the {split} split")
        found[split] = path
    return found


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if not entry.name.startswith(".") and entry.name not in _SYSTEM_FOLDERS]
    except OSError as error:
        raise UserError(f"{folder}: {error.strerror}") from None
