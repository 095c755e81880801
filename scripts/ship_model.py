"""python scripts/ship_model.py RUN NAME

Makes a finished run's model the one that the package has under NAME.
"""

import sys
from pathlib import Path

from tfadvmeta.models.checkpoints import Checkpoint
from tfadvmeta.models.folder import ModelFolder
from tfadvmeta.models.names import SHIPPED_FOLDER

PHOTO_SIZE = 224


def ship(run: Path, destination: Path) -> None:
    """A pretrained encoder is rounded to 8 bits, and takes larger images than it was trained on, which it shrinks."""
    source, shipped = ModelFolder(run), ModelFolder(destination)
    description, weights = source.read_description(), Checkpoint.read(source.weights)
    if description.pretrained:
        description = description._replace(
            architecture=description.architecture.replace(image_size=PHOTO_SIZE, crop=True)
        )
        weights = weights.quantised()
    destination.mkdir(parents=True, exist_ok=True)
    shipped.write_description(description)
    weights.write(shipped.weights)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    ship(Path(sys.argv[1]), SHIPPED_FOLDER / sys.argv[2])
