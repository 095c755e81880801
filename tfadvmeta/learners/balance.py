"""Keeps a head from favouring the classes that have more support images.

A head first makes a logit's expected value independent of its class's size. A small class's logit is then still the
noisier, and would win too often, so `shrunk` draws it towards the mean. Equal classes are left as they are.
"""

import tensorflow as tf

from tfadvmeta.common.private_api import under_xla

MOST_NOISE_TO_SIGNAL = 12.0  # a few images can make the variance between classes look like none at all


def balanced_rounds(members: tf.Tensor) -> tf.Tensor:
    """Returns row numbers [rounds, ways, fewest shots], from one-hot labels [n, ways].

    Each round is a support set with equal classes. Each class cycles through its rows until all have been used.
    """
    members = tf.cast(members, tf.int32)
    count, ways = tf.unstack(tf.shape(members))
    shots = tf.reduce_sum(members, 0)
    # XLA needs shapes that do not depend on values. It only compiles training, where classes are equal in size.
    fewest, most = (count // ways,) * 2 if under_xla() else (tf.reduce_min(shots), tf.reduce_max(shots))
    starts = tf.cumsum(shots, exclusive=True)
    places = tf.reduce_sum(members * (starts + tf.cumsum(members, exclusive=True)), 1)
    by_class = tf.math.unsorted_segment_sum(tf.range(count), places, count)
    turns = tf.reshape(tf.range(-(-most // fewest) * fewest), [-1, 1, fewest])
    return tf.gather(by_class, starts[:, None] + turns % shots[:, None])


def means_and_variance(embedding: tf.Tensor, members: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the class means, and the variance about them, pooled over classes and summed over features."""
    shots = tf.reduce_sum(members, 0)
    means = tf.matmul(members / shots, embedding, transpose_a=True)
    scatter = tf.reduce_sum(tf.square(embedding - tf.matmul(members, means)))
    return means, scatter / tf.maximum(tf.reduce_sum(shots - 1), 1)


def extra_noise(members: tf.Tensor) -> tf.Tensor:
    """Returns how much more of the variance within classes each class's mean holds than the largest class's."""
    shots = tf.reduce_sum(members, 0)
    return 1 / shots - 1 / tf.reduce_max(shots)


def reliability(embedding: tf.Tensor, members: tf.Tensor) -> tf.Tensor:
    """Returns the share of each class mean's deviation that is not noise, scaled to a mean of 1.

    Where classes lie far apart, one image says as much as ten, and all are equally reliable.
    """
    shots = tf.reduce_sum(members, 0)
    means, within = means_and_variance(tf.stop_gradient(embedding), members)
    centre = tf.reduce_mean(means, 0)
    spread = tf.reduce_sum(tf.square(means - centre)) / tf.maximum(tf.cast(tf.size(shots), means.dtype) - 1, 1)
    between = tf.maximum(spread - within * tf.reduce_mean(1 / shots), within / MOST_NOISE_TO_SIGNAL)
    signal = tf.math.rsqrt(1 + tf.math.divide_no_nan(within, between) / shots)
    signal /= tf.reduce_max(signal)  # so that equal classes get exactly 1
    return signal / tf.reduce_mean(signal)


def shrunk(logits: tf.Tensor, reliabilities: tf.Tensor) -> tf.Tensor:
    """Draws unreliable classes' logits towards the mean. Being linear, it applies to a kernel and bias too."""
    return logits + (reliabilities - 1) * (logits - tf.reduce_mean(logits, -1, keepdims=True))
