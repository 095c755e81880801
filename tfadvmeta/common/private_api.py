"""Every private name of TensorFlow and Keras that the package uses. setup.cfg bounds both versions from above.

Each is imported when it is called, so a release that moves one breaks only the feature that needs it.
"""

import importlib
from typing import Any


def all_layers(model: Any) -> list[Any]:
    """Returns a Keras model and the layers in it at any depth, each before its own layers."""
    return model._flatten_layers()


def keras_logits(outputs: Any) -> Any:
    """Returns the logits from which a Keras softmax or sigmoid computed `outputs`, or None for any other tensor."""
    return getattr(outputs, "_keras_logits", None)


def under_xla() -> bool:
    """Returns whether the code that is being traced will be compiled as a whole."""
    return importlib.import_module("tensorflow").__internal__.get_enclosing_xla_context() is not None


def xla_operations() -> Any:
    """Returns the module of XLA's own operations, which Winograd's transforms need."""
    return importlib.import_module("tensorflow.compiler.tf2xla.python.xla")


def optimizer_slot(optimizer: Any, variable: Any) -> int:
    """Returns the place of a variable's momentum in a Keras optimizer's lists."""
    return optimizer._get_variable_index(variable)


NEVER_INLINED = {"_noinline": True}  # an attribute of a `tf.function`
