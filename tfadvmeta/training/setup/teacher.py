"""A run's teacher: a copy of the encoder as it starts, or the same backbone, trained first with no attack."""

from tfadvmeta.encoders.encoder import Encoder
from tfadvmeta.errors import UserError
from tfadvmeta.learners.build import Backbone, build_encoder
from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.run_folder import RunFolder

# The student's settings that also suit a whole-class run. The teacher's other settings are the defaults.
_SHARED = (
    *("dataset", "data_dir", "image_size", "encoder_size", "crop", "backbone", "width", "white", "init_from"),
    *("seed", "batch_size", "turned", "label_smoothing", "optimizer", "schedule", "momentum", "weight_decay"),
    *("clip_norm", "averaging", "tasks_per_step", "xla", "tasks_at_once", "precision", "checkpoint_seconds", "quiet"),
)


def build_teacher(config: TrainConfig, network: Backbone | None) -> Encoder | None:
    """Returns the teacher, still without its weights, or None if the loss needs none."""
    if not config.copies_teacher:
        teaching = teacher_config(config)
        return build_encoder(teaching, network) if teaching else None
    if network is None and not config.init_from:
        flag = "--unlabelled" if config.unlabelled else f"--method={config.method}"
        raise UserError(f"{flag} hardens a trained encoder; give --init_from or a pretrained --backbone")
    return build_encoder(config.replace(encoder_size=config.teacher_size or config.encoder_size), network)


def teacher_config(student: TrainConfig) -> TrainConfig | None:
    """Returns the settings for training the teacher, or None if the loss needs no teacher."""
    if "teacher" not in student.term_weights:
        return None
    return TrainConfig(
        method="whole_nt",
        learner="linear" if student.learner == "linear" else None,  # which decides how the images are split
        run_dir=str(RunFolder(str(student.run_dir)).teacher),
        pools=student.pool_count,
        steps=min(student.teacher_steps, student.steps),
        learning_rate=student.teacher_rate or student.learning_rate,
        validate_every=0,
        **{name: getattr(student, name) for name in _SHARED},
    )
