"""Names the outputs of somebody else's classifier, and matches them with a data set's classes."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.common.files import read_text
from tfadvmeta.errors import UserError


def name_outputs(count: int, given: Sequence[str], own: Sequence[str], model: str) -> tuple[str, ...]:
    """Returns distinct names: those of `--class_names`, or else the model's `own`, or else numbers."""
    if len(given) == 1:
        given = [line.strip() for line in read_text(Path(given[0]).expanduser()).splitlines() if line.strip()]
    if given and len(given) != count:
        raise UserError(f"--class_names has {len(given)} names, but {model} tells {count} classes apart")
    names = given or (own if len(own) == count else _numbered(count))
    uses = collections.Counter(names)  # ImageNet has two classes called "crane".
    return tuple(name if uses[name] == 1 else f"{name} ({place})" for place, name in enumerate(names))


def matched_with(classes: Sequence[str], info: ModelInfo) -> tuple[str, ...]:
    """Returns the name of each output, spelled as in a data set's `classes` where it is one of them."""
    names = tuple(info.class_names)
    if names == _numbered(len(names)):
        if len(classes) != len(names):
            raise UserError(
                f"{info.name} has {len(names)} unnamed outputs, and the data set has {len(classes)} classes; "
                "give --class_names if it is a classifier, or --head=cosine if it is an encoder"
            )
        return tuple(sorted(classes))
    if info.method or not info.pretrained:
        return names
    # A label on the hub lists synonyms, as in "tench, Tinca tinca".
    synonyms = [{_plain(part) for part in (name, *name.split(","))} for name in names]
    spelled = list(names)
    for name in sorted(set(classes) - set(names)):
        places = [place for place, known in enumerate(synonyms) if _plain(name) in known]
        if len(places) == 1 and spelled[places[0]] not in classes:
            spelled[places[0]] = name
    return tuple(spelled)


def _numbered(count: int) -> tuple[str, ...]:
    return tuple(f"output {place}" for place in range(count))


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()
