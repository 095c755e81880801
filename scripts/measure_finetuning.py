"""Measures what `finetune` with no other flag gains over the classifier that `predict` builds from ten photos a class.

python scripts/measure_finetuning.py WORK_DIR SET... [--images=90]

Each SET is a folder of class folders. Both classifiers meet the same other photos, under `worst`.
"""

import argparse
import shutil
import time
from pathlib import Path

from tfadvmeta import api

# isort: split
import numpy as np

from tfadvmeta.evaluation.result import Result
from tfadvmeta.evaluation.statistics.intervals import mean_over_datasets
from tfadvmeta.reports.wording import format_accuracy

SHOTS = 10


def draw(source: Path, folder: Path, images: int) -> None:
    """Copies ten photos of each class to `folder`/photos, and about `images` others to `folder`/test_photos."""
    random, classes = np.random.default_rng(0), sorted(filter(Path.is_dir, source.iterdir()))
    for group in classes:
        files = sorted(group.iterdir())
        for rank, index in enumerate(random.permutation(len(files))[: SHOTS + round(images / len(classes))]):
            place = folder / ("photos" if rank < SHOTS else "test_photos") / group.name
            place.mkdir(parents=True, exist_ok=True)
            shutil.copy(files[index], place)


def figures(*results: Result) -> str:
    clean = mean_over_datasets([result["clean"] for result in results])
    robust = mean_over_datasets([result["robust"][0] for result in results])
    return f"clean {format_accuracy(clean)}, robust {format_accuracy(robust)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--images", type=int, default=90, help="The number of test photos a set.")
    options, befores, afters = parser.parse_args(), [], []
    for source in options.sets:
        draw(source, folder := options.work / source.name, options.images)
        started = time.perf_counter()
        api.finetune(dataset=folder / "photos", run_dir=folder / "run")
        seconds, test = time.perf_counter() - started, {"dataset": folder / "test_photos", "checks": False}
        befores.append(api.evaluate(support=folder / "photos", output=folder / "before.json", **test))
        afters.append(api.evaluate(folder / "run", output=folder / "after.json", **test))
        print(f"{source.name}: {seconds:.0f} s\n  before: {figures(befores[-1])}\n  after:  {figures(afters[-1])}")
    print(f"mean\n  before: {figures(*befores)}\n  after:  {figures(*afters)}")


if __name__ == "__main__":
    main()
