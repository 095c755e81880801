"""The settings of a training run, in the groups that its parts take."""

from typing import Any

from tfadvmeta.common.settings import Settings, setting
from tfadvmeta.encoders.pretrained.hub import names_pretrained
from tfadvmeta.errors import UserError
from tfadvmeta.learners.config import BACKBONE_CHOICES
from tfadvmeta.objectives.config import ObjectiveConfig
from tfadvmeta.objectives.methods import METHODS
from tfadvmeta.training.schedule import schedule_factor

_HALF_DTYPES = {"float32": None, "mixed_float16": "float16", "mixed_bfloat16": "bfloat16"}


class StepConfig(Settings, frozen=True):
    """How one update of the weights is computed."""

    steps: int = setting(3000, "The number of optimizer updates. A larger one extends a run.", low=1, main=True)
    tasks_per_step: int = setting(
        1, "The number of tasks that an update averages. Devices and workers share them.", low=1, high=4096, main=True
    )
    optimizer: str = setting(
        "adam",
        "The optimizer. nesterov is SGD with Nesterov momentum, and muon also orthogonalises convolutions' steps.",
        choices=("adam", "adamw", "sgd", "nesterov", "lars", "muon"),
    )
    momentum: float = setting(0.9, "The optimizer's momentum. Adam ignores it.", low=0, high=1)
    weight_decay: float = setting(
        0.0, "The factor of the L2 penalty in the gradient. With adamw it shrinks the kernels directly instead.", low=0
    )
    head_factor: float = setting(1.0, "The head's learning rate, as a multiple of the encoder's.", low=0)
    clip_norm: float = setting(0.0, "The limit on the norm of the averaged gradient. 0 sets no limit.", low=0)
    xla: bool | None = setting(None, "Whether XLA compiles each task whole. By default it does so on a GPU only.")
    tasks_at_once: int | None = setting(
        None, "The number of tasks in one compiled program. The default is 4 on a GPU, and 1 otherwise.", low=1, high=64
    )
    precision: str = setting(
        "float32", "The precision of training. The mixed ones multiply in 16 bits.", choices=tuple(_HALF_DTYPES)
    )

    @property
    def half_dtype(self) -> str | None:
        return _HALF_DTYPES[self.precision]


class LoopConfig(StepConfig, frozen=True):
    """What happens from one update to the next."""

    learning_rate: float = setting(
        0.001, "The optimizer's learning rate. For MAML's inner steps, see --inner_rate.", low=0, main=True
    )
    schedule: tuple[str, ...] = setting(
        ("cosine",),
        "The learning rate's schedule: constant, cosine, linear, or fractions of the run with the factor from there "
        "on, as in 0.5:0.1,0.75:0.01. Before any of them, warm:0.1 raises the rate from 0 over that fraction.",
    )
    validate_every: int | None = setting(
        None,
        "The number of steps between validations, or 0 for none. The default is a fifth of the run, within 200 "
        "to 10,000.",
        low=0,
    )
    checkpoint_seconds: float = setting(300.0, "The time between checkpoints. Each validation saves one too.", low=0)
    profile: bool = setting(False, "Write a TensorBoard trace of three steps into the run folder.")
    quiet: bool = setting(False, "Print only warnings.")

    @property
    def validation_interval(self) -> int:
        return min(max(self.steps // 5, 200), 10_000) if self.validate_every is None else self.validate_every


class TrainConfig(LoopConfig, ObjectiveConfig, frozen=True):
    run_dir: str | None = setting(
        None,
        "The folder for the run, by default runs/ and the preset's name. The same command resumes it.",
        main=True,
        path=True,
    )
    dataset: str | None = setting(
        None, "The images: a benchmark's name, a folder or a CSV manifest.", main=True, path=True
    )
    val_dataset: tuple[str, ...] = setting(
        (), "Other data sets to validate on, in turn. No classes of --dataset are then held out.", path=True
    )
    data_dir: str | None = setting(None, "The folder that holds benchmarks by name.", main=True, path=True)
    init_from: str | None = setting(
        None, "The model whose backbone and weights the run starts from, such as robust_cifar_fs.", main=True, path=True
    )
    epsilon_schedule: tuple[str, ...] = setting(
        ("constant",), "The training radius as a multiple of --epsilon, written like --schedule, as in 0.4:1.5."
    )
    teacher_steps: int = setting(2400, "The number of steps that a teacher trains for, at most --steps.", low=1)
    teacher_size: int | None = setting(
        None, "The side in pixels that label_free's teacher sees. The default is --encoder_size.", low=1, high=1024
    )
    teacher_rate: float | None = setting(None, "The teacher's learning rate. The default is --learning_rate.", low=0)
    trial_steps: int | None = setting(
        None,
        "Train a classifier on all the images, after a trial of this many steps, at most --steps, that holds some "
        "out to measure the gain. 0 skips the trial.",
        low=0,
    )
    unlabelled: str | None = setting(
        None, "A folder of further images, without labels, on which a classifier's encoder is hardened.", path=True
    )

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        if self.backbone_is_pretrained and not (self.init_from or names_pretrained(self.backbone)):
            raise UserError(f"--backbone={self.backbone}: choose from {BACKBONE_CHOICES}")
        if self.val_dataset and self.learner == "linear":
            raise UserError("--val_dataset is for few-shot learners; put a classifier's images in a val folder")
        self._require_classifier("trial_steps", "unlabelled")
        if self.trial_steps is not None and self.validate_every:
            raise UserError("--validate_every: with --trial_steps the run trains on every image, so none can validate")
        if self.trial_steps and "teacher" in self.term_weights:
            raise UserError("--terms: a teacher would train on the images that measure the trial; add --trial_steps=0")
        if self.unlabelled and (self.linear_only or "teacher" in self.term_weights):
            raise UserError("--unlabelled trains the encoder against its own copy; drop --linear_only or the teacher")
        schedule_factor(self.schedule, 0.0)
        schedule_factor(self.epsilon_schedule, 0.0, "epsilon_schedule")

    @property
    def copies_teacher(self) -> bool:
        """Whether the loss needs a frozen copy of the encoder as it starts."""
        return METHODS[self.method].copies_teacher or bool(self.unlabelled)

    def training_epsilon(self, task_number: int) -> float:
        done = task_number // self.tasks_per_step / self.steps
        return self.epsilon * schedule_factor(self.epsilon_schedule, done, "epsilon_schedule")
