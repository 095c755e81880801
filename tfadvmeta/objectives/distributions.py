"""Distances between the local descriptors of each clean image and of its attacked copy.

Descriptors are [n, positions, channels], and each distance is [n].
"""

import tensorflow as tf

RIDGE = 0.01


def moments(descriptors: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the mean and the unbiased covariance over the last axis but one."""
    mean = tf.reduce_mean(descriptors, -2, keepdims=True)
    centred = descriptors - mean
    count = tf.cast(tf.shape(descriptors)[-2], descriptors.dtype)
    return tf.squeeze(mean, -2), tf.matmul(centred, centred, transpose_a=True) / (count - 1)


def _gaps(clean: tf.Tensor, attacked: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    (mean, covariance), (other_mean, other_covariance) = moments(clean), moments(attacked)
    return mean - other_mean, covariance - other_covariance


def _regular(covariance: tf.Tensor) -> tf.Tensor:
    return covariance + RIDGE * tf.eye(covariance.shape[-1], dtype=covariance.dtype)


def task_conditioned(clean: tf.Tensor, attacked: tf.Tensor, support: tf.Tensor) -> tf.Tensor:
    """Returns MDAT's Eq. 5 and 6: dᵀPd + tr((DP)²), where P is the precision of all support descriptors."""
    channels = support.shape[-1]
    # By Cholesky, which passes NaN on to the loop's check where `inv` would raise.
    root = tf.linalg.cholesky(_regular(moments(tf.reshape(support, [-1, channels]))[1]))
    precision = tf.linalg.cholesky_solve(root, tf.eye(channels, dtype=root.dtype))
    mean_gap, covariance_gap = _gaps(clean, attacked)
    whitened = tf.reshape(tf.matmul(tf.reshape(covariance_gap, [-1, channels]), precision), [-1, channels, channels])
    first_order = tf.reduce_sum(tf.matmul(mean_gap, precision) * mean_gap, 1)
    return first_order + tf.reduce_sum(whitened * tf.linalg.matrix_transpose(whitened), [1, 2])


def domain_gap(clean: tf.Tensor, attacked: tf.Tensor, squared: bool) -> tf.Tensor:
    """Returns ATDA's unsupervised term, ‖d‖₁/n + ‖D‖₁/n². The MDAT authors divide by the n images, as here."""
    size = tf.square if squared else tf.abs
    mean_gap, covariance_gap = _gaps(clean, attacked)
    count = tf.cast(tf.shape(clean)[0], clean.dtype)
    return tf.reduce_sum(size(mean_gap), 1) / count + tf.reduce_sum(size(covariance_gap), [1, 2]) / count**2


def gaussian_kl(clean: tf.Tensor, attacked: tf.Tensor) -> tf.Tensor:
    """Returns the KL divergence from the attacked descriptors' Gaussian to the clean ones'."""
    (mean, covariance), (other_mean, other_covariance) = moments(clean), moments(attacked)
    root, other_root = (tf.linalg.cholesky(_regular(matrix)) for matrix in (covariance, other_covariance))
    whitened = tf.linalg.triangular_solve(root, tf.concat([other_root, (mean - other_mean)[..., None]], -1))
    log_ratio = tf.reduce_sum(tf.math.log(tf.linalg.diag_part(root) / tf.linalg.diag_part(other_root)), 1)
    return (tf.reduce_sum(tf.square(whitened), [1, 2]) - clean.shape[-1]) / 2 + log_ratio
