"""The layers that the pretrained networks share, with PyTorch's arithmetic. Their weights start at 0 and are loaded.

Each states its output's shape, which Keras would otherwise find by tracing it, at a cost of a second for a network.
"""

from typing import Any

import keras
import tensorflow as tf

from tfadvmeta.encoders.kernels.fusion import fused
from tfadvmeta.encoders.layers import in_half_precision


class Linear(keras.layers.Layer):
    """A dense layer. Its GELU precedes any reshape, so that oneDNN can compute it inside the matrix product."""

    def __init__(self, units: int, *, gelu: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units, self.gelu = units, gelu

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.kernel = self.add_weight((input_shape[-1], self.units), "zeros", name="kernel")
        self.bias = self.add_weight((self.units,), "zeros", name="bias")

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*input_shape[:-1], self.units)

    def call(self, features: tf.Tensor) -> tf.Tensor:
        rows = in_half_precision(tf.matmul, tf.reshape(features, [-1, features.shape[-1]]), self.kernel.value)
        rows = tf.nn.bias_add(rows, self.bias.value)
        return tf.reshape(fused(_gelu, rows) if self.gelu else rows, [-1, *features.shape[1:-1], self.units])


def _gelu(features: tf.Tensor) -> tf.Tensor:
    """Grappler and LiteRT's converter both recognise this order of operations. Grappler misses `tf.nn.gelu`."""
    return (0.5 * features) * (1 + tf.math.erf(features * 0.5**0.5))


class Conv(keras.layers.Layer):
    """Pads by half of its size, unless its windows are patches that do not overlap."""

    def __init__(
        self, filters: int, size: int, stride: int = 1, *, bias: bool = True, depthwise: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.filters, self.size, self.stride, self.has_bias, self.depthwise = filters, size, stride, bias, depthwise

    def build(self, input_shape: tuple[int, ...]) -> None:
        shape = (self.size, self.size, 1 if self.depthwise else input_shape[-1], self.filters)
        self.kernel = self.add_weight(shape, "zeros", name="kernel")
        self.bias = self.add_weight((self.filters,), "zeros", name="bias") if self.has_bias else None

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        side = input_shape[1] // self.size if self.size == self.stride else -(-input_shape[1] // self.stride)
        return (input_shape[0], side, side, self.filters)

    def call(self, features: tf.Tensor) -> tf.Tensor:
        output = in_half_precision(self._convolve, features, self.kernel.value)
        return output if self.bias is None else tf.nn.bias_add(output, self.bias.value)

    def _convolve(self, features: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        size, margin = self.size, [self.size // 2] * 2
        if self.depthwise:
            return tf.nn.depthwise_conv2d(features, tf.transpose(kernel, [0, 1, 3, 2]), [1] * 4, "SAME")
        if size != self.stride:
            return tf.nn.conv2d(features, kernel, self.stride, [[0, 0], margin, margin, [0, 0]])
        # As one matrix product, whose gradient in the image is several times faster than a strided convolution's.
        side, channels = features.shape[1] // size, features.shape[-1]
        rows = tf.reshape(features[:, : side * size, : side * size], [-1, size, side, size * channels])
        patches = tf.reshape(tf.transpose(rows, [0, 2, 1, 3]), [-1, size * size * channels])
        return tf.reshape(patches @ tf.reshape(kernel, [-1, self.filters]), [-1, side, side, self.filters])


class _KeepsShape(keras.layers.Layer):
    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape


class LayerNorm(_KeepsShape):
    def __init__(self, epsilon: float = 1e-6, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epsilon = epsilon

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.gamma, self.beta = (self.add_weight(input_shape[-1:], "zeros", name=name) for name in ("gamma", "beta"))

    def call(self, features: tf.Tensor) -> tf.Tensor:
        return fused(_layer_norm, features, self.gamma.value, self.beta.value, epsilon=self.epsilon)


def _layer_norm(features: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, *, epsilon: float) -> tf.Tensor:
    centred = features - tf.reduce_mean(features, -1, keepdims=True)
    return centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + epsilon) * gamma + beta


class LayerScale(_KeepsShape):
    """Multiplies each channel by a learned factor."""

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.scale = self.add_weight(input_shape[-1:], "zeros", name="scale")

    def call(self, features: tf.Tensor) -> tf.Tensor:
        return features * self.scale.value
