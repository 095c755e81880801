"""The settings of robust fine-tuning: a training run whose defaults are those of Pang et al. (2021)."""

import dataclasses
from typing import Any

from tfadvmeta.errors import UserError
from tfadvmeta.settings import setting
from tfadvmeta.training.config import TrainConfig

_TRAINING = {field.name: field for field in dataclasses.fields(TrainConfig)}


def _otherwise(name: str, default: Any = dataclasses.MISSING, **changes: Any) -> Any:
    """A setting of `train`, with another default or description."""
    field = _TRAINING[name]
    default = field.default if default is dataclasses.MISSING else default
    return dataclasses.field(default=default, metadata=field.metadata | changes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FinetuneConfig(TrainConfig):
    model: str | None = setting(None, "The run whose encoder is fine-tuned, or robust_cifar_fs.", main=True)
    epochs: float = setting(110.0, "Passes over the training images.", low=0, high=100_000, main=True)
    steps: int = _otherwise("steps", 0, help="Optimizer updates, in place of --epochs.", low=0)
    linear_only: bool = _otherwise("linear_only", main=True)
    method: str = _otherwise("method", "whole_at", choices=("whole_at", "trades", "noisy_fgsm", "whole_nt"))
    learner: str | None = _otherwise("learner", "linear", help="The classifier.", choices=("linear",), main=False)
    backbone: str = _otherwise("backbone", help="That of --model is used.", main=False)
    init_from: str | None = _otherwise("init_from", help="The same as --model.", main=False)
    tasks_per_step: int = _otherwise("tasks_per_step", help="Batches averaged in an update.", main=False)
    epsilon: float = _otherwise("epsilon", 8 / 255)
    optimizer: str = _otherwise("optimizer", "sgd")
    learning_rate: float = _otherwise("learning_rate", 0.1, help="The learning rate.")
    schedule: tuple[str, ...] = _otherwise("schedule", (f"{100 / 110:.4f}:0.1", f"{105 / 110:.4f}:0.01"))
    weight_decay: float = _otherwise("weight_decay", 5e-4)

    def as_training(self) -> TrainConfig:
        """With one step, unless `steps` is given: `epochs` cannot be counted without the data."""
        if self.model and self.init_from:
            raise UserError("--init_from is the same as --model; give one of them")
        if not self.init_from:
            self.require("model")
        settings = {name: getattr(self, name) for name in _TRAINING}
        return TrainConfig.of(None, settings | {"init_from": self.model or self.init_from, "steps": self.steps or 1})
