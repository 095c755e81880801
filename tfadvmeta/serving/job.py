"""Runs `predict`, from its settings to its written answers."""

import collections
import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from tfadvmeta.classifier import Classifier, ModelInfo
from tfadvmeta.common.files import replacing
from tfadvmeta.common.outputs import check_outputs
from tfadvmeta.common.text import printable
from tfadvmeta.errors import UserError
from tfadvmeta.models.loading import load_model
from tfadvmeta.models.networks import giving_logits
from tfadvmeta.serving.adapted import adapt, at_size
from tfadvmeta.serving.config import FORMAT_SUFFIXES, PredictConfig
from tfadvmeta.serving.formats import WRITERS
from tfadvmeta.serving.predictor import Prediction, Predictor
from tfadvmeta.serving.support import SupportSource


def make_predictor(
    model: Classifier, info: ModelInfo, support: SupportSource | None, config: PredictConfig, used_once: bool = False
) -> Predictor:
    adapted = adapt(giving_logits(model), at_size(info, config.image_size), support)
    return Predictor(adapted, config.min_confidence, config.epsilon, config.reject_unknown, used_once)


def run_prediction(config: PredictConfig) -> None:
    """Answers every image that it can, and then raises if there were others."""
    output = Path(config.output).expanduser() if config.output else None
    write = WRITERS[_choose_format(config, output)]
    model, info = load_model(config.model, config.head, config.image_size, config.crop, config)
    predictor = make_predictor(model, info, config.support, config, used_once=True)
    counts: collections.Counter[str] = collections.Counter()

    def say(text: str) -> None:
        tqdm.write(printable(text), sys.stderr)

    def reported() -> Iterator[Prediction]:
        # Rows on a terminal are their own sign of progress.
        quiet = True if output is None and sys.stdout.isatty() else None
        for each in tqdm(predictor.stream(config.images), unit=" images", delay=2, leave=False, disable=quiet):
            counts["failed" if each.error else "answered"] += 1
            if each.error:
                say(f"error: {each.error}")
            yield each
        if not counts["answered"]:  # raised here, so that an earlier --output is kept
            raise UserError("no image could be answered")

    said = predictor.warnings
    for warning in said:
        say(f"warning: {warning}")
    with contextlib.ExitStack() as stack:
        file = sys.stdout
        if output:
            scratch = stack.enter_context(replacing(output.resolve()))
            file = stack.enter_context(scratch.open("w", encoding="utf-8", errors="backslashreplace", newline=""))
        write(reported(), predictor, file)
        file.flush()  # so that the notes below follow the answers
    if predictor.choice:
        say(predictor.choice)
    for warning in predictor.warnings[len(said) :]:
        say(f"warning: {warning}")
    if output:
        say(f"Wrote {counts['answered']:,} answer{'s' * (counts['answered'] > 1)} to {output}")
    if counts["failed"]:
        raise UserError(f"no answer for {counts['failed']:,} of {counts.total():,} images")


def _choose_format(config: PredictConfig, output: Path | None) -> str:
    if output is None:
        return config.format or "table"
    check_outputs({"output": output}, [config.support, *filter(os.path.isfile, config.images)])
    by_suffix = {suffix: name for name, suffix in FORMAT_SUFFIXES.items()}
    if not (chosen := config.format or by_suffix.get(output.suffix.lower())):
        raise UserError(f"--output={output}: end it in {', '.join(by_suffix)}, or give --format")
    return chosen
