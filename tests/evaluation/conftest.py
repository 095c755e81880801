import pytest
from evaluation.toys import EPSILON, SIZE, write_toy_dataset

from tfadvmeta import api
from tfadvmeta.evaluation.evaluator import Evaluator


@pytest.fixture(scope="session")
def toy_folder(tmp_path_factory):
    return write_toy_dataset(tmp_path_factory.mktemp("data") / "toy")


@pytest.fixture
def evaluate(toy_folder):
    """`api.evaluate`, with small settings."""
    small = {"dataset": toy_folder, "image_size": SIZE, "episodes": 2, "queries": 12, "epsilon": EPSILON}
    return lambda model, **settings: api.evaluate(model, **{"progress": False, **small, **settings})


@pytest.fixture
def interrupt(monkeypatch):
    """Interrupts the pool of episodes at a given place in the order, once. Returns the list of all pools begun."""

    def at(place):
        ran, run = [], Evaluator.run_together

        def interrupted_once(evaluator, numbers):
            ran.append(numbers)
            if len(ran) == place:
                raise KeyboardInterrupt
            return run(evaluator, numbers)

        monkeypatch.setattr(Evaluator, "run_together", interrupted_once)
        return ran

    return at
