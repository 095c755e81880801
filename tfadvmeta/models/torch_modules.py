"""Calls a PyTorch module on NumPy arrays, and differentiates it. Importing this does not import PyTorch."""

import contextlib
import hashlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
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

    def gradients(self, images: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        """Returns the gradient of sum(weights * output), for a module that takes images alone."""
        return self.differentiate([images], [0])[0](weights)

    def differentiate(self, arrays: Sequence[np.ndarray], places: Sequence[int]) -> tuple[Callable, np.ndarray]:
        """Returns the pullback to the arguments at `places`, and the output. One that the output ignores gets zeros."""
        inputs = self._tensors(arrays)
        sources = [inputs[place].requires_grad_() for place in places]
        with self._evaluating(), self._torch.enable_grad():
            output = self._output(inputs)

        def pullback(weights: np.ndarray) -> list[np.ndarray]:
            if not output.requires_grad:
                return [np.zeros(each.shape) for each in sources]
            upstream = self._torch.from_numpy(weights).to(output).reshape(output.shape)
            with self._evaluating():  # A module may run parts of itself again, to save memory.
                return list(map(_array, self._torch.autograd.grad(output, sources, upstream, materialize_grads=True)))

        return pullback, _array(output).copy()

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for value in [*self._module.parameters(), *self._module.buffers()]:
            digest.update(_array(value).tobytes())
        return digest.hexdigest()[:16]

    def _output(self, inputs: list[Any]) -> Any:
        # PyTorch forbids changing a source of gradients in place, as some normalisations do.
        return self._pick(self._module(*(each.clone() for each in inputs)))

    def _tensors(self, arrays: Sequence[np.ndarray]) -> list[Any]:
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
