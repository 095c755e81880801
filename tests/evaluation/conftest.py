import pytest
from evaluation.toys import EPSILON, SIZE, write_toy_dataset

from tfadvmeta import api


@pytest.fixture(scope="session")
def toy_folder(tmp_path_factory):
    return write_toy_dataset(tmp_path_factory.mktemp("data") / "toy")


@pytest.fixture
def evaluate(toy_folder):
    """`api.evaluate`, with small settings."""
    small = {"dataset": toy_folder, "image_size": SIZE, "episodes": 2, "queries": 12, "epsilon": EPSILON}
    return lambda model, **settings: api.evaluate(model, **{"progress": False, **small, **settings})
