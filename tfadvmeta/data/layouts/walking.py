"""Walks folders, and tells their images from their other files."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from tfadvmeta.data.images.decoding import UNSUPPORTED_SUFFIXES, has_image_header, is_image_name
from tfadvmeta.data.layouts.listing import split_named
from tfadvmeta.errors import UserError

_SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found", "System Volume Information")
# Backups, unfinished downloads and cameras' thumbnails have an image's header, and would count it twice.
_LEFTOVERS = ("~", ".bak", ".orig", "_original", ".tmp", ".part", ".crdownload", ".thm")
_SEARCH_DEPTH = 4
_SEARCH_WIDTH = 100


def data_folder(data_dir: str | None) -> Path:
    """Returns `--data_dir` as an absolute path without links. It need not exist."""
    try:
        return Path(data_dir or ".").expanduser().resolve()
    except RuntimeError as error:  # a loop of links, or an unknown ~user
        raise UserError(f"--data_dir={data_dir}: {error}") from None


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """Returns the folder's entries in sorted order, without hidden and system files."""
    try:
        with os.scandir(folder) as found:
            kept = (entry for entry in found if not entry.name.startswith(".") and entry.name not in _SYSTEM_FOLDERS)
            return sorted(kept, key=lambda entry: entry.name)
    except OSError as error:
        raise UserError(f"{folder}: {error.strerror}") from None


def subfolders(root: Path) -> list[Path]:
    return [Path(entry.path) for entry in entries(root) if not _is_broken_link(entry) and entry.is_dir()]


def levels(root: Path) -> Iterator[list[Path]]:
    """Yields `root`, then its subfolders, then theirs. Depth and width are bounded, as a tree may be vast."""
    level = [root]
    for _ in range(_SEARCH_DEPTH):
        yield level
        nested = (inner for folder in level if os.access(folder, os.R_OK) for inner in subfolders(folder))
        level = list(itertools.islice(nested, _SEARCH_WIDTH))
    yield level


def unwrapped(folder: Path) -> Path:
    """Returns the inner folder of train/train/ or train/images/, as archives unpack, and otherwise `folder`."""
    split = split_named(folder.name)
    inner = subfolders(folder) if split else []
    repeats = len(inner) == 1 and (inner[0].name.lower() == "images" or split_named(inner[0].name) == split)
    return inner[0] if repeats and not contents(folder)[0] else folder


def contents(folder: Path, above: tuple[Path, ...] = ()) -> tuple[list[str], list[Path]]:
    """Returns the images directly in `folder`, and its subfolders but for links back to it or to one of `above`."""
    files, nested = [], []
    for entry in entries(folder):
        if _is_broken_link(entry) or entry.is_file():
            files.append(entry)
        elif entry.is_dir() and not _leads_back(entry, (*above, folder)):
            nested.append(Path(entry.path))
    return [entry.path for entry in _images(files)], nested


def images_under(folder: str | os.PathLike[str], above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Yields the images at any depth, and any folder that cannot be listed, so that reading it says why."""
    try:
        images, nested = contents(Path(folder), above)
    except UserError:
        yield os.fspath(folder)
        return
    yield from images
    for inner in nested:
        yield from images_under(inner, (*above, Path(folder)))


def _images(files: list[os.DirEntry[str]]) -> Iterator[os.DirEntry[str]]:
    """Yields the images, and the files that only claim to be images, so that they are reported and not skipped."""
    developed = None
    for entry in files:
        name = entry.name.lower()
        if is_image_name(name):
            yield entry
        elif name.endswith(UNSUPPORTED_SUFFIXES):
            # Cameras save a raw file beside the JPEG of the same photo.
            developed = developed or {Path(other.name).stem for other in files if is_image_name(other.name)}
            if Path(entry.name).stem not in developed:
                yield entry
        elif not name.endswith(_LEFTOVERS) and has_image_header(entry.path):
            yield entry


def _is_broken_link(entry: os.DirEntry[str]) -> bool:
    return entry.is_symlink() and not os.path.exists(entry.path)  # noqa: PTH110 (Path.exists raises if access is denied)


def _leads_back(entry: os.DirEntry[str], above: tuple[Path, ...]) -> bool:
    return entry.is_symlink() and any(folder.resolve().is_relative_to(Path(entry.path).resolve()) for folder in above)
