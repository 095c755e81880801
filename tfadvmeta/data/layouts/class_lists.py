"""A user's own split by class: train.txt, val.txt and test.txt, each with a class's name on each line."""

import difflib
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from tfadvmeta.common.files import read_text
from tfadvmeta.data.images.decoding import IMAGE_SUFFIXES
from tfadvmeta.errors import UserError

# What a spreadsheet or a shell's listing leaves around a name.
_PADDING = "\"',;|/\\ \t\N{NO-BREAK SPACE}"


def read_class_lists(paths: Mapping[str, Path], names: Collection[str]) -> dict[str, list[str]]:
    """Returns each split's classes, spelt as in `names`, or nothing if the files list images, as many downloads' do."""
    lines = {split: list(_lines(path, names)) for split, path in paths.items()}
    if any(_names_an_image(text) for listed in lines.values() for _, text in listed if text not in names):
        return {}
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(_plain(name), []).append(name)
    split_of: dict[str, str] = {}
    for split, path in paths.items():
        if not lines[split]:
            raise UserError(f"{path}: lists no classes; delete it if there is no {split} split")
        for number, text in lines[split]:
            where = f"{path}, line {number}"
            name = text if text in names else _respelt(text, spellings, where)
            if (other := split_of.setdefault(name, split)) != split:
                raise UserError(f"{where}: {name} is also in {paths[other].name}; splits must not share classes")
    return {split: sorted(name for name in split_of if split_of[name] == split) for split in paths}


def _lines(path: Path, names: Collection[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(unicodedata.normalize("NFC", read_text(path)).split("\n"), 1):
        if line in names or (_plain(line) and not line.lstrip().startswith("# ")):
            yield number, line


def _names_an_image(text: str) -> bool:
    return any(word.endswith(IMAGE_SUFFIXES) for word in text.lower().replace(",", " ").split())


def _plain(name: str) -> str:
    """A folder's name cannot hold the slash of "F-16A/B"."""
    return " ".join(name.strip(_PADDING).casefold().replace("/", "_").split())


def _respelt(text: str, spellings: Mapping[str, list[str]], where: str) -> str:
    matches = spellings.get(_plain(text), [])
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise UserError(f"{where}: {text!r} could be {' or '.join(map(repr, matches))}")
    close = difflib.get_close_matches(_plain(text)[:200], spellings, n=1)
    hint = f"did you mean {spellings[close[0]][0]}?" if close else "put one class on each line, and nothing else"
    raise UserError(f"{where}: no class folder is called {text.strip()[:60]!r}; {hint}")
