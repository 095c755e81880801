"""The benchmarks known by name, and their class splits."""

import dataclasses
import functools
import re
from collections.abc import Callable
from importlib import resources
from pathlib import Path

import numpy as np

from tfadvmeta.data.benchmarks import downloads
from tfadvmeta.data.image_set import SPLITS, ImageSet
from tfadvmeta.data.layouts.listing import UNSPLIT, Listing


@dataclasses.dataclass(frozen=True)
class Benchmark:
    name: str
    image_size: int
    download: str  # what to fetch, from where
    fewest_images: int = 0  # in any class of the whole benchmark
    balanced: bool = False  # every class has `fewest_images`
    inner_folders: tuple[str, ...] = ()  # where downloads keep their class folders
    read_download: Callable[[Path], Listing | None] | None = None  # for a download that has no class folders
    train_images_only: bool = False  # where the source is split by image, the benchmark takes only its train part
    tfds: str = ""  # the builder in TensorFlow Datasets
    numbered: bool = False  # class names start with their number, from which TFDS's labels count
    class_names: tuple[str, ...] = ()  # of a benchmark that has no class splits

    @functools.cached_property
    def splits(self) -> dict[str, tuple[str, ...]]:
        files = {split: resources.files("tfadvmeta.data") / "splits" / self.name / f"{split}.txt" for split in SPLITS}
        return {split: tuple(file.read_text("utf-8").splitlines()) for split, file in files.items() if file.is_file()}

    def classes(self, split: str) -> tuple[str, ...]:
        if split == UNSPLIT:
            return self.class_names or tuple(sorted(name for names in self.splits.values() for name in names))
        return self.splits.get(split, ())

    def standard_name(self, name: str) -> str | None:
        """The packaged spelling of a class's name, or None if the benchmark has no such class."""
        return self._by_plain_name.get(plain_name(name))

    def note(self, image_set: ImageSet) -> str:
        """How `image_set` falls short of the benchmark's split, or nothing."""
        expected = self.classes(image_set.split)
        present = sum(name in expected for name in image_set.class_names)
        counts = np.bincount(image_set.labels)
        fewest, most = counts.min(), counts.max()
        found = f"{fewest}" if fewest == most else f"{fewest} to {most}"
        notes = []
        if present < len(expected):
            notes.append(f"{present} of {len(expected)} classes")
        if present < len(counts):
            notes.append(f"{len(counts) - present} from outside the standard split")
        if self.balanced and most > self.fewest_images:
            notes.append(f"{found} images a class, not the standard {self.fewest_images}")
        elif fewest < self.fewest_images and self.balanced:
            notes.append(f"{found} of {self.fewest_images} images a class")
        elif fewest < self.fewest_images:
            notes.append(f"{found} images a class, where the whole set has at least {self.fewest_images}")
        return ", ".join(notes)

    @functools.cached_property
    def _by_plain_name(self) -> dict[str, str]:
        return {plain_name(name): name for name in self.classes(UNSPLIT)}


def plain_name(name: str) -> str:
    """Evens out how copies spell a class: "F-16A/B" and "F-16A_B", "005" and "5", "Corn_(maize)" and "Corn"."""
    return re.sub(r"\(.*?\)|[\W_]", "", name).casefold().lstrip("0")


_CIFAR_100 = Benchmark(
    "cifar_fs",
    image_size=32,
    fewest_images=600,
    balanced=True,
    download="the binary version of CIFAR-100 from https://www.cs.toronto.edu/~kriz/cifar.html",
    inner_folders=("data", "cifar100/data"),
    tfds="cifar100",
)
_IMAGENET_FOLDERS = ("ILSVRC/Data/CLS-LOC/train", "ILSVRC2012_img_train")

BENCHMARKS = {
    benchmark.name: benchmark
    for benchmark in (
        _CIFAR_100,
        dataclasses.replace(_CIFAR_100, name="fc100"),
        Benchmark(
            "mini_imagenet",
            image_size=84,
            fewest_images=600,
            balanced=True,
            download="images/ with train.csv, val.csv and test.csv, as made by "
            "https://github.com/yaoyao-liu/mini-imagenet-tools",
            inner_folders=("processed_images", *_IMAGENET_FOLDERS),
            train_images_only=True,
        ),
        Benchmark(
            "tiered_imagenet",
            image_size=84,
            fewest_images=732,
            download="the ILSVRC 2012 training images, a folder for each class, from https://image-net.org",
            inner_folders=_IMAGENET_FOLDERS,
            train_images_only=True,
        ),
        Benchmark(
            "cub",
            image_size=84,
            fewest_images=41,
            download="CUB_200_2011.tgz from https://data.caltech.edu/records/65de6-vp158",
            inner_folders=("CUB_200_2011/images", "images"),
            tfds="caltech_birds2011",
            numbered=True,
        ),
        Benchmark(
            "flower",
            image_size=84,
            fewest_images=40,
            download="102flowers.tgz and imagelabels.mat from https://www.robots.ox.ac.uk/~vgg/data/flowers/102/",
            read_download=downloads.read_flower,
            tfds="oxford_flowers102",
            numbered=True,
        ),
        Benchmark(
            "cars",
            image_size=84,
            fewest_images=24,
            download="cars_train/ and devkit/ of Stanford Cars from a mirror (search https://www.kaggle.com/datasets; "
            "the original site is gone)",
            read_download=downloads.read_cars,
            train_images_only=True,
        ),
        Benchmark(
            "aircraft",
            image_size=84,
            fewest_images=100,
            balanced=True,
            download="fgvc-aircraft-2013b.tar.gz from https://www.robots.ox.ac.uk/~vgg/data/fgvc-aircraft/",
            read_download=downloads.read_aircraft,
        ),
        Benchmark(
            "eurosat",
            image_size=64,
            fewest_images=2000,
            download="the RGB version of EuroSAT from https://github.com/phelber/eurosat",
            inner_folders=("2750", "EuroSAT_RGB", "EuroSAT/2750"),
            tfds="eurosat/rgb",
        ),
        Benchmark(
            "isic",
            image_size=84,
            fewest_images=115,
            download="the training images and ground truth of 2018's task 3 from "
            "https://challenge.isic-archive.com/data/",
            read_download=downloads.read_isic,
        ),
        Benchmark(
            "crop_disease",
            image_size=84,
            fewest_images=121,
            download="https://www.kaggle.com/saroz014/plant-disease/",
            inner_folders=("dataset/train", "Plant_leave_diseases_dataset_without_augmentation", "raw/color", "color"),
            train_images_only=True,
            tfds="plant_village",
        ),
    )
}
