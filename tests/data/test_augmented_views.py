import numpy as np
import pytest
import tensorflow as tf

from tfadvmeta.data.augmentation import VIEWS, Augmentation, augment

SEED = tf.constant([1, 2])
IMAGE = np.random.default_rng(0).random((1, 8, 8, 3), np.float32)
EVERYTHING = Augmentation(0.08, 0.8, 1.0, 0.5, 0.2, 0.5, 0.2)


def copies(count, image=IMAGE):
    return tf.constant(image.repeat(count, axis=0))


@pytest.mark.parametrize("name", ["crop", "mild", "paper"])
def test_views_are_seeded_per_image_and_in_range(name):
    first, second = VIEWS[name]
    view = augment(copies(16), SEED, second).numpy()
    assert view.shape == (16, 8, 8, 3)
    assert 0 <= view.min() <= view.max() <= 1
    assert len({image.tobytes() for image in view}) == 16
    np.testing.assert_array_equal(view, augment(copies(16), SEED, second))
    assert np.abs(view - augment(copies(16), SEED + 1, first)).max() > 0.1


@pytest.mark.parametrize("jit_compile", [False, True])
def test_compiled_views_equal_eager_ones(jit_compile):
    def view(images, seed):
        return augment(images, seed, EVERYTHING)

    signature = [tf.TensorSpec((None, 8, 8, 3)), tf.TensorSpec([2], tf.int32)]
    compiled = tf.function(view, signature, jit_compile=jit_compile)
    np.testing.assert_allclose(compiled(copies(32), SEED), view(copies(32), SEED), atol=1e-4)


@pytest.mark.parametrize("part", ["jitter_probability", "flip", "grey", "blur", "solarise"])
def test_each_part_applies_at_its_probability(part):
    view = augment(copies(2000), SEED, Augmentation(**{part: 0.3})).numpy()
    # The narrowest blurs change nothing that float32 can hold.
    assert (np.abs(view - IMAGE).max(axis=(1, 2, 3)) > 1e-6).mean() == pytest.approx(0.29, abs=0.04)


def test_flip_is_left_to_right():
    np.testing.assert_allclose(augment(IMAGE, SEED, Augmentation(flip=1)), IMAGE[:, :, ::-1], atol=1e-6)


def test_crop_areas_and_aspects_fill_their_ranges():
    ramps = np.stack([*np.mgrid[:16, :16] / 16, np.zeros((16, 16))], axis=-1)[None].astype(np.float32)
    view = augment(copies(1000, ramps), SEED, Augmentation(min_crop_area=0.2)).numpy()
    height, width = 2 * (view[:, 12, 12, :2] - view[:, 4, 4, :2]).T
    np.testing.assert_allclose(np.quantile(height * width, [0, 0.5, 1]), [0.2, 0.6, 1], atol=0.04)
    np.testing.assert_allclose(np.quantile(width / height, [0, 1]), [3 / 4, 4 / 3], atol=0.02)
    assert max(height.max(), width.max()) <= 1 + 1e-5


def test_parts_that_are_off_cost_nothing():
    def operations(recipe):
        function = tf.function(lambda images: augment(images, SEED, recipe), autograph=False)
        return {operation.type for operation in function.get_concrete_function(copies(2)).graph.get_operations()}

    assert operations(VIEWS["none"][0]) == {"Placeholder", "Identity"}
    assert {"Mean", "MatMul", "SelectV2"} <= operations(EVERYTHING) - operations(VIEWS["crop"][0])


def test_flips_and_transposes_make_quarter_turns():
    views = augment(copies(64), SEED, Augmentation(flip=0.5, transpose=0.5)).numpy()
    poses = np.stack([IMAGE[0], IMAGE[0, :, ::-1], IMAGE[0].transpose(1, 0, 2), np.rot90(IMAGE[0])])
    distances = np.abs(views[:, None] - poses).max((2, 3, 4))
    assert distances.min(1).max() < 1e-5 and set(distances.argmin(1)) == {0, 1, 2, 3}
