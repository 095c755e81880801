"""Makes a classifier or a few-shot learner of somebody else's image network, from whichever framework."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfadvmeta.attacks.outputs import are_probabilities, as_logits, only_output
from tfadvmeta.classifier import Classifier, ModelInfo
from tfadvmeta.encoders.encoder import Encoder, Network
from tfadvmeta.encoders.keras_models import describe_network, expected_white
from tfadvmeta.errors import UserError
from tfadvmeta.learners.base import Learner
from tfadvmeta.learners.build import head_on
from tfadvmeta.models.bridge import bridged_with_pullback
from tfadvmeta.models.calling import in_one_line
from tfadvmeta.models.class_names import name_outputs
from tfadvmeta.models.foreign import ARGUMENTS, FunctionClassifier, from_classify
from tfadvmeta.models.foreign_config import ForeignConfig
from tfadvmeta.models.runtimes import OnnxFile
from tfadvmeta.models.torch_modules import TorchFunction, is_torch_module


class ForeignNetwork(NamedTuple):
    call: Callable[[tf.Tensor], tf.Tensor]  # of preprocessed images
    info: ModelInfo  # what its source says of it
    channels_first: bool = False  # in its input and in a feature map that it returns
    sides: tuple[int | None, ...] = (None, None)  # the height and width that it insists on
    grey: bool = False
    white: Callable[[int], float] = lambda size: 1.0  # the value that it expects, at that size of image

    def outputs(self, flags: ForeignConfig, images: tf.Tensor) -> tf.Tensor:
        """Takes images in [0, 1]."""
        sides = [own or given for own, given in zip(self.sides, images.shape[1:3], strict=True)]
        if sides != images.shape[1:3]:
            images = tf.image.resize(images, sides, antialias=True)
        images = tf.image.rgb_to_grayscale(images) if self.grey else images[..., ::-1] if flags.bgr else images
        white = flags.white or (255 if max(flags.mean, default=0) > 1 else self.white(sides[0]))
        images = (white * images - (flags.mean or 0)) / (flags.std or 1)
        return self.call(tf.transpose(images, [0, 3, 1, 2]) if self.channels_first else images)


@dataclasses.dataclass(frozen=True)
class ForeignClassifier(FunctionClassifier):
    network: ForeignNetwork | None = None  # kept, so that other preprocessing can be tried on it


def of_keras(model: keras.Model, name: str = "model") -> ForeignNetwork:
    shapes = [each.shape for each in getattr(model, "inputs", None) or ()]
    if [len(shape) for shape in shapes] not in ([], [4]):
        raise UserError(f"{name}: it must take one batch of images, and takes {shapes}")

    @functools.cache
    def white(size: int) -> float:
        if shapes and shapes[0][1:] not in ((size, size, 3), (None, None, 3)):
            return 1
        with tf.init_scope():
            return expected_white(model, size)

    info = ModelInfo(name=name, fingerprint=describe_network(model)[0].removesuffix(".keras"))
    network = ForeignNetwork(lambda images: only_output(model(images, training=False)), info, white=white)
    return _taking(shapes[0], network) if shapes else network


def of_onnx(file: OnnxFile) -> ForeignNetwork:
    info = ModelInfo(name=file.path.name, fingerprint=file.fingerprint())
    call = file.function("logits" if "logits" in file.outputs else file.outputs[0])
    return _taking(file.shape, ForeignNetwork(call, info, white=lambda size: 255 if file.dtype == np.uint8 else 1))


def of_torch(function: TorchFunction, info: ModelInfo) -> ForeignNetwork:
    info = dataclasses.replace(info, fingerprint=function.fingerprint())
    return ForeignNetwork(bridged_with_pullback(function, lambda: function.differentiate), info, channels_first=True)


def _taking(shape: Any, network: ForeignNetwork) -> ForeignNetwork:
    """Reads the channel order and the size from the shape of a network's input."""
    if not ((first := shape[1] in (1, 3) and shape[3] not in (1, 3)) or shape[3] in (1, 3)):
        raise UserError(f"{network.info.name}: its input of shape {list(shape)} has no axis of 1 or 3 channels")
    sides = tuple(shape[2:] if first else shape[1:3])
    info = dataclasses.replace(network.info, image_size=max(side or 0 for side in sides) or None)
    return network._replace(info=info, channels_first=first, sides=sides, grey=shape[1 if first else 3] == 1)


def as_model(
    network: ForeignNetwork, flags: ForeignConfig, head: str | None, image_size: int | None, few_shot: bool = False
) -> tuple[Classifier, ModelInfo]:
    """Returns the network as a classifier, or under a few-shot head, which is cosine by default.

    It gets a head if one is asked for, or if it returns more than one vector for an image.
    """
    info, channels = network.info, 1 if network.grey else 3
    if not (size := image_size or info.image_size):
        raise UserError(f"--image_size is required: {info.name} does not say what size its images have")
    for name, values in (("mean", flags.mean), ("std", flags.std)):
        if len(values) not in (0, 1, channels) or (name == "std" and 0 in values):
            raise UserError(f"--{name}: give one value, or one for each of {channels} channels; no divisor may be 0")
    with in_one_line(f"{info.name} failed on {size} px images (see --image_size)"):
        count, *shape = network.outputs(flags, tf.fill((2, size, size, 3), 0.5)).shape or [0]
    if count != 2 or len(shape) > 3:
        raise UserError(f"{info.name} must return scores, tokens or a feature map for each image")
    info, width = dataclasses.replace(info, image_size=size), int(np.prod(shape))
    shape = shape if width > max(shape, default=1) else [width]
    if head or few_shot or len(shape) > 1:
        flags.refuse(f"{info.name} under a few-shot head", ["class_names"])
        learner = _with_head(network, flags, head or "cosine", size, shape)
        learner.info = dataclasses.replace(info, head=head or "cosine", class_names=())
        learner.head_may_change = not head
        return learner, learner.info

    def logits(state: Any, images: tf.Tensor) -> tf.Tensor:
        outputs = network.outputs(flags, images)  # A cast or reshape would drop the logits that Keras's softmax keeps.
        fits = outputs.shape.rank == 2 and outputs.dtype == tf.float32
        return outputs if fits else tf.reshape(tf.cast(outputs, tf.float32), [-1, width])

    names = name_outputs(max(width, 2), flags.class_names, info.class_names, info.name)
    return ForeignClassifier(logits, network=network), dataclasses.replace(info, class_names=names)


def from_object(
    model: Any,
    flags: ForeignConfig,
    head: str | None,
    image_size: int | None,
    info: ModelInfo | None = None,
    few_shot: bool = False,
) -> tuple[Any, ModelInfo | None]:
    """Wraps a Keras model or a PyTorch module, and returns any other object as it is. `info` is the caller's."""
    if is_torch_module(model):
        function, own = TorchFunction(model), ModelInfo(name=type(model).__name__)
        parameters = inspect.signature(model.forward).parameters.values()
        if sum(each.default is each.empty for each in parameters) == len(ARGUMENTS) and not head:
            flags.refuse(own.name)
            call, first = (
                bridged_with_pullback(function, lambda: function.differentiate),
                functools.partial(tf.transpose, perm=[0, 3, 1, 2]),
            )
            return from_classify(
                lambda support, labels, queries: call(first(support), labels, first(queries))
            ), info or own
        network = of_torch(function, own)
    elif (
        isinstance(model, keras.Model)
        and len(getattr(model, "inputs", None) or [0]) == 1
        and not hasattr(model, "classify")
    ):
        network = of_keras(model)
    else:
        flags.refuse("this model")
        return model, info
    if info:
        flags = flags.replace(class_names=flags.class_names or info.class_names)
        known = {name: getattr(info, name) or getattr(network.info, name) for name in ("image_size", "fingerprint")}
        network = network._replace(info=dataclasses.replace(info, **known))
    few_shot = few_shot or bool(head) or flags.asks_for_few_shot()
    wrapped, info = as_model(network, flags, head, image_size, few_shot)
    if isinstance(wrapped, Learner) and not few_shot:
        raise UserError("model: it returns features and not scores; give it a head with head= or api.with_head")
    return wrapped, info


def giving_logits(model: Classifier) -> Classifier:
    """Takes the logarithm where a classifier returns probabilities, which a second softmax would flatten."""
    if not isinstance(model, ForeignClassifier):
        return model

    def logits(state: Any, images: tf.Tensor) -> tf.Tensor:
        outputs, count = model.logits(state, images), tf.shape(images)[0]
        if outputs.shape[1] == 1:  # One image cannot show whether that is a logit or a probability.
            return outputs
        return as_logits(outputs, count, are_probabilities(outputs, count))

    return dataclasses.replace(model, logits=logits)


def _with_head(network: ForeignNetwork, flags: ForeignConfig, head: str, size: int, shape: list[int]) -> Learner:
    order = [0, 2, 3, 1] if network.channels_first and len(shape) == 3 else list(range(len(shape) + 1))

    def features(images: tf.Tensor) -> tf.Tensor:
        return tf.transpose(tf.reshape(tf.cast(network.outputs(flags, images), tf.float32), [-1, *shape]), order)

    images = keras.Input((size, size, 3))
    layer = keras.layers.Lambda(features, output_shape=tuple(shape[axis - 1] for axis in order[1:]))
    return head_on(Encoder(Network(keras.Model(images, layer(images)), foreign=True), size, frozen=True), head)
