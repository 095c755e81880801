import pytest
from evaluation.toys import Linear

from tfadvmeta import evaluate as command
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.config import EvaluateConfig

COUNTS = ("episodes", "images", "ways", "shots", "queries", "attack_steps", "square_queries", "image_size")


@pytest.mark.parametrize("name", COUNTS)
def test_a_huge_count_is_refused_before_the_model_is_opened(name, capsys):
    assert command.main(["--model=missing", f"--{name}=1000000000"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert f"--{name}=1000000000: must be at most" in line


def test_the_radii_are_limited():
    assert len(EvaluateConfig(epsilon=[step / 255 for step in range(50)]).epsilons(None)) == 50
    with pytest.raises(UserError, match="--epsilon=.*takes at most 50 values"):
        EvaluateConfig(epsilon=[step / 255 for step in range(51)])


def test_counts_that_are_each_allowed_cannot_make_an_episode_that_fills_the_memory(evaluate, monkeypatch):
    with pytest.raises(UserError, match="4,000 images at 224 px"):
        EvaluateConfig(ways=100, shots=20, queries=20, image_size=224)
    # Here the flags leave the shape open, and only the usual one is too large.
    monkeypatch.setattr("tfadvmeta.evaluation.config.MOST_EPISODE_PIXELS", 5000)
    with pytest.raises(UserError, match="85 images at 8 px"):
        evaluate(Linear())
