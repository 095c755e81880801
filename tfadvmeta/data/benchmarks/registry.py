"""The data sets that are known by name, and their standard splits."""

import dataclasses
import functools
import re
from collections.abc import Callable, Collection, Mapping
from importlib import resources
from pathlib import Path

from tfadvmeta.data.benchmarks import binary_downloads, downloads, glyphs
from tfadvmeta.data.cache import Source
from tfadvmeta.data.image_set import SPLITS
from tfadvmeta.data.layouts.listing import UNSPLIT, Listing

CORRUPTED_CIFAR = "cifar10_c"


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """A benchmark is split by class (see `splits`), by image (see `split_sizes`), or in both ways."""

    name: str
    image_size: int
    download: str = ""  # what to fetch, from where
    fewest_images: int = 0  # in any class of the whole benchmark
    balanced: bool = False  # every class has `fewest_images`
    inner_folders: tuple[str, ...] = ()  # where downloads keep their class folders
    read_download: Callable[[Path, bool], Listing | None] | None = None  # for a download that has no class folders
    read_binary: Callable[[Path, Collection[str]], dict[str, Source] | None] | None = None  # for one that has no files
    train_images_only: bool = False  # where the source is split by image, the benchmark takes only its train part
    tfds: str = ""  # the builder in TensorFlow Datasets
    numbered: bool = False  # class names start with their number, from which TFDS's labels count
    class_names: tuple[str, ...] = ()  # of a benchmark that has no class splits
    split_sizes: Mapping[str, int] = dataclasses.field(default_factory=dict)  # of the official splits by image

    @functools.cached_property
    def splits(self) -> dict[str, tuple[str, ...]]:
        files = {split: resources.files("tfadvmeta.data") / "splits" / self.name / f"{split}.txt" for split in SPLITS}
        return {split: tuple(file.read_text("utf-8").splitlines()) for split, file in files.items() if file.is_file()}

    def classes(self, split: str) -> tuple[str, ...]:
        if split == UNSPLIT:
            return self.class_names or tuple(sorted(name for names in self.splits.values() for name in names))
        return self.splits.get(split, ())

    def standard_name(self, name: str) -> str | None:
        """Returns the packaged spelling of a class's name, or None if the benchmark has no such class."""
        return self._by_plain_name.get(plain_name(name))

    @functools.cached_property
    def _by_plain_name(self) -> dict[str, str]:
        return {plain_name(name): name for name in self.classes(UNSPLIT)}


def plain_name(name: str) -> str:
    """Evens out how copies spell a class: "F-16A/B" and "F-16A_B", "005" and "5", "Corn_(maize)" and "Corn"."""
    return re.sub(r"\(.*?\)|[\W_]", "", name).casefold().lstrip("0")


_CIFAR_PAGE = "https://www.cs.toronto.edu/~kriz/cifar.html"
_CIFAR_10 = Benchmark(
    "cifar10",
    image_size=32,
    download=f"the binary version of CIFAR-10 from {_CIFAR_PAGE}",
    read_binary=binary_downloads.read_cifar10,
    tfds="cifar10",
    class_names=("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"),
    split_sizes={"train": 50_000, "test": 10_000},
)
_CIFAR_FS = Benchmark(
    "cifar_fs",
    image_size=32,
    fewest_images=600,
    balanced=True,
    download=f"the binary version of CIFAR-100 from {_CIFAR_PAGE}",
    inner_folders=("data", "cifar100/data"),
    read_binary=binary_downloads.read_cifar100,
    tfds="cifar100",
)
_IMAGENET_FOLDERS = ("ILSVRC/Data/CLS-LOC/train", "ILSVRC2012_img_train")

BENCHMARKS = {
    benchmark.name: benchmark
    for benchmark in (
        Benchmark(glyphs.NAME, glyphs.IMAGE_SIZE),
        _CIFAR_10,
        dataclasses.replace(_CIFAR_10, name=CORRUPTED_CIFAR, split_sizes={"test": 10_000}),
        dataclasses.replace(
            _CIFAR_FS,
            name="cifar100",
            inner_folders=(),
            class_names=_CIFAR_FS.classes(UNSPLIT),
            split_sizes=_CIFAR_10.split_sizes,
        ),
        Benchmark(
            "stl10",
            image_size=96,
            download="stl10_binary.tar.gz from https://cs.stanford.edu/~acoates/stl10/",
            read_binary=binary_downloads.read_stl10,
            tfds="stl10",
            class_names=("airplane", "bird", "car", "cat", "deer", "dog", "horse", "monkey", "ship", "truck"),
            split_sizes={"train": 5000, "test": 8000},
        ),
        _CIFAR_FS,
        dataclasses.replace(_CIFAR_FS, name="fc100"),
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
            read_download=downloads.read_cub,
            split_sizes={"train": 5994, "test": 5794},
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
            download="cars_train/ and devkit/ (for finetune also cars_test/ and cars_test_annos_withlabels.mat) of "
            "Stanford Cars from a mirror (search https://www.kaggle.com/datasets; the original site is gone)",
            read_download=downloads.read_cars,
            split_sizes={"train": 8144, "test": 8041},
            train_images_only=True,
        ),
        Benchmark(
            "aircraft",
            image_size=84,
            fewest_images=100,
            balanced=True,
            download="fgvc-aircraft-2013b.tar.gz from https://www.robots.ox.ac.uk/~vgg/data/fgvc-aircraft/",
            read_download=downloads.read_aircraft,
            split_sizes={"train": 3334, "val": 3333, "test": 3333},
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
