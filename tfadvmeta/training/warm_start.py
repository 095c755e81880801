"""`--init_from`: starting from another run's model."""

import dataclasses
from pathlib import Path
from typing import Any

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.errors import UserError
from tfadvmeta.learners.base import Learner
from tfadvmeta.learners.config import ModelConfig
from tfadvmeta.store.models import architecture, load_run, open_run
from tfadvmeta.store.places import names_shipped_model
from tfadvmeta.store.run_folder import RunFolder
from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.moments import moment_setter


def _origin(config: TrainConfig) -> RunFolder:
    """Once the run has a checkpoint of its own, it no longer needs the one it started from."""
    own = RunFolder(str(config.run_dir))
    return own if own.latest.exists() and own.record_file.exists() else open_run(str(config.init_from), "init_from")


def inherit_architecture(config: TrainConfig) -> TrainConfig:
    source = Path(str(config.init_from)).expanduser().absolute()
    if source.resolve() == Path(str(config.run_dir)).expanduser().resolve():
        raise UserError(f"--run_dir={config.run_dir} is the run to start from; choose a new folder")
    theirs, usual = architecture(_origin(config)), ModelConfig()
    for name in ("backbone", "width"):
        if getattr(config, name) not in (getattr(usual, name), getattr(theirs, name)):
            raise UserError(f"--{name}={getattr(config, name)}: the run to start from has {getattr(theirs, name)}")
    return dataclasses.replace(
        config,
        init_from=config.init_from if names_shipped_model(str(config.init_from)) else str(source),
        backbone=theirs.backbone,
        width=theirs.width,
        white=theirs.white,
        # DN4 needs many descriptors, and no weight's shape depends on the pooling.
        pools=config.pool_count if config.pools is not None or config.learner == "dn4" else theirs.pool_count,
        image_size=config.image_size or theirs.image_size,
    )


def warm_start(learner: Learner, config: TrainConfig, train: ImageSet) -> dict[str, Any]:
    """Returns the record of what the origin was trained on. A run that resumes gets its weights from the loop."""
    origin = _origin(config)
    if origin.path != RunFolder(str(config.run_dir)).path:
        _copy(*load_run(origin.path), learner, config, train)
    return origin.read()["data"]


def _copy(origin: Learner, info: ModelInfo, learner: Learner, config: TrainConfig, train: ImageSet) -> None:
    """The encoder, and the head where it means the same."""
    same_head = type(origin) is type(learner) and info.class_names in ((), train.class_names)
    theirs = origin.variables if same_head else origin.encoder_variables
    for name, variable in learner.variables.items():
        if name in theirs and theirs[name].shape == variable.shape:
            variable.assign(theirs[name])
    if learner.stores_moments and not origin.stores_moments:
        moment_setter(learner.encoder, train, config)()
