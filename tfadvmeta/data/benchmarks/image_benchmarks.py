"""The benchmarks of ordinary classification, known by name, and where they are found."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from tfadvmeta.data.benchmarks import binary_downloads, downloads
from tfadvmeta.data.benchmarks.finding import find_listing, locate, standard_names
from tfadvmeta.data.benchmarks.registry import BENCHMARKS, Benchmark
from tfadvmeta.data.benchmarks.tfds_source import tfds_source
from tfadvmeta.data.cache import Source
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.data.image_splits import ImageSplits, listed_splits, load_part
from tfadvmeta.data.layouts.listing import UNSPLIT, MissingSplit, pooled, share_classes

_CIFAR_PAGE = "https://www.cs.toronto.edu/~kriz/cifar.html"
CIFAR_10_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_STL_10_CLASSES = ("airplane", "bird", "car", "cat", "deer", "dog", "horse", "monkey", "ship", "truck")


@dataclasses.dataclass(frozen=True)
class ImageBenchmark:
    origin: Benchmark  # its classes, and where to look for them
    sizes: Mapping[str, int]  # of the official splits
    read_binary: Callable[[Path, Collection[str]], dict[str, Source] | None] | None = None

    def find(self, data_dir: Path) -> ImageSplits:
        return locate(self.origin, data_dir, self._local, self._prepared)

    def note(self, splits: ImageSplits, image_set: ImageSet) -> str:
        """How `image_set` falls short of the benchmark's split, or nothing."""
        expected = self.origin.classes(UNSPLIT)
        present = sum(name in expected for name in splits.class_names)
        notes = []
        if present < len(expected):
            notes.append(f"{present} of {len(expected)} classes")
        if present < len(splits.class_names):
            notes.append(f"{len(splits.class_names) - present} classes from outside the benchmark")
        split, (found, size) = image_set.split, image_set.images.shape[:2]
        if split == UNSPLIT:
            whole, kind = sum(self.sizes.values()), "images"
        elif "test" not in splits.sources:
            return ", ".join([*notes, "not the official split of the images"])
        elif split == "test" or {"val"} <= self.sizes.keys() & splits.sources.keys():
            whole, kind = self.sizes[split], f"{split} images"
        else:
            whole, kind = sum(self.sizes.values()) - self.sizes["test"], "train and val images"
            with contextlib.suppress(MissingSplit):
                other = load_part(splits, image_set.name, "val" if split == "train" else "train", size)
                found += len(other.labels)
        if found < whole:
            notes.append(f"{found:,} of {whole:,} {kind}")
        elif found > whole:
            notes.append(f"{found:,} {kind}, not the standard {whole:,}")
        return ", ".join(notes)

    def _local(self, root: Path, trusted: bool) -> ImageSplits | None:
        classes = self.origin.classes(UNSPLIT)
        if self.read_binary and (sources := self.read_binary(root, classes)):
            return ImageSplits(str(root), classes, sources)
        if not (listing := find_listing(self.origin, root, trusted)):
            return None
        splits = standard_names(self.origin, listing)
        # The few-shot folders of the same images say nothing of the official split.
        if self.origin.splits and not share_classes(splits):
            splits = {UNSPLIT: pooled(splits.values())}
        return listed_splits(str(root), splits)

    def _prepared(self, prepared: Path) -> ImageSplits:
        sources = {split: tfds_source(self.origin, UNSPLIT, prepared, [split]) for split in self.sizes}
        return ImageSplits(str(prepared.resolve()), self.origin.classes(UNSPLIT), sources)


def _whole(name: str, size: int, classes: tuple[str, ...], download: str) -> Benchmark:
    return Benchmark(name, image_size=size, download=download, tfds=name, class_names=classes)


IMAGE_BENCHMARKS = {
    benchmark.origin.name: benchmark
    for benchmark in (
        ImageBenchmark(
            _whole("cifar10", 32, CIFAR_10_CLASSES, f"the binary version of CIFAR-10 from {_CIFAR_PAGE}"),
            {"train": 50_000, "test": 10_000},
            binary_downloads.read_cifar10,
        ),
        ImageBenchmark(
            _whole("cifar100", 32, BENCHMARKS["cifar_fs"].classes(UNSPLIT), BENCHMARKS["cifar_fs"].download),
            {"train": 50_000, "test": 10_000},
            binary_downloads.read_cifar100,
        ),
        ImageBenchmark(
            _whole("stl10", 96, _STL_10_CLASSES, "stl10_binary.tar.gz from https://cs.stanford.edu/~acoates/stl10/"),
            {"train": 5000, "test": 8000},
            binary_downloads.read_stl10,
        ),
        ImageBenchmark(
            dataclasses.replace(BENCHMARKS["cub"], read_download=downloads.read_cub_by_image),
            {"train": 5994, "test": 5794},
        ),
        ImageBenchmark(
            dataclasses.replace(
                BENCHMARKS["cars"],
                read_download=downloads.read_cars_by_image,
                download=f"cars_test/, cars_test_annos_withlabels.mat, {BENCHMARKS['cars'].download}",
            ),
            {"train": 8144, "test": 8041},
        ),
        ImageBenchmark(
            dataclasses.replace(BENCHMARKS["aircraft"], read_download=downloads.read_aircraft_by_image),
            {"train": 3334, "val": 3333, "test": 3333},
        ),
    )
}
