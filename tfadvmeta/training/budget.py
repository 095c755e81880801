"""Sizes validation to a small share of a run. It counts work, not seconds, so that a run repeats exactly."""

from tfadvmeta.objectives.episodic import EpisodicObjective
from tfadvmeta.training.config import TrainConfig

CLEAN_SHARE, ATTACK_SHARE = 0.02, 0.035
# In forward passes a query. Most searches end within a few steps, broken or out of reach.
ATTACK_COST = 15


def validation_size(objective: EpisodicObjective, config: TrainConfig) -> dict[str, int]:
    support, queries = config.ways * config.shots, config.ways * config.queries
    adapting = support * (1 if objective.learner.stores_moments else 4)
    attacking = queries * (3 + 2 * objective.attack_plan(config.epsilon)[0]) if objective.attacks else 0
    task = (config.views or 1) * (3 * (adapting + queries) + attacking)
    work = task * config.tasks_per_step * min(config.validation_interval, config.steps)
    attacked = min(max(round(ATTACK_SHARE * work / (adapting + ATTACK_COST * queries)), 1), 300)
    clean = min(max(round(CLEAN_SHARE * work / (adapting + queries)), attacked, 4), 1000)
    return {"episodes": clean, "attacked_episodes": attacked}
