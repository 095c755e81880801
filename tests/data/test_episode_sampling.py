import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfadvmeta.data.episodes import EpisodeSampler, EpisodeShape
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.errors import UserError


def numbered_set(counts):
    """Each image's pixels are its index, and the classes are interleaved."""
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)), counts))
    images = np.broadcast_to(np.arange(len(labels), dtype=np.uint8)[:, None, None, None], (len(labels), 2, 2, 3))
    return ImageSet("toy", "test", images, labels, tuple(f"kind{index}" for index in range(len(counts))), "")


def indices(images):
    return np.rint(images[:, 0, 0, 0] * 255).astype(int)


@settings(deadline=None, max_examples=40)
@given(st.integers(2, 6), st.integers(1, 4), st.integers(1, 4), st.integers(-5, 2**40), st.integers(0, 2**40))
def test_episode_keeps_its_contract(ways, shots, queries, seed, n):
    image_set = numbered_set([8, 9, 10, 8, 12, 8])
    episode = EpisodeSampler(image_set, EpisodeShape(ways, shots, queries), seed)[n]
    support, query = indices(episode.support_images), indices(episode.query_images)
    assert [part.dtype for part in episode] == [np.float32, np.int32, np.float32, np.int32, np.int32]
    assert episode.support_labels.tolist() == np.arange(ways).repeat(shots).tolist()
    assert np.bincount(episode.query_labels).tolist() == [queries] * ways
    assert (image_set.labels[support] == episode.classes[episode.support_labels]).all()
    assert (image_set.labels[query] == episode.classes[episode.query_labels]).all()
    assert len({*support, *query}) == ways * (shots + queries)


def test_just_enough_images_are_each_used_once():
    episode = EpisodeSampler(numbered_set([6] * 5), EpisodeShape(5, 1, 5), 0)[0]
    assert sorted([*indices(episode.support_images), *indices(episode.query_images)]) == list(range(30))


def test_neither_class_nor_query_position_gives_the_label_away():
    sampler = EpisodeSampler(numbered_set([3] * 10), EpisodeShape(5, 1, 2), 0)
    by_class, by_position = np.zeros((2, 10, 5))
    for n in range(2000):
        episode = sampler[n]
        by_class[episode.classes, np.arange(5)] += 1
        by_position[np.arange(10), episode.query_labels] += 1
    for counts in (by_class, by_position):
        np.testing.assert_allclose(counts / counts.sum(axis=1, keepdims=True), 0.2, atol=0.045)


def test_episode_depends_only_on_seed_and_number():
    def sampler(seed):
        return EpisodeSampler(numbered_set([20] * 10), EpisodeShape(5, 2, 3), seed)

    used = sampler(1)
    earlier = [used[n] for n in range(7)]
    np.testing.assert_equal(used[7], sampler(1)[7])
    assert not np.array_equal(earlier[0].query_images, earlier[1].query_images)
    assert not np.array_equal(earlier[2].query_images, sampler(2)[1].query_images)


@pytest.mark.parametrize(
    ("counts", "message"),
    [([6, 6, 3, 6, 6], "need 6 images a class, but kind2 has 3$"), ([6] * 4, "has 4 classes, but 5-way")],
)
def test_too_little_data_is_named_up_front(counts, message):
    with pytest.raises(UserError, match=message):
        EpisodeSampler(numbered_set(counts), EpisodeShape(5, 1, 5), 0)


def test_rows_are_the_episodes_images_and_obey_the_mask():
    image_set = numbered_set([8, 9, 10])
    usable = (image_set.labels != 0) & (np.arange(27) % 5 > 0)
    sampler = EpisodeSampler(image_set.only(usable), EpisodeShape(2, 1, 2), seed=0)
    for n in range(20):
        episode, (support, queries) = sampler[n], sampler.rows(n)
        assert indices(episode.support_images).tolist() == support.tolist()
        assert indices(episode.query_images).tolist() == queries.tolist()
        assert usable[[*support, *queries]].all()
        assert episode.classes[episode.query_labels].tolist() == image_set.labels[queries].tolist()
    with pytest.raises(UserError, match="has 2 classes"):
        EpisodeSampler(image_set.only(usable), EpisodeShape(3, 1, 2), seed=0)
