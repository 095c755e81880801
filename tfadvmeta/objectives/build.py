"""From settings to an objective."""

from tfadvmeta.data.turning import POSES
from tfadvmeta.learners.base import Learner
from tfadvmeta.learners.linear import Linear
from tfadvmeta.objectives.config import ObjectiveConfig
from tfadvmeta.objectives.episodic import EpisodicObjective
from tfadvmeta.objectives.self_supervised import SELF_SUPERVISED
from tfadvmeta.objectives.tasks import TaskObjective


def build_objective(
    learner: Learner, config: ObjectiveConfig, classes: int, teacher: Learner | None = None
) -> TaskObjective:
    """Trains `learner`, or on plain batches its encoder. `classes` counts those of the training set."""
    if config.batches == "unlabelled":
        return SELF_SUPERVISED[config.method](learner.encoder, config)
    if config.linear_only:
        learner.stores_moments = False  # a linear learner then keeps to the moments it has
    if config.batches == "episodes" or isinstance(learner, Linear):
        return EpisodicObjective(learner, config, teacher)
    scaffold = Linear(learner.encoder, classes * (POSES if config.turned else 1), config.seed)
    objective = EpisodicObjective(scaffold, config, teacher)
    objective.variables |= scaffold.own
    return objective
