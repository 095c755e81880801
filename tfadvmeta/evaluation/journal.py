"""Keeps finished episodes on disk, a line each, so that an interrupted evaluation goes on where it stopped."""

import contextlib
import json
from typing import Any, TypedDict

from tfadvmeta.data.cache import cache_folder, digest_of


class EpisodeRecord(TypedDict):
    number: int
    classes: list[int]  # of each query, as indices into the test set's class names
    correct: list[bool]  # [query]
    answers: list[int]  # to each clean query, as an index into the task's classes
    confidences: list[float]  # of those answers
    survived: list[list[bool]]  # [epsilon][query]
    by_attack: list[dict[str, list[bool]]]  # [epsilon][name][query]
    favourite_share: float  # of the commonest clean answer
    nan_queries: int
    converged: bool


class Journal:
    """One evaluation's records. `identity` holds all that they depend on, so no other evaluation meets them."""

    def __init__(self, identity: Any) -> None:
        self._path = cache_folder() / "evaluations" / f"{digest_of(identity)}.jsonl"
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self.records: dict[int, EpisodeRecord] = {}
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            # A killed process leaves half a line, whose episode is simply run again.
            with contextlib.suppress(ValueError):
                record = json.loads(line)
                self.records[record["number"]] = record

    def add(self, record: EpisodeRecord) -> None:
        self.records[record["number"]] = record
        with self._path.open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps(record))

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
