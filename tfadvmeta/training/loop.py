"""The training loop: steps, progress, validation and checkpoints. It knows no method.

Every worker runs it, and only the chief writes.
"""

import contextlib
import dataclasses
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from tfadvmeta.cluster.sharding import broadcast
from tfadvmeta.cluster.workers import Cluster, Stopped, WorkerLost
from tfadvmeta.errors import UserError
from tfadvmeta.training.checkpoints import CheckpointSaver
from tfadvmeta.training.config import LoopConfig
from tfadvmeta.training.schedule import schedule_factor
from tfadvmeta.training.step import Stepper
from tfadvmeta.training.tensorboard import TensorBoardLog
from tfadvmeta.training.validation import Validation

PROFILE_AFTER, PROFILED_STEPS = 2, 3


@dataclasses.dataclass
class Progress:
    step: int = 0
    best_step: int | None = None
    validations: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    training_seconds: float = 0.0
    validation_seconds: float = 0.0
    trial: dict[str, Any] | None = None  # what a run with --trial_steps measured; see trial.py

    @property
    def kept_start(self) -> bool:
        return self.best_step == 0


@dataclasses.dataclass(frozen=True)
class ModelSelection:
    """How the best checkpoint is chosen."""

    validate: Callable[[], Validation]
    calibrate: Callable[[Sequence[np.ndarray]], Any]  # from validation's clean logits
    robust_weight: float  # of robust accuracy against clean
    ways: int  # of a validation task
    epsilon: float  # of its attack


@dataclasses.dataclass(kw_only=True)
class Loop:
    config: LoopConfig
    cluster: Cluster
    saver: CheckpointSaver
    stepper: Stepper
    batch: Callable[[int], tuple[Any, np.ndarray]]  # gives the batch of that number, and its seed
    measure_moments: Callable[[], None] | None  # before each validation, and after the last step
    share: Sequence[int]  # this worker's positions among a step's batches
    copy_to_devices: Callable[[], None]
    selection: ModelSelection | None
    say: Callable[[str], None]
    progress: Progress = dataclasses.field(default_factory=Progress)
    _record: dict[str, Any] = dataclasses.field(default_factory=dict)  # of the checkpoint that was resumed
    _log_writer: TensorBoardLog | None = None  # on the chief

    def restore(self) -> None:
        self._record = self.cluster.on_chief(lambda: self.saver.restore() or {})
        self.progress = Progress(**self._record.get("progress", {}))
        self.stepper.loss_scale = self._record.get("loss_scale", self.stepper.loss_scale)
        broadcast(self.cluster, list(self.saver.variables.values()))
        self.copy_to_devices()

    @property
    def finished(self) -> bool:
        return self.progress.kept_start or (self.progress.step == self.config.steps and not self._validation_due())

    def keep_start(self) -> None:
        """Finishes the run before its first step, with the model as it is."""
        self.progress.best_step = 0
        self.cluster.on_chief(lambda: self.saver.save({"step": 0, "progress": dataclasses.asdict(self.progress)}))

    def finish(self) -> None:
        """Trains to the last step."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.cluster.deferring_signals())
            if self.cluster.is_chief:
                settings, state = dict(self.config), self._record.get("summaries", {})
                self._log_writer = TensorBoardLog(self.saver.run.summaries, settings, self.progress.step, state)
                stack.callback(self._log_writer.close)
            try:
                self._train()
            except WorkerLost:
                self._save()  # exchanges come before any change, so this is the state after a whole step
                raise
            except Stopped:
                self.cluster.on_chief(self._save)
                self.say(f"Stopped at step {self.progress.step}. The same command resumes.")
                raise
            self.cluster.gather(None)  # no worker reports success before the chief has saved

    def _train(self) -> None:
        config, progress, saved_at = self.config, self.progress, time.monotonic()
        bar = tqdm(
            total=config.steps,
            initial=progress.step,
            unit="step",
            disable=config.quiet or not self.cluster.is_chief,
            smoothing=0.05,
            mininterval=0.5 if sys.stderr.isatty() else 30,
            dynamic_ncols=True,
        )
        first_profiled = max(progress.step, min(progress.step + PROFILE_AFTER, config.steps - PROFILED_STEPS))
        profiled = range(first_profiled, first_profiled + PROFILED_STEPS if config.profile and self._log_writer else 0)
        with bar, contextlib.ExitStack() as profiler:
            while not self.finished:
                if self.cluster.stopping:
                    raise Stopped
                if validating := self._validation_due():
                    self._validate()
                else:
                    if progress.step in profiled[:1]:
                        profiler.enter_context(tf.profiler.experimental.Profile(str(self.saver.run.profile)))
                    self._log(self._step(), bar)
                    if progress.step not in profiled:
                        profiler.close()
                if validating or self.finished or time.monotonic() - saved_at > config.checkpoint_seconds:
                    self._save()
                    saved_at = time.monotonic()

    def _step(self) -> dict[str, float]:
        config, progress, started = self.config, self.progress, time.perf_counter()
        numbers = (progress.step * config.tasks_per_step + position for position in self.share)
        rate = config.learning_rate * schedule_factor(config.schedule, progress.step / config.steps)
        try:
            with tf.profiler.experimental.Trace("train", step_num=progress.step + 1, _r=1):
                scalars = self.stepper(map(self.batch, numbers), rate)
        except FloatingPointError:
            raise self._diverged(progress.step + 1) from None
        progress.step += 1
        if self.measure_moments and (progress.step == config.steps or self._validation_due()):
            self.measure_moments()
        self.copy_to_devices()
        seconds = time.perf_counter() - started
        progress.training_seconds += seconds
        return scalars | {"train/learning_rate": rate, "speed/tasks_per_second": config.tasks_per_step / seconds}

    def _log(self, scalars: dict[str, float], bar: tqdm) -> None:
        step, steps = self.progress.step, self.config.steps
        if self._log_writer:
            self._log_writer.note(scalars)
            if step == steps or step % min(max(steps // 200, 1), 200) == 0:
                bar.set_postfix_str(f"loss {self._log_writer.write_means(step)['loss/total']:.3f}", refresh=False)
        bar.update()

    def _diverged(self, step: int) -> UserError:
        latest = self.saver.run.latest
        kept = f"{latest} is intact" if latest.exists() else "no checkpoint had been written"
        return UserError(
            f"the loss or its gradient is not finite at step {step}; {kept}. "
            "Try a lower --learning_rate, or --clip_norm, in a new --run_dir"
        )

    def _validation_due(self) -> bool:
        """A stop does not wait for a validation, so one may be due when a run resumes."""
        step, done = self.progress.step, self.progress.validations
        if not self.selection or step == (done[-1]["step"] if done else 0):
            return False
        return step == self.config.steps or step % self.config.validation_interval == 0

    def _validate(self) -> None:
        assert self.selection is not None
        progress, weight, started = self.progress, self.selection.robust_weight, time.perf_counter()
        result = self.selection.validate()
        score = (1 - weight) * result.clean + weight * result.robust
        best = score >= max((earlier["score"] for earlier in progress.validations), default=0.0)
        progress.validations.append(
            {"step": progress.step, "clean": result.clean, "robust": result.robust, "score": score}
        )
        if best:
            progress.best_step = progress.step
        if self._log_writer:
            if best:
                self.saver.choose({"step": progress.step, "calibration": self.selection.calibrate(result.logits)})
            accuracies = {"validation/clean_accuracy": result.clean, "validation/robust_accuracy": result.robust}
            self._log_writer.scalars(progress.step, accuracies)
            self._log_writer.attacked_queries(progress.step, *result.examples, self.selection.epsilon)
            self._report(result, best, self.selection.ways)
        progress.validation_seconds += time.perf_counter() - started

    def _report(self, result: Validation, best: bool, ways: int) -> None:
        step = self.progress.step
        self.say(f"step {step}: validation clean {result.clean:.1%}, robust {result.robust:.1%}" + " (best)" * best)
        if result.clean - max(result.clean_ci95 or 0.0, 0.02) <= 1 / ways:
            tqdm.write(
                f"warning: at step {step}, clean accuracy {result.clean:.1%} is at chance, so the robust "
                "figure means nothing. If train/embedding_spread is near 0, the embeddings have collapsed.",
                sys.stderr,
            )

    def _save(self) -> None:
        if self._log_writer and self.progress.step:
            record = {"step": self.progress.step, "progress": dataclasses.asdict(self.progress)}
            self.saver.save(record | {"loss_scale": self.stepper.loss_scale, "summaries": self._log_writer.commit()})
