"""Measures what `finetune` with no other flag gains over the few-shot classifier, on a few photos a class.

    python scripts/measure_finetuning.py PHOTOS [--sets textures aerial rubbish] [--images 90] [flags of finetune]

PHOTOS holds a folder of class folders for each set. Both classifiers meet the same other photos, under `worst`.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

from tfadvmeta import api, finetune
from tfadvmeta.data.sources import load_all_training_images
from tfadvmeta.evaluation.result import Result
from tfadvmeta.evaluation.statistics.intervals import mean_over_datasets
from tfadvmeta.models.foreign import FunctionClassifier
from tfadvmeta.models.loading import load_learner
from tfadvmeta.models.names import DEFAULT_MODEL
from tfadvmeta.reports.wording import format_accuracy


def draw(source: Path, folder: Path, shots: int, seed: int) -> None:
    """Copies `shots` photos of each class to `folder`/own, and the rest to `folder`/others."""
    random = np.random.default_rng(seed)
    for group in sorted(filter(Path.is_dir, source.iterdir())):
        files = sorted(group.iterdir())
        for rank, file in zip(random.permutation(len(files)), files, strict=True):
            place = folder / ("own" if rank < shots else "others") / group.name
            place.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, place)


def measure(folder: Path, options: argparse.Namespace, flags: list[str]) -> tuple[Result, Result, float]:
    """Returns the results before and after, and the CPU seconds of `finetune`."""
    started = time.process_time()
    if finetune.main([f"--model={options.model}", f"--dataset={folder}/own", f"--run_dir={folder}/run", *flags]):
        raise SystemExit(1)
    seconds = time.process_time() - started
    (tuned, info), start = load_learner(folder / "run"), api.load(options.model)
    own = load_all_training_images(str(folder / "own"), None, info.image_size or 0, info.crop)
    state = start.adapt(own.pixels(np.arange(len(own.labels))), own.labels, len(own.class_names))
    few_shot = FunctionClassifier(lambda _, images: start.logits(state, images), lambda *_: ())
    # One description serves both, so that both get the same test photos.
    settings = {"info": info, "dataset": folder / "others", "images": options.images, "attack": options.attack}
    before, after = (api.evaluate(model, checks=options.checks, **settings) for model in (few_shot, tuned))
    return before, after, seconds


def figures(*results: Result) -> str:
    clean = mean_over_datasets([result["clean"] for result in results])
    robust = mean_over_datasets([result["robust"][0] for result in results])
    return f"clean {format_accuracy(clean)}, robust {format_accuracy(robust)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--sets", nargs="+", default=["textures", "aerial", "rubbish"])
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--shots", type=int, default=10, help="The number of training photos a class.")
    parser.add_argument("--images", type=int, default=90, help="The number of test photos a set.")
    parser.add_argument("--attack", default="worst")
    parser.add_argument("--checks", action="store_true", help="Also run evaluate's checks of the attacks.")
    parser.add_argument("--draw", type=int, default=0, help="The seed that picks the training photos.")
    options, flags = parser.parse_known_args()
    pairs = []
    for name in options.sets:
        with tempfile.TemporaryDirectory() as folder:
            draw(options.photos / name, Path(folder), options.shots, options.draw)
            before, after, seconds = measure(Path(folder), options, flags)
        pairs.append((before, after))
        print(f"{name}: {seconds:.0f} CPU seconds; {after['episodes']} photos under {options.attack}")
        print(f"  before: {figures(before)}\n  after:  {figures(after)}", flush=True)
        for warning in after["warnings"]:
            print(f"  warning: {warning['message']}")
    befores, afters = zip(*pairs, strict=True)
    print(f"mean\n  before: {figures(*befores)}\n  after:  {figures(*afters)}")


if __name__ == "__main__":
    main()
