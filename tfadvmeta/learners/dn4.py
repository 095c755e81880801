"""DN4: a class's logit sums, over a query's local descriptors, the k largest cosines to that class's descriptors."""

import tensorflow as tf

from tfadvmeta.backbones.encoder import Encoder, Features, Tensors
from tfadvmeta.learners.base import MetricLearner
from tfadvmeta.learners.neighbours import nearest
from tfadvmeta.learners.shots import balanced_rounds, steadied, trust
from tfadvmeta.runtime import under_xla


class DN4(MetricLearner):
    def __init__(self, encoder: Encoder, neighbours: int = 3, transductive: bool = False) -> None:
        super().__init__(encoder, transductive)
        self.neighbours = neighbours

    def fit_head(self, support: Features, members: tf.Tensor) -> Tensors:
        """Pools of unit descriptors [pools, size, channels], each pool's class, and the trust in each class.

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
        return [pools, owners, trust(support.embedding, members)]

    def head_logits(self, head: Tensors, features: Features) -> tf.Tensor:
        pools, owners, class_trust = head
        _, positions, channels = features.descriptors.shape
        count, pool_size = tf.shape(pools)[0], tf.shape(pools)[1]
        queries = tf.math.l2_normalize(tf.reshape(features.descriptors, [-1, channels]), -1)
        winners = nearest(queries, pools, self.neighbours) + (tf.range(count) * pool_size)[:, None]
        # Only the winners are differentiated: a logit is linear in their sum.
        sums = _sum_rows(tf.reshape(pools, [-1, channels]), tf.reshape(winners, [-1, self.neighbours]))
        cosines = tf.reduce_sum(tf.reshape(sums, [-1, count, channels]) * queries[:, None], -1)
        by_pool = tf.reduce_sum(tf.reshape(cosines, [-1, positions, count]), 1)
        logits = tf.transpose(tf.math.unsorted_segment_mean(tf.transpose(by_pool), owners, tf.size(class_trust)))
        return tf.ensure_shape(steadied(logits, class_trust), [features.descriptors.shape[0], class_trust.shape[0]])


def _sum_rows(table: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """`table[rows].sum(1)`. The sparse op, which XLA lacks, never holds the gathered rows."""
    if under_xla():
        return tf.reduce_sum(tf.gather(table, rows), 1)
    flat = tf.reshape(rows, [-1])
    return tf.sparse.segment_sum(table, flat, tf.range(tf.size(flat)) // rows.shape[1])
