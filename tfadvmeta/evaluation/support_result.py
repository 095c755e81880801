"""Defines the part of a result that `--support` adds. Importing this does not import TensorFlow."""

from typing import NotRequired

from pydantic import NonNegativeInt
from typing_extensions import TypedDict  # pydantic refuses the standard library's before Python 3.12


class Mistake(TypedDict):
    file: str  # the name alone, without its folders
    class_name: str  # under which it is filed
    taken_for: str
    confidence: float
    png: NotRequired[str]  # a thumbnail in base64, of a tested photo, with --analysis or --report


class SupportSet(TypedDict):
    name: str
    fingerprint: str
    shots: list[int]  # [class]
    choice: str  # a sentence on the head; empty where the photos were not cross-validated
    suspects: list[Mistake]  # support photos that look mislabelled, the plainest first


class SupportReview(SupportSet):
    classes: list[str]
    confusion: list[list[NonNegativeInt]]  # [true class][answer], of the clean photos
    worst: list[Mistake]  # the most confident wrong answers to clean photos
