"""python scripts/ship_model.py RUN

Makes a finished run's model the one in the package.
"""

import shutil
import sys
from pathlib import Path

from tfadvmeta.models.names import SHIPPED_FOLDER


def ship(run: Path, destination: Path) -> None:
    destination.mkdir(parents=True, exist_ok=True)
    for name in ("config.json", "model.safetensors"):
        shutil.copyfile(run / name, destination / name)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    ship(Path(sys.argv[1]), SHIPPED_FOLDER)
