"""Adversarial fine-tuning without labels, and what it brought: AdamW, unlabelled folders and `--val_dataset`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from tests.photos import photo, write_photos
from tests.small import random_episode
from tfadvmeta import api
from tfadvmeta.data.sources import load_without_labels
from tfadvmeta.encoders.pretrained.network import Pretrained
from tfadvmeta.errors import UserError
from tfadvmeta.learners.build import build_encoder
from tfadvmeta.models.checkpoints import Checkpoint
from tfadvmeta.objectives.label_free import ANCHORS, LabelFree
from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.optimizers import build_optimizer
from tfadvmeta.training.setup.datasets import load_datasets, validation_tasks
from tfadvmeta.training.setup.teacher import build_teacher

TINY = Path(__file__).parents[1] / "stored" / "pretrained"
SETTINGS = {"method": "label_free", "backbone": TINY / "dinov2", "image_size": 16, "batch_size": 8, "quiet": True}
SETTINGS |= {"epsilon": 8 / 255, "optimizer": "adamw", "schedule": "constant", "ways": 3, "shots": 2, "queries": 2}


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pool")
    for seed in range(16):
        place = folder / ("", "2020/spring", "2020/autumn", "phone")[seed % 4]
        place.mkdir(parents=True, exist_ok=True)
        photo(5000 + seed).save(place / f"{seed}.bmp")
    return folder


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    folder = tmp_path_factory.mktemp("others")
    return [write_photos(folder / "pets", "abc", 4), write_photos(folder / "tools", "defg", 3, first=1000)]


def embed(encoder, images):
    vectors = encoder((), (), images).embedding.numpy()
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def objective_on(pool, **settings):
    config = TrainConfig(**SETTINGS | {"augmentation": "none"} | settings)
    student, teacher, images = build_encoder(config), build_encoder(config), load_without_labels(str(pool), None, 16)
    objective = LabelFree(student, teacher, config)
    objective.copy_teacher(images)
    return objective, student, teacher, images


def test_the_terms_follow_their_formulas(pool):
    objective, student, teacher, images = objective_on(pool, epsilon=0, terms="neighbours:3,clean_embedding:0.5")
    random = np.random.default_rng(0)
    for weight in student.weights:
        weight.assign_add(random.normal(0, 0.1, weight.shape).astype(np.float32))
    episode = random_episode()
    terms = objective(objective.task(episode, random), tf.constant([0, 0], tf.int64)).terms
    ours, theirs = embed(student, episode.query_images), embed(teacher, episode.query_images)
    assert ANCHORS % len(images.labels) == 0  # so that repeating the anchors changes nothing
    anchors = embed(teacher, images.pixels(np.arange(len(images.labels))))
    shares = [special.softmax(vectors @ anchors.T / 0.1, 1) for vectors in (theirs, ours)]
    distance = np.square(ours - theirs).sum(1).mean()
    expected = {"embedding": distance, "neighbours": 3 * special.rel_entr(*shares).sum(1).mean()}
    assert {name: float(value) for name, value in terms.items()} == pytest.approx(
        expected | {"clean_embedding": distance / 2}, rel=1e-3
    )


def test_the_attack_moves_embeddings_further_than_noise_does(pool):
    objective, student, _, _ = objective_on(pool)
    episode, random = random_episode(), np.random.default_rng(0)
    attacked = objective(objective.task(episode, random), tf.constant([0, 0], tf.int64)).terms["embedding"]
    noisy = episode.query_images + random.choice(np.float32([-8, 8]) / 255, episode.query_images.shape)
    assert attacked > 3 * np.square(embed(student, noisy) - embed(student, episode.query_images)).sum(1).mean()


def test_a_run_resumes_exactly_and_keeps_its_first_teacher(pool, others, tmp_path):
    settings = SETTINGS | {"dataset": pool, "val_dataset": others, "validate_every": 2, "learning_rate": 0.01}
    api.train(run_dir=tmp_path / "whole", steps=4, **settings)
    api.train(run_dir=tmp_path / "parts", steps=2, **settings)
    progress = api.train(run_dir=tmp_path / "parts", steps=4, **settings)
    whole, parts = (Checkpoint.read(tmp_path / name / "latest.npz").arrays for name in ("whole", "parts"))
    np.testing.assert_equal(whole, parts)
    frozen = Checkpoint.read(tmp_path / "parts" / "frozen.npz").arrays
    for name, variable in api.load(TINY / "dinov2", image_size=16).encoder.variables.items():
        np.testing.assert_array_equal(frozen[f"teacher/{name}"], variable)
        assert not np.array_equal(parts[name], variable)
    assert progress.best_step in (2, 4) and str(others[0].parent) not in (tmp_path / "parts/config.json").read_text()

    with pytest.raises(UserError, match="or --val_dataset are not the ones"):
        api.train(run_dir=tmp_path / "parts", steps=6, **settings | {"val_dataset": others[:1]})
    (tmp_path / "parts" / "frozen.npz").unlink()
    with pytest.raises(UserError, match="held the teacher, is lost"):
        api.train(run_dir=tmp_path / "parts", steps=6, **settings)
    result = api.evaluate(tmp_path / "whole", dataset=others[0], attack="none", ways=3, shots=2, queries=2, episodes=2)
    assert "chosen by validation" in json.dumps(result)


def test_it_hardens_one_of_our_own_models_in_mixed_precision(pool, tmp_path):
    settings = SETTINGS | {"backbone": "conv4", "dataset": pool, "steps": 1, "run_dir": tmp_path, "validate_every": 0}
    with pytest.raises(UserError, match="hardens a trained encoder"):
        api.train(**settings)
    api.train(**settings | {"init_from": "robust_cifar_fs", "image_size": 32, "precision": "mixed_bfloat16"})
    before, after = (api.load(model).encoder for model in ("robust_cifar_fs", tmp_path))
    np.testing.assert_equal([m.numpy() for m in before.moments], [m.numpy() for m in after.moments])
    assert not np.array_equal(before.weights[0], after.weights[0])


def test_a_folder_without_labels_gives_all_its_images_but_not_those_of_a_test_folder(pool, tmp_path, tmp_path_factory):
    assert len(load_without_labels(str(pool / "2020" / "spring"), None, 16).labels) == 4
    assert len(load_without_labels(str(pool), None, 16).labels) == 16
    shutil.copytree(pool / "phone", tmp_path / "train")
    shutil.copytree(pool / "2020" / "spring", tmp_path / "test")
    assert len(load_datasets(TrainConfig(**SETTINGS, dataset=tmp_path)).train.labels) == 4
    few_classes = write_photos(tmp_path_factory.mktemp("few"), "ab", 5)
    assert len(load_datasets(TrainConfig(**SETTINGS, dataset=few_classes)).train.labels) == 10
    with pytest.raises(UserError, match="no labels"):
        load_datasets(TrainConfig(**SETTINGS | {"method": "whole_at"}, dataset=pool / "phone"))


def test_validation_sets_take_turns_and_no_training_class_is_held_out(others, tmp_path):
    own = write_photos(tmp_path / "own", "pqrs", 4, first=3000)
    config = TrainConfig(**SETTINGS | {"method": "aq"}, dataset=own, val_dataset=others)
    found = load_datasets(config)
    assert found.train.class_names == tuple("pqrs")
    tasks = validation_tasks(found.val, config)
    assert tasks.shape.queries == 1
    for number in range(4):
        images = found.val[number % 2].pixels(np.arange(12))
        assert all((images == query).all((1, 2, 3)).any() for query in tasks[number].query_images)
    with pytest.raises(UserError, match=r"--val_dataset: .*not copies"):
        load_datasets(config.replace(val_dataset=[own]))
    with pytest.raises(UserError, match="--val_dataset=nowhere: no such"):
        load_datasets(config.replace(val_dataset="nowhere"))


@pytest.mark.parametrize(("shape", "decays"), [((3,), False), ((2, 3), True), ((1, 2, 3), False), ((1, 1, 2, 3), True)])
def test_adamw_decays_kernels_alone_and_apart_from_the_gradient(shape, decays):
    weight, optimizer = tf.Variable(np.full(shape, 2, np.float32)), build_optimizer("adamw", 0.9, 0.5)
    optimizer.learning_rate = 0.1
    optimizer.apply([tf.fill(shape, 7.0)], [weight])
    np.testing.assert_allclose(weight, 2 * (1 - 0.1 * 0.5 * decays) - 0.1, rtol=1e-5)


def test_the_teacher_may_see_larger_images_where_its_embedding_allows():
    config = TrainConfig(**SETTINGS | {"teacher_size": 32})
    assert build_teacher(config, Pretrained.fetch(config.backbone)).network.preprocessing.size == 32
    flattening = config.replace(backbone="conv4", width=2, init_from="any")
    with pytest.raises(UserError, match="--teacher_size"):
        LabelFree(build_encoder(flattening), build_teacher(flattening, None), flattening)
