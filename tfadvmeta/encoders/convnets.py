"""The built-in convolutional networks. The names of their layers are the names of the weights in a stored model."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import keras
import numpy as np

from tfadvmeta.encoders.encoder import Network
from tfadvmeta.encoders.layers import ConvBlock, ResidualSum, SmoothBlock
from tfadvmeta.errors import UserError

Block = Callable[..., ConvBlock]  # takes the layer's name, then the arguments of `ConvBlock`
Maps: TypeAlias = keras.KerasTensor


def _conv4(features: Maps, block: Block, width: int, pools: int) -> Maps:
    for index in range(4):
        features = block(f"block{index + 1}", width, pool=index < pools, slope=0.2)(features)
    return features


def _resnet12(features: Maps, block: Block, width: int, pools: int, growth: tuple[float, ...]) -> Maps:
    for stage, filters in enumerate((round(width * factor) for factor in growth), 1):
        # The layers are made from the last to the first, which is the order in which they draw their seeds.
        last, *first = (block(f"stage{stage}_conv{n}", filters, slope=None if n == 3 else 0.1) for n in (3, 2, 1))
        body, shortcut = last(first[0](first[1](features))), block(f"stage{stage}_shortcut", filters, size=1)(features)
        features = ResidualSum(0.1, pool=stage <= pools, name=f"stage{stage}_sum")(body, shortcut)
    return features


def _resnet18(features: Maps, block: Block, width: int, pools: int) -> Maps:
    """This is the form for small images, with a 3x3 stem and no first pooling."""
    features = block("stem", width, slope=0.0)(features)
    for stage in range(4):
        filters = width * 2**stage
        for index, stride in enumerate((2 if 0 < stage <= pools else 1, 1)):
            name = f"stage{stage + 1}_block{index + 1}"
            body = block(f"{name}_conv2", filters)(block(f"{name}_conv1", filters, stride=stride, slope=0.0)(features))
            if stride > 1 or features.shape[-1] != filters:
                features = block(f"{name}_shortcut", filters, size=1, stride=stride)(features)
            features = ResidualSum(0.0, pool=False, name=f"{name}_sum")(body, features)
    return features


def _resnet9(features: Maps, block: Block, width: int, pools: int) -> Maps:
    """Most of its work is on small, wide maps, where a CPU is at its fastest."""
    block = functools.partial(block, kind=SmoothBlock)
    features = block("stem", width, size=4, stride=2 if pools else 1)(features)
    for stage in (1, 2):
        name, filters = f"stage{stage}", width * 2**stage
        features = block(f"{name}_conv1", filters, pool=stage < pools)(features)
        features = features + block(f"{name}_conv3", filters)(block(f"{name}_conv2", filters)(features))
    return keras.layers.AveragePooling2D(2, name="pool")(features) if pools > 3 else features


# Each has its layers, and whether its embedding is the flattened map where that has been halved three times or more.
_NETWORKS: dict[str, tuple[Callable[..., Maps], bool]] = {
    "conv4": (_conv4, True),
    "resnet9": (_resnet9, True),
    "resnet12": (functools.partial(_resnet12, growth=(1, 2, 4, 8)), False),
    "resnet12_wide": (functools.partial(_resnet12, growth=(1, 2.5, 5, 10)), False),
    "resnet18": (_resnet18, False),
}


def build_network(name: str, image_size: int, *, width: int = 64, pools: int = 4, seed: int = 0) -> Network:
    """`pools` is how often the map is halved. Halving it twice leaves DN4 many local descriptors."""
    if image_size < 2**pools:
        raise UserError(f"--image_size={image_size}: {name} needs at least {2**pools} pixels")
    random, (layers, flattens) = np.random.default_rng(seed), _NETWORKS[name]

    def block(name: str, filters: int, kind: type[ConvBlock] = ConvBlock, **options: Any) -> ConvBlock:
        return kind(filters, seed=int(random.integers(2**31)), name=name, **options)

    images = keras.Input((image_size, image_size, 3), name="images")
    model = keras.Model(images, layers(images, block, width, pools), name=name)
    return Network(
        model, pooling="flatten" if flattens and pools > 2 else "mean", built_here=True, mixed_precision=True
    )
