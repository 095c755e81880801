"""What one data set asks of a model: its tasks, and how their answers become an accuracy with an interval."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfadvmeta.data.benchmarks import corruptions
from tfadvmeta.data.cache import digest_of
from tfadvmeta.data.episodes import Episode, EpisodeSampler, EpisodeShape
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.evaluation.config import require_episode_fits
from tfadvmeta.evaluation.result import Accuracy, Corruption, CorruptionMean, Draws, Sampling
from tfadvmeta.evaluation.statistics import intervals

IMAGES_PER_TASK = 100

Marks = Sequence[Any]  # [task][query], of the first few tasks or of all: whether each answer is right


class TestSet(abc.ABC):
    """A sequence of tasks, each an `Episode`. `usable` is a mask over the images, if some are left out."""

    interval: str

    def __init__(self, image_set: ImageSet, shape: EpisodeShape, seed: int, usable: np.ndarray | None) -> None:
        self.image_set, self.shape, self.seed = image_set, shape, seed
        self.usable = np.ones(len(image_set.labels), bool) if usable is None else usable
        self.image_size: int = image_set.images.shape[1]
        self.class_names = image_set.class_names
        self.remarks: list[str] = []

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def __getitem__(self, number: int) -> Episode: ...

    @abc.abstractmethod
    def describe(self) -> str: ...

    @abc.abstractmethod
    def values(self, marks: Marks) -> list[float]:
        """The accuracy of each episode, or of each test image."""

    @abc.abstractmethod
    def accuracy(self, marks: Marks) -> Accuracy: ...

    def counted(self, marks: Marks) -> np.ndarray:
        """In one row, those that the accuracy is the mean of."""
        return np.concatenate(marks)

    def details(self, clean: Marks, robust: Sequence[Marks]) -> dict[str, Any]:
        """Further fields for this kind's `DatasetResult`."""
        return {}

    def class_details(self, label: int) -> dict[str, Any]:
        """Further fields for a `ClassResult`."""
        return {}

    def sampling(self) -> Sampling:
        fingerprint, left_out = self.image_set.fingerprint, np.flatnonzero(~self.usable).tolist()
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
        """All that a task of a given number depends on."""
        return self.sampling()


class EpisodeTestSet(TestSet):
    """A benchmark's episodes, with an interval that takes its images as given."""

    interval = "episodes"

    def __init__(
        self, image_set: ImageSet, shape: EpisodeShape, seed: int, episodes: int, usable: np.ndarray | None = None
    ) -> None:
        super().__init__(image_set, shape, seed, usable)
        require_episode_fits(shape.ways, shape.shots, shape.queries, self.image_size)
        self._sampler, self._episodes = EpisodeSampler(image_set, shape, seed, usable), episodes

    def __len__(self) -> int:
        return self._episodes

    def __getitem__(self, number: int) -> Episode:
        return self._sampler[number]

    def describe(self) -> str:
        return f"{len(self)} {self.shape.ways}-way {self.shape.shots}-shot episodes of {self.image_set.name}"

    def values(self, marks: Marks) -> list[float]:
        return np.mean(marks, 1).tolist()

    def accuracy(self, marks: Marks) -> Accuracy:
        return intervals.over_episodes(self.values(marks), self.shape.ways, self.shape.queries)


class OwnImagesTestSet(EpisodeTestSet):
    """Episodes of a user's own images, which may be so few that each comes up again and again."""

    interval = "reused images"

    def accuracy(self, marks: Marks) -> Accuracy:
        return intervals.over_reused_images(marks, self._draws(len(marks)))

    def details(self, clean: Marks, robust: Sequence[Marks]) -> dict[str, Any]:
        marks = {"clean": np.array(clean, int).tolist(), "robust": np.array(robust, int).tolist()}
        return {"per_query": {**self._draws(len(clean)), **marks}}

    def class_details(self, label: int) -> dict[str, Any]:
        return {"images": int((self.image_set.labels[self.usable] == label).sum())}

    def _draws(self, episodes: int) -> Draws:
        support, queries = zip(*map(self._sampler.rows, range(episodes)), strict=True)
        return {
            "labels": np.where(self.usable, self.image_set.labels, -1).tolist(),
            "support": np.array(support).tolist(),
            "queries": np.array(queries).tolist(),
        }


class ImageTestSet(TestSet):
    """An ordinary classifier's test: the first `images` of one shuffle, as the queries of tasks with no support."""

    interval = "images"

    def __init__(
        self, image_set: ImageSet, class_names: Sequence[str], seed: int, images: int, usable: np.ndarray | None = None
    ) -> None:
        """`class_names` are the model's, and include those of the images."""
        super().__init__(image_set, EpisodeShape(ways=len(class_names), shots=0, queries=1), seed, usable)
        self.class_names = tuple(class_names)
        label_of = {name: label for label, name in enumerate(class_names)}
        self._labels = np.array([label_of.get(name, -1) for name in image_set.class_names], np.int32)[image_set.labels]
        self.rows = np.random.default_rng(seed).permutation(np.flatnonzero(self.usable))[:images]
        self._answers = len(self.rows)

    def __len__(self) -> int:
        return -(-self._answers // IMAGES_PER_TASK)

    def __getitem__(self, number: int) -> Episode:
        places = np.arange(number * IMAGES_PER_TASK, min((number + 1) * IMAGES_PER_TASK, self._answers))
        rows = self.rows[places % len(self.rows)]
        images, labels = self._pixels(places, rows), self._labels[rows]
        return Episode(images[:0], labels[:0], images, labels, np.arange(self.shape.ways, dtype=np.int32))

    def _pixels(self, places: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.image_set.pixels(rows)

    def describe(self) -> str:
        return f"{self._answers:,} images of {self.image_set.name}"

    def values(self, marks: Marks) -> list[float]:
        return np.concatenate(marks).astype(float).tolist()

    def accuracy(self, marks: Marks) -> Accuracy:
        return intervals.over_images(self.values(marks))

    def identity(self) -> Any:
        return [self.sampling(), self._answers]


class CorruptionTestSet(ImageTestSet):
    """Each test image under every corruption and severity. Its versions are not independent, so they count as one.

    Corruptions take turns from image to image, so that the first tasks are a fair sample for checks and pictures.
    """

    def __init__(
        self, versions: Mapping[tuple[str, int], ImageSet], class_names: Sequence[str], seed: int, images: int
    ) -> None:
        self._sets = list(versions.values())
        self._names, self._severities = map(np.array, zip(*versions, strict=True))
        missing = [name for name in corruptions.CORE if name not in self._names]
        lacks = f"it lacks {len(missing)} of the {len(corruptions.CORE)} core corruptions" if missing else ""
        whole = dataclasses.replace(
            self._sets[0],
            name=corruptions.NAME,
            note="; ".join(filter(None, [self._sets[0].note, lacks])),
            fingerprint=digest_of([[*key, image_set.fingerprint] for key, image_set in versions.items()]),
        )
        super().__init__(whole, class_names, seed, images)
        self._answers *= len(self._sets)
        everything = {"all": np.ones(len(self._sets), bool)}
        self._groups = everything if missing else {"core": np.isin(self._names, corruptions.CORE), **everything}
        self._main = next(iter(self._groups.values()))

    def _versions(self, places: np.ndarray) -> np.ndarray:
        turn, image = np.divmod(places, len(self.rows))
        return (turn + image) % len(self._sets)

    def _pixels(self, places: np.ndarray, rows: np.ndarray) -> np.ndarray:
        pairs = zip(self._versions(places), rows, strict=True)
        return np.concatenate([self._sets[version].pixels(np.array([row])) for version, row in pairs])

    def counted(self, marks: Marks) -> np.ndarray:
        row = np.concatenate(marks)
        return row[self._main[self._versions(np.arange(len(row)))]]

    def values(self, marks: Marks) -> list[float]:
        row = np.concatenate(marks)
        places = np.flatnonzero(self._main[self._versions(np.arange(len(row)))])
        sums, counts = (np.bincount(places % len(self.rows), weights) for weights in (row[places], None))
        return (sums[counts > 0] / counts[counts > 0]).tolist()

    def details(self, clean: Marks, robust: Sequence[Marks]) -> dict[str, Any]:
        places = np.arange(self._answers)
        grid = np.zeros((1 + len(robust), len(self._sets), len(self.rows)), bool)
        grid[:, self._versions(places), places % len(self.rows)] = [np.concatenate(marks) for marks in (clean, *robust)]

        def figures(chosen: np.ndarray) -> list[Accuracy]:
            return [intervals.over_images(values) for values in grid[:, chosen].mean(1)]

        each: list[Corruption] = []
        for name in dict.fromkeys(self._names.tolist()):
            own = self._names == name
            first, *rest = figures(own)
            by_severity = dict(zip(map(str, self._severities[own]), grid[0, own].mean(1).tolist(), strict=True))
            core = name in corruptions.CORE
            each.append({"name": name, "core": core, "clean": first, "robust": rest, "by_severity": by_severity})
        means: list[CorruptionMean] = []
        for name, chosen in self._groups.items():
            first, *rest = figures(chosen)
            means.append({"name": name, "corruptions": len(set(self._names[chosen])), "clean": first, "robust": rest})
        return {"corruptions": {"each": each, "means": means}}
