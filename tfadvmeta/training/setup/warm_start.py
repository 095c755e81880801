"""`--init_from`: a run that starts from a trained model."""

from pathlib import Path

from tfadvmeta.errors import UserError
from tfadvmeta.learners.base import Learner
from tfadvmeta.learners.config import ModelConfig
from tfadvmeta.models.checkpoints import Checkpoint
from tfadvmeta.models.folder import ModelFolder
from tfadvmeta.models.loading import load_learner, open_model
from tfadvmeta.models.names import names_shipped_model
from tfadvmeta.training.config import TrainConfig


def origin_of(config: TrainConfig) -> ModelFolder:
    """Returns the model that the run starts from. Once the run has a model of its own, it needs no other."""
    own = ModelFolder(str(config.run_dir))
    return own if own.exists() else open_model(str(config.init_from), "init_from")


def inherit_architecture(config: TrainConfig) -> TrainConfig:
    source = Path(str(config.init_from)).expanduser().absolute()
    if source.resolve() == Path(str(config.run_dir)).expanduser().resolve():
        raise UserError(f"--run_dir={config.run_dir} is the run to start from; choose a new folder")
    theirs, usual = origin_of(config).read_description().architecture, ModelConfig()
    inherited = {name: getattr(theirs, name) for name in ("backbone", "width", "white")}
    for name, value in inherited.items():
        if getattr(config, name) not in (getattr(usual, name), value):
            raise UserError(f"--{name}={getattr(config, name)}: the run to start from has {value}")
    return config.replace(
        **inherited,
        init_from=config.init_from if names_shipped_model(str(config.init_from)) else str(source),
        # DN4 needs many descriptors, and no weight's shape depends on the pooling.
        pools=config.pool_count if config.pools is not None or config.learner == "dn4" else theirs.pool_count,
        image_size=config.image_size or theirs.image_size,
        crop=theirs.crop if config.crop is None else config.crop,
        encoder_size=config.encoder_size or theirs.encoder_size,
    )


def copy_weights(origin: ModelFolder, learner: Learner, class_names: tuple[str, ...]) -> Learner:
    """Gives `learner` the origin's encoder, and its head too if that means the same. Returns the origin's learner."""
    theirs, info = load_learner(origin.path)
    same_head = type(theirs) is type(learner) and info.class_names in ((), class_names)
    head = {name: variable for name, variable in learner.own.items() if same_head and name in theirs.own}
    Checkpoint.of(theirs.variables, {}).assign_to(learner.encoder.variables | head, f"--init_from={origin.path}")
    return theirs
