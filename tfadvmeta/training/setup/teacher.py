"""The teacher of the `teacher` term: the same backbone, trained first and with no attack on the same images."""

from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.run_folder import RunFolder

# The student's settings that also suit a whole-class run. The teacher's other settings are the defaults.
_SHARED = (
    *("dataset", "data_dir", "image_size", "encoder_size", "crop", "backbone", "width", "white", "init_from"),
    *("seed", "batch_size", "turned", "label_smoothing", "optimizer", "schedule", "momentum", "weight_decay"),
    *("clip_norm", "averaging", "tasks_per_step", "xla", "tasks_at_once", "precision", "checkpoint_seconds", "quiet"),
)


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
