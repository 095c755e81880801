"""CSV and JSON Lines files that list images with their classes and, if they like, their splits."""

import csv
import io
import itertools
import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from tfadvmeta.common.files import read_text
from tfadvmeta.common.text import first_few
from tfadvmeta.data.layouts.listed_images import ImageFinder
from tfadvmeta.data.layouts.listing import SPLIT_SPELLINGS, UNSPLIT, Classes, Listing
from tfadvmeta.errors import UserError

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl")
MAX_BYTES = 500 * 10**6
_HEADER_WITHIN_ROWS = 20
_DELIMITERS = ",;\t|"
# Where a header has several of a column's names, the earliest here wins.
_COLUMN_NAMES = {
    "path": (
        *("path", "filepath", "imagepath", "filename", "file", "imagefile", "imagename", "image", "img"),
        *("imageid", "idcode", "id"),
    ),
    "label": (
        *("label", "class", "classname", "category", "labels"),
        *("labelname", "choice", "breed", "species", "diagnosis", "target", "classid", "categoryid"),
    ),
    "split": ("split", "subset", "set", "partition"),
}
_SEVERAL_LABELS = re.compile(r"""\{\s*["']|\[(.*,.*)?\]$""")  # a list or an object, as labelling tools write them
_ONE_HOT = {"0": False, "0.0": False, "1": True, "1.0": True}

Rows = Iterator[tuple[int, list[str]]]  # with their line numbers


class NoLabels(UserError):
    """The file gives no labels, as a competition's list of test images does not."""


def read_manifest(path: Path) -> Listing:
    """Lists a manifest's images. Paths may lack their file endings. `ImageFinder` says where they are looked for."""
    splits: dict[str, Classes] = {}
    first_seen: dict[str, tuple[int, str, str]] = {}
    spellings: dict[str, str] = {}
    finder = ImageFinder(path)
    for line, row in _records(path):
        where = f"{path}, line {line}"
        label, split = unicodedata.normalize("NFC", row["label"]), _split(row, where)
        if _SEVERAL_LABELS.match(label):
            raise UserError(f"{where}: an image has one class, but the label is {label[:60]}")
        if (other := spellings.setdefault(" ".join(label.casefold().split()), label)) != label:
            raise UserError(f"{where}: the labels {other!r} and {label!r} differ only in case or spacing")
        relative = row["path"].replace("\\", "/")
        image = finder.find(relative, None if split == UNSPLIT else split, where)
        first_line, *first = first_seen.setdefault(image, (line, label, split))
        if first != [label, split]:
            raise UserError(f"{where}: {relative} has another label or split on line {first_line}")
        # A repeated row counts once, or the same image could be both support and query.
        if first_line == line:
            splits.setdefault(split, {}).setdefault(label, []).append(image)
    if not splits:
        raise UserError(f"{path}: lists no images")
    return Listing(splits)


def csv_rows(path: Path, text: str, delimiter: str = ",") -> Rows:
    """Yields the rows that are not blank, stripped, with their line numbers."""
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
    labelled = False
    for line, cells in rows:
        if cells == header or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        if any(cells[width:]):
            raise UserError(f"{path}, line {line}: more fields than the header has; quote values with a separator")
        cells = cells + [""] * (width - len(cells))
        row = {column: cells[index] for column, index in columns.items()}
        if "label" not in columns:
            row["label"] = _marked_class(header, columns, cells, f"{path}, line {line}")
        elif not row["label"] and not labelled and not any(any(rest[columns["label"] :][:1]) for _, rest in rows):
            raise NoLabels(f"{path}, line {line}: the label is empty, and so are all the others")
        labelled = True
        for column, value in row.items():
            if not value:
                raise UserError(f"{path}, line {line}: the {column} is empty")
            if "\n" in value or "\0" in value:
                raise UserError(f"{path}, line {line}: the {column} holds a line break or NUL; is a quote left open?")
        yield line, row


def _json_rows(path: Path, text: str) -> Rows:
    """Yields JSON Lines as a table, whose header is the keys of the first object."""
    keys: list[str] = []
    for line, content in enumerate(text.split("\n"), 1):
        if not content.strip():
            continue
        try:
            record = json.loads(content)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise UserError(f"{path}, line {line}: expected one JSON object on each line")
        if not keys:
            keys = list(record)
            yield line, keys
        yield line, [_json_cell(record.get(key)) for key in keys]


def _json_cell(value: object) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value)


def _find_header(path: Path, text: str) -> tuple[list[str], dict[str, int], Rows]:
    """Returns the header, the columns' positions and the rows below. The delimiter is the one that makes a header.

    A table with a column of 0 and 1 for each class has no position for the label.
    """
    is_json = path.suffix.lower() == ".jsonl"
    for rows in [_json_rows(path, text)] if is_json else (csv_rows(path, text, each) for each in _DELIMITERS):
        top = list(itertools.islice(rows, _HEADER_WITHIN_ROWS + 1))
        for below, (line, cells) in enumerate(top[:_HEADER_WITHIN_ROWS], 1):
            names = [re.sub(r"[\W_]", "", cell).lower() for cell in cells]
            columns = {
                column: names.index(name)
                for column, spellings in _COLUMN_NAMES.items()
                if (name := next((spelling for spelling in spellings if spelling in names), None))
            }
            if path.stem == "_classes" and columns.get("path") == 0:
                columns = {"path": 0}  # Roboflow's other columns are classes, even one called "target"
            if "path" in columns and ("label" in columns or _is_one_hot(cells, columns, top[below:])):
                if repeated := [names[index] for index in columns.values() if names.count(names[index]) > 1]:
                    raise UserError(f"{path}, line {line}: two columns are called {repeated[0]}")
                return cells, columns, itertools.chain(top[below:], rows)
    raise NoLabels(
        f"{path}: no header row with the columns path (or filename or id) and label (or class), "
        "or with path and otherwise only a column of 0 and 1 for each class"
    )


def _class_cells(header: list[str], columns: dict[str, int], cells: list[str]) -> list[tuple[str, str]]:
    pairs = enumerate(zip(header, cells, strict=False))
    return [(name, cell) for index, (name, cell) in pairs if name and index not in columns.values()]


def _is_one_hot(header: list[str], columns: dict[str, int], rows: list[tuple[int, list[str]]]) -> bool:
    """Any of the first rows may show it, so that a faulty row is reported by its line."""
    tables = (_class_cells(header, columns, cells) for _, cells in rows)
    return any(len(pairs) > 1 and all(cell in _ONE_HOT for _, cell in pairs) for pairs in tables)


def _marked_class(header: list[str], columns: dict[str, int], cells: list[str], where: str) -> str:
    marked = [(name, cell) for name, cell in _class_cells(header, columns, cells) if _ONE_HOT.get(cell, True)]
    if len(marked) != 1 or marked[0][1] not in _ONE_HOT:
        found = first_few([f"{name}={cell}" for name, cell in marked]) or "only zeros"
        raise UserError(f"{where}: an image has one class, so expected a single 1 among zeros, but found {found}")
    return marked[0][0]


def _split(row: dict[str, str], where: str) -> str:
    if "split" not in row:
        return UNSPLIT
    if split := SPLIT_SPELLINGS.get(row["split"].lower()):
        return split
    raise UserError(f"{where}: the split is {row['split']!r}; expected train, val or test")
