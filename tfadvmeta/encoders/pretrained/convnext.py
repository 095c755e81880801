"""ConvNeXt (Liu et al., 2022)."""

from collections.abc import Sequence
from typing import NamedTuple

import keras

from tfadvmeta.encoders.pretrained.layers import Conv, LayerNorm, LayerScale, Linear


class ConvNext(NamedTuple):
    depths: Sequence[int]
    widths: Sequence[int]
    epsilon: float = 1e-6  # of the last layer norm

    @property
    def smallest_image(self) -> int:
        return 2 ** (len(self.depths) + 1)

    def __call__(self, images: keras.KerasTensor) -> tuple[keras.KerasTensor, keras.KerasTensor]:
        """Returns the last feature map, and its mean after layer norm."""
        features = LayerNorm(name="stem.1")(Conv(self.widths[0], 4, 4, name="stem.0")(images))
        for stage, (depth, width) in enumerate(zip(self.depths, self.widths, strict=True)):
            if stage:
                name = f"stages.{stage}.downsample"
                features = Conv(width, 2, 2, name=f"{name}.1")(LayerNorm(name=f"{name}.0")(features))
            for name in (f"stages.{stage}.blocks.{index}" for index in range(depth)):
                body = LayerNorm(name=f"{name}.norm")(Conv(width, 7, depthwise=True, name=f"{name}.conv_dw")(features))
                body = Linear(width, name=f"{name}.mlp.fc2")(Linear(4 * width, gelu=True, name=f"{name}.mlp.fc1")(body))
                features = features + LayerScale(name=name)(body)
        return features, LayerNorm(self.epsilon, name="head.norm")(keras.ops.mean(features, (1, 2)))
