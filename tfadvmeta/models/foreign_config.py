"""The settings that describe somebody else's network. Importing this does not import TensorFlow."""

from collections.abc import Sequence

from tfadvmeta.common.settings import Settings, setting
from tfadvmeta.errors import UserError

PIXEL_FLAGS = ("white", "mean", "std", "bgr")
_FEW_SHOT_FLAGS = ("head", "support", "episodes", "ways", "shots", "queries")


class ForeignConfig(Settings, frozen=True):
    class_names: tuple[str, ...] = setting(
        (),
        "A foreign classifier's classes in the order of its outputs, separated by commas, or a file with one a line. "
        "The default is the sorted class folders.",
    )
    white: float | None = setting(
        None, "The value of white that a foreign network expects: 1 by default, or 255 if --mean is above 1.", low=1
    )
    mean: tuple[float, ...] = setting((), "The one or three values to subtract from a foreign network's pixels.")
    std: tuple[float, ...] = setting((), "The one or three values to divide its pixels by, after --mean.")
    bgr: bool = setting(False, "Give a foreign network blue, green and red. --mean and --std follow that order.")

    def asks_for_few_shot(self) -> bool:
        """Tells whether the job's other flags need an encoder, where the network could be a classifier too."""
        return any(getattr(self, name, None) for name in _FEW_SHOT_FLAGS)

    def refuse(self, model: object, names: Sequence[str] = ("class_names", *PIXEL_FLAGS)) -> None:
        """Raises if one of these flags is given, for a model that would ignore it."""
        if given := [name for name in names if getattr(self, name)]:
            raise UserError(f"--{given[0]} does not apply to {model}; it is for ONNX, Keras and PyTorch networks")
