"""What TensorBoard shows of a run."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfadvmeta.common.files import sync

_ZOOMED_SIDE = 128
_SUFFIX = ".tfadvmeta_from_"  # and the step at which the file was begun


class TensorBoardLog:
    """Writes a run's curves. On resuming, it takes back whatever was written after `commit` returned `state`."""

    def __init__(self, folder: Path, config: Mapping[str, Any], step: int, state: Mapping[str, Any]) -> None:
        self._folder, self._steps = folder, config["steps"]
        self._window: dict[str, list[float]] = state.get("window", {})
        sizes = state.get("sizes", {})
        for path in self._files():
            if path.name in sizes:
                os.truncate(path, min(sizes[path.name], path.stat().st_size))
            elif int(path.name.rpartition(_SUFFIX)[2]) >= step:
                path.unlink()
        with self._as_os_errors():
            self._writer = tf.summary.create_file_writer(str(folder), filename_suffix=f"{_SUFFIX}{step}")
        if state.get("steps") != self._steps:
            with self._at(step):
                lines = json.dumps(config, indent=2).split("\n")
                tf.summary.text("configuration", "\n".join(f"    {line}" for line in lines))

    def note(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._window.setdefault(name, []).append(value)

    def write_means(self, step: int) -> dict[str, float]:
        """Writes and returns the means of what was noted since the last call."""
        means = {name: float(np.mean(values)) for name, values in self._window.items()}
        self.scalars(step, means)
        self._window = {}
        return means

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        with self._at(step):
            for name, value in values.items():
                tf.summary.scalar(name, value)

    def attacked_queries(self, step: int, clean: np.ndarray, attacked: np.ndarray, epsilon: float) -> None:
        if not len(clean):
            return
        rows = np.stack([clean, 0.5 + (attacked - clean) / (2 * epsilon or 1), attacked])
        zoom = max(1, _ZOOMED_SIDE // clean.shape[1])  # a browser would blur the perturbation away
        rows = np.pad(rows.repeat(zoom, 2).repeat(zoom, 3), [(0, 0), (0, 0), (2, 2), (2, 2), (0, 0)], constant_values=1)
        sheet = np.concatenate([np.concatenate(row, 1) for row in rows], 0)
        legend = "Rows: clean query, perturbation stretched to full range, attacked query."
        with self._at(step):
            tf.summary.image("validation/attacked_queries", sheet[None], description=legend)

    def commit(self) -> dict[str, Any]:
        """Puts everything on the disk, and returns the state for a checkpoint."""
        with self._as_os_errors():
            self._writer.flush()
        for path in self._files():
            sync(path)
        sizes = {path.name: path.stat().st_size for path in self._files()}
        return {"steps": self._steps, "window": self._window, "sizes": sizes}

    def close(self) -> None:
        # What fails to be written here lies after the last checkpoint, and must not hide the error that ended the run.
        with contextlib.suppress(tf.errors.OpError):
            self._writer.close()

    def _files(self) -> list[Path]:
        paths = self._folder.glob(f"events.out.tfevents.*{_SUFFIX}*")
        return [path for path in paths if path.name.rpartition(_SUFFIX)[2].isdecimal()]

    @contextlib.contextmanager
    def _at(self, step: int) -> Iterator[None]:
        with self._as_os_errors(), self._writer.as_default(step):
            yield

    @contextlib.contextmanager
    def _as_os_errors(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            # Its message is "PATH; the system's reason", with more lines or the operation's name after it.
            reason = error.message.partition("\n")[0].partition(" [Op:")[0].rpartition("; ")[2]
            raise OSError(None, reason, str(self._folder)) from None
