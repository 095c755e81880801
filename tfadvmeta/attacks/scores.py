"""Per-image scores for a search to raise. Logits are [n, ways], labels int32 [n], and each score is [n]."""

import tensorflow as tf

ALL_RIVALS = -1
NEAREST_RIVAL = -2


def _other_logits(logits: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the logits with the true class's at the lowest float, and the true class's logit."""
    is_true = tf.one_hot(labels, tf.shape(logits)[-1], True, False)
    true = tf.reduce_sum(tf.where(is_true, logits, tf.zeros_like(logits)), -1)
    return tf.where(is_true, tf.constant(logits.dtype.min, logits.dtype), logits), true


def log_odds(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Returns log((1 - p) / p) of the true class, whose softplus is the cross-entropy.

    The two rise together and their gradients point the same way, so a sign step on either is the same step.
    This one's gradient does not underflow to zero at large margins.
    """
    others, true = _other_logits(logits, labels)
    return tf.reduce_logsumexp(others - true[:, None], -1)


def margin(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Returns the best wrong logit less the true one, which is negative where the answer is right."""
    others, true = _other_logits(logits, labels)
    return tf.reduce_max(others, -1) - true


def cross_entropy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    return -tf.reduce_sum(tf.one_hot(labels, tf.shape(logits)[-1], dtype=logits.dtype) * tf.nn.log_softmax(logits), -1)


def kl_divergence(logits: tf.Tensor, other_logits: tf.Tensor) -> tf.Tensor:
    """Returns KL(p ‖ p'), where p is the softmax of `logits`."""
    log_p = tf.nn.log_softmax(logits)
    return tf.reduce_sum(tf.exp(log_p) * (log_p - tf.nn.log_softmax(other_logits)), -1)


def nt_xent(anchors: tf.Tensor, keys: tf.Tensor, views: int, temperature: float) -> tf.Tensor:
    """Returns each anchor's contrastive loss, summed over the other views of its image.

    `keys` is [views · images, features], view by view. Anchor i stands in for key i, which is left out of its loss.
    """
    anchors, keys = tf.math.l2_normalize(anchors, -1), tf.math.l2_normalize(keys, -1)
    count, images = tf.shape(anchors)[0], tf.shape(keys)[0] // views
    own = tf.eye(count, tf.shape(keys)[0], dtype=keys.dtype)
    positives = tf.tile(tf.eye(images, dtype=keys.dtype), [views, views])[:count] - own
    cosines = tf.matmul(anchors, keys, transpose_b=True)
    return -tf.reduce_sum(positives * tf.nn.log_softmax((cosines - 1e4 * own) / temperature), -1)


def rival_log_odds(logits: tf.Tensor, labels: tf.Tensor, rivals: tf.Tensor) -> tf.Tensor:
    """Returns `log_odds` against one class a row, which is that class's logit less the true one.

    A row's rival may also be `ALL_RIVALS` (cross-entropy) or `NEAREST_RIVAL` (the margin). Making the choice
    data lets one traced backward pass serve all three.
    """
    others, true = _other_logits(logits, labels)
    rivals = tf.where(rivals == NEAREST_RIVAL, tf.argmax(others, -1, tf.int32), rivals)
    counted = tf.one_hot(rivals, tf.shape(logits)[-1], True, False) | (rivals == ALL_RIVALS)[:, None]
    return tf.reduce_logsumexp(tf.where(counted, others - true[:, None], logits.dtype.min), -1)


def dlr(logits: tf.Tensor, labels: tf.Tensor, rivals: tf.Tensor) -> tf.Tensor:
    """Returns the difference-of-logits ratio (Croce and Hein, 2020), which ignores the logits' scale.

    Its denominator is z₁ - (z₃ + z₄)/2 with four or more classes, and z₁ - z₃ with three.
    """
    ranked = tf.math.top_k(logits, tf.minimum(tf.shape(logits)[-1], 4)).values
    return rival_log_odds(logits, labels, rivals) / (ranked[:, 0] - tf.reduce_mean(ranked[:, 2:], -1) + 1e-12)


def is_correct(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Tells which answers are right. A row with a NaN is wrong, though `argmax` alone would call it class 0."""
    return (tf.argmax(logits, -1, tf.int32) == labels) & ~tf.reduce_any(tf.math.is_nan(logits), -1)
