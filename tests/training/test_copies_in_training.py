"""What training does about near copies in a user's images."""

import numpy as np
import pytest
from photos import brightened, photo, write_photos

from tfadvmeta import api, finetune
from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.setup.datasets import load_datasets, training_tasks, validation_tasks

EPISODES = {"method": "nt", "learner": "cosine", "ways": 2, "shots": 1, "queries": 2, "image_size": 16}
ORDINARY = {"method": "nt", "learner": "linear", "image_size": 16}


def configured(folder, settings):
    return TrainConfig(dataset=str(folder), run_dir="run", **settings)


def repeats_a_photo(episode):
    images = np.concatenate([episode.support_images, episode.query_images])
    return np.triu(np.corrcoef(images.reshape(len(images), -1)), 1).max() > 0.99


@pytest.fixture
def by_class(tmp_path):
    write_photos(tmp_path / "train", ["ant", "bee"], 3, copies=2)
    write_photos(tmp_path / "val", ["cat", "dog"], 3, first=1000, copies=2)
    return tmp_path


def test_no_training_or_validation_episode_repeats_a_photo(by_class):
    config = configured(by_class, EPISODES)
    found = load_datasets(config)
    for tasks in (training_tasks(found.train, config), validation_tasks(found.val, config)):
        assert not any(repeats_a_photo(tasks[number]) for number in range(20))
    assert "12 in cat, dog" in " ".join(found.warnings)


def test_too_few_different_photos_cost_queries_and_not_the_run(by_class):
    config = configured(by_class, EPISODES | {"queries": 5})
    found = load_datasets(config)
    assert validation_tasks(found.val, config).shape.queries == 2
    assert len(training_tasks(found.train, config)[0].query_labels) == 10
    assert "will repeat copies in ant, bee" in " ".join(found.warnings)


def test_copies_of_training_images_are_left_out_of_validation(tmp_path):
    write_photos(tmp_path / "train", ["ant", "bee"], 4)
    write_photos(tmp_path / "valid", ["ant", "bee"], 4, change=brightened)
    config = configured(tmp_path, ORDINARY)
    assert not load_datasets(config).val and "without validation" in " ".join(load_datasets(config).warnings)
    write_photos(tmp_path / "valid", ["ant", "bee"], 3, first=50)
    brightened(photo(0), 1.2).save(tmp_path / "valid" / "bee" / "misfiled.bmp")
    found = load_datasets(config)
    assert sum(len(chunk.query_labels) for chunk in validation_tasks(found.val, config)) == 6
    assert "9 in ant, bee" in found.warnings[0] and "in both ant and bee" in found.warnings[1]


def test_train_and_finetune_report_an_image_under_two_classes(tmp_path, capsys):
    folder = write_photos(tmp_path / "data" / "train", ["ant", "bee"], 5)
    brightened(photo(0)).save(folder / "bee" / "misfiled.bmp")
    api.train(dataset=folder.parent, run_dir=tmp_path / "run", steps=1, width=4, validate_every=0, **EPISODES)
    assert "filed under two classes, as exact or near copies: 1 in both ant and bee" in capsys.readouterr().err
    flags = {"model": tmp_path / "run", "dataset": folder, "run_dir": tmp_path / "tuned", "method": "whole_nt"}
    assert (
        finetune.main([*(f"--{name}={value}" for name, value in flags.items()), "--epochs=1", "--validate_every=0"])
        == 0
    )
    assert "1 in both ant and bee" in capsys.readouterr().err


def test_a_run_of_release_0_2_keeps_the_split_that_it_began_with(tmp_path):
    config = configured(write_photos(tmp_path, ["ant", "bee"], 10, copies=3), ORDINARY)
    recorded = {"train": "c51f003723961503", "val": "e1b5e67c4ba4b22b"}  # what that release wrote for this folder
    assert load_datasets(config, {"data": recorded}).fingerprints() == recorded
    assert load_datasets(config).fingerprints() != recorded


def test_a_run_of_release_0_2_keeps_its_episodes(by_class):
    config = configured(by_class, EPISODES)
    found = load_datasets(config, {"data": load_datasets(config).fingerprints()})
    assert any(repeats_a_photo(training_tasks(found.train, config)[number]) for number in range(20))
    assert not found.copies_apart and not found.warnings
