"""python scripts/ship_model.py RUN NAME

Makes a finished run's model the one that the package has under NAME.
"""

import sys
from pathlib import Path

from tfadvmeta import api

# isort: split
import numpy as np

from tfadvmeta.data.sources import load_without_labels
from tfadvmeta.models.checkpoints import Checkpoint
from tfadvmeta.models.folder import ModelFolder
from tfadvmeta.models.names import SHIPPED_FOLDER

PHOTO_SIZE = 224
BACKGROUND_IMAGES = 2000


def background(run: Path) -> np.ndarray:
    """Summarises the embeddings of the run's training images, which `novelty` takes for images of no class."""
    learner = api.load(run)
    pool = load_without_labels(learner.info.dataset, None, learner.info.image_size, learner.info.crop)
    rows = np.random.default_rng(0).permutation(len(pool.labels))[:BACKGROUND_IMAGES]
    vectors = np.concatenate([learner.encoder((), (), pool.pixels(part)).embedding for part in np.split(rows, 40)])
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return units.T @ units / len(units)


def ship(run: Path, destination: Path) -> None:
    """A pretrained encoder is rounded to 8 bits, and takes larger images than it was trained on, which it shrinks."""
    source, shipped = ModelFolder(run), ModelFolder(destination)
    description, weights = source.read_description(), Checkpoint.read(source.weights)
    if description.pretrained:
        description = description._replace(architecture=description.architecture.replace(image_size=PHOTO_SIZE))
        weights = weights.quantised()
        weights.arrays["background"] = background(run)
    destination.mkdir(parents=True, exist_ok=True)
    shipped.write_description(description)
    weights.write(shipped.weights)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    ship(Path(sys.argv[1]), SHIPPED_FOLDER / sys.argv[2])
