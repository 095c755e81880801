"""The settings of a prediction and of an export. Importing this does not import TensorFlow."""

import dataclasses

from tfadvmeta.learners.config import HEADS
from tfadvmeta.settings import Settings, setting
from tfadvmeta.store.places import DEFAULT_MODEL

FORMAT_SUFFIXES = {"table": ".txt", "csv": ".csv", "json": ".json"}
_HEAD_HELP = "Another few-shot head on the run's encoder. Default: its own."


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictConfig(Settings):
    images: tuple[str, ...] = setting((), "Image files and folders; usually given without this flag.")
    model: str = setting(DEFAULT_MODEL, "A run folder, a SavedModel folder, or the shipped model.", main=True)
    support: str | None = setting(
        None, "A folder of class folders, or a CSV manifest. An ordinary classifier takes none.", main=True
    )
    head: str | None = setting(None, _HEAD_HELP, choices=HEADS, main=True)
    image_size: int | None = setting(None, "Pixels a side, for a SavedModel that does not say.", low=1, high=1024)
    min_confidence: float = setting(0.0, 'Answer "none of these" below this confidence.', low=0, high=1, main=True)
    epsilon: float | None = setting(
        None, "Check whether each answer survives an L-infinity attack, such as 8/255.", low=0, high=1, main=True
    )
    output: str | None = setting(None, "Write the answers to this .csv, .json or .txt file.", main=True)
    format: str | None = setting(None, "Default: by --output's suffix, or a table.", choices=FORMAT_SUFFIXES, main=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportConfig(Settings):
    model: str | None = setting(None, "A run folder, or robust_cifar_fs.", main=True)
    output: str | None = setting(None, "The SavedModel's folder: new, empty, or an earlier export.", main=True)
    support: str | None = setting(None, "Bake in the classes of this folder or CSV manifest.", main=True)
    head: str | None = setting(None, _HEAD_HELP, choices=HEADS, main=True)
