"""The published DN4 checkpoint, which PGD calls robust and stronger attacks do not."""

import numpy as np
import pytest
from evaluation.toys import validate
from PIL import Image
from reference import reference_episode, reference_learner

from tfadvmeta import api
from tfadvmeta.classifier import ModelInfo
from tfadvmeta.data.episodes import EpisodeSampler, EpisodeShape
from tfadvmeta.data.sources import load_split
from tfadvmeta.serving.export.job import export_model
from tfadvmeta.training.validation import Validator

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def images(shared, tmp_path_factory):
    """The stored episode as class folders, and its number of queries a class."""
    episode, folder = reference_episode(shared), tmp_path_factory.mktemp("reference")
    for part in ("support", "query"):
        for index, (image, label) in enumerate(zip(episode[f"{part}_images"], episode[f"{part}_labels"], strict=True)):
            path = folder / "test" / str(label) / f"{part}{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.round(255 * image).astype(np.uint8)).save(path)
    return str(folder), len(episode["query_labels"]) // 5


def test_as_a_foreign_saved_model_it_falls_and_is_flagged(shared, images, tmp_path):
    export_model(reference_learner(shared), ModelInfo(), tmp_path / "theirs")
    (tmp_path / "theirs" / "tfadvmeta.json").unlink()
    folder, queries = images
    result = api.evaluate(
        tmp_path / "theirs", dataset=folder, image_size=84, episodes=1, queries=queries, epsilon=0.01, checks=False
    )
    (robust,) = result["robust"]
    assert robust["by_attack"]["momentum"] == 0 and robust["by_attack"]["pgd"] >= 0.25
    assert "gradient_masking" in [warning["code"] for warning in result["warnings"]]


def test_validation_is_not_fooled(shared, images):
    folder, queries = images
    sampler = EpisodeSampler(load_split(folder, "test", data_dir=None, image_size=84), EpisodeShape(5, 5, queries), 0)
    validation = validate(Validator(reference_learner(shared), sampler, 0.01), 1, 1)
    assert validation.clean > 0.4 and validation.robust < validation.clean / 2
