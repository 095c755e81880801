"""Builds an objective from settings."""

from tfadvmeta.data.turning import POSES
from tfadvmeta.encoders.encoder import Encoder
from tfadvmeta.learners.base import Learner
from tfadvmeta.learners.linear import Linear
from tfadvmeta.objectives.config import ObjectiveConfig
from tfadvmeta.objectives.episodic import EpisodicObjective
from tfadvmeta.objectives.label_free import LabelFree
from tfadvmeta.objectives.self_supervised import SELF_SUPERVISED
from tfadvmeta.objectives.tasks import TaskObjective


def build_objective(
    learner: Learner, config: ObjectiveConfig, classes: int, teacher: Encoder | None = None
) -> TaskObjective:
    """The objective trains `learner`, or on plain batches only its encoder. The training set has `classes` classes."""
    if config.batches == "unlabelled":
        encoder = learner.encoder
        return LabelFree(encoder, teacher, config) if teacher else SELF_SUPERVISED[config.method](encoder, config)
    if config.batches == "episodes" or isinstance(learner, Linear):
        return EpisodicObjective(learner, config, teacher)
    classifier = Linear(learner.encoder, classes * (POSES if config.turned else 1), config.seed)
    objective = EpisodicObjective(classifier, config, teacher)
    objective.variables |= {f"whole_class/{name}": variable for name, variable in classifier.own.items()}
    return objective
