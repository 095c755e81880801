"""Batch norm that takes or gives its moments, alone and fused with a convolution."""

import contextlib
import contextvars
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfadvmeta.encoders.kernels import patches, winograd
from tfadvmeta.encoders.kernels.fusion import fused
from tfadvmeta.encoders.kernels.operations import Activation, activate, max_pool, normalise, scale_and_shift
from tfadvmeta.runtime import scoped

_MEASURING = contextvars.ContextVar("measuring", default=False)
_HALF_DTYPE = contextvars.ContextVar[str | None]("half_dtype", default=None)


def measuring(on: bool) -> contextlib.AbstractContextManager[None]:
    """Makes batch norm use the batch's moments. Keras's `training` cannot say so, since it also starts dropout."""
    return scoped(_MEASURING, on)


def convolving_in(half_dtype: str | None) -> contextlib.AbstractContextManager[None]:
    """Makes convolutions and their gradients use a 16-bit type. Weights, moments and all else keep their own."""
    return scoped(_HALF_DTYPE, half_dtype)


def in_half_precision(product: Callable[..., tf.Tensor], features: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Computes `product(features, kernel)` in the type that `convolving_in` has set, if it has."""
    half = _HALF_DTYPE.get() or kernel.dtype
    return tf.cast(product(tf.cast(features, half), tf.cast(kernel, half)), kernel.dtype)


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
        return self._normalised(features)

    def _normalised(self, features: tf.Tensor, pool: bool = False, activation: Activation = None) -> tf.Tensor:
        if not _MEASURING.get():
            return fused(scale_and_shift, features, *self._scale_and_shift(), pool=pool, activation=activation)
        options = {"epsilon": self.epsilon, "pool": pool, "activation": activation}
        output, mean, variance = fused(normalise, features, self.gamma.value, self.beta.value, **options)
        self.mean.assign(mean)
        self.variance.assign(variance)
        return output

    def _scale_and_shift(self) -> tuple[tf.Tensor, tf.Tensor]:
        scale = self.gamma.value * tf.math.rsqrt(self.variance.value + self.epsilon)
        return scale, self.beta.value - self.mean.value * scale


class ConvBlock(BatchNorm):
    """Applies a convolution and batch norm, and then optionally 2x2 max-pooling and a leaky ReLU.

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
        if self.pool and self._may_transform and patches.pays_off(features, self.kernel.value):
            return self._on_patches(patches.extract(features))
        if _MEASURING.get():
            return self._normalised(self._convolve(features, self.kernel.value), self.pool, self.slope)
        scale, shift = self._scale_and_shift()
        features = self._convolve(features, self.kernel.value * scale)
        return activate(tf.nn.bias_add(max_pool(features) if self.pool else features, shift), self.slope)

    @property
    def _may_transform(self) -> bool:
        """Whether the convolution may be computed in another form. Those forms need full precision."""
        return self.stride == 1 and not _HALF_DTYPE.get()

    def _on_patches(self, pixels: tf.Tensor) -> tf.Tensor:
        if _MEASURING.get():
            mean, variance = patches.moments(pixels, self.kernel.value)
            self.mean.assign(mean)
            self.variance.assign(variance)
        scale, shift = self._scale_and_shift()
        return activate(tf.nn.bias_add(patches.convolve_and_pool(pixels, self.kernel.value * scale), shift), self.slope)

    def _convolve(self, features: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        if self._may_transform and winograd.pays_off(features, kernel):
            return winograd.convolve(features, kernel)
        return in_half_precision(lambda x, k: tf.nn.conv2d(x, k, self.stride, "SAME"), features, kernel)


class SmoothBlock(ConvBlock):
    """Convolves, optionally pools, and applies batch norm and SiLU, whose gradient guides a one-step attack well."""

    def call(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        features = self._convolve(features, self.kernel.value)
        return self._normalised(max_pool(features) if self.pool else features, activation="silu")


class ResidualSum(keras.layers.Layer):
    """Ends a residual block: it adds the two branches, optionally pools, and applies a leaky ReLU."""

    def __init__(self, slope: float, pool: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.slope, self.pool = slope, pool

    def call(self, body: tf.Tensor, shortcut: tf.Tensor) -> tf.Tensor:
        total = body + shortcut
        return activate(max_pool(total) if self.pool else total, self.slope)
