"""Holds the settings of an export. Importing this does not import TensorFlow."""

from tfadvmeta.common.settings import Settings, setting
from tfadvmeta.learners.config import CROP_HELP, HEADS
from tfadvmeta.models.names import DEFAULT_MODEL
from tfadvmeta.serving.config import HEAD_HELP


class ExportConfig(Settings, frozen=True):
    model: str = setting(
        DEFAULT_MODEL, "The model: a run or model folder, a shipped model, or hf://owner/name.", main=True, path=True
    )
    output: str | None = setting(
        None, "The SavedModel's folder, which is new, empty, or an earlier export.", main=True, path=True
    )
    support: str | None = setting(None, "Fix the classes to those of this folder or manifest.", main=True, path=True)
    head: str | None = setting(None, HEAD_HELP, choices=HEADS, main=True)
    crop: bool | None = setting(None, f"{CROP_HELP} The model has a default.")
