"""Reads run folders of format version 1, which held no model apart from the run, and numbered their weights."""

import re
from pathlib import Path
from typing import Any

from tfadvmeta.common.files import read_json
from tfadvmeta.data.sources import is_named
from tfadvmeta.learners.base import Learner
from tfadvmeta.learners.config import ModelConfig
from tfadvmeta.models.checkpoints import FORMAT_VERSION, Checkpoint


def model_file(folder: Path) -> Path | None:
    """Returns the checkpoint that stands for such a run's model, or None if `folder` has none of version 1."""
    record_file = folder / "run.json"
    if not record_file.is_file() or read_json(record_file, FORMAT_VERSION)["format_version"] > 1:
        return None
    return next((path for path in (folder / "best.npz", folder / "latest.npz") if path.exists()), None)


def description(folder: Path) -> dict[str, Any]:
    """Returns what the run's `config.json` would hold."""
    record = read_json(folder / "run.json", 1)
    config, data = record.get("config", {}), record.get("data", {})
    architecture = {name: config[name] for name in ModelConfig.model_fields if name in config}
    keys = data.get("class_keys", ())
    training = {name: config.get(name) for name in ("method", "dataset", "epsilon")} | {
        "train_classes": keys,
        # The record does not say where each class came from, so any may be a benchmark's unless none can be.
        "benchmark_classes": keys if is_named(config.get("dataset")) or config.get("init_from") else (),
        "train_images": data.get("image_digests", ""),
        "class_names": data.get("class_names") if config.get("learner") == "linear" else (),
    }
    return {"architecture": architecture | {"white": 1}, "training": training}


def renamed(checkpoint: Checkpoint, learner: Learner) -> Checkpoint:
    """Gives the arrays of a version 1 checkpoint of `learner` their names. A later checkpoint is returned as it is."""
    if checkpoint.record["format_version"] > 1:
        return checkpoint
    names = {id(variable): name for name, variable in learner.variables.items()}
    rates = [variable for name, variable in learner.own.items() if name.startswith("rate/")]
    numbered = {"weight": learner.encoder.weights, "untrained": learner.encoder.untrained, "rate": rates}
    new = {f"{kind}{n}": names.get(id(v), "seed") for kind, group in numbered.items() for n, v in enumerate(group)}
    classifier = "head" if "head/kernel" in learner.own else "whole_class/head"
    new |= {"scale": "head/scale", "head_kernel": "head/kernel", "head_bias": "head/bias"}
    new |= {"class_kernel": f"{classifier}/kernel", "class_bias": f"{classifier}/bias"}

    def rename(old: str) -> str:
        *owner, name = re.split("(?<=^best)_|(?<=^trained)_|(?<=^teacher)_", old)
        return "/".join([*owner, new.get(name, name)])

    return checkpoint._replace(arrays={rename(old): array for old, array in checkpoint.arrays.items()})
