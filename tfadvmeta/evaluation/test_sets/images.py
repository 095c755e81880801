"""From the flags to an ordinary classifier's test_sets: which images, and none that it was trained on."""

import numpy as np

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.common.text import first_few
from tfadvmeta.data.benchmarks import corruptions
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.config import EvaluateConfig
from tfadvmeta.evaluation.robustness.inspection import Check
from tfadvmeta.evaluation.test_sets.kinds import CorruptionTestSet, ImageTestSet, TestSet
from tfadvmeta.evaluation.test_sets.overlap import select_images


def image_test_sets(
    sizes: dict[str, int], info: ModelInfo, config: EvaluateConfig
) -> list[tuple[TestSet, list[Check]]]:
    """`sizes` gives each data set's image size."""
    _refuse_few_shot_flags(info, config)
    test_sets = [
        (_corruption_test_set(size, info, config), [])
        if name == corruptions.NAME
        else _test_set(name, size, info, config)
        for name, size in sizes.items()
    ]
    for test_set, _ in test_sets:
        _require_known_classes(test_set.image_set, info)
        if len(test_set.rows) < test_set.usable.sum() and not config.images:
            test_set.remarks.append(
                f"Tested {len(test_set.rows):,} of the {test_set.usable.sum():,} images; --images takes more."
            )
    return [*test_sets]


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


def _corruption_test_set(image_size: int, info: ModelInfo, config: EvaluateConfig) -> ImageTestSet:
    if config.split not in (None, "test"):
        raise UserError(f"--split={config.split}: {corruptions.NAME} has only test images")
    versions = corruptions.load_corrupted(data_dir=config.data_dir or info.data_dir, image_size=image_size)
    count = config.image_count(image_size, len(next(iter(versions.values())).labels), corrupted=True)
    return CorruptionTestSet(versions, info.class_names, config.seed, count)


def _test_set(name: str, image_size: int, info: ModelInfo, config: EvaluateConfig) -> tuple[ImageTestSet, list[Check]]:
    chosen = select_images(name, image_size, info, config)
    count = config.image_count(image_size, int(chosen.usable.sum()))
    test_set = ImageTestSet(chosen.image_set, info.class_names, config.seed, count, chosen.usable)
    test_set.remarks += chosen.remarks
    return test_set, chosen.checks
