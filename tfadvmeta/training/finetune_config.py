"""The settings of robust fine-tuning: a training run whose defaults depend on the model and on the images.

The declared ones are those of Pang et al. (2021), and finetuning.py has the others.
"""

from collections.abc import Mapping
from typing import Any, Self

from tfadvmeta.common.settings import declared, setting
from tfadvmeta.encoders.pretrained.hub import names_pretrained
from tfadvmeta.errors import UserError
from tfadvmeta.models.names import DEFAULT_MODEL
from tfadvmeta.training.config import TrainConfig


def _changed(name: str, **changes: Any) -> Any:
    """Declares a setting of `train` with another default or description."""
    field = TrainConfig.model_fields[name]
    return setting(**{"default": field.default, "help": field.description} | declared(field) | changes)


class FinetuneConfig(TrainConfig, frozen=True):
    model: str = setting(
        DEFAULT_MODEL, "The model whose encoder is fine-tuned: a run, a model or hf://owner/name.", main=True, path=True
    )
    epochs: float = setting(110.0, "The number of passes over the training images.", low=0, high=100_000, main=True)
    steps: int = _changed("steps", default=0, help="The number of optimizer updates, in place of --epochs.", low=0)
    run_dir: str | None = _changed("run_dir", help="The folder for the run. The same command resumes it.")
    linear_only: bool = _changed("linear_only", main=True)
    unlabelled: str | None = _changed("unlabelled", main=True)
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

    @classmethod
    def of(cls, base: Self | None, changes: Mapping[str, Any]) -> Self:
        """Passes on only what `base` was given, since a setting that was not given may get another default."""
        return cls(**(base.given if base else {}) | dict(changes))

    @property
    def given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set}

    def as_training(self, defaults: Mapping[str, Any] = {}) -> TrainConfig:
        """Returns the settings of `train`. They have one step unless `steps` is given, since epochs need the data."""
        if "model" in self.given and self.init_from:
            raise UserError("--init_from is the same as --model; give one of them")
        settings = {name: field.default for name, field in type(self).model_fields.items()} | {**defaults} | self.given
        model = self.init_from or self.model
        start = {"backbone": model, "init_from": None} if names_pretrained(model) else {"init_from": model}
        shared = {name: settings[name] for name in TrainConfig.model_fields}
        return TrainConfig.of(None, shared | start | {"steps": self.steps or 1})
