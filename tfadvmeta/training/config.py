"""The settings of a training run."""

import dataclasses

from tfadvmeta.objectives.config import ObjectiveConfig
from tfadvmeta.settings import setting
from tfadvmeta.training.schedule import schedule_factor

_HALF_DTYPES = {"float32": None, "mixed_float16": "float16", "mixed_bfloat16": "bfloat16"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig(ObjectiveConfig):
    run_dir: str | None = setting(None, "The run folder. The same command resumes it.", main=True)
    dataset: str | None = setting(None, "A benchmark's name, a folder of images or a CSV manifest.", main=True)
    data_dir: str | None = setting(None, "The folder that holds benchmarks by name.", main=True)
    steps: int = setting(3000, "Optimizer updates. A larger number extends a run.", low=1, main=True)
    tasks_per_step: int = setting(1, "Tasks averaged in an update; devices and workers share them.", low=1, main=True)
    init_from: str | None = setting(
        None, "Start from this run's weights and backbone, or robust_cifar_fs's.", main=True
    )
    optimizer: str = setting(
        "adam",
        "nesterov is SGD with Nesterov momentum; muon also orthogonalises the steps of convolutions.",
        choices=("adam", "sgd", "nesterov", "lars", "muon"),
    )
    learning_rate: float = setting(0.001, "The outer rate.", low=0, main=True)
    schedule: tuple[str, ...] = setting(
        ("cosine",),
        "constant, cosine, linear, or fractions of the run with the rate's factor from there: 0.5:0.1,0.75:0.01. "
        "Before any of them, warm:0.1 raises the rate from 0 over that fraction.",
    )
    epsilon_schedule: tuple[str, ...] = setting(
        ("constant",), "The training radius as a multiple of --epsilon, written like --schedule: 0.4:1.5."
    )
    teacher_steps: int = setting(2400, "Of the teacher that the term `teacher` trains first; at most --steps.", low=1)
    teacher_rate: float | None = setting(None, "That teacher's learning rate. Default: --learning_rate.", low=0)
    momentum: float = setting(0.9, "Of all but adam.", low=0, high=1)
    weight_decay: float = setting(0.0, "L2, added to the gradient.", low=0)
    clip_norm: float = setting(0.0, "Limit on the norm of the averaged gradient; 0 is none.", low=0)
    validate_every: int | None = setting(
        None,
        "Steps between validations; 0 is never. Default: a fifth of the run, within 200 to 10,000.",
        low=0,
        main=True,
    )
    xla: bool | None = setting(None, "Compile the whole task with XLA (true or false). Default: on a GPU only.")
    tasks_at_once: int | None = setting(
        None, "Tasks that a device computes in one program. Default: 4 on a GPU, and otherwise 1.", low=1, high=64
    )
    precision: str = setting(
        "float32", "The mixed ones convolve in 16 bits, in training alone.", choices=tuple(_HALF_DTYPES)
    )
    checkpoint_seconds: float = setting(300.0, "Time between checkpoints, beside those of validations.", low=0)
    profile: bool = setting(False, "Write a TensorBoard trace of three steps into the run folder.")
    quiet: bool = setting(False, "Print only warnings.")

    def __post_init__(self) -> None:
        super().__post_init__()
        schedule_factor(self.schedule, 0.0)
        schedule_factor(self.epsilon_schedule, 0.0, "epsilon_schedule")

    def training_epsilon(self, task_number: int) -> float:
        done = task_number // self.tasks_per_step / self.steps
        return self.epsilon * schedule_factor(self.epsilon_schedule, done, "epsilon_schedule")

    @property
    def half_dtype(self) -> str | None:
        return _HALF_DTYPES[self.precision]

    @property
    def validation_interval(self) -> int:
        return min(max(self.steps // 5, 200), 10_000) if self.validate_every is None else self.validate_every
