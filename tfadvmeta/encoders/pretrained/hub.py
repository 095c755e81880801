"""Finds a pretrained network's files: on huggingface.co by its name, or in a folder."""

import contextlib
import json
import os
import re
import textwrap
from pathlib import Path
from typing import Any

from tfadvmeta.common.files import read_text
from tfadvmeta.errors import UserError

PREFIX = "hf://"
SHARD_INDEX = "model.safetensors.index.json"


class NotBuiltHere(UserError):
    """The model may be sound, but its architecture has no build in Keras."""


def names_pretrained(place: str | os.PathLike[str]) -> bool:
    """Tells whether `place` is a name on the hub, or a folder whose config.json is of `transformers` or `timm`."""
    if str(place).startswith(PREFIX):
        return True
    with contextlib.suppress(UserError, TypeError):  # whoever then opens it as another kind of model says what is wrong
        return bool({"model_type", "pretrained_cfg"} & read_config(Path(place, "config.json").expanduser()).keys())
    return False


def read_config(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(file)))
    except (ValueError, TypeError) as error:
        raise UserError(str(error) if isinstance(error, UserError) else f"{file}: not valid JSON ({error})") from None


def required_file(source: str, name: str) -> Path:
    if found := find_file(source, name):
        return found
    pickled = "; weights in a pickle, such as pytorch_model.bin, are never read, since that can run code"
    raise UserError(f"{source}: it has no {name}" + pickled * name.endswith(".safetensors"))


def find_file(source: str, name: str) -> Path | None:
    """Returns a file of the repository, or None if it has none. A file is downloaded once, and then read offline."""
    if not source.startswith(PREFIX):
        return path if (path := Path(source, name).expanduser()).is_file() else None
    from huggingface_hub import errors, hf_hub_download  # late, since only this needs it

    if not (match := re.fullmatch(rf"{PREFIX}([\w.-]+/[\w.-]+)(?:@(\S+))?", source)):
        raise UserError(f"{source}: expected {PREFIX}owner/name, or {PREFIX}owner/name@revision")
    try:
        with contextlib.suppress(errors.LocalEntryNotFoundError):
            return Path(hf_hub_download(match[1], name, revision=match[2], local_files_only=True))
        return Path(hf_hub_download(match[1], name, revision=match[2]))
    except errors.RemoteEntryNotFoundError:
        return None
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
        cause = "the hub has no such model or revision, or it needs a login (set HF_TOKEN)"
    except Exception as error:  # the hub's client and its HTTP library raise many kinds
        detail = textwrap.shorten(str(error.__cause__ or error), 120, placeholder=" ...")
        cause = f"it cannot be downloaded ({detail}); check the network, or give a folder of its files"
    raise UserError(f"{source}: {cause}")
