"""Benchmarks from TensorFlow Datasets. It is imported only when something must be downloaded or decoded."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tfadvmeta.data.benchmarks.registry import Benchmark
from tfadvmeta.data.cache import Example, Source, digest_of
from tfadvmeta.data.images.decoding import decode_image
from tfadvmeta.data.images.files import stamp_files
from tfadvmeta.data.layouts.listing import UNSPLIT
from tfadvmeta.errors import UserError


def find_prepared(benchmark: Benchmark, tfds_dir: Path) -> Path | None:
    """Returns the newest version that TFDS has finished preparing under `tfds_dir`, if any."""
    versions = [info.parent for info in (tfds_dir / benchmark.tfds).glob("*/dataset_info.json")]
    finished = [folder for folder in versions if folder.name.replace(".", "").isdigit()]
    return max(finished, key=lambda folder: [int(part) for part in folder.name.split(".")], default=None)


def tfds_home() -> Path:
    return Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser()


def prepare(benchmark: Benchmark, by_hand: str) -> Path:
    """Downloads into TFDS's own folder unless it is there. `by_hand` is the advice to give if that fails."""
    home = tfds_home()
    if prepared := find_prepared(benchmark, home):
        return prepared
    tfds = _import_tfds(f"{by_hand}; or let TensorFlow Datasets fetch it")
    try:
        builder = tfds.builder(benchmark.tfds, data_dir=home)
        builder.download_and_prepare()
    except Exception as error:  # whatever the network or a builder raises, the way out is the same
        raise UserError(f"{by_hand} (TensorFlow Datasets failed to fetch it: {_first_line(error)})") from None
    return Path(builder.data_dir)


def tfds_source(benchmark: Benchmark, split: str, prepared: Path, parts: Sequence[str] = ()) -> Source:
    """Pools `parts` of TFDS's splits, which are by image, or else all of them, and keeps the classes of `split`."""
    wanted = benchmark.classes(split)

    def read(size: int) -> Iterator[Example]:
        for name, content in _encoded_images(benchmark, prepared, parts):
            if name in wanted:
                pixels = decode_image(content, size, name=f"{prepared}: an image of {name}", ignore_profile=True)
                yield Example.of(name, pixels, content)

    stamp = digest_of([stamp_files(sorted(map(str, prepared.iterdir()))), wanted])
    return Source(stamp, read)


def _encoded_images(benchmark: Benchmark, prepared: Path, parts: Sequence[str]) -> Iterator[tuple[str | None, bytes]]:
    """Yields the images still encoded, so that they are decoded exactly as files are."""
    tfds = _import_tfds(f"{prepared} needs TensorFlow Datasets")
    try:
        builder = tfds.builder_from_directory(prepared)
        if benchmark.numbered:
            names: list[str | None] = list(benchmark.classes(UNSPLIT))
        else:
            names = [benchmark.standard_name(name) for name in builder.info.features["label"].names]
        for part in parts or sorted(builder.info.splits):
            dataset = builder.as_dataset(
                split=part,
                as_supervised=True,
                decoders={"image": tfds.decode.SkipDecoding()},
                read_config=tfds.ReadConfig(try_autocache=False),
            )
            for contents, labels in dataset.batch(64).as_numpy_iterator():
                yield from ((names[label], content) for label, content in zip(labels, contents, strict=True))
    except Exception as error:  # damaged records surface as many types, TensorFlow's own among them
        raise UserError(f"{prepared}: {_first_line(error)}; delete the folder to fetch it again") from None


def _import_tfds(need: str) -> Any:
    try:
        import tensorflow_datasets
    except ImportError:
        raise UserError(f"{need}: pip install 'tfadvmeta[tfds]'") from None
    return tensorflow_datasets


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]
