"""The nearest support descriptors of each class: DN4's main cost, found with no gradient."""

import contextvars
import functools
from typing import Any

import tensorflow as tf

from tfadvmeta.common.private_api import under_xla
from tfadvmeta.encoders.kernels.fusion import compiled, pays_off
from tfadvmeta.runtime import scoped

# A tile's similarities stay in the processor's cache, and a fixed size compiles once whatever the number of queries.
TILE_ROWS, TILE_COSINES = 128, 750_000
GROUP = 8
_NO_COSINE = -1.01
_WITHOUT_XLA = contextvars.ContextVar("without_xla", default=False)


def without_xla() -> Any:
    """What is traced within this uses plain operations, since TensorFlow Serving has XLA off on a CPU."""
    return scoped(_WITHOUT_XLA, True)


def nearest(queries: tf.Tensor, pools: tf.Tensor, k: int) -> tf.Tensor:
    """Returns the positions [rows, ways, k] of the largest cosines.

    `queries` is [rows, channels] and `pools` [ways, positions, channels], both of unit length.
    """
    queries, pools = tf.stop_gradient(queries), tf.stop_gradient(pools)
    rows, channels = tf.shape(queries)[0], queries.shape[-1]
    if _WITHOUT_XLA.get() and not under_xla():
        search = functools.partial(_plain, pools=pools, k=k)
    else:
        positions = tf.shape(pools)[1]
        groups = tf.maximum(-(-positions // GROUP), k)
        padded = tf.pad(pools, [[0, 0], [0, GROUP * groups - positions], [0, 0]])
        real = tf.reshape(tf.range(GROUP * groups) < positions, [GROUP, groups])
        search = functools.partial(_top_positions, pools=padded, real=real, k=k)
    if under_xla():
        return search(queries)
    tile_rows = TILE_ROWS
    if pays_off(queries):  # the number of queries is fixed, so tiles can be fewer and divide it evenly
        most = tf.maximum(TILE_COSINES // (tf.size(pools) // channels), TILE_ROWS)
        tile_rows = -(-rows // -(-rows // most))
    tiles = tf.reshape(tf.pad(queries, [[0, -rows % tile_rows], [0, 0]]), [-1, tile_rows, channels])
    found = tf.map_fn(search, tiles, fn_output_signature=tf.int32, parallel_iterations=4)
    return tf.reshape(found, [-1, tf.shape(pools)[0], k])[:rows]


def _plain(queries: tf.Tensor, pools: tf.Tensor, k: int) -> tf.Tensor:
    cosines = tf.matmul(queries, tf.reshape(pools, [-1, queries.shape[-1]]), transpose_b=True)
    return tf.math.top_k(tf.reshape(cosines, [TILE_ROWS, tf.shape(pools)[0], -1]), k, sorted=False).indices


@compiled
def _top_positions(queries: tf.Tensor, pools: tf.Tensor, real: tf.Tensor, k: int) -> tf.Tensor:
    """The k largest lie in the k groups with the largest maxima, so all the cosines are read only once.

    `real` is [GROUP, groups], and false where `pools` was padded to that size.
    """
    ways, groups, rows = tf.shape(pools)[0], tf.shape(real)[1], tf.shape(queries)[0]
    cosines = tf.matmul(tf.reshape(pools, [-1, queries.shape[-1]]), queries, transpose_b=True)
    grouped = tf.reshape(cosines, [ways, GROUP, groups, rows])
    maxima = functools.reduce(tf.maximum, [tf.where(real[n, :, None], grouped[:, n], _NO_COSINE) for n in range(GROUP)])
    candidates = tf.reshape(_largest(maxima, k)[:, None] + groups * tf.range(GROUP)[:, None, None], [ways, -1, rows])
    values = _pick(tf.reshape(cosines, [ways, -1, rows]), candidates)
    last = tf.math.count_nonzero(real, dtype=tf.int32) - 1
    winners = _pick(candidates, _largest(tf.where(candidates <= last, values, _NO_COSINE), k))
    return tf.transpose(tf.minimum(winners, last), [2, 0, 1])  # padding can beat a NaN


def _pick(values: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """NumPy's `take_along_axis(values, places, 1)`."""
    ways, count, rows = tf.unstack(tf.shape(values))
    return tf.gather(tf.reshape(values, [-1]), (tf.range(ways)[:, None, None] * count + places) * rows + tf.range(rows))


def _largest(cosines: tf.Tensor, k: int) -> tf.Tensor:
    """Returns the places of the k largest along axis 1, by k passes of max, which vectorise where `top_k` does not.

    A key is the cosine in fixed point with its place in the low bits, so cosines closer than
    places / 2**29 count as tied. Read as floats, which compare faster, the keys keep their order.
    """
    count, powers = tf.shape(cosines)[1], 2 ** tf.range(24)
    span = tf.reduce_min(tf.where(powers >= count, powers, powers[-1]))
    fixed = tf.cast((cosines + 1.02) * (0.49 * 2**31), tf.int32)
    keys = tf.bitcast((fixed & -span) | tf.range(count)[:, None], tf.float32)
    best = [tf.reduce_max(keys, 1, keepdims=True)]
    for _ in range(k - 1):
        best.append(tf.reduce_max(tf.where(keys < best[-1], keys, 0.0), 1, keepdims=True))
    return tf.bitcast(tf.concat(best, 1), tf.int32) & (span - 1)
