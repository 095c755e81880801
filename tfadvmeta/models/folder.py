"""A model on disk: `config.json` describes it, and `model.safetensors` holds its weights by name.

A run folder and a shipped model are both such folders. Neither file holds a path of the machine.
"""

import dataclasses
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pydantic

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.common.files import read_json, write_text
from tfadvmeta.common.text import printable
from tfadvmeta.encoders.pretrained.network import Pretrained
from tfadvmeta.errors import MissingPlugin, UserError
from tfadvmeta.learners.base import Learner
from tfadvmeta.learners.config import BACKBONES, HEADS, ModelConfig
from tfadvmeta.models import version1
from tfadvmeta.models.checkpoints import Checkpoint

FORMAT_VERSION = 1


class Description(NamedTuple):
    architecture: ModelConfig
    training: ModelInfo  # what it was trained on, and against what
    recipe: Mapping[str, Any] = {}  # the other settings of its training, for people to read
    pretrained: Pretrained | None = None  # the layers of a pretrained backbone, so that its source is no longer needed


class ModelFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config, self.weights = self.path / "config.json", self.path / "model.safetensors"
        self.backbone = self.path / "backbone.keras"  # the layers of a user's own network

    def exists(self) -> bool:
        return self.config.is_file() or version1.model_file(self.path) is not None

    def read_description(self) -> Description:
        record = read_json(self.config, FORMAT_VERSION) if self.config.exists() else version1.description(self.path)
        try:
            self._require_plugins(record.get("recipe", {}).get("plugins", {}))
            architecture = ModelConfig(**record["architecture"])
            training = pydantic.TypeAdapter(ModelInfo).validate_python(record["training"])
            pretrained = Pretrained.from_record(record["pretrained"]) if architecture.backbone_is_pretrained else None
        except MissingPlugin:
            raise
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"{self.config}: not a model's description ({' '.join(str(error).split())[:200]})"
            ) from None
        if architecture.backbone_is_file:
            architecture = architecture.replace(backbone=self.backbone)
        return Description(architecture, training, record.get("recipe", {}), pretrained)

    def _require_plugins(self, origins: Mapping[str, Any]) -> None:
        """A model needs the code of its head and encoder, but not that of the loss which trained it."""
        for part, origin in origins.items():
            kind, _, name = part.partition(" ")
            if not (registry := {"head": HEADS, "encoder": BACKBONES}.get(kind)):
                continue
            file = origin["file"] or "FILE"
            if not registry.is_users(name):
                problem = f"{self.path}: its {part} is a plugin's; pass --plugin={file}, if you trust that code"
                raise MissingPlugin(printable(problem))
            if origin["digest"] not in (None, registry.origins(name)[part]["digest"]):
                problem = f"{file} has changed since {self.path} was trained with its {part}, so answers may differ"
                warnings.warn(printable(problem), stacklevel=1)

    def write_description(self, description: Description) -> None:
        """Leaves the file alone if it says the same already."""
        architecture = {name: getattr(description.architecture, name) for name in ModelConfig.model_fields}
        if description.architecture.backbone_is_file:
            architecture["backbone"] = self.backbone.name
        usual = dataclasses.asdict(ModelInfo())
        training = {
            name: value for name, value in dataclasses.asdict(description.training).items() if value != usual[name]
        }
        record = {"architecture": architecture, "recipe": description.recipe, "training": training}
        if description.pretrained:
            architecture["backbone"] = description.pretrained.name
            record["pretrained"] = description.pretrained.as_record()
        text = json.dumps({"format_version": FORMAT_VERSION, **record}, indent=2) + "\n"
        if not (self.config.exists() and self.config.read_bytes() == text.encode()):
            write_text(self.config, text)

    def load_weights(self, learner: Learner) -> dict[str, Any]:
        """Sets the learner's variables, and returns the weights' record: their step and calibration."""
        file = self.weights if self.config.exists() else version1.model_file(self.path) or self.weights
        if not file.exists():
            raise UserError(f"{file}: no such file; if it is a run's, the command that trained it writes it again")
        checkpoint = version1.renamed(Checkpoint.read(file), learner)
        checkpoint.assign_to(learner.variables, file)
        learner.encoder.background = checkpoint.arrays.get("background")
        return checkpoint.record
