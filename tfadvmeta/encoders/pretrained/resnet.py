"""ResNets for ImageNet (He et al., 2016), in the form whose bottleneck strides in its 3x3 convolution."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

from tfadvmeta.common.private_api import under_xla
from tfadvmeta.encoders.layers import BatchNorm
from tfadvmeta.encoders.pretrained.layers import Conv


class ResNet(NamedTuple):
    depths: Sequence[int]
    widths: Sequence[int]  # of each stage's output
    bottleneck: bool
    stem: int = 64

    @property
    def smallest_image(self) -> int:
        return 1

    def __call__(self, images: keras.KerasTensor) -> tuple[keras.KerasTensor, keras.KerasTensor]:
        """Returns the last feature map and its mean."""
        features = MaxPool()(keras.ops.relu(_normalised(images, "conv1", "bn1", self.stem, 7, 2)))
        for stage, (depth, width) in enumerate(zip(self.depths, self.widths, strict=True), 1):
            for index in range(depth):
                features = self._block(features, f"layer{stage}.{index}", width, 2 if stage > 1 and not index else 1)
        return features, keras.ops.mean(features, (1, 2))

    def _block(self, features: keras.KerasTensor, name: str, width: int, stride: int) -> keras.KerasTensor:
        plain, narrow = (
            [(width, 3, stride), (width, 3, 1)],
            [(width // 4, 1, 1), (width // 4, 3, stride), (width, 1, 1)],
        )
        body = features
        for n, shape in enumerate(narrow if self.bottleneck else plain, 1):
            body = _normalised(keras.ops.relu(body) if n > 1 else body, f"{name}.conv{n}", f"{name}.bn{n}", *shape)
        if stride > 1 or features.shape[-1] != width:
            features = _normalised(features, f"{name}.downsample.0", f"{name}.downsample.1", width, 1, stride)
        return keras.ops.relu(body + features)


def _normalised(features: keras.KerasTensor, conv: str, norm: str, *shape: int) -> keras.KerasTensor:
    return BatchNorm(name=norm)(Conv(*shape, bias=False, name=conv)(features))


class MaxPool(keras.layers.Layer):
    """Pools 3x3 windows with a stride of 2. Padding with 0 is right, since a ReLU comes before it."""

    def call(self, features: tf.Tensor) -> tf.Tensor:
        side, padded = features.shape[1], tf.pad(features, [[0, 0], [1, 1], [1, 1], [0, 0]])
        if not under_xla():
            return tf.nn.max_pool2d(padded, 3, 2, "VALID")
        # XLA gets the pooling op's second derivative wrong.
        corners = (padded[:, y : y + side : 2, x : x + side : 2] for y in range(3) for x in range(3))
        return functools.reduce(tf.maximum, corners)
