"""The optimizers, with PyTorch's defaults where Keras's differ."""

import keras
import tensorflow as tf

from tfadvmeta.common.private_api import optimizer_slot


class Lars(keras.optimizers.SGD):
    """SGD on gradients scaled to 0.001 of their weight's norm (You et al., 2017). Vectors are not scaled."""

    TRUST = 0.001

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        if len(variable.shape) > 1:
            weight_norm, gradient_norm = tf.norm(variable), tf.norm(gradient)
            gradient *= tf.where(weight_norm > 0, tf.math.divide_no_nan(self.TRUST * weight_norm, gradient_norm), 1)
        super().update_step(gradient, variable, learning_rate)


class Muon(keras.optimizers.SGD):
    """Nesterov SGD, but a convolution's step is orthogonalised (Jordan et al., 2024).

    Batch norm makes a kernel's norm irrelevant, so the kernel keeps its norm, and the rate is the angle that it turns.
    """

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        if len(variable.shape) != 4:
            return super().update_step(gradient, variable, learning_rate)
        direction = gradient
        if self.momentum:
            velocity = self.momentums[optimizer_slot(self, variable)]
            self.assign(velocity, self.momentum * velocity + gradient)
            direction = self.momentum * velocity + gradient
        step = tf.reshape(orthogonalised(tf.reshape(direction, [-1, variable.shape[-1]])), variable.shape)
        turned = tf.math.l2_normalize(variable) - tf.cast(learning_rate, step.dtype) * tf.math.l2_normalize(step)
        return self.assign(variable, tf.norm(variable) * tf.math.l2_normalize(turned))


def orthogonalised(matrix: tf.Tensor) -> tf.Tensor:
    """Moves the singular values near 1, by five Newton-Schulz steps on the smaller Gram matrix."""
    if matrix.shape[0] < matrix.shape[1]:
        return tf.transpose(orthogonalised(tf.transpose(matrix)))
    matrix = tf.math.l2_normalize(matrix, epsilon=1e-30)
    gram = tf.matmul(matrix, matrix, transpose_a=True)
    product = identity = tf.eye(matrix.shape[1], dtype=matrix.dtype)
    for _ in range(5):
        factor = 3.4445 * identity - 4.775 * gram + 2.0315 * gram @ gram
        product, gram = product @ factor, factor @ gram @ factor
    return matrix @ product


class AdamW(keras.optimizers.Adam):
    """Adam with decoupled decay (Loshchilov and Hutter, 2019), which spares norms, biases and position embeddings."""

    def __init__(self, decay: float) -> None:
        super().__init__(epsilon=1e-8)
        self.kernel_decay = decay

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        if self.kernel_decay and len(variable.shape) in (2, 4):
            self.assign_sub(variable, tf.cast(learning_rate, variable.dtype) * self.kernel_decay * variable)
        super().update_step(gradient, variable, learning_rate)


def build_optimizer(name: str, momentum: float, decay: float = 0.0) -> keras.optimizers.Optimizer:
    """Only adamw applies `decay` itself."""
    if name == "adamw":
        return AdamW(decay)
    if name == "adam":
        return keras.optimizers.Adam(epsilon=1e-8)
    if name == "lars":
        return Lars(momentum=momentum)
    if name == "muon":
        return Muon(momentum=momentum, nesterov=True)
    return keras.optimizers.SGD(momentum=momentum, nesterov=name == "nesterov")
