import numpy as np
import tensorflow as tf

from tfadvmeta.objectives.tasks import running_moments


def test_running_moments_do_not_depend_on_which_buffer_is_free():
    stored, values = [tf.Variable(tf.zeros([4]))], [tf.fill([4], value) for value in (1e8, 1.0, -1e8)]

    def update(free):
        """The result of an op has no other user, so its buffer can be reused. An argument's cannot."""

        def moved(*passes):
            return running_moments(stored, [[tf.reverse(p, [0]) if n == free else p] for n, p in enumerate(passes)])

        return tf.function(moved, autograph=False)(*values)[0].numpy()

    for free in (1, 2):
        np.testing.assert_array_equal(update(free), update(0))
