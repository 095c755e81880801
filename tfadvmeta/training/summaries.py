"""What TensorBoard shows of a run."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

_ZOOMED_SIDE = 128


class Summaries:
    def __init__(self, folder: Path, config: Mapping[str, Any], first_step: int) -> None:
        self._writer = tf.summary.create_file_writer(str(folder))
        with self._writer.as_default(first_step):
            tf.summary.text(
                "configuration", "\n".join(f"    {line}" for line in json.dumps(config, indent=2).split("\n"))
            )

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        with self._writer.as_default(step):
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
        with self._writer.as_default(step):
            tf.summary.image("validation/attacked_queries", sheet[None], description=legend)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
