"""The kinds of test set. Each gives a model its tasks, and turns the answers into an accuracy with an interval."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.common.text import first_few
from tfadvmeta.data.batches import ImageBatches
from tfadvmeta.data.benchmarks import corruptions
from tfadvmeta.data.cache import digest_of
from tfadvmeta.data.episodes import Episode, EpisodeSampler, EpisodeShape
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.data.splitting import renumbered
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.config import require_episode_fits
from tfadvmeta.evaluation.journal import EpisodeRecord
from tfadvmeta.evaluation.result import Accuracy, Draws, Sampling
from tfadvmeta.evaluation.statistics import intervals
from tfadvmeta.models.class_names import matched_with

IMAGES_PER_TASK = 100

Correct = Sequence[Any]  # whether each answer is right, by [task][query], for the first few tasks or for all


class TestSet(abc.ABC):
    """A test set is a sequence of tasks, each an `Episode`."""

    interval: str
    tasks: EpisodeSampler | ImageBatches

    def __init__(self, image_set: ImageSet, shape: EpisodeShape, seed: int) -> None:
        self.image_set, self.shape, self.seed = image_set, shape, seed
        self.image_size: int = image_set.images.shape[1]
        self.class_names = image_set.class_names
        self.remarks: list[str] = []

    @abc.abstractmethod
    def __len__(self) -> int: ...

    def __getitem__(self, number: int) -> Episode:
        return self.tasks[number]

    @abc.abstractmethod
    def describe(self) -> str: ...

    @abc.abstractmethod
    def values(self, correct: Correct) -> list[float]:
        """Returns the accuracy of each episode, or of each test image."""

    @abc.abstractmethod
    def accuracy(self, correct: Correct) -> Accuracy: ...

    def counted(self, correct: Correct) -> np.ndarray:
        """Returns, in one row, the answers that the accuracy is the mean of."""
        return np.concatenate(correct)

    def details(self, clean: Correct, robust: Sequence[Correct]) -> dict[str, Any]:
        """Returns further fields for this kind's `DatasetResult`."""
        return {}

    def mistakes(self, records: Sequence[EpisodeRecord]) -> dict[str, Any]:
        """Returns further fields that say what the wrong answers were."""
        return {}

    def class_details(self, label: int) -> dict[str, Any]:
        """Returns further fields for a `ClassResult`."""
        return {}

    def sampling(self) -> Sampling:
        fingerprint, left_out = self.image_set.fingerprint, np.flatnonzero(~self.image_set.usable).tolist()
        return {
            "data_fingerprint": digest_of([fingerprint, left_out]) if left_out else fingerprint,
            "split": self.image_set.split,
            "image_size": self.image_size,
            "ways": self.shape.ways,
            "shots": self.shape.shots,
            "queries": self.shape.queries,
            "seed": self.seed,
        }

    def identity(self) -> Any:
        """Returns all that a task of a given number depends on."""
        return self.sampling()


class EpisodeTestSet(TestSet):
    """Tests on a benchmark's episodes, with an interval that takes its images as given."""

    interval = "episodes"
    tasks: EpisodeSampler

    def __init__(self, image_set: ImageSet, shape: EpisodeShape, seed: int, episodes: int) -> None:
        super().__init__(image_set, shape, seed)
        require_episode_fits(shape.ways, shape.shots, shape.queries, self.image_size)
        self.tasks, self._episodes = EpisodeSampler(image_set, shape, seed), episodes

    def __len__(self) -> int:
        return self._episodes

    def describe(self) -> str:
        return f"{len(self)} {self.shape.ways}-way {self.shape.shots}-shot episodes of {self.image_set.name}"

    def values(self, correct: Correct) -> list[float]:
        return np.mean(correct, 1).tolist()

    def accuracy(self, correct: Correct) -> Accuracy:
        return intervals.over_episodes(self.values(correct), self.shape.ways, self.shape.queries)


class OwnImagesTestSet(EpisodeTestSet):
    """Tests on episodes of a user's own images, which may be so few that each comes up again and again."""

    interval = "reused images"

    def accuracy(self, correct: Correct) -> Accuracy:
        return intervals.over_reused_images(correct, self._draws(len(correct)))

    def details(self, clean: Correct, robust: Sequence[Correct]) -> dict[str, Any]:
        answers = {"clean": np.array(clean, int).tolist(), "robust": np.array(robust, int).tolist()}
        return {"per_query": {**self._draws(len(clean)), **answers}}

    def class_details(self, label: int) -> dict[str, Any]:
        return {"images": int(self.image_set.class_sizes(self.image_set.usable)[label])}

    def _draws(self, episodes: int) -> Draws:
        support, queries = zip(*map(self.tasks.rows, range(episodes)), strict=True)
        return {
            "labels": np.where(self.image_set.usable, self.image_set.labels, -1).tolist(),
            "support": np.array(support).tolist(),
            "queries": np.array(queries).tolist(),
        }


class ImageTestSet(TestSet):
    """Tests an ordinary classifier on the first `images` of one shuffle."""

    interval = "images"
    tasks: ImageBatches

    def __init__(
        self, image_set: ImageSet, info: ModelInfo, seed: int, images: int, versions: Sequence[ImageSet] = ()
    ) -> None:
        super().__init__(image_set, EpisodeShape(ways=len(info.class_names), shots=0, queries=1), seed)
        self.class_names = matched_with(image_set.class_names, info)
        relabelled = renumbered(image_set, self.class_names)
        if unknown := image_set.classes_of(relabelled.labels < 0):
            raise UserError(
                f"{image_set.name} has classes that {info.name} cannot answer: {first_few(unknown)}. Classes are "
                f"matched by their exact names, and the model's are {first_few(info.class_names)}"
            )
        self.tasks = ImageBatches(relabelled, IMAGES_PER_TASK, seed, images, versions)

    def noting_size(self, images_asked: int | None) -> Self:
        """Adds a remark if only some of the images are tested and no flag asked for that. Returns the test set."""
        tested, usable = self.tasks.per_pass, self.image_set.usable.sum()
        if tested < usable and not images_asked:
            self.remarks.append(f"Tested {tested:,} of the {usable:,} images; --images takes more.")
        return self

    def __len__(self) -> int:
        return len(self.tasks)

    def describe(self) -> str:
        return f"{self.tasks.total:,} images of {self.image_set.name}"

    def values(self, correct: Correct) -> list[float]:
        return np.concatenate(correct).astype(float).tolist()

    def accuracy(self, correct: Correct) -> Accuracy:
        return intervals.over_images(self.values(correct))

    def identity(self) -> Any:
        return [self.sampling(), self.tasks.total]


class CorruptionTestSet(ImageTestSet):
    """Tests each image under every corruption and severity. Its versions are not independent, so they count as one.

    Corruptions take turns from image to image, so that the first tasks are a fair sample for checks and pictures.
    """

    def __init__(
        self, versions: Mapping[corruptions.Corruption, ImageSet], info: ModelInfo, seed: int, images: int
    ) -> None:
        sets = list(versions.values())
        self._names, self._severities = map(np.array, zip(*versions, strict=True))
        missing = [name for name in corruptions.CORE if name not in self._names]
        lacks = f"it lacks {len(missing)} of the {len(corruptions.CORE)} core corruptions" if missing else ""
        whole = dataclasses.replace(
            sets[0],
            note="; ".join(filter(None, [sets[0].note, lacks])),
            fingerprint=digest_of([[*key, image_set.fingerprint] for key, image_set in versions.items()]),
        )
        super().__init__(whole, info, seed, images, sets)
        # The version and the image that each answer is about, in the order of the tasks' queries.
        self._version, self._image = self.tasks.locate(np.arange(self.tasks.total))
        everything = {"all": np.ones(len(sets), bool)}
        self._groups = everything if missing else {"core": np.isin(self._names, corruptions.CORE), **everything}
        self._in_mean = next(iter(self._groups.values()))[self._version]  # whether each answer counts for the headline

    def counted(self, correct: Correct) -> np.ndarray:
        row = np.concatenate(correct)
        return row[self._in_mean[: len(row)]]

    def values(self, correct: Correct) -> list[float]:
        row = self.counted(correct)
        sums, counts = (np.bincount(self._image[self._in_mean][: len(row)], weights) for weights in (row, None))
        return (sums[counts > 0] / counts[counts > 0]).tolist()

    def details(self, clean: Correct, robust: Sequence[Correct]) -> dict[str, Any]:
        grid = np.zeros((1 + len(robust), len(self._names), self.tasks.per_pass), bool)
        grid[:, self._version, self._image] = [np.concatenate(correct) for correct in (clean, *robust)]

        def figures(chosen: np.ndarray) -> dict[str, Any]:
            first, *rest = map(intervals.over_images, grid[:, chosen].mean(1))
            return {"clean": first, "robust": rest}

        each = []
        for name in dict.fromkeys(self._names.tolist()):
            own = self._names == name
            by_severity = dict(zip(map(str, self._severities[own]), grid[0, own].mean(1).tolist(), strict=True))
            each.append({"name": name, "core": name in corruptions.CORE, **figures(own), "by_severity": by_severity})
        means = [
            {"name": name, "corruptions": len(set(self._names[own])), **figures(own)}
            for name, own in self._groups.items()
        ]
        return {"corruptions": {"each": each, "means": means}}
