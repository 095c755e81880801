"""The settings of robust fine-tuning: a training run whose defaults are those of Pang et al. (2021)."""

from typing import Any

from tfadvmeta.common.settings import declared, setting
from tfadvmeta.encoders.pretrained.hub import names_pretrained
from tfadvmeta.errors import UserError
from tfadvmeta.training.config import TrainConfig


def _changed(name: str, **changes: Any) -> Any:
    """Declares a setting of `train` with another default or description."""
    field = TrainConfig.model_fields[name]
    return setting(**{"default": field.default, "help": field.description} | declared(field) | changes)


class FinetuneConfig(TrainConfig, frozen=True):
    model: str | None = setting(
        None, "The model whose encoder is fine-tuned: a run, a model or hf://owner/name.", main=True, path=True
    )
    epochs: float = setting(110.0, "The number of passes over the training images.", low=0, high=100_000, main=True)
    steps: int = _changed("steps", default=0, help="The number of optimizer updates, in place of --epochs.", low=0)
    linear_only: bool = _changed("linear_only", main=True)
    method: str = _changed("method", default="whole_at", choices=("whole_at", "trades", "noisy_fgsm", "whole_nt"))
    learner: str | None = _changed("learner", default="linear", help="The classifier.", choices=("linear",), main=False)
    backbone: str = _changed("backbone", help="The network, which comes from --model.", main=False)
    init_from: str | None = _changed("init_from", help="Another name for --model.", main=False)
    tasks_per_step: int = _changed("tasks_per_step", help="The number of batches that an update averages.", main=False)
    epsilon: float = _changed("epsilon", default=8 / 255)
    optimizer: str = _changed("optimizer", default="sgd")
    learning_rate: float = _changed("learning_rate", default=0.1, help="The optimizer's learning rate.")
    schedule: tuple[str, ...] = _changed("schedule", default=(f"{100 / 110:.4f}:0.1", f"{105 / 110:.4f}:0.01"))
    weight_decay: float = _changed("weight_decay", default=5e-4)

    def as_training(self) -> TrainConfig:
        """Returns the settings of `train`. They have one step unless `steps` is given, since epochs need the data."""
        if self.model and self.init_from:
            raise UserError("--init_from is the same as --model; give one of them")
        if not self.init_from:
            self.require("model")
        settings = {name: getattr(self, name) for name in TrainConfig.model_fields}
        model = str(self.model or self.init_from)
        start = {"backbone": model, "init_from": None} if names_pretrained(model) else {"init_from": model}
        return TrainConfig.of(None, settings | start | {"steps": self.steps or 1})
