"""Users' own Keras models as backbones."""

import contextlib
import hashlib
from pathlib import Path
from unittest import mock

import keras
import numpy as np

from tfadvmeta.common.files import replacing
from tfadvmeta.common.private_api import all_layers
from tfadvmeta.encoders.encoder import Network
from tfadvmeta.encoders.layers import BatchNorm
from tfadvmeta.encoders.preprocessing import Preprocessing
from tfadvmeta.errors import UserError

# Preprocessing for [0, 1] leaves black and white 1 or more apart, and that for 0 to 255 leaves them under 0.04.
_LEAST_CONTRAST = 0.1


def load_network(path: Path, shown: str | None = None) -> keras.Model:
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # Keras raises many kinds, by what is wrong inside the archive
        cause = " ".join(str(error).split())[:160]
        raise UserError(f"{shown or path}: not a Keras model that loads safely ({cause})") from None


def save_network(model: keras.Model, path: Path) -> None:
    """Saves the model and checks that the copy loads, so that a run is not trained only to be unreadable."""
    with replacing(path) as scratch:
        model.save(scratch)
        load_network(scratch, shown=f"--backbone: {model.name}")


def describe_network(model: keras.Model) -> tuple[str, int | None]:
    """Returns a name that changes with the model's layers and weights, and the image side it takes, if it fixes one."""
    digest = hashlib.sha256(" ".join(type(layer).__name__ for layer in all_layers(model)).encode())
    for weight in model.get_weights():
        digest.update(weight.tobytes())
    inputs = getattr(model, "inputs", None)
    return f"{digest.hexdigest()[:12]}.keras", inputs[0].shape[1] if inputs and len(inputs[0].shape) == 4 else None


def expected_white(model: keras.Model, image_size: int) -> float:
    """Returns 255 for a model that begins by scaling pixels down from that, as EfficientNet does, and otherwise 1.

    It watches what reaches the first kernel, so it does not matter which layers or operations do the scaling.
    """
    first = next((layer for layer in all_layers(model) if hasattr(layer, "kernel")), None)
    black_and_white = np.stack([np.full((image_size, image_size, 3), value, np.float32) for value in (0, 1)])
    if first is None:
        seen = model(black_and_white)
    else:
        with mock.patch.object(first, "call", wraps=first.call) as call:
            model(black_and_white)
        seen = call.call_args_list[0].args[0]
    return 255.0 if 0 < np.abs(seen[1] - seen[0]).max() < _LEAST_CONTRAST else 1.0


def user_network(model: keras.Model, image_size: int, white: float | None = None) -> Network:
    """Checks a user's model and describes it. `white` is the value that it expects of a white pixel."""
    try:
        output = model(keras.Input((image_size, image_size, 3)))
    except ValueError:
        raise UserError(
            f"--backbone: {model.name} does not take {image_size} px RGB images; set --image_size"
        ) from None
    if len(getattr(output, "shape", ())) not in (2, 3, 4):
        raise UserError(f"--backbone: {model.name} must return one array of vectors, tokens or feature maps")
    preprocessing = Preprocessing(image_size, deviation=1 / (white or expected_white(model, image_size)))
    return Network(model, preprocessing)


def with_measurable_batch_norm(model: keras.Model) -> keras.Model:
    """Returns the same function with each trainable Keras batch norm replaced by ours. `model` is left as it is."""
    if not _keras_batch_norms(model):
        return model
    with contextlib.suppress(ValueError):  # a subclassed model cannot be cloned, and is refused below
        model = keras.models.clone_model(model, clone_function=_swap, recursive=True)
    if left := _keras_batch_norms(model):
        raise UserError(
            f"--backbone: batch norm {left[0].name} is inside a subclassed layer or not on the last axis; "
            "build the model with the functional API, or freeze that layer"
        )
    return model


def _is_swappable(layer: keras.Layer) -> bool:
    return isinstance(layer, keras.layers.BatchNormalization) and layer.trainable


def _keras_batch_norms(model: keras.Model) -> list[keras.Layer]:
    return [layer for layer in all_layers(model) if _is_swappable(layer)]


def _swap(layer: keras.Layer) -> keras.Layer:
    if not _is_swappable(layer) or layer.axis not in (-1, len(layer.input.shape) - 1):
        return layer
    ours = BatchNorm(layer.epsilon, name=layer.name)
    ours.build(layer.moving_mean.shape)
    pairs = {"gamma": layer.gamma, "beta": layer.beta, "mean": layer.moving_mean, "variance": layer.moving_variance}
    for name, variable in pairs.items():
        if variable is not None:
            getattr(ours, name).assign(variable)
    return ours
