"""The optimizers, with PyTorch's defaults where Keras's differ."""

import keras
import tensorflow as tf


class Lars(keras.optimizers.SGD):
    """SGD on gradients scaled to 0.001 of their weight's norm (You et al., 2017). Vectors are not scaled."""

    TRUST = 0.001

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        if len(variable.shape) > 1:
            weight_norm, gradient_norm = tf.norm(variable), tf.norm(gradient)
            gradient *= tf.where(weight_norm > 0, tf.math.divide_no_nan(self.TRUST * weight_norm, gradient_norm), 1)
        super().update_step(gradient, variable, learning_rate)


def build_optimizer(name: str, momentum: float) -> keras.optimizers.Optimizer:
    if name == "adam":
        return keras.optimizers.Adam(epsilon=1e-8)
    if name == "lars":
        return Lars(momentum=momentum)
    return keras.optimizers.SGD(momentum=momentum, nesterov=name == "nesterov")
