"""CSV files that list images with their classes and, if they like, their splits."""

import csv
import io
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from tfadvmeta.data.listing import SPLIT_SPELLINGS, UNSPLIT, Classes, Listing
from tfadvmeta.errors import UserError
from tfadvmeta.files import read_text

MAX_BYTES = 500 * 10**6
_HEADER_WITHIN_ROWS = 20
_DELIMITERS = ",;\t|"
# Where a header has several of a column's names, the earliest here wins.
_COLUMN_NAMES = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "imagefile", "imagename", "image", "img"),
    "label": ("label", "class", "classname", "category", "labels"),
    "split": ("split", "subset", "set", "partition"),
}


def read_manifest(path: Path) -> Listing:
    """Image paths are relative to the manifest, or to a folder `images` beside it."""
    splits: dict[str, Classes] = {}
    first_seen: dict[str, tuple[int, str, str]] = {}
    spellings: dict[str, str] = {}
    base = None
    for line, row in _records(path):
        where = f"{path}, line {line}"
        label, split = unicodedata.normalize("NFC", row["label"]), _split(row, where)
        if (other := spellings.setdefault(" ".join(label.casefold().split()), label)) != label:
            raise UserError(f"{where}: the labels {other!r} and {label!r} differ only in case or spacing")
        relative = row["path"].replace("\\", "/")
        base = base or _image_folder(path, relative)
        image = _on_disk(base, relative)
        first_line, *first = first_seen.setdefault(image, (line, label, split))
        if first != [label, split]:
            raise UserError(f"{where}: {relative} has another label or split on line {first_line}")
        # A repeated row counts once, or the same image could be both support and query.
        if first_line == line:
            splits.setdefault(split, {}).setdefault(label, []).append(image)
    if not splits:
        raise UserError(f"{path}: lists no images")
    return Listing(splits)


def csv_rows(path: Path, text: str, delimiter: str = ",") -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, stripped, with their line numbers."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}") from None


def _records(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path}: a manifest may be {MAX_BYTES // 10**6} MB at most")
    header, columns, rows = _find_header(path, read_text(path))
    width = max(index for index, name in enumerate(header) if name) + 1
    for line, cells in rows:
        if cells == header or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        if any(cells[width:]):
            raise UserError(f"{path}, line {line}: more fields than the header has; quote values with a separator")
        row = {column: cells[index] if index < len(cells) else "" for column, index in columns.items()}
        for column, value in row.items():
            if not value:
                raise UserError(f"{path}, line {line}: the {column} is empty")
            if "\n" in value or "\0" in value:
                raise UserError(f"{path}, line {line}: the {column} holds a line break or NUL; is a quote left open?")
        yield line, row


def _find_header(path: Path, text: str) -> tuple[list[str], dict[str, int], Iterator[tuple[int, list[str]]]]:
    """The header, the columns' positions and the rows below. The delimiter is the one that makes a header."""
    for delimiter in _DELIMITERS:
        rows = csv_rows(path, text, delimiter)
        for line, cells in itertools.islice(rows, _HEADER_WITHIN_ROWS):
            names = [re.sub(r"[\W_]", "", cell).lower() for cell in cells]
            chosen = {
                column: name
                for column, spellings in _COLUMN_NAMES.items()
                if (name := next((spelling for spelling in spellings if spelling in names), None))
            }
            if {"path", "label"} <= chosen.keys():
                if repeated := [name for name in chosen.values() if names.count(name) > 1]:
                    raise UserError(f"{path}, line {line}: two columns are called {repeated[0]}")
                return cells, {column: names.index(name) for column, name in chosen.items()}, rows
    raise UserError(f"{path}: no header row with the columns path (or filename) and label (or class)")


def _split(row: dict[str, str], where: str) -> str:
    if "split" not in row:
        return UNSPLIT
    if split := SPLIT_SPELLINGS.get(row["split"].lower()):
        return split
    raise UserError(f"{where}: the split is {row['split']!r}; expected train, val or test")


def _image_folder(manifest: Path, first_image: str) -> Path:
    inner = manifest.parent / "images"
    beside, inside = (os.path.exists(_on_disk(base, first_image)) for base in (manifest.parent, inner))  # noqa: PTH110
    return inner if inside and not beside else manifest.parent


def _on_disk(base: Path, relative: str) -> str:
    """macOS and Linux spell accents differently, and a file may have been listed on one and copied to the other."""
    if relative.isascii():
        return os.path.normpath(os.path.join(base, relative))  # noqa: PTH118
    spellings = [relative, *(unicodedata.normalize(form, relative) for form in ("NFC", "NFD"))]
    # Through bytes, so that they can be opened under an ASCII locale too.
    paths = [os.path.normpath(base / os.fsdecode(spelling.encode())) for spelling in spellings]
    return next(filter(os.path.exists, paths), paths[0])
