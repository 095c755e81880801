"""Finds the image file that a row of a manifest means."""

import functools
import os
import re
import unicodedata
from pathlib import Path
from urllib.parse import unquote

from tfadvmeta.common.text import first_few
from tfadvmeta.data.layouts.listing import split_named
from tfadvmeta.data.layouts.walking import contents, subfolders, unwrapped
from tfadvmeta.errors import UserError

# Label Studio lists addresses on its server, and puts eight hexadecimal digits before an upload's name.
_LABEL_STUDIO = re.compile(
    r"/data/(?:upload/\d+/(?P<upload>(?:[0-9a-f]{8}-)?(?P<name>.+))|local-files/\?d=(?P<path>.+))"
)


class ImageFinder:
    """Looks beside the manifest, then in images/, then in the row's split folder, then in the other folders."""

    def __init__(self, manifest: Path) -> None:
        self._root = manifest.parent
        self._split = split_named(manifest.stem)
        self._by_name = functools.cache(_images_by_name)
        self._search_order = functools.cache(self._folders_for)

    def find(self, listed: str, split: str | None, where: str) -> str:
        """An image that is not found keeps the path that was listed, so that reading it reports it with the rest."""
        names = [listed, listed.removesuffix(".0")]  # a table library may write the id 7 as 7.0
        if address := _LABEL_STUDIO.fullmatch(unquote(listed)):
            path = address["path"]
            names += [path, Path(path).name] if path else [address["upload"], address["name"]]
        for name in names:
            for base in (self._root, self._root / "images"):
                if os.path.isfile(image := _on_disk(base, name)):  # noqa: PTH113
                    return image
        for name in names:
            for folders in self._search_order(split or self._split):
                found = [image for folder in folders for image in self._matches(folder, name)]
                if len(found) > 1:
                    raise UserError(f"{where}: {listed} could be any of {first_few(found)}; give its whole path")
                if found:
                    return found[0]
        return _on_disk(self._root, listed)

    def _matches(self, folder: Path, name: str) -> list[str]:
        parent, last = os.path.split(_on_disk(folder, name))
        return self._by_name(parent).get(last, [])

    def _folders_for(self, split: str | None) -> list[list[Path]]:
        """Competitions number train and test images alike, so a label never goes to a namesake in another split."""
        folders = {unwrapped(folder): split_named(folder.name) for folder in subfolders(self._root)}
        own = [folder for folder, named in folders.items() if named == (split or "train")]
        taken = {name for folder in own for name in self._by_name(str(folder))}
        others = [
            folder
            for folder, named in folders.items()
            if not named or (not split and taken.isdisjoint(self._by_name(str(folder))))
        ]
        return [own, [self._root], [self._root / "images"], others]


def _images_by_name(folder: str) -> dict[str, list[str]]:
    """Each image is listed under its name both with and without the file ending."""
    found: dict[str, list[str]] = {}
    if os.path.isdir(folder) and os.access(folder, os.R_OK):  # noqa: PTH112
        for image in contents(Path(folder))[0]:
            for name in {Path(image).name, Path(image).stem}:
                found.setdefault(name, []).append(image)
    return found


def _on_disk(base: Path, relative: str) -> str:
    """macOS and Linux spell accents differently, and a file may have been listed on one and copied to the other."""
    if relative.isascii():
        return os.path.normpath(os.path.join(base, relative))  # noqa: PTH118
    spellings = [relative, *(unicodedata.normalize(form, relative) for form in ("NFC", "NFD"))]
    # Through bytes, so that they can be opened under an ASCII locale too.
    paths = [os.path.normpath(base / os.fsdecode(spelling.encode())) for spelling in spellings]
    return next(filter(os.path.exists, paths), paths[0])
