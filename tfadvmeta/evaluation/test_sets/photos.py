"""The test sets of `--support`: other photos of its classes, or its own photos left out in turn."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.data.cache import digest_of
from tfadvmeta.data.episodes import Episode
from tfadvmeta.data.images.decoding import resized
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.config import EvaluateConfig
from tfadvmeta.evaluation.gallery import as_png
from tfadvmeta.evaluation.journal import EpisodeRecord
from tfadvmeta.evaluation.result import Accuracy, Sampling
from tfadvmeta.evaluation.statistics import intervals
from tfadvmeta.evaluation.support_result import Mistake, SupportSet
from tfadvmeta.evaluation.test_sets.kinds import IMAGES_PER_TASK, Correct, ImageTestSet
from tfadvmeta.evaluation.test_sets.overlap import Selection

WORST_PHOTOS = 12
THUMBNAIL_SIZE = 128


class PhotoTestSet(ImageTestSet):
    """Tests an adapted classifier. In place of a support set, a task has one label: the fold that its photos are in."""

    def __init__(
        self,
        chosen: Selection,
        files: Sequence[str],
        support: SupportSet,
        info: ModelInfo,
        config: EvaluateConfig,
        folds: np.ndarray | None = None,
    ) -> None:
        if not (usable := int(chosen.usable.sum())):
            raise UserError(" ".join([f"{chosen.image_set.name}: no photo is left to test.", *chosen.remarks]))
        # The count is that for small images, since a user expects all the photos of a usual folder to be tested.
        count = config.image_count(1, usable)
        super().__init__(chosen.image_set.only(chosen.usable), info, config.seed, count)
        self._files, self._support, self._pictures = files, support, bool(config.analysis or config.report)
        self._folds = np.zeros(len(files), int) if folds is None else folds
        rows = np.random.default_rng(config.seed).permutation(np.flatnonzero(chosen.usable))
        self._order = rows = rows[np.argsort(self._folds[rows], kind="stable")][:count]
        starts = np.union1d(np.flatnonzero(np.diff(self._folds[rows])) + 1, range(0, count, IMAGES_PER_TASK))
        self._rows = np.split(rows, starts[1:])
        self.remarks += chosen.remarks
        self.noting_size(config.images)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, number: int) -> Episode:
        rows, photos = self._rows[number], self.tasks.image_set
        images, fold = photos.pixels(rows), self._folds[rows[:1]].astype(np.int32)
        return Episode(images[:0], fold, images, photos.labels[rows], np.arange(self.shape.ways, dtype=np.int32))

    def identity(self) -> Any:
        return [super().identity(), self._support["fingerprint"]]

    def mistakes(self, records: Sequence[EpisodeRecord]) -> dict[str, Any]:
        labels, names = self.tasks.image_set.labels[self._order], self.class_names
        answers = np.concatenate([record["answers"] for record in records])
        confidences = np.concatenate([record["confidences"] for record in records])
        confusion = np.zeros((len(names), len(names)), int)
        np.add.at(confusion, (labels, answers), 1)
        wrong = np.flatnonzero(answers != labels)
        worst: list[Mistake] = []
        for index in wrong[np.argsort(-confidences[wrong], kind="stable")][:WORST_PHOTOS]:
            row = self._order[index]
            worst.append(
                {
                    "file": Path(self._files[row]).name,
                    "class_name": names[labels[index]],
                    "taken_for": names[answers[index]],
                    "confidence": float(confidences[index]),
                }
            )
            if self._pictures:
                photo = Image.fromarray(self.image_set.images[row])
                worst[-1]["png"] = as_png(resized(photo, min(THUMBNAIL_SIZE, self.image_size)))
        return {"support": {**self._support, "classes": list(names), "confusion": confusion.tolist(), "worst": worst}}


class LeftOutTestSet(PhotoTestSet):
    """Tests the support photos themselves, each on the classifier that was built without its fold."""

    interval = "left-out images"

    def accuracy(self, correct: Correct) -> Accuracy:
        return intervals.over_left_out_images(self.values(correct))

    def sampling(self) -> Sampling:
        sampling = super().sampling()  # Its order differs from a plain test of these photos, so the two never pair.
        return sampling | {"data_fingerprint": digest_of([sampling["data_fingerprint"], self.interval])}
