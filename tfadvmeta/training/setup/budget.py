"""Sizes validation to a small share of a run. It counts work, not seconds, so that a run repeats exactly."""

from tfadvmeta.learners.config import GRADIENT_LEARNERS
from tfadvmeta.training.config import TrainConfig

CLEAN_SHARE, ATTACK_SHARE = 0.02, 0.035
# In forward passes a query. Most searches end within a few steps, broken or out of reach.
ATTACK_COST = 15
VALIDATION_BATCH = 50  # images in each validation task of an ordinary classifier


def validation_size(task_passes: float, config: TrainConfig, most: int = 1000) -> dict[str, int]:
    """Returns how many episodes validation scores, at `most`, and how many of them it attacks.

    `task_passes` is the work of a training task, in forward passes of one image.
    """
    adapting = config.ways * config.shots * (4 if config.learner in GRADIENT_LEARNERS else 1)
    queries = config.ways * config.queries
    if config.learner == "linear":
        adapting, queries = 0, VALIDATION_BATCH
    work = task_passes * config.tasks_per_step * min(config.validation_interval, config.steps)
    attacked = min(max(round(ATTACK_SHARE * work / (adapting + ATTACK_COST * queries)), 1), 300, most)
    clean = min(max(round(CLEAN_SHARE * work / (adapting + queries)), attacked, 4), most)
    sets = len(config.val_dataset) or 1  # each gets the same number
    return {"episodes": clean + -clean % sets, "attacked_episodes": attacked + -attacked % sets}
