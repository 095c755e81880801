"""Times each feature on a small and a large input, and prints tables. It takes about 20 minutes.

python scripts/time_features.py --data_dir=DIR --model=RUN [training | starting | photos | serving | calls ...]

`photos` and `calls` time the default model on generated photos, and need neither flag.
"""

import argparse
import contextlib
import functools
import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import generated_photos
from timing import run, time_command

SMALL, LARGE = "--ways=5 --shots=1 --queries=5", "--ways=20 --shots=5 --queries=5"
LEARNERS = ("dn4", "prototypes", "ridge", "cosine", "fomaml", "maml", "metasgd")
AT_224 = "--dataset=mini_imagenet --image_size=224"
# (name, flags of train, the episodes to evaluate)
TRAINING = [
    *((f"`{name}`, 5-way 1-shot", f"--method=at --learner={name} {SMALL}", SMALL) for name in LEARNERS),
    *((f"`{name}`, 20-way 5-shot", f"--method=at --learner={name} {LARGE}", LARGE) for name in LEARNERS),
    ("`dn4`, 5-way 1-shot, 224 px", f"--method=at {AT_224} --shots=1 --queries=1", "--shots=1 --queries=1"),
    ("`ridge`, 5-way 1-shot, 224 px", f"--method=at --learner=ridge {AT_224} {SMALL}", "--shots=1 --queries=1"),
    ("`noisy_fgsm`, `conv4`, 32 images", "--method=noisy_fgsm --batch_size=32", None),
    ("`noisy_fgsm`, `resnet9`, 256 images", "--method=noisy_fgsm --backbone=resnet9 --batch_size=256", SMALL),
    ("`rocl`, `conv4`, 128 images", "--method=rocl", None),
]
# So small a radius breaks no answer, so that the time does not depend on how robust the model is.
PGD = "--attack=pgd --epsilon=1e-6 --nochecks --noprogress"
EXPORTS = ("saved", "model.onnx", "model.tflite")
# Commands whose files are in the folder that `_photo_folder` writes. The names there give the numbers of photos.
PHOTO_COMMANDS = [
    "predict --support=support15 large1",
    "predict --support=support15 --reject_unknown --min_confidence=0.5 --output=answers.json large100",
    "predict --support=support500 large1",
    *(f"export --support=support15 --output={name}" for name in EXPORTS),
    *(f"predict --model={name} large{count}" for name in EXPORTS for count in (1, 100)),
    "predict --support=support15 --epsilon=4/255 large1",
    "predict --model=hf://facebook/dinov2-small --support=support15 large1",
    "predict --model=hf://timm/resnet18.a1_in1k --support=support15 large1",
    "predict --model=hf://timm/convnext_atto.d2_in1k --support=support15 large1",
    "finetune --dataset=support15 --run_dir=tuned --steps=4 --validate_every=0",
]


def row(*cells: Any) -> None:
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def header(*names: str) -> None:
    print()
    row(*names)
    print("|---" * len(names) + "|")


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def training(data: Path, _: str) -> None:
    header("Training", "Start, s", "Step, s", "Input", "MB", "PGD-20: start, s", "Episode, s", "Attack passes")
    for name, flags, episodes in TRAINING:
        with scratch_folder() as folder:
            common = f"--data_dir={data} --run_dir={folder} --dataset=cifar_fs --validate_every=0 --quiet"
            step, attack = time_command(3, "train", f"{common} {flags}".split()), ("",) * 3
            if episodes:
                test = time_command(1, "evaluate", f"--model={folder} {PGD} {episodes}".split())
                attack = test["start_seconds"], test["seconds"], test["attack_passes"]
        share = f"{step['input_seconds'] / step['seconds']:.1%}"
        row(name, step["start_seconds"], step["seconds"], share, step["peak_mb"], *attack)


def serving(data: Path, model: str) -> None:
    from tfadvmeta import api

    header("Job", "s")
    queries = sorted((data / "eurosat").rglob("*.png"))
    with scratch_folder() as scratch:
        for folder in sorted((data / "eurosat/test").iterdir())[:5]:
            (scratch / "support" / folder.name).mkdir(parents=True)
            for image in sorted(folder.iterdir())[:5]:
                shutil.copy(image, scratch / "support" / folder.name)
        support = f"--support={scratch}/support"
        commands = {
            "`predict`, 1 file": f"predict {support} --output={scratch}/one.csv {queries[0]}",
            f"`predict`, {len(queries):,} files": f"predict {support} --output={scratch}/all.csv {data}/eurosat",
            "`export`": f"export --output={scratch}/general",
            "`export --support`": f"export {support} --output={scratch}/fixed",
            "`evaluate`, `worst`, 10 queries": "evaluate --episodes=2 --queries=1 --nochecks --noprogress",
            "`evaluate`, `autoattack`, 10 queries": "evaluate --episodes=2 --queries=1 --nochecks --attack=autoattack",
        }
        for name, line in commands.items():
            command, *flags = line.split()
            row(name, time_command(0, command, [f"--model={model}", *flags])["seconds"])

        import tensorflow as tf

        files, saved = [path.read_bytes() for path in queries], tf.saved_model.load(scratch / "fixed")
        callers = {
            "Python predictor": api.predictor(model, scratch / "support").predict,
            "SavedModel": saved.predict_bytes,
        }
        for name, call in callers.items():
            for count in (1, 500):
                row(f"{name}, {count} encoded image{'s' * (count > 1)}", _best(call, files[:count]))


def photos(*_: Any) -> None:
    header("Command", "s", "CPU, s", "MB")
    with contextlib.chdir(_photo_folder().name):
        for line in PHOTO_COMMANDS:
            row(f"`{line}`", *run([sys.executable, "-m", "tfadvmeta", *line.split()])[:3])


def calls(*_: Any) -> None:
    """Times a model that is loaded already, on 12-megapixel files and on pixels at its own size."""
    from tfadvmeta import runtime

    runtime.start()
    import numpy as np
    import tensorflow as tf

    from tfadvmeta import api
    from tfadvmeta.models.runtimes import open_file

    with contextlib.chdir(_photo_folder().name):
        for name in EXPORTS:
            if not Path(name).exists():
                api.export("robust_photos", name, support="support15")
        predictor, saved = api.predictor("robust_photos", "support15"), tf.saved_model.load(EXPORTS[0])
        runtimes = {name: functools.partial(open_file(Path(name)).run, output="scores") for name in EXPORTS[1:]}
        files = [path.read_bytes() for path in sorted(Path("large100").iterdir())[:15]]
    pixels = np.random.default_rng(0).random((len(files), *[predictor.info.image_size] * 2, 3), np.float32)
    callers = {
        "Python predictor, files": (predictor.predict, files),
        "SavedModel, files": (saved.predict_bytes, files),
        "Python predictor, pixels": (predictor.predict, pixels),
        "SavedModel, pixels": (saved.predict_pixels, pixels),
        **{f"`{name}`, pixels": (call, pixels) for name, call in runtimes.items()},
    }
    header("Milliseconds an image", "Alone", "CPU", f"Among {len(files)}", "CPU")
    for name, (call, images) in callers.items():
        cells = []
        for count in (1, len(images)):
            call(images[:count])  # which may trace it
            started, cpu = time.perf_counter(), time.process_time()
            call(images[:count])
            cells += [1000 * (time.perf_counter() - started) / count, 1000 * (time.process_time() - cpu) / count]
        row(name, *cells)


@functools.cache
def _photo_folder() -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory()
    for per_class in (3, 100):
        name = f"support{per_class * generated_photos.CLASSES}"
        generated_photos.write_classes(Path(folder.name, name), per_class, (640, 480))
    for count in (1, 100):
        generated_photos.write_queries(Path(folder.name, f"large{count}"), count)
    return folder


def starting(data: Path, _: str) -> None:
    header("Start", "s")
    for command in ("train", "evaluate", "predict", "export", "compare", "finetune"):
        row(f"`{command} --help`", _best(_python, "-m", f"tfadvmeta.{command}", "--help"))
    for line in ("train --stesp=1", "train --dataset=nowhere --run_dir=run", "evaluate --model=nowhere"):
        row(f"`{line}`", _best(_python, "-m", *f"tfadvmeta.{line}".split()))
    row("Importing TensorFlow", _best(_python, "-c", "import tensorflow"))
    for dataset, split, size in (("flower", "test", 32), ("cifar_fs", "train", 32), ("mini_imagenet", "test", 224)):
        load = f"load_split({dataset!r}, {split!r}, data_dir={str(data)!r}, image_size={size})"
        with scratch_folder() as cache, mock.patch.dict(os.environ, TFADVMETA_CACHE=str(cache)):
            code = f"from tfadvmeta.data.sources import load_split; {load}"
            first, again = timeit.repeat(lambda code=code: _python("-c", code, check=True), number=1, repeat=2)
        row(f"Loading `{dataset}`'s {split} images at {size} px: first, then cached", f"{first:.3g}, {again:.2g}")


def _python(*arguments: str, check: bool = False) -> None:
    subprocess.run([sys.executable, *arguments], capture_output=True, check=check)


def _best(function: Callable[..., Any], *arguments: Any) -> float:
    return min(timeit.repeat(lambda: function(*arguments), number=1, repeat=3))


def main() -> None:
    tables = {table.__name__: table for table in (training, starting, photos, serving, calls)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"default: all of {', '.join(tables)}")
    parser.add_argument("--data_dir", default=".", type=Path, help="holds cifar_fs, mini_imagenet, flower, eurosat")
    parser.add_argument("--model", help="a trained run, for the serving table")
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(tables):
        parser.error(f"no table is called {min(unknown)}")
    if "serving" in (arguments.tables or tables) and not arguments.model:
        parser.error("the serving table needs --model")
    # The last two import TensorFlow here, and a later process would inherit this one's peak memory.
    for name, table in tables.items():
        if name in (arguments.tables or tables):
            table(arguments.data_dir.absolute(), arguments.model)


if __name__ == "__main__":
    main()
