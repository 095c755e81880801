"""Builds a pretrained network, from its source or from the description in a model that was trained from it."""

from pathlib import Path
from typing import Any, NamedTuple

import keras

from tfadvmeta.common.files import public_name
from tfadvmeta.encoders.encoder import Network
from tfadvmeta.encoders.preprocessing import Preprocessing
from tfadvmeta.encoders.pretrained.architectures import FAMILIES, Architecture, checked, read_architecture
from tfadvmeta.encoders.pretrained.hub import SHARD_INDEX, NotBuiltHere, find_file, read_config, required_file
from tfadvmeta.encoders.pretrained.weights import load_weights
from tfadvmeta.errors import UserError


class Pretrained(NamedTuple):
    source: str  # a name on the hub, or a folder
    architecture: Architecture
    weights: Path | None = None  # None where a trained model's weights will be loaded instead

    @classmethod
    def fetch(cls, source: str) -> "Pretrained":
        """The configuration is read first, so that weights which could not be used are never downloaded."""
        config = read_config(required_file(source, "config.json"))
        preprocessor = read_config(required_file(source, "preprocessor_config.json")) if "model_type" in config else {}
        try:
            architecture = checked(read_architecture(config, preprocessor)._asdict())
        except KeyError as error:
            raise UserError(f"{source}: its configuration lacks {error}") from None
        except (TypeError, ValueError):
            raise UserError(f"{source}: the sizes in its config.json do not describe a network") from None
        except LookupError as error:
            raise NotBuiltHere(
                f"{source}: {error} is not built here; plain ViT, DINOv2, ResNet and ConvNeXt are"
            ) from None
        if not find_file(source, "model.safetensors") and find_file(source, SHARD_INDEX):
            raise NotBuiltHere(f"{source}: weights in several files are not read here")
        return cls(source, architecture, required_file(source, "model.safetensors"))

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Pretrained":
        """Reads what `as_record` returned. Raises KeyError or ValueError for anything else."""
        return cls(str(record["source"]), checked(record))

    def as_record(self) -> dict[str, Any]:
        return {"source": self.name, **self.architecture._asdict()}

    @property
    def name(self) -> str:
        """Its source, without the place where a user keeps it."""
        return public_name(self.source)

    def build(self, size: int) -> Network:
        """`size` is the side of the images that the network sees."""
        family, options, _, mean, deviation = self.architecture
        layers = FAMILIES[family](**options)
        if size < layers.smallest_image:
            raise UserError(f"--image_size={size}: {self.source} needs at least {layers.smallest_image} pixels")
        images = keras.Input((size, size, 3), name="images")
        model = keras.Model(images, layers(images), name=family)
        if self.weights:
            load_weights(model, self.weights, self.source)
        preprocessing = Preprocessing(size, tuple(mean), tuple(deviation))
        return Network(model, preprocessing, "own", built_here=True, mixed_precision=True, convolves=family != "vit")
