"""A run folder is a model's folder that also holds the trainer's state. Only the same settings continue it."""

import contextlib
import json
import platform
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import tensorflow as tf

import tfadvmeta
from tfadvmeta.common.files import read_json, remove_scratch_files, write_text
from tfadvmeta.errors import UserError
from tfadvmeta.models.checkpoints import FORMAT_VERSION
from tfadvmeta.models.folder import ModelFolder
from tfadvmeta.training.config import TrainConfig

# Places may move, since the data is compared by content. The rest do not change what is learned.
_FREE_SETTINGS = {"run_dir", "dataset", "val_dataset", "unlabelled", "data_dir", "steps", "xla", "quiet"}
_FREE_SETTINGS |= {"tasks_at_once", "precision", "checkpoint_seconds", "profile"}
# Code from before a setting existed behaved as its default does, or as these values, which are filled in later.
_BEFORE_IT_EXISTED = {"attack_moments": "batch", "noise": 0.0, "white": 1.0, "crop": False}


def binding_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings that stay the same for as long as a run lasts, as JSON gives them back."""
    return {name: value for name, value in json.loads(json.dumps(config)).items() if name not in _FREE_SETTINGS}


def _settings_before_they_existed(now: Mapping[str, Any]) -> dict[str, Any]:
    """Returns what a record that lacks a setting means by that."""
    defaults = binding_settings({name: field.default for name, field in TrainConfig.model_fields.items()})
    return defaults | {name: value for name, value in _BEFORE_IT_EXISTED.items() if now[name] is not None}


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.record_file = self.path / "run.json"
        self.latest = self.path / "latest.npz"
        self.previous = self.path / "previous.npz"
        self.frozen = self.path / "frozen.npz"
        self.model = ModelFolder(self.path)
        self.teacher = self.path / "teacher"
        self.trial = self.path / "trial"
        self.summaries = self.path / "tensorboard"
        self.profile = self.path / "profile"
        self.results = self.path / "results"  # of a run in a sweep
        self._lock = self.path / ".lock"

    def best(self, step: int) -> Path:
        return self.path / f"best_{step}.npz"

    def read(self) -> dict[str, Any]:
        record = read_json(self.record_file, FORMAT_VERSION)
        if missing := {"config", "data"} - set(record):
            raise UserError(f"{self.record_file}: the record has lost its {min(missing)!r}")
        return record

    def write(self, record: Mapping[str, Any]) -> None:
        versions = {
            "tfadvmeta": tfadvmeta.__version__,
            "python": platform.python_version(),
            "tensorflow": tf.__version__,
        }
        versions |= {name: metadata.version(name) for name in ("keras", "numpy", "pillow")}
        whole = {"format_version": FORMAT_VERSION, **record, "versions": versions}
        write_text(self.record_file, json.dumps(whole, indent=2, ensure_ascii=False) + "\n")

    def earlier_record(self, config: Mapping[str, Any]) -> dict[str, Any] | None:
        """Returns the record of the run that `config` continues, or None where the folder is new."""
        if not self.record_file.exists():
            self.require_empty()
            return None
        record = self.read()
        now = binding_settings(config)
        earlier = _settings_before_they_existed(now) | record["config"]
        changed = {name: value for name, value in now.items() if earlier[name] != value}
        if config["steps"] < earlier["steps"]:
            changed["steps"] = config["steps"]
        if changed:
            raise self.conflict(
                ", ".join(f"--{name} is {earlier[name]} there, {changed[name]} here" for name in changed)
            )
        return record

    def require_empty(self) -> None:
        others = {entry for entry in self.path.iterdir() if entry.name[0] != "."} if self.path.exists() else set()
        # A run that was killed as it began may have written its backbone and no record.
        if others - ({self.model.backbone, self.record_file} if self._lock.exists() else set()):
            raise UserError(f"--run_dir={self.path}: it holds other files and no run; choose a new folder")

    def conflict(self, difference: str) -> UserError:
        return UserError(f"--run_dir={self.path} holds a different run ({difference}); choose a new folder")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self._lock).acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(f"--run_dir={self.path}: another process is training there") from None
        except OSError as error:
            raise UserError(f"--run_dir={self.path}: cannot be written ({error.strerror})") from None
        with lock:
            remove_scratch_files(self.path)
            yield
