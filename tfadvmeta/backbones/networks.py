"""The built-in backbones, as Keras models from images to feature maps."""

import functools
from collections.abc import Callable

import keras
import numpy as np

from tfadvmeta.backbones.layers import ConvBlock, Join, SmoothBlock
from tfadvmeta.errors import UserError

Block = Callable[..., ConvBlock]


def _conv4(features: keras.KerasTensor, block: Block, width: int, pools: int) -> keras.KerasTensor:
    for index in range(4):
        features = block(width, pool=index < pools, slope=0.2)(features)
    return features


def _resnet12(
    features: keras.KerasTensor, block: Block, width: int, pools: int, growth: tuple[float, ...]
) -> keras.KerasTensor:
    for index, filters in enumerate(round(width * factor) for factor in growth):
        body = block(filters)(block(filters, slope=0.1)(block(filters, slope=0.1)(features)))
        features = Join(0.1, pool=index < pools)(body, block(filters, size=1)(features))
    return features


def _resnet18(features: keras.KerasTensor, block: Block, width: int, pools: int) -> keras.KerasTensor:
    """The form for small images: a 3x3 stem and no first pooling."""
    features = block(width, slope=0.0)(features)
    for stage in range(4):
        filters = width * 2**stage
        for stride in (2 if 0 < stage <= pools else 1, 1):
            body = block(filters)(block(filters, stride=stride, slope=0.0)(features))
            same_shape = stride == 1 and features.shape[-1] == filters
            shortcut = features if same_shape else block(filters, size=1, stride=stride)(features)
            features = Join(0.0, pool=False)(body, shortcut)
    return features


def _resnet9(features: keras.KerasTensor, block: Block, width: int, pools: int) -> keras.KerasTensor:
    """Most of its work is on small, wide maps, where a CPU is at its fastest."""
    block = functools.partial(block, kind=SmoothBlock)
    features = block(width, size=4, stride=2 if pools else 1)(features)
    for stage in (1, 2):
        features = block(width * 2**stage, pool=stage < pools)(features)
        features = features + block(width * 2**stage)(block(width * 2**stage)(features))
    return keras.layers.AveragePooling2D(2)(features) if pools > 3 else features


NETWORKS: dict[str, Callable[..., keras.KerasTensor]] = {
    "conv4": _conv4,
    "resnet9": _resnet9,
    "resnet12": functools.partial(_resnet12, growth=(1, 2, 4, 8)),
    "resnet12_wide": functools.partial(_resnet12, growth=(1, 2.5, 5, 10)),
    "resnet18": _resnet18,
}


def build_network(name: str, image_size: int, *, width: int = 64, pools: int = 4, seed: int = 0) -> keras.Model:
    """`pools` is how often the map is halved. Two leave DN4 many local descriptors."""
    if image_size < 2**pools:
        raise UserError(f"--image_size={image_size}: {name} needs at least {2**pools} pixels")
    random = np.random.default_rng(seed)

    def block(filters: int, kind: type[ConvBlock] = ConvBlock, **options: object) -> ConvBlock:
        return kind(filters, seed=int(random.integers(2**31)), **options)  # type: ignore[arg-type]

    images = keras.Input((image_size, image_size, 3))
    model = keras.Model(images, NETWORKS[name](images, block, width, pools), name=name)
    # Keras numbers its names across models, and TensorFlow orders some sums by name: two copies would round apart.
    for index, layer in enumerate(model.layers):
        layer.name = f"layer{index}"
    return model
