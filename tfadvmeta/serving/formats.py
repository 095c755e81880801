"""Writes predictions as a table, CSV or JSON, as they come. Only JSON lists the images that have no answer."""

import csv
import json
from collections.abc import Iterable
from typing import Any, TextIO

from tfadvmeta.common.text import inert, printable
from tfadvmeta.serving.predictor import Prediction, Predictor

FORMAT_VERSION = 1
NONE_OF_THESE = "(none of these)"


def _fields(prediction: Prediction, predictor: Predictor) -> dict[str, Any]:
    fields = {
        "path": prediction.path,
        "label": prediction.label,
        "confidence": round(prediction.confidence, 6),
        "calibrated": predictor.calibrated,
        "in_support": prediction.in_support,
    }
    if predictor.withholds:
        fields["best_guess"] = prediction.best_guess
    if predictor.epsilon is not None:
        fields |= {"survives": prediction.survives, "epsilon": predictor.epsilon}
    return fields | {"novelty": round(prediction.novelty, 6)}


def write_table(predictions: Iterable[Prediction], predictor: Predictor, file: TextIO) -> None:
    """The path comes last, so that the columns' widths are known before the first row."""
    labels = ["label", *map(printable, predictor.class_names), *[NONE_OF_THESE] * predictor.withholds]
    header = ["label".ljust(max(map(len, labels))), "confidence" + " (uncalibrated)" * (not predictor.calibrated)]
    if predictor.epsilon is not None:
        header.append(f"survives {predictor.epsilon:.4g}")
    print(*header, "path", sep="   ", file=file)
    for each in (each for each in predictions if not each.error):
        label = NONE_OF_THESE if each.label is None else printable(each.label)
        figures = (f"{each.confidence:.3f}", "yes" if each.survives else "no")
        cells = [label.ljust(len(header[0])), *map(str.rjust, figures, map(len, header[1:]))]
        print(*cells, printable(str(each.path)) + " (a support image)" * each.in_support, sep="   ", file=file)


def write_csv(predictions: Iterable[Prediction], predictor: Predictor, file: TextIO) -> None:
    """Text is quoted, so a semicolon in a name starts no new cell."""

    def cell(name: str, value: Any) -> Any:
        if isinstance(value, bool):
            return str(value).lower()
        if name == "path" and inert(value) != value:
            return f"./{value}"  # which no spreadsheet runs, and which still leads to the file
        return inert(value) if isinstance(value, str) else value

    print(*_fields(Prediction(path=None), predictor), sep=",", file=file)
    writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for each in (each for each in predictions if not each.error):
        writer.writerow([cell(*field) for field in _fields(each, predictor).items()])


def write_json(predictions: Iterable[Prediction], predictor: Predictor, file: TextIO) -> None:
    def members(**values: Any) -> str:
        return ",\n".join(f" {json.dumps(name)}: {json.dumps(value)}" for name, value in values.items())

    about = members(
        format_version=FORMAT_VERSION,
        model=predictor.info.name,
        classes=predictor.class_names,
        head=predictor.info.head,
        novelty_threshold=predictor.novelty_threshold,
    )
    file.write(f'{{\n{about},\n "predictions": [')
    errors, separator = [], "\n"
    for each in predictions:
        if each.error:
            errors.append({"path": each.path, "message": each.error})
            continue
        scores = {name: round(score, 6) for name, score in each.scores.items()}
        file.write(separator + "  " + json.dumps(_fields(each, predictor) | {"scores": scores}))
        separator = ",\n"
    file.write(f"\n ],\n{members(errors=errors, warnings=predictor.warnings)}\n}}\n")


WRITERS = {"table": write_table, "csv": write_csv, "json": write_json}
