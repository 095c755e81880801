"""python scripts/ship_model.py RUN

Makes a finished run the package's model: its best checkpoint, and its record less the paths of the machine.
"""

import json
import shutil
import sys
from pathlib import Path

from tfadvmeta.store.places import SHIPPED_FOLDER


def ship(run: Path, destination: Path) -> None:
    record = json.loads((run / "run.json").read_text(encoding="utf-8"))
    record["config"] |= {"run_dir": None, "data_dir": None}
    destination.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(run / "best.npz", destination / "best.npz")
    (destination / "run.json").write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    ship(Path(sys.argv[1]), SHIPPED_FOLDER)
