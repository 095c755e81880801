"""Holds the settings of an export. Importing this does not import TensorFlow."""

from pathlib import Path

from tfadvmeta.common.settings import Settings, setting
from tfadvmeta.errors import UserError
from tfadvmeta.learners.config import CROP_HELP, HEADS
from tfadvmeta.models.names import DEFAULT_MODEL
from tfadvmeta.serving.config import HEAD_HELP

SUFFIXES = {"savedmodel": "", "onnx": ".onnx", "litert": ".tflite"}


class ExportConfig(Settings, frozen=True):
    model: str = setting(
        DEFAULT_MODEL, "The model: a run or model folder, a shipped model, or hf://owner/name.", main=True, path=True
    )
    output: str | None = setting(
        None,
        "The folder or file to write. It must be new, an empty folder, or an earlier export.",
        main=True,
        path=True,
    )
    format: str | None = setting(
        None,
        "The format. The default is savedmodel, unless --output ends in .onnx or .tflite.",
        choices=SUFFIXES,
        main=True,
    )
    support: str | None = setting(None, "Fix the classes to those of this folder or manifest.", main=True, path=True)
    head: str | None = setting(None, HEAD_HELP, choices=HEADS, main=True)
    crop: bool | None = setting(None, f"{CROP_HELP} The model has a default.")

    def chosen_format(self) -> str:
        """Returns the format. The ending has to agree with it, since `--model` tells formats apart by their endings."""
        suffix = Path(self.output or "").suffix.lower()
        named = next((name for name, ending in SUFFIXES.items() if ending == suffix), "savedmodel")
        if self.format not in (None, named):
            needed = f"end in {ending}" if (ending := SUFFIXES[self.format]) else f"not end in {suffix}"
            raise UserError(f"--output={self.output}: with --format={self.format}, it must {needed}")
        return named
