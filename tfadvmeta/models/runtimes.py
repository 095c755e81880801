"""Runs ONNX and LiteRT files. Their answers come from their own runtimes, as in deployment.

Neither runtime has gradients. Those come from the same graph and weights, rebuilt in PyTorch by onnx2pytorch.
"""

import abc
import copy
import functools
import hashlib
import logging
import os
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfadvmeta.errors import UserError
from tfadvmeta.models.bridge import Gradients, bridged
from tfadvmeta.models.calling import cause_of
from tfadvmeta.models.extras import from_extra
from tfadvmeta.models.onnx_graphs import prepare_for_pytorch, show_logits
from tfadvmeta.models.torch_modules import TorchFunction
from tfadvmeta.runtime import without_stderr


class ModelFile(abc.ABC):
    """A file with one input, a batch of images."""

    shape: list[int | None]  # of the input
    outputs: list[str]
    metadata: dict[str, str]
    dtype: Any = np.float32

    def __init__(self, path: Path) -> None:
        self.path = path

    @abc.abstractmethod
    def run_all(self, images: np.ndarray, outputs: list[str]) -> list[np.ndarray]:
        """Returns several outputs of one pass."""

    def run(self, images: np.ndarray, output: str) -> np.ndarray:
        return self.run_all(images, [output])[0]

    @abc.abstractmethod
    def _as_onnx(self, output: str) -> tuple[Any, str]:
        """Returns an ONNX model that may be changed, and its name for the output."""

    def function(self, output: str) -> Callable[[tf.Tensor], tf.Tensor]:
        """Returns one output as a differentiable function, of any number of images."""
        forward = self._in_batches(lambda images: self.run(images, output))
        return bridged(forward, functools.cache(lambda: self._gradients(output)))

    def _gradients(self, output: str) -> Gradients | None:
        converter = from_extra("onnx2pytorch", "torch", f"{self.path}: attacking it")
        warnings.filterwarnings("ignore", module="onnx2pytorch")  # PyTorch's deprecations, which no user can act on
        try:
            with quietly(), tf.init_scope():
                # Its guess at an unknown operation is PyTorch's function of that name, which might be `load`.
                warnings.filterwarnings("error", category=RuntimeWarning, module="onnx2pytorch")
                model, name = self._as_onnx(output)
                prepare_for_pytorch(model.graph, name)
                rebuilt = TorchFunction(converter.ConvertModel(model).requires_grad_(False).float())
                self._compare(rebuilt, output)
        except Exception as error:  # the converters raise many kinds
            warnings.warn(f"{self.path}: its gradients cannot be rebuilt ({cause_of(error)})", stacklevel=1)
            return None
        gradient = self._in_batches(lambda *arrays: rebuilt.gradients(*arrays)[0])
        return lambda images, weights: [gradient(images, weights)]

    def _compare(self, rebuilt: TorchFunction, output: str) -> None:
        """Raises unless the rebuilt network has a gradient and the file's answers, as far as those repeat."""
        images = np.random.default_rng(0).random([self.shape[0] or 2, *(n or 224 for n in self.shape[1:])], np.float32)
        images = np.rint(255 * images) if self.dtype == np.uint8 else images
        theirs, again, ours = self.run(images, output), self.run(images, output), rebuilt(images)
        if np.array_equal(theirs, again) and np.abs(ours - theirs).max() > 0.02 * np.abs(theirs).max():
            raise ValueError("onnx2pytorch computes other answers than the file gives")
        rebuilt.gradients(images, ours)

    def _in_batches(self, function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
        """Lets a file whose batch has a fixed size take any number of rows. The last batch repeats some."""
        if not (size := self.shape[0]):
            return function

        def batched(*arrays: np.ndarray) -> np.ndarray:
            count = len(arrays[0])
            batches = np.resize(np.arange(count), (-(-count // size), size))
            parts = [function(*(each[rows] for each in arrays)) for rows in batches]
            return np.concatenate([part if part.ndim > 1 else part.reshape(size, -1) for part in parts])[:count]

        return batched


class OnnxFile(ModelFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        onnx, runtime = (from_extra(name, "onnx", f"{path}: reading it") for name in ("onnx", "onnxruntime"))
        options = runtime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, _threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # PyTorch needs the cores in between.
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
        try:
            # Both libraries refuse weights that lie outside the model's folder.
            self._model = model = onnx.load(path, "protobuf")
            show_logits(model.graph)
            self._session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception as error:  # protobuf, onnx and onnxruntime raise many kinds
            raise UserError(f"{path}: not an ONNX model that onnxruntime can load ({cause_of(error)})") from None
        inputs = self._session.get_inputs()
        if [len(each.shape) for each in inputs] != [4]:
            raise UserError(f"{path}: it must take one batch of images, and takes {[each.shape for each in inputs]}")
        self._input = inputs[0].name
        self.shape = [size if isinstance(size, int) and size > 0 else None for size in inputs[0].shape]
        (declared,) = (each for each in model.graph.input if each.name == self._input)
        self.dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
        self.outputs = [each.name for each in model.graph.output]
        self.metadata = {entry.key: entry.value for entry in model.metadata_props}

    def fingerprint(self) -> str:
        return hashlib.sha256(self._model.SerializeToString()).hexdigest()[:16]

    def run_all(self, images: np.ndarray, outputs: list[str]) -> list[np.ndarray]:
        images = np.rint(images) if self.dtype.kind in "iu" else images
        return self._session.run(outputs, {self._input: images.astype(self.dtype)})

    def _as_onnx(self, output: str) -> tuple[Any, str]:
        from onnx import inliner

        return inliner.inline_local_functions(self._model) if self._model.functions else copy.copy(self._model), output


class LiteRtFile(ModelFile):
    """One of our exports, whose metadata is a ZIP archive at its end, as LiteRT's label files are."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        runtime = from_extra("ai_edge_litert.interpreter", "litert", f"{path}: reading it")
        try:
            with zipfile.ZipFile(path) as archive, quietly():
                self.metadata = {name: archive.read(name).decode() for name in archive.namelist()}
                self._runner = runtime.Interpreter(str(path), num_threads=_threads()).get_signature_runner()
            self.shape = [None, *self._runner.get_input_details()["images"]["shape"][1:].tolist()]
        except (zipfile.BadZipFile, ValueError, KeyError):
            raise UserError(f"{path}: damaged, or not written by export; other LiteRT files are not read") from None
        self.outputs = list(self._runner.get_output_details())

    def run_all(self, images: np.ndarray, outputs: list[str]) -> list[np.ndarray]:
        results = self._runner(images=images)
        return [results[output] for output in outputs]

    def _as_onnx(self, output: str) -> tuple[Any, str]:
        from tfadvmeta.models.to_onnx import from_litert

        return from_litert(self.path), self._runner.get_output_details()[output]["name"]


def open_file(path: Path) -> ModelFile | None:
    """Opens an ONNX or LiteRT file, by its ending."""
    kind = {".onnx": OnnxFile, ".tflite": LiteRtFile}.get(path.suffix.lower())
    return kind(path) if kind and path.is_file() else None


def _threads() -> int:
    """Left alone, onnxruntime pins a thread to every core of the machine, whichever this process was given."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def quietly() -> Iterator[None]:
    """Hides the logs and warnings of converters and runtimes. What matters of them is raised as an error."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), without_stderr():
            yield
    finally:
        logging.disable(before)
