"""Says how the images that were found differ from a benchmark's standard split."""

import contextlib

import numpy as np

from tfadvmeta.data.benchmarks.registry import Benchmark
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.data.layouts.listing import UNSPLIT, MissingSplit
from tfadvmeta.data.splitting import Splits, load_part


def differences(benchmark: Benchmark, splits: Splits, image_set: ImageSet) -> str:
    """Returns a note on the missing or surplus classes and images, which is empty if there are none."""
    by_image = bool(splits.shared_classes)
    expected = benchmark.classes(UNSPLIT if by_image else image_set.split)
    present = sum(name in expected for name in image_set.class_names)
    notes = [f"{present} of {len(expected)} classes"] if present < len(expected) else []
    if others := len(image_set.class_names) - present:
        notes.append(
            f"{others} classes from outside the benchmark" if by_image else f"{others} from outside the standard split"
        )
    notes.append(_split_size(benchmark, splits, image_set) if by_image else _class_sizes(benchmark, image_set))
    return ", ".join(filter(None, notes))


def _class_sizes(benchmark: Benchmark, image_set: ImageSet) -> str:
    counts, standard = np.bincount(image_set.labels), benchmark.fewest_images
    found = f"{counts.min()}" if counts.min() == counts.max() else f"{counts.min()} to {counts.max()}"
    if benchmark.balanced and counts.max() > standard:
        return f"{found} images a class, not the standard {standard}"
    if counts.min() >= standard:
        return ""
    if benchmark.balanced:
        return f"{found} of {standard} images a class"
    return f"{found} images a class, where the whole set has at least {standard}"


def _split_size(benchmark: Benchmark, splits: Splits, image_set: ImageSet) -> str:
    sizes, split, (found, image_size) = benchmark.split_sizes, image_set.split, image_set.images.shape[:2]
    if split == UNSPLIT:
        whole, kind = sum(sizes.values()), "images"
    elif "test" not in splits.sources:
        return "not the official split of the images"
    elif split == "test" or ("val" in sizes and "val" in splits.sources):
        whole, kind = sizes[split], f"{split} images"
    else:
        whole, kind = sum(sizes.values()) - sizes["test"], "train and val images"
        with contextlib.suppress(MissingSplit):
            found += len(load_part(splits, image_set.name, "val" if split == "train" else "train", image_size).labels)
    if found > whole:
        return f"{found:,} {kind}, not the standard {whole:,}"
    return f"{found:,} of {whole:,} {kind}" if found < whole else ""
