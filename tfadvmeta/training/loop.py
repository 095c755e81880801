"""The training loop: steps, progress, validation and checkpoints. It knows no method."""

import contextlib
import dataclasses
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.validation import Validation
from tfadvmeta.store.checkpoints import load_checkpoint, save_checkpoint
from tfadvmeta.store.run_folder import RunFolder
from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.schedule import rate_factor
from tfadvmeta.training.step import Stepper
from tfadvmeta.training.summaries import Summaries

CHECKPOINT_SECONDS = 300


@dataclasses.dataclass
class Progress:
    step: int = 0
    best_step: int | None = None
    validations: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    training_seconds: float = 0.0
    validation_seconds: float = 0.0


@dataclasses.dataclass
class Loop:
    config: TrainConfig
    run: RunFolder
    model_variables: dict[str, tf.Variable]
    stepper: Stepper
    batch: Callable[[int], Any]  # a pure function of the batch's number
    validate: Callable[[], Validation] | None
    robust_weight: float  # of robust accuracy against clean, in choosing the best checkpoint
    ways: int  # of a validation episode
    say: Callable[[str], None]
    progress: Progress = dataclasses.field(default_factory=Progress)

    def restore(self) -> None:
        if self.run.latest.exists():
            record = load_checkpoint(self.run.latest, self.model_variables | self.stepper.variables)
            self.progress = Progress(**record["progress"])

    def finish(self) -> None:
        """Trains to the last step."""
        config, progress = self.config, self.progress
        summaries = Summaries(self.run.summaries, dataclasses.asdict(config), progress.step)
        bar = tqdm(
            total=config.steps,
            initial=progress.step,
            unit="step",
            disable=config.quiet,
            smoothing=0.05,
            mininterval=0.5 if sys.stderr.isatty() else 30,
            dynamic_ncols=True,
        )
        log_every, window, saved_at = min(max(config.steps // 200, 1), 200), [], time.monotonic()
        with contextlib.closing(summaries), bar, _stop_requests() as stop:
            while progress.step < config.steps:
                window.append(self._step())
                last = progress.step == config.steps
                if last or progress.step % log_every == 0:
                    means = {name: float(np.mean([scalars[name] for scalars in window])) for name in window[0]}
                    summaries.scalars(progress.step, means)
                    bar.set_postfix_str(f"loss {means['loss/total']:.3f}", refresh=False)
                    window = []
                bar.update()
                validating = self.validate and (last or progress.step % config.validation_interval == 0)
                if validating:
                    self._validate(summaries)
                stopping = stop.is_set() and not last
                if last or validating or stopping or time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                    self._save_latest()
                    saved_at = time.monotonic()
                if stopping:
                    self.say(f"Stopped at step {progress.step}. The same command resumes.")
                    raise KeyboardInterrupt

    def _step(self) -> dict[str, float]:
        config, progress, started = self.config, self.progress, time.perf_counter()
        numbers = range(progress.step * config.tasks_per_step, (progress.step + 1) * config.tasks_per_step)
        batches = ((self.batch(number), np.array([config.seed, number], np.int64)) for number in numbers)
        rate = config.learning_rate * rate_factor(config.schedule, progress.step / config.steps)
        try:
            scalars = self.stepper(batches, rate)
        except FloatingPointError:
            raise self._diverged(progress.step + 1) from None
        seconds = time.perf_counter() - started
        progress.step += 1
        progress.training_seconds += seconds
        return scalars | {"train/learning_rate": rate, "speed/tasks_per_second": len(numbers) / seconds}

    def _diverged(self, step: int) -> UserError:
        kept = f"{self.run.latest} is intact" if self.run.latest.exists() else "no checkpoint had been written"
        return UserError(
            f"the loss or its gradient is not finite at step {step}; {kept}. "
            "Try a lower --learning_rate, or --clip_norm, in a new --run_dir"
        )

    def _validate(self, summaries: Summaries) -> None:
        assert self.validate is not None
        progress, started = self.progress, time.perf_counter()
        result = self.validate()
        score = (1 - self.robust_weight) * result.clean + self.robust_weight * result.robust
        best = score >= max((earlier["score"] for earlier in progress.validations), default=0.0)
        progress.validations.append(
            {"step": progress.step, "clean": result.clean, "robust": result.robust, "score": score}
        )
        if best:
            progress.best_step = progress.step
            save_checkpoint(self.run.best, self.model_variables, {"step": progress.step})
        accuracies = {"validation/clean_accuracy": result.clean, "validation/robust_accuracy": result.robust}
        summaries.scalars(progress.step, accuracies)
        summaries.attacked_queries(progress.step, *result.examples, self.config.epsilon)
        self.say(
            f"step {progress.step}: validation clean {result.clean:.1%}, robust {result.robust:.1%}"
            + (" (best)" if best else "")
        )
        if result.clean - max(result.clean_ci95 or 0.0, 0.02) <= 1 / self.ways:
            tqdm.write(
                f"warning: at step {progress.step}, clean accuracy {result.clean:.1%} is at chance, so the robust "
                "figure means nothing. If train/embedding_spread is near 0, the embeddings have collapsed.",
                sys.stderr,
            )
        progress.validation_seconds += time.perf_counter() - started

    def _save_latest(self) -> None:
        record = {"step": self.progress.step, "progress": dataclasses.asdict(self.progress)}
        save_checkpoint(self.run.latest, self.model_variables | self.stepper.variables, record)


@contextlib.contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM only sets the event, so that the step ends and is saved. A second acts at once."""
    stop = threading.Event()
    handled = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.getsignal(number) for number in handled}

    def request(number: int, _: object) -> None:
        stop.set()
        signal.signal(number, earlier[signal.Signals(number)])

    for number in handled:
        signal.signal(number, request)
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
