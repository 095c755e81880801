import dataclasses
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from small import SIZE, small_learner

from tfadvmeta.classifier import ModelInfo

COLOURS = {"blue": (40, 60, 210), "grey": (120, 120, 120), "red": (215, 40, 50)}


def _photo(colour, seed, side=6 * SIZE):
    """Smooth, and white at the top, so that a wrong turn shows."""
    blots = np.array(colour) + np.random.default_rng(seed).normal(0, 15, (6, 6, 3))
    blots[0] = 255
    return Image.fromarray(blots.clip(0, 255).astype(np.uint8)).resize((side, side), Image.Resampling.BILINEAR)


@pytest.fixture(scope="session")
def photo():
    return lambda name, seed=99, **size: _photo(COLOURS[name], seed, **size)


@pytest.fixture(scope="session")
def support(tmp_path_factory):
    """Three classes of 1, 2 and 5 photos."""
    folder = tmp_path_factory.mktemp("support")
    for (name, colour), shots in zip(COLOURS.items(), (1, 2, 5), strict=True):
        (folder / name).mkdir()
        for number in range(shots):
            _photo(colour, 10 * shots + number).save(folder / name / f"{number}.jpg", quality=95)
    return folder


@pytest.fixture
def queries(tmp_path, photo):
    (tmp_path / "new").mkdir()
    for name in COLOURS:
        photo(name).save(tmp_path / "new" / f"{name}.png")
    return tmp_path / "new"


@pytest.fixture(scope="session")
def runs():
    """Small run folders, `dn4` and the 3-way `metasgd`."""
    return Path(__file__).parents[1] / "stored" / "format1"


@pytest.fixture(scope="session")
def ordinary():
    learner, _ = small_learner(learner="linear", method="whole_nt")
    learner.info = dataclasses.replace(ModelInfo(), class_names=("x", "y", "z"), calibration={"temperature": 0.01})
    return learner
