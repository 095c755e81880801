"""Whole-class training, warm starts and `finetune`, through their commands."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from small import SMALL, random_episode, write_colour_classes

from tfadvmeta import finetune, train
from tfadvmeta.cli.command import parse
from tfadvmeta.data.augmentation import VIEWS, augment
from tfadvmeta.data.batches import ImageBatches
from tfadvmeta.data.sources import load_images, load_split
from tfadvmeta.learners.config import HEADS
from tfadvmeta.models.loading import load_learner
from tfadvmeta.training.finetune_config import FinetuneConfig
from tfadvmeta.training.optimizers import build_optimizer
from tfadvmeta.training.schedule import schedule_factor

STORED = Path(__file__).parents[1] / "stored" / "format1"


def flags(**settings):
    return [f"--{name}={value}" for name, value in settings.items()]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_colour_classes(tmp_path_factory.mktemp("colours"))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_colour_classes(tmp_path_factory.mktemp("photos"), ["own"], classes=3, images=30) / "own"


@pytest.fixture(scope="module")
def whole(data, tmp_path_factory):
    run = tmp_path_factory.mktemp("whole")
    settings = {"method": "noisy_fgsm", "averaging": 0.2, "batch_size": 8, "steps": 60, "width": 16}
    assert train.main(flags(**SMALL | settings, dataset=data, run_dir=run, learning_rate=0.01)) == 0
    return run


def encoder_values(run):
    return [variable.numpy() for variable in load_learner(run)[0].encoder.variables.values()]


@pytest.mark.parametrize("head", HEADS)
def test_a_whole_class_encoder_works_under_every_head(whole, data, head):
    model, info = load_learner(whole, head)
    test = load_split(str(data), "test", data_dir=None, image_size=16)
    images, labels = test.pixels(np.arange(30)), test.labels
    logits = model.logits(model.adapt(images[::2], labels[::2], 5), images[1::2])
    assert np.mean(np.argmax(logits, 1) == labels[1::2]) > 0.5
    assert (info.head, info.class_names) == (head, ())


def test_another_head_on_a_maml_run_normalises_by_the_support_set():
    """Such a run stores no moments. Measured ones make the logits blind to the scale of the first kernel."""
    model, episode = load_learner(STORED / "metasgd", "cosine")[0], random_episode()
    before = model.logits(model.adapt(*episode[:2], 3), episode.query_images)
    model.encoder.weights[0].assign(3 * model.encoder.weights[0])
    np.testing.assert_allclose(model.logits(model.adapt(*episode[:2], 3), episode.query_images), before, atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["acl", "byorl", "trades"])
def test_a_plain_run_resumes_exactly(method, data, tmp_path):
    """Heads, second batch norm, target and the weights behind an average are all part of the checkpoint."""
    usual = flags(**SMALL, method=method, dataset=data, batch_size=4, attack_steps=1, validate_every=0)
    usual += flags(schedule="constant", averaging=0.5)
    for run, steps in (("unbroken", 4), ("broken", 2), ("broken", 4)):
        assert train.main([*usual, *flags(run_dir=tmp_path / run, steps=steps)]) == 0
    for ours, theirs in zip(encoder_values(tmp_path / "broken"), encoder_values(tmp_path / "unbroken"), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_finetuning_learns_the_folder_and_remembers_both_sets(whole, photos, tmp_path):
    """So short a run is at chance under its running moments. Two of the three colours are close."""
    source = shutil.copytree(whole, tmp_path / "source")
    usual = flags(model=source, dataset=photos, run_dir=tmp_path / "run", batch_size=16, attack_steps=1, epsilon=0.004)
    assert finetune.main([*usual, "--epochs=10"]) == 0
    model, info = load_learner(tmp_path / "run")
    known, test = (load_images(str(photos), split, data_dir=None, image_size=16) for split in ("train", "test"))
    assert json.loads((tmp_path / "run" / "run.json").read_text())["config"]["steps"] == -(
        -10 * len(known.labels) // 16
    )
    assert info.class_names == ("own hue 0", "own hue 1", "own hue 2")
    assert {"own hue 0", "train hue 0"} <= set(info.train_classes)
    images = test.pixels(np.arange(len(test.labels)))
    assert (
        np.mean(np.argmax(model.logits(model.adapt(images[:0], test.labels[:0], 3), images), 1) == test.labels) > 0.75
    )
    shutil.rmtree(source)
    assert finetune.main([*usual, "--epochs=11"]) == 0


def test_linear_only_leaves_the_encoder_as_it_was(whole, photos, tmp_path):
    settings = flags(model=whole, dataset=photos, run_dir=tmp_path, steps=3, attack_steps=1, validate_every=0)
    assert finetune.main([*settings, "--linear_only"]) == 0
    for ours, theirs in zip(encoder_values(tmp_path), encoder_values(whole), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert load_learner(tmp_path)[0].own["head/bias"].numpy().any()


def test_a_maml_encoder_gets_moments_from_the_new_images(photos, tmp_path):
    settings = flags(model=STORED / "metasgd", dataset=photos, run_dir=tmp_path, steps=1, validate_every=0)
    assert finetune.main([*settings, "--linear_only", "--method=whole_nt"]) == 0
    assert all(variable.numpy().std() > 0 for variable in load_learner(tmp_path)[0].encoder.moments)


def test_an_episodic_run_starts_from_another(whole, data, tmp_path):
    settings = SMALL | {"method": "nt", "learning_rate": 0, "steps": 1, "validate_every": 0, "width": 64}
    assert train.main(flags(**settings, dataset=data, run_dir=tmp_path, init_from=whole)) == 0
    ours, theirs = load_learner(tmp_path)[0].encoder, load_learner(whole)[0].encoder
    assert (ours.positions, theirs.positions) == (16, 1)
    for first, second in zip(ours.weights, theirs.weights, strict=True):
        np.testing.assert_array_equal(first, second)


def test_faults_in_the_start_are_named(whole, photos, tmp_path, capsys):
    usual = flags(dataset=photos, run_dir=tmp_path / "run")
    for arguments, message in [
        ([*usual, f"--model={whole}", f"--init_from={whole}"], "give one of them"),
        ([*usual, f"--model={tmp_path}"], f"--model={tmp_path}: not a run folder"),
        ([*usual, f"--model={whole}", "--backbone=resnet18"], "the run to start from has conv4"),
        ([*usual, f"--model={whole}", f"--run_dir={whole}"], "is the run to start from"),
    ]:
        assert finetune.main(arguments) == 1
        assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_finetuning_defaults_to_the_published_schedule():
    config = parse(FinetuneConfig, [])
    assert (config.epochs, config.batch_size, config.attack_steps, config.term_weights) == (
        110,
        128,
        10,
        {"attacked": 1},
    )
    rates = [
        config.learning_rate * schedule_factor(config.schedule, epoch / 110) for epoch in (99.9, 100.1, 104.9, 105.1)
    ]
    assert rates == pytest.approx([0.1, 0.01, 0.01, 0.001])


def test_a_warm_up_comes_before_the_curve():
    factors = [schedule_factor(("warm:0.2", "linear"), done) for done in (0, 0.1, 0.2, 0.6, 1)]
    assert factors == pytest.approx([0, 0.5, 1, 0.5, 0])


def test_lars_moves_a_kernel_by_a_share_of_its_norm():
    kernel, bias = tf.Variable([[3.0, 4.0]]), tf.Variable([1.0])
    optimizer = build_optimizer("lars", 0.9)
    optimizer.learning_rate = 2.0
    optimizer.apply([tf.constant([[0.0, 7.0]]), tf.constant([0.25])], [kernel, bias])
    assert [*kernel.numpy()[0], *bias.numpy()] == pytest.approx([3, 4 - 2 * 0.001 * 5, 0.5])


def test_each_pass_of_batches_holds_every_image_once(data):
    image_set = load_split(str(data), "train", data_dir=None, image_size=16)
    batches = ImageBatches(image_set, 4, seed=0)
    drawn = np.concatenate([batches[number].query_images.sum((1, 2, 3)) for number in range(15)]).reshape(2, 30)
    np.testing.assert_allclose(np.sort(drawn), [np.sort(image_set.pixels(np.arange(30)).sum((1, 2, 3)))] * 2, rtol=1e-6)
    assert (drawn[0] != drawn[1]).any()
    np.testing.assert_array_equal(ImageBatches(image_set, 4, seed=0)[7].query_images, batches[7].query_images)


def test_a_shift_is_a_window_of_the_padded_image():
    image = np.random.default_rng(0).random((16, 16, 3), np.float32)
    padded = np.pad(image, [(2, 2), (2, 2), (0, 0)])
    windows = {
        padded[y : y + 16, x : x + 16][:, ::way].tobytes() for y in range(5) for x in range(5) for way in (1, -1)
    }
    views = augment(np.stack([image] * 600), tf.constant([0, 1]), VIEWS["shift"][0])
    assert {view.tobytes() for view in views.numpy()} == windows
