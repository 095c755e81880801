"""Holds the settings of a prediction. Importing this does not import TensorFlow."""

from tfadvmeta.common.settings import setting
from tfadvmeta.learners.config import CROP_HELP, HEADS
from tfadvmeta.models.foreign_config import ForeignConfig
from tfadvmeta.models.names import DEFAULT_MODEL

FORMAT_SUFFIXES = {"table": ".txt", "csv": ".csv", "json": ".json"}
HEAD_HELP = "A few-shot head that replaces the model's own on its encoder. By default, the support set chooses."


class PredictConfig(ForeignConfig, frozen=True):
    images: tuple[str, ...] = setting((), "The image files and folders to classify. They need no flag's name.")
    model: str = setting(
        DEFAULT_MODEL, "The model: a run or model folder, an export, or hf://owner/name.", main=True, path=True
    )
    support: str | None = setting(
        None, "The labelled photos: a folder of class folders, or a CSV manifest.", main=True, path=True
    )
    head: str | None = setting(None, HEAD_HELP, choices=HEADS, main=True)
    image_size: int | None = setting(
        None, "The side in pixels at which images are read. The default is the model's own.", low=1, high=1024
    )
    crop: bool | None = setting(None, f"{CROP_HELP} The model has a default.")
    min_confidence: float = setting(0.0, 'Answer "none of these" below this confidence.', low=0, high=1, main=True)
    reject_unknown: bool = setting(
        False, 'Answer "none of these" for novel images. About 95% of known ones are still answered.', main=True
    )
    epsilon: float | None = setting(
        None, "Check whether each answer survives an attack of this radius, such as 8/255.", low=0, high=1, main=True
    )
    output: str | None = setting(None, "Write the answers to this .csv, .json or .txt file.", main=True, path=True)
    format: str | None = setting(
        None, "The answers' format. By default, --output's ending picks it.", choices=FORMAT_SUFFIXES, main=True
    )
