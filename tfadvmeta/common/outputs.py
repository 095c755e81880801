"""The one guard that keeps a command's output files from replacing anything that the user would miss."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from tfadvmeta.common.registry import LOADED
from tfadvmeta.errors import UserError

Place = str | os.PathLike[str]

# The parts of models, runs and exports. A new file of such a name would be taken for one, so it is refused too.
_MODEL_NAMES = ("run.json", "config.json", "tfadvmeta.json")
_MODEL_SUFFIXES = (".npz", ".safetensors", ".keras", ".pb", ".onnx", ".tflite")
_LABEL_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl")
_TEXT_IMAGE_SUFFIXES = (".ppm", ".pgm", ".pbm", ".pnm")


def check_outputs(outputs: Mapping[str, Place | None], inputs: Iterable[Place | None]) -> None:
    """Raises UserError unless every output file, given by its flag's name, can be written with nothing lost.

    `inputs` are the files that the command reads, and the folders in which it looks for labels.
    """
    paths = {flag: Path(place).expanduser() for flag, place in outputs.items() if place}
    inputs = [*inputs, *(plugin.path for plugin in LOADED)]
    sources = [path for place in inputs if place and (path := Path(place).expanduser()).exists()]
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise UserError(f"{' and '.join(f'--{flag}' for flag in paths)} name the same file; give each its own file")
    for flag, path in paths.items():
        if path.exists() and not path.is_file():
            raise UserError(f"--{flag}={path}: is a folder or a device; name a file")
        try:
            if loss := _what_is_lost(path.resolve(), sources):
                raise UserError(f"--{flag}={path}: would overwrite {loss}; name another file")
            tempfile.TemporaryFile(dir=next(parent for parent in path.resolve().parents if parent.exists())).close()
        except OSError as error:
            raise UserError(f"--{flag}={path}: cannot be written ({error.strerror})") from None


def _what_is_lost(path: Path, sources: list[Path]) -> str | None:
    suffix = path.suffix.lower()
    if suffix in _MODEL_SUFFIXES or (path.name in _MODEL_NAMES and (path.exists() or _holds_model(path.parent))):
        return "a part of a model or run"
    if not path.exists():
        return None
    if any(map(path.samefile, sources)):
        return "one of the results, lists, flagfiles or plugins that are being read"
    # Every output is text, so a binary file is no earlier output. This covers photos wherever a manifest has them.
    with path.open("rb") as file:
        if b"\0" in file.read(4096) or suffix in _TEXT_IMAGE_SUFFIXES:
            return "an image or another binary file"
    if suffix in _LABEL_SUFFIXES and any(path.is_relative_to(source.resolve()) for source in sources):
        return "a file that may hold the data set's labels"
    return None


def _holds_model(folder: Path) -> bool:
    return any((folder / name).exists() for name in _MODEL_NAMES)
