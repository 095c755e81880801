"""Calls a PyTorch module on NumPy arrays, and differentiates it. Importing this does not import PyTorch."""

import contextlib
import hashlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np


def is_torch_module(model: object) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def main_output(output: Any) -> Any:
    """Picks the logits, or else the features, from a module's outputs. Of several unnamed ones, it is the first."""
    if isinstance(output, Mapping):
        named = (output[name] for name in ("logits", "pooler_output", "last_hidden_state") if name in output)
        return next(named, next(iter(output.values())))
    return output[0] if isinstance(output, tuple | list) else output


class TorchFunction:
    """Runs the module in evaluation mode on its own device, and leaves it as it was. `pick` selects its one output."""

    def __init__(self, module: Any, pick: Callable[[Any], Any] = main_output) -> None:
        self._torch, self._module, self._pick = sys.modules["torch"], module, pick

    def __call__(self, *arrays: np.ndarray) -> np.ndarray:
        with self._evaluating(), self._torch.no_grad():
            return _array(self._output(self._tensors(arrays)))

    def gradients(self, *arrays: np.ndarray) -> list[np.ndarray]:
        """Takes the arguments and then the output's weights. An argument that the output ignores gets zeros."""
        inputs = self._tensors(arrays[:-1])
        sources = [each.requires_grad_() for each in inputs if each.is_floating_point()]
        with self._evaluating(), self._torch.enable_grad():
            output = self._output(inputs)
            if not output.requires_grad:
                return [np.zeros(each.shape) for each in sources]
            weights = self._torch.from_numpy(arrays[-1]).to(output).reshape(output.shape)
            return list(map(_array, self._torch.autograd.grad(output, sources, weights, materialize_grads=True)))

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for value in [*self._module.parameters(), *self._module.buffers()]:
            digest.update(_array(value).tobytes())
        return digest.hexdigest()[:16]

    def _output(self, inputs: list[Any]) -> Any:
        # PyTorch forbids changing a source of gradients in place, as some normalisations do.
        return self._pick(self._module(*(each.clone() for each in inputs)))

    def _tensors(self, arrays: tuple[np.ndarray, ...]) -> list[Any]:
        like = next(self._module.parameters(), self._torch.zeros(()))
        tensors = map(self._torch.from_numpy, arrays)
        return [each.to(like) if each.is_floating_point() else each.to(like.device).long() for each in tensors]

    @contextlib.contextmanager
    def _evaluating(self) -> Iterator[None]:
        training = [part for part in self._module.modules() if part.training]
        for part in training:  # `eval` would do, but the modules of `torch.export` refuse it.
            part.training = False
        try:
            yield
        finally:
            for part in training:
                part.training = True


def _array(tensor: Any) -> np.ndarray:
    return tensor.detach().float().cpu().numpy()
