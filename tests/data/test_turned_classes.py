import numpy as np
import pytest

from tfadvmeta.data.episodes import Episode
from tfadvmeta.data.turning import turned

UPRIGHT = [[1, 2], [3, 4]]
POSE_OF = {(1, 2, 3, 4): 0, (2, 4, 1, 3): 1, (4, 3, 2, 1): 2}


def task(classes, shots, queries):
    support, query = (np.tile(np.arange(classes, dtype=np.int32), count) for count in (shots, queries))
    images = [np.tile(np.float32(UPRIGHT)[None, :, :, None], (len(each), 1, 1, 3)) for each in (support, query)]
    return Episode(images[0], support, images[1], query, np.arange(classes))


def poses(images):
    return np.array([POSE_OF[tuple(image[..., 0].ravel())] for image in images])


def test_an_episode_turns_each_class_as_a_whole():
    before = task(classes=1000, shots=2, queries=3)
    after = turned(before, 0.4, np.random.default_rng(0))
    by_class = poses(np.concatenate([after.support_images, after.query_images])).reshape(5, -1)
    assert (by_class == by_class[0]).all()
    assert np.bincount(by_class[0]) / 1000 == pytest.approx([0.6, 0.2, 0.2], abs=0.04)
    np.testing.assert_array_equal(after.query_labels, before.query_labels)


def test_a_plain_batch_gives_each_pose_of_a_class_its_own_label():
    before = task(classes=4, shots=0, queries=50)
    after = turned(before, 0.5, np.random.default_rng(0))
    np.testing.assert_array_equal(after.query_labels, before.query_labels + 4 * poses(after.query_images))
    assert set(after.query_labels) == set(range(12))
    assert after.query_labels.dtype == np.int32
