"""DN4: a class's logit sums, over a query's local descriptors, the k largest cosines to that class's descriptors."""

import tensorflow as tf

from tfadvmeta.backbones.encoder import Encoder, Features, Tensors
from tfadvmeta.learners.base import MetricLearner
from tfadvmeta.learners.neighbours import nearest
from tfadvmeta.runtime import under_xla


class DN4(MetricLearner):
    def __init__(self, encoder: Encoder, neighbours: int = 3, transductive: bool = False) -> None:
        super().__init__(encoder, transductive)
        self.neighbours = neighbours

    def fit_head(self, support: Features, members: tf.Tensor) -> Tensors:
        """Each class's unit descriptors, padded with zeros to [ways, positions, channels], and how many are real."""
        _, positions, channels = support.descriptors.shape
        members = tf.cast(members, tf.int32)
        count, ways = tf.unstack(tf.shape(members))
        shots = tf.reduce_sum(members, 0)
        # XLA needs shapes that do not depend on values. It only compiles training, where classes are equal in size.
        most = count // ways if under_xla() else tf.reduce_max(shots)
        most = tf.maximum(most, -(-self.neighbours // positions))
        slots = tf.reduce_sum(members * (tf.range(ways) * most + tf.cumsum(members, exclusive=True)), 1)
        pools = tf.math.unsorted_segment_sum(tf.math.l2_normalize(support.descriptors, -1), slots, ways * most)
        return [tf.reshape(pools, [ways, most * positions, channels]), shots * positions]

    def head_logits(self, head: Tensors, features: Features) -> tf.Tensor:
        pools, sizes = head
        _, positions, channels = features.descriptors.shape
        ways, pool_size = tf.shape(pools)[0], tf.shape(pools)[1]
        queries = tf.math.l2_normalize(tf.reshape(features.descriptors, [-1, channels]), -1)
        winners = nearest(queries, pools, sizes, self.neighbours) + (tf.range(ways) * pool_size)[:, None]
        # Only the winners are differentiated: a logit is linear in their sum.
        sums = _sum_rows(tf.reshape(pools, [-1, channels]), tf.reshape(winners, [-1, self.neighbours]))
        cosines = tf.reduce_sum(tf.reshape(sums, [-1, ways, channels]) * queries[:, None], -1)
        logits = tf.reduce_sum(tf.reshape(cosines, [-1, positions, ways]), 1)
        return tf.ensure_shape(logits, [features.descriptors.shape[0], sizes.shape[0]])


def _sum_rows(table: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """`table[rows].sum(1)`. The sparse op, which XLA lacks, never holds the gathered rows."""
    if under_xla():
        return tf.reduce_sum(tf.gather(table, rows), 1)
    flat = tf.reshape(rows, [-1])
    return tf.sparse.segment_sum(table, flat, tf.range(tf.size(flat)) // rows.shape[1])
