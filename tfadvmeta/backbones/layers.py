"""Batch norm that takes or gives its moments, alone and fused with a convolution."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from tfadvmeta.backbones import winograd
from tfadvmeta.runtime import under_xla

_MEASURING = contextvars.ContextVar("measuring", default=False)
_HALF_DTYPE = contextvars.ContextVar[str | None]("half_dtype", default=None)


def measuring(on: bool) -> contextlib.AbstractContextManager[None]:
    """Within this, batch norm uses the batch's moments. Keras's `training` cannot say so: it also starts dropout."""
    return _setting(_MEASURING, on)


def convolving_in(half_dtype: str | None) -> contextlib.AbstractContextManager[None]:
    """Within this, convolutions and their gradients use that type. Weights, moments and all else keep their own."""
    return _setting(_HALF_DTYPE, half_dtype)


@contextlib.contextmanager
def _setting(variable: contextvars.ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def max_pool(features: tf.Tensor) -> tf.Tensor:
    """2x2, dropping an odd last row or column."""
    if not under_xla():
        return tf.nn.max_pool2d(features, 2, 2, "VALID")
    # XLA gets the second derivative of the pooling op wrong.
    _, height, width, channels = features.shape
    even = features[:, : height // 2 * 2, : width // 2 * 2]
    return tf.reduce_max(tf.reshape(even, [-1, height // 2, 2, width // 2, 2, channels]), [2, 4])


class BatchNorm(keras.layers.Layer):
    """Normalises the last axis by `mean` and `variance`, which `measuring` first sets to the batch's own.

    It is meant for `stateless_call`, where they are values going in and differentiable values coming out.
    """

    def __init__(self, epsilon: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epsilon = epsilon

    def build(self, input_shape: tuple[int, ...]) -> None:
        shape = (input_shape[-1],)
        self.gamma = self.add_weight(shape=shape, initializer="ones", name="gamma")
        self.beta = self.add_weight(shape=shape, initializer="zeros", name="beta")
        self.mean = self.add_weight(shape=shape, initializer="zeros", name="mean", trainable=False)
        self.variance = self.add_weight(shape=shape, initializer="ones", name="variance", trainable=False)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    def call(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        centred = self._measure(features) if _MEASURING.get() else features - self.mean.value
        return centred * self._scale() + self.beta.value

    def _measure(self, features: tf.Tensor) -> tf.Tensor:
        """Returns the centred features. Going on from those leaves the backward pass one tensor less to keep."""
        rows = tf.reshape(features, [-1, features.shape[-1]])
        count = tf.cast(tf.shape(rows)[0], rows.dtype)
        mean = tf.reduce_sum(rows, 0) / count
        centred = tf.nn.bias_add(rows, -mean)
        self.mean.assign(mean)
        self.variance.assign(tf.reduce_sum(tf.square(centred), 0) / count)
        return tf.reshape(centred, [-1, *features.shape[1:]])

    def _scale(self) -> tf.Tensor:
        return self.gamma.value * tf.math.rsqrt(self.variance.value + self.epsilon)


class ConvBlock(BatchNorm):
    """Convolution, batch norm, then optionally 2x2 max-pooling and a leaky ReLU of the given slope.

    One layer, so that known moments fold into the kernel, and the shift and activation run on the pooled map.
    """

    def __init__(
        self,
        filters: int,
        *,
        seed: int,
        size: int = 3,
        stride: int = 1,
        pool: bool = False,
        slope: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters, self.size, self.stride, self.pool, self.slope = filters, size, stride, pool, slope
        self.initializer = keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform", seed)  # PyTorch's default

    def build(self, input_shape: tuple[int, ...]) -> None:
        shape = (self.size, self.size, input_shape[-1], self.filters)
        self.kernel = self.add_weight(shape=shape, initializer=self.initializer, name="kernel")
        super().build((self.filters,))

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        sides = (-(-side // self.stride) // (2 if self.pool else 1) for side in input_shape[1:3])
        return (input_shape[0], *sides, self.filters)

    def call(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        kernel = self.kernel.value
        narrow_input = self.stride == 1 and self.size**2 * features.shape[-1] <= self.filters
        if _MEASURING.get() and not narrow_input:
            # With gamma's sign in the kernel, what is left of the scale is positive and commutes with pooling.
            sign = 1 - 2 * tf.cast(self.gamma.value < 0, kernel.dtype)
            centred = self._measure(self._convolve(features, kernel * sign, training))
            self.mean.assign(self.mean.value * sign)
            features, shift = self._pooled(centred) * (self._scale() * sign), self.beta.value
        else:
            if _MEASURING.get():
                self._measure_from_patches(features)
            scale = self._scale()
            features = self._pooled(self._convolve(features, kernel * scale, training))
            shift = self.beta.value - self.mean.value * scale
        # TensorFlow's remapper fuses the gradients of a convolution and its bias_add, which at second order can tie
        # the graph into a cycle. Inner steps always measure, and an export cannot switch the remapper off.
        features = features + shift if _MEASURING.get() and not self.pool else tf.nn.bias_add(features, shift)
        return features if self.slope is None else tf.nn.leaky_relu(features, self.slope)

    def _convolve(self, features: tf.Tensor, kernel: tf.Tensor, training: bool) -> tf.Tensor:
        if half := _HALF_DTYPE.get():
            output = tf.nn.conv2d(tf.cast(features, half), tf.cast(kernel, half), self.stride, "SAME")
            return tf.cast(output, kernel.dtype)
        if training and self.stride == 1 and not under_xla() and winograd.pays_off(features, kernel):
            return winograd.convolve(features, kernel)
        return tf.nn.conv2d(features, kernel, self.stride, "SAME")

    def _pooled(self, features: tf.Tensor) -> tf.Tensor:
        return max_pool(features) if self.pool else features

    def _measure_from_patches(self, images: tf.Tensor) -> None:
        """A convolution is linear, so its moments follow from its patches', at less cost than from a wide output."""
        _, height, width, _ = images.shape
        edge = [self.size // 2] * 2
        planes = tf.pad(tf.transpose(images, [3, 0, 1, 2]), [[0, 0], [0, 0], edge, edge])
        offsets = range(self.size)
        # tf.slice, because the gradient of an indexed slice is several times slower.
        shifted = [tf.slice(planes, [0, 0, y, x], [-1, -1, height, width]) for y in offsets for x in offsets]
        kernel = tf.reshape(self.kernel.value, [-1, self.filters])
        patches = tf.reshape(tf.concat(shifted, 0), [kernel.shape[0], -1])
        mean = tf.reduce_mean(patches, 1, keepdims=True)
        centred = patches - mean
        covariance = tf.matmul(centred, centred, transpose_b=True) / tf.cast(tf.shape(patches)[1], patches.dtype)
        self.mean.assign(tf.reduce_sum(mean * kernel, 0))
        self.variance.assign(tf.nn.relu(tf.reduce_sum(kernel * tf.matmul(covariance, kernel), 0)))


class Join(keras.layers.Layer):
    """The end of a residual block: add, optionally pool, activate."""

    def __init__(self, slope: float, pool: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.slope, self.pool = slope, pool

    def call(self, body: tf.Tensor, shortcut: tf.Tensor) -> tf.Tensor:
        total = body + shortcut
        return tf.nn.leaky_relu(max_pool(total) if self.pool else total, self.slope)
