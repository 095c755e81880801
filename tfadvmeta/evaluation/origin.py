"""What a result says of the training behind its model, so that the seeds of one recipe can be grouped."""

import re
from pathlib import Path
from typing import NamedTuple

from tfadvmeta.common.files import read_json
from tfadvmeta.data.cache import digest_of
from tfadvmeta.encoders.pretrained.hub import names_pretrained
from tfadvmeta.models.checkpoints import FORMAT_VERSION
from tfadvmeta.models.folder import ModelFolder
from tfadvmeta.models.names import model_folder

SEED_FOLDER = re.compile(r"seed_(0|[1-9][0-9]*)")  # a run of a sweep, in a folder that has the model's name


class Origin(NamedTuple):
    name: str
    seed: int | None = None
    recipe: str | None = None


def origin_of(model: str | None, name: str) -> Origin:
    """`model` is `--model`, and `name` what it calls itself. Only our own model folders know their training."""
    if not model or names_pretrained(model) or not _is_ours(folder := ModelFolder(model_folder(model))):
        return Origin(name)
    architecture, training, recipe, _ = folder.read_description()
    if SEED_FOLDER.fullmatch(name):
        name = folder.path.resolve().parent.name
    settings = {**dict(architecture), **recipe, "seed": None, "dataset": training.dataset}
    if architecture.backbone_is_file:
        settings["backbone"] = _network_digest(folder.path / "run.json")
    # Unset settings are left out, so that a release which adds one keeps the digests of earlier runs.
    known = sorted((key, value) for key, value in settings.items() if value not in (None, [], (), {}))
    return Origin(name, architecture.seed, digest_of(known) if recipe and settings["backbone"] else None)


def _is_ours(folder: ModelFolder) -> bool:
    return folder.exists() and not (folder.path / "saved_model.pb").exists()


def _network_digest(run_record: Path) -> str | None:
    """A model calls every user's network backbone.keras, and only its run tells one from another."""
    return read_json(run_record, FORMAT_VERSION).get("config", {}).get("backbone") if run_record.exists() else None
