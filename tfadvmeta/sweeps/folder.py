"""A sweep's folder, which holds each run in `NAME/seed_N`."""

from pathlib import Path

from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.origin import SEED_FOLDER
from tfadvmeta.models.checkpoints import Checkpoint
from tfadvmeta.training.loop import Progress
from tfadvmeta.training.run_folder import RunFolder


def seeds_in(folder: Path) -> dict[int, RunFolder]:
    """Returns the runs that have begun in one recipe's folder, by rising seed."""
    found = ((SEED_FOLDER.fullmatch(record.parent.name), record.parent) for record in folder.glob("seed_*/run.json"))
    return {seed: RunFolder(path) for seed, path in sorted((int(match[1]), path) for match, path in found if match)}


def runs_in(sweep: Path) -> list[RunFolder]:
    """Returns the runs that have begun, and none if the folder is no sweep."""
    if not sweep.is_dir() or holds_model(sweep):
        return []
    return [run for folder in sorted(sweep.iterdir()) for run in seeds_in(folder).values()]


def holds_model(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("run.json", "model.safetensors", "saved_model.pb"))


def label(run: RunFolder) -> str:
    return f"{run.path.parent.name}/{run.path.name}"


def final_progress(run: RunFolder, steps: int | None = None) -> Progress | None:
    """Returns None unless the run has finished `steps` steps, or else its own number, and its model is in place."""
    try:
        record, latest, model = run.read(), Checkpoint.read(run.latest), Checkpoint.read(run.model.weights)
    except (UserError, FileNotFoundError):  # training it again repairs it, or says why it cannot
        return None
    progress, steps = Progress(**latest.record["progress"]), steps or record["config"]["steps"]
    validated = not record["data"].get("val") or steps in (each["step"] for each in progress.validations)
    ended = progress.kept_start or (progress.step == steps and validated)
    chosen = progress.step if progress.best_step is None else progress.best_step
    return progress if ended and model.record["step"] == chosen and run.model.config.exists() else None
