"""From the flags to an ordinary classifier's exams: which images, and none that it was trained on."""

import numpy as np

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.data import corruptions
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.data.listing import UNSPLIT
from tfadvmeta.data.messages import first_few
from tfadvmeta.data.sources import is_flat, is_named, load_images
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.config import EvaluateConfig
from tfadvmeta.evaluation.exams import CorruptionExam, Exam, ImageExam
from tfadvmeta.evaluation.inspection import Check
from tfadvmeta.evaluation.overlap import among, copies

# CIFAR's own test sets repeat a few training images. They stay in, so that figures compare with published ones.
BENCHMARK_REPEATS = 0.01


def image_exams(sizes: dict[str, int], info: ModelInfo, config: EvaluateConfig) -> list[tuple[Exam, list[Check]]]:
    """`sizes` gives each data set's image size."""
    _refuse_few_shot_flags(info, config)
    exams = [
        (_corruption_exam(size, info, config), []) if name == corruptions.NAME else _exam(name, size, info, config)
        for name, size in sizes.items()
    ]
    for exam, _ in exams:
        _require_known_classes(exam.image_set, info)
        if len(exam.rows) < exam.usable.sum() and not config.images:
            exam.remarks.append(f"Tested {len(exam.rows):,} of the {exam.usable.sum():,} images; --images takes more.")
    return [*exams]


def _refuse_few_shot_flags(info: ModelInfo, config: EvaluateConfig) -> None:
    given = [name for name in ("episodes", "ways", "shots", "queries") if getattr(config, name)]
    given += ["target"] * (config.target != "queries") + ["protocol"] * (config.protocol == "mdat")
    if given:
        raise UserError(
            f"--{given[0]}={getattr(config, given[0])} is for few-shot tasks, and {info.name} is an ordinary "
            "classifier; --images sets the size of its test, and --head puts a few-shot head on it"
        )


def _require_known_classes(image_set: ImageSet, info: ModelInfo) -> None:
    present = [image_set.class_names[label] for label in np.unique(image_set.labels)]
    if unknown := [name for name in present if name not in info.class_names]:
        raise UserError(
            f"{image_set.name} has classes that {info.name} cannot answer: {first_few(unknown)}. Classes are matched "
            f"by their exact names, and the model's are {first_few(info.class_names)}"
        )


def _corruption_exam(image_size: int, info: ModelInfo, config: EvaluateConfig) -> ImageExam:
    if config.split not in (None, "test"):
        raise UserError(f"--split={config.split}: {corruptions.NAME} has only test images")
    versions = corruptions.load_corrupted(data_dir=config.data_dir or info.data_dir, image_size=image_size)
    count = config.image_count(image_size, len(next(iter(versions.values())).labels), corrupted=True)
    return CorruptionExam(versions, info.class_names, config.seed, count)


def _exam(name: str, image_size: int, info: ModelInfo, config: EvaluateConfig) -> tuple[ImageExam, list[Check]]:
    image_set, seen = _load(name, image_size, info, config)
    split = "" if image_set.split == UNSPLIT else f"{image_set.split} "
    overlap = f"the model was trained on {seen.sum():,} of the {len(seen):,} {split}images of {name}"
    tolerated = is_named(name) and seen.mean() <= BENCHMARK_REPEATS
    usable, remarks = np.ones(len(seen), bool), []
    if seen.any() and not (tolerated or config.allow_overlap):
        if is_named(name) or seen.all():
            raise UserError(f"{overlap}; test on other images, or pass --allow_overlap to go on")
        usable = ~seen
        remarks.append(f"Left out the images that the model was trained on: {seen.sum():,} of {len(seen):,}.")
    if not is_named(name) and (repeated := copies(image_set) & usable).any():
        usable &= ~repeated
        remarks.append(f"Left out exact copies of other images: {repeated.sum():,}.")
    count = config.image_count(image_size, int(usable.sum()))
    exam = ImageExam(image_set, info.class_names, config.seed, count, usable)
    exam.remarks += remarks
    meaning = "These figures do not say how it does on new images."
    return exam, [Check("image_overlap", bool(tolerated), overlap, meaning)] if (seen & usable).any() else []


def _load(name: str, image_size: int, info: ModelInfo, config: EvaluateConfig) -> tuple[ImageSet, np.ndarray]:
    """Also which images the model was trained on. A flat folder is only split if it was trained on that."""
    data_dir = config.data_dir or info.data_dir

    def load(split: str) -> tuple[ImageSet, np.ndarray]:
        image_set = load_images(name, split, data_dir=data_dir, image_size=image_size)
        if not info.train_images:
            return image_set, np.full(len(image_set.labels), name == info.dataset and split in ("train", UNSPLIT))
        as_trained = load_images(name, split, data_dir=data_dir, image_size=info.image_size or image_size)
        return image_set, among(as_trained, info.train_images)

    if not config.split and is_flat(name, data_dir):
        whole, seen = load(UNSPLIT)
        # Where it was trained on the folder, some of the other images chose its checkpoint.
        if not seen.any() or (name != info.dataset and seen.mean() < 0.5):
            return whole, seen
    return load(config.split or "test")
