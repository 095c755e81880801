"""DN4: a class's logit sums, over a query's local descriptors, the k largest cosines to that class's descriptors."""

import tensorflow as tf

from tfadvmeta.common.private_api import under_xla
from tfadvmeta.encoders.encoder import Encoder, Features, Tensors
from tfadvmeta.encoders.kernels.fusion import fused
from tfadvmeta.learners.balance import balanced_rounds, reliability, shrunk
from tfadvmeta.learners.base import MetricLearner, Outputs
from tfadvmeta.learners.neighbours import nearest


class DN4(MetricLearner):
    """With a `scale`, a logit is that times the cosines' mean, and so does not grow with the image."""

    def __init__(
        self, encoder: Encoder, neighbours: int = 3, transductive: bool = False, scale: float | None = None
    ) -> None:
        super().__init__(encoder, transductive)
        self.neighbours, self.scale = neighbours, scale

    def fit_head(self, support: Features, members: tf.Tensor) -> Tensors:
        """Returns pools of unit descriptors [pools, size, channels], each pool's class, and each class's reliability.

        A larger pool holds nearer neighbours by chance alone. So every pool has as many images as the smallest
        class, and a larger class has several, whose logits are averaged.
        """
        _, positions, channels = support.descriptors.shape
        rounds = balanced_rounds(members)
        count, ways, shots = tf.unstack(tf.shape(rounds))
        rows, owners = rounds[0], tf.range(ways)
        if not under_xla():
            unseen = tf.where(tf.range(count)[:, None] * shots < tf.cast(tf.reduce_sum(members, 0), tf.int32))
            rows, owners = tf.gather_nd(rounds, unseen), tf.cast(unseen[:, 1], tf.int32)
        pools = tf.gather(tf.math.l2_normalize(support.descriptors, -1), rows)
        pools = tf.reshape(pools, [-1, shots * positions, channels])
        if positions < self.neighbours:
            pools = tf.pad(pools, [[0, 0], [0, tf.maximum(self.neighbours - shots * positions, 0)], [0, 0]])
        return [pools, owners, reliability(support.embedding, members)]

    def vectors(self, features: Features | Outputs) -> tf.Tensor:
        return tf.reduce_mean(features.descriptors, 1)  # The embedding would show where an image's edges lie.

    def head_logits(self, head: Tensors, features: Features) -> tf.Tensor:
        pools, owners, reliabilities = head
        descriptors = features.descriptors
        queries = tf.math.l2_normalize(descriptors, -1)
        winners = nearest(tf.reshape(queries, [-1, queries.shape[-1]]), pools, self.neighbours)
        # Only the winners are differentiated: a logit is linear in their sum.
        sums = fused(_summed_winners, pools, winners, sized_by=queries)
        by_pool = fused(_summed_products, queries, sums)
        logits = tf.transpose(tf.math.unsorted_segment_mean(tf.transpose(by_pool), owners, tf.size(reliabilities)))
        logits = self.scaled(shrunk(logits, reliabilities), descriptors.shape[1])
        return tf.ensure_shape(logits, [descriptors.shape[0], reliabilities.shape[0]])

    def scaled(self, sums: tf.Tensor, positions: int) -> tf.Tensor:
        return sums if self.scale is None else sums * (self.scale / (positions * self.neighbours))


def _summed_winners(pools: tf.Tensor, winners: tf.Tensor) -> tf.Tensor:
    """Sums the descriptors at the places [rows, pools, k], which gives [rows, pools, channels]."""
    count, size, channels = tf.shape(pools)[0], tf.shape(pools)[1], pools.shape[-1]
    rows = winners + (tf.range(count) * size)[:, None]
    if under_xla():  # a reshape for each, or TensorFlow would copy their sparse gradients into one
        return tf.add_n([tf.gather(tf.reshape(pools, [-1, channels]), each) for each in tf.unstack(rows, axis=-1)])
    # The sparse op, which XLA lacks, never holds the gathered rows.
    segments = tf.range(tf.size(rows)) // winners.shape[-1]
    sums = tf.sparse.segment_sum(tf.reshape(pools, [-1, channels]), tf.reshape(rows, [-1]), segments)
    return tf.reshape(sums, [-1, count, channels])


def _summed_products(queries: tf.Tensor, sums: tf.Tensor) -> tf.Tensor:
    """Sums the products of descriptors [n, positions, channels] with their neighbours, which gives [n, pools]."""
    _, positions, channels = queries.shape
    sums = tf.reshape(sums, [-1, positions, tf.shape(sums)[1], channels])
    return tf.reduce_sum(tf.reduce_sum(sums * queries[:, :, None], -1), 1)
