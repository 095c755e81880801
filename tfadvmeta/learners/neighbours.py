"""The nearest support descriptors of each class: DN4's main cost, found with no gradient."""

import contextlib
import contextvars
from collections.abc import Iterator

import tensorflow as tf

from tfadvmeta.runtime import under_xla

# A tile's similarities stay in the processor's cache, and a fixed size compiles once whatever the number of queries.
TILE_ROWS = 128
_WITHOUT_XLA = contextvars.ContextVar("without_xla", default=False)


@contextlib.contextmanager
def without_xla() -> Iterator[None]:
    """What is traced within this uses plain operations, since TensorFlow Serving has XLA off on a CPU."""
    token = _WITHOUT_XLA.set(True)
    try:
        yield
    finally:
        _WITHOUT_XLA.reset(token)


def nearest(queries: tf.Tensor, pools: tf.Tensor, k: int) -> tf.Tensor:
    """Positions [rows, ways, k] of the largest cosines.

    `queries` is [rows, channels] and `pools` [ways, positions, channels], both of unit length.
    """
    queries, pools = tf.stop_gradient(queries), tf.stop_gradient(pools)
    rows, channels = tf.shape(queries)[0], queries.shape[-1]
    if under_xla():
        return _top_positions(queries, pools, k)
    tiles = tf.reshape(tf.pad(queries, [[0, -rows % TILE_ROWS], [0, 0]]), [-1, TILE_ROWS, channels])
    search = _plain if _WITHOUT_XLA.get() else _compiled
    found = tf.map_fn(lambda tile: search(tile, pools, k), tiles, fn_output_signature=tf.int32, parallel_iterations=4)
    return tf.reshape(found, [-1, tf.shape(pools)[0], k])[:rows]


def _plain(queries: tf.Tensor, pools: tf.Tensor, k: int) -> tf.Tensor:
    cosines = tf.matmul(queries, tf.reshape(pools, [-1, queries.shape[-1]]), transpose_b=True)
    return tf.math.top_k(tf.reshape(cosines, [TILE_ROWS, tf.shape(pools)[0], -1]), k, sorted=False).indices


def _top_positions(queries: tf.Tensor, pools: tf.Tensor, k: int) -> tf.Tensor:
    """k passes of max, which vectorise where `top_k` does not, over keys that hold a cosine and its position.

    A key is the cosine in fixed point with the position in its low bits, so cosines closer than
    positions / 2**29 count as tied. Read as floats, which compare faster, the keys keep their order.
    """
    ways, positions, channels = tf.unstack(tf.shape(pools))
    cosines = tf.matmul(tf.reshape(pools, [-1, channels]), queries, transpose_b=True)
    fixed = tf.cast((tf.reshape(cosines, [ways, positions, -1]) + 1.01) * (0.49 * 2**31), tf.int32)
    position = tf.range(positions)[:, None]
    powers = 2 ** tf.range(24)
    span = tf.reduce_min(tf.where(powers >= positions, powers, powers[-1]))
    keys = tf.bitcast((fixed & -span) | position, tf.float32)
    best = [tf.reduce_max(keys, 1, keepdims=True)]
    for _ in range(k - 1):
        best.append(tf.reduce_max(tf.where(keys < best[-1], keys, 0.0), 1, keepdims=True))
    return tf.transpose(tf.bitcast(tf.concat(best, 1), tf.int32) & (span - 1), [2, 0, 1])


_compiled = tf.function(_top_positions, jit_compile=True, autograph=False)
