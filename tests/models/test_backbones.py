import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import signal
from small import SIZE, dropout_network, random_episode, small_learner

from tfadvmeta.encoders.convnets import build_network
from tfadvmeta.encoders.kernels import winograd
from tfadvmeta.encoders.layers import ConvBlock, measuring
from tfadvmeta.errors import UserError


def plain_block(images, kernel, gamma, beta, moments):
    """Convolution, batch norm, leaky ReLU and pooling, in the textbook's order."""
    padded = np.pad(images.astype(np.float64), [(0, 0), (1, 1), (1, 1), (0, 0)])
    maps = np.concatenate([signal.correlate(padded, k[None], "valid") for k in np.moveaxis(kernel, -1, 0)], -1)
    mean, variance = moments or (maps.mean((0, 1, 2)), maps.var((0, 1, 2)))
    maps = gamma * (maps - mean) / np.sqrt(variance + 1e-5) + beta
    maps = np.where(maps > 0, maps, 0.2 * maps)[:, :6, :6]
    return maps.reshape(len(maps), 3, 2, 3, 2, -1).max((2, 4)), mean, variance


@pytest.mark.parametrize("filters", [4, 32], ids=["moments from the output", "moments from the patches"])
@pytest.mark.parametrize("measure", [True, False])
def test_fused_block_equals_its_parts(filters, measure):
    random = np.random.default_rng(0)
    images = random.random((4, 7, 7, 3), np.float32)
    block = ConvBlock(filters, seed=0, pool=True, slope=0.2)
    block.build(images.shape)
    gamma, beta, mean = random.normal(size=(3, filters)).astype(np.float32)
    given = [mean, random.uniform(1e-5, 1, filters).astype(np.float32)]
    kernel = block.kernel.numpy()
    with measuring(measure):
        output, moments = block.stateless_call([kernel, gamma, beta], given, images)
    expected = plain_block(images, kernel, gamma, beta, None if measure else given)
    for ours, theirs in zip((output, *moments), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize(
    ("name", "parameters", "shape"),
    [
        ("conv4", 112_832, (2, 2, 64)),
        ("resnet9", 1_848_704, (2, 2, 256)),
        ("resnet12", 7_996_800, (2, 2, 512)),
        ("resnet12_wide", 12_424_320, (2, 2, 640)),
        ("resnet18", 11_168_832, (4, 4, 512)),
    ],
)
def test_networks_have_their_usual_sizes(name, parameters, shape):
    network = build_network(name, 32).model
    assert sum(int(np.prod(weight.shape)) for weight in network.trainable_weights) == parameters
    assert network.output_shape[1:] == shape


def test_dn4_keeps_two_blocks_unpooled():
    assert build_network("conv4", 84, pools=2).model.output_shape[1:] == (21, 21, 64)


def test_too_small_an_image_is_refused():
    with pytest.raises(UserError, match="--image_size=8: conv4 needs at least 16"):
        build_network("conv4", 8)


def test_a_users_model_keeps_its_function_and_its_weights():
    network, images = dropout_network(), random_episode().query_images
    network.layers[2].set_weights(list(np.random.default_rng(0).uniform(0.5, 1.5, (4, 4))))
    before = network.get_weights()
    encoder = small_learner(network)[0].encoder
    stored = encoder(encoder.weights, encoder.moments, images)
    np.testing.assert_allclose(stored.descriptors, np.reshape(network(images), (6, -1, 4)), atol=1e-5)
    measured = encoder(encoder.weights, None, images)
    maps = network.layers[1](network.layers[0](images))
    np.testing.assert_allclose(measured.moments, [np.mean(maps, (0, 1, 2)), np.var(maps, (0, 1, 2))], atol=1e-5)
    encoder.weights[0].assign_add(tf.ones_like(encoder.weights[0]))
    for old, new in zip(before, network.get_weights(), strict=True):
        np.testing.assert_array_equal(old, new)


def test_dropout_follows_the_seed():
    encoder, images = small_learner(dropout_network())[0].encoder, random_episode().query_images
    first, again, other = (
        encoder(encoder.weights, encoder.moments, images, tf.constant([0, n], tf.int64)).descriptors for n in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_batch_norm_that_cannot_be_swapped_is_refused():
    class Hidden(keras.Model):
        def __init__(self):
            super().__init__()
            self.norm = keras.layers.BatchNormalization(name="inner")

        def call(self, images):
            return self.norm(images)

    with pytest.raises(UserError, match="batch norm inner is inside a subclassed layer"):
        small_learner(Hidden())


def test_a_model_for_another_size_is_refused():
    with pytest.raises(UserError, match=f"does not take {SIZE} px"):
        small_learner(dropout_network(SIZE * 2))


@pytest.mark.parametrize("side", [4, 5, 8, 21])
def test_winograd_is_a_convolution_to_second_order(side):
    random = np.random.default_rng(side)
    inputs = [tf.constant(random.normal(size=shape)) for shape in [(2, side, side, 3), (3, 3, 3, 5)]]

    def derivatives(convolve):
        with tf.GradientTape() as outer:
            outer.watch(inputs)
            with tf.GradientTape() as inner:
                inner.watch(inputs)
                output = convolve(*inputs)
                loss = tf.reduce_sum(tf.sin(output))
            slopes = inner.gradient(loss, inputs)
            size = tf.linalg.global_norm(slopes)
        return [output, *slopes, *outer.gradient(size, inputs)]

    direct = derivatives(lambda maps, kernel: tf.nn.conv2d(maps, kernel, 1, "SAME"))
    for ours, theirs in zip(derivatives(winograd.convolve), direct, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)
