"""Every private name of TensorFlow and Keras that the package uses. setup.cfg bounds both versions from above.

Each is imported when it is called, so a release that moves one breaks only the feature that needs it.
"""

import importlib
from typing import Any

NEVER_INLINED = {"_noinline": True}  # an attribute of a `tf.function`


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


def flat_graph(function: Any) -> tuple[Any, list[str], list[str]]:
    """Returns a concrete function's `GraphDef`, with calls inlined and variables frozen, and its inputs and outputs."""
    freeze = _module("framework.convert_to_constants").convert_variables_to_constants_v2_as_graph
    frozen, graph = freeze(function, lower_control_flow=False, aggressive_inlining=True)
    return graph, [tensor.name for tensor in frozen.inputs], [tensor.name for tensor in frozen.outputs]


def optimizer_slot(optimizer: Any, variable: Any) -> int:
    """Returns the place of a variable's momentum in a Keras optimizer's lists."""
    return optimizer._get_variable_index(variable)


def has_global_seed() -> bool:
    return _module("eager.context").global_seed() is not None


def disable_op_determinism() -> None:
    _module("framework.config").disable_op_determinism()


def tensorflow_has_run() -> bool:
    """Returns whether TensorFlow has set up its devices, after which it cannot join a cluster."""
    return _module("eager.context").context()._initialized


def expand_slurm_lists(nodes: str, tasks_per_node: str) -> tuple[list[str], list[int]]:
    """Returns the hosts that a list such as `node[1-3]` names, and the counts in one such as `2(x2),1`."""
    slurm = _module("distribute.cluster_resolver.slurm_cluster_resolver")
    return slurm.expand_hostlist(nodes), slurm.expand_tasks_per_node(tasks_per_node)


def configure_coordination(workers: int, start_timeout: int, heartbeat_timeout: int) -> None:
    """Has the chief watch the workers of a strategy that is yet to be made. The timeouts are in seconds."""
    context = _module("eager.context")
    context.context().configure_coordination_service(
        "standalone",
        "/job:worker/replica:0/task:0",
        cluster_register_timeout_in_ms=1000 * start_timeout,
        heartbeat_timeout_in_ms=1000 * heartbeat_timeout,
        coordinated_jobs=[context.coordination_config_pb2.CoordinatedJob(name="worker", num_tasks=workers)],
    )


def report_error_to_cluster(code: int, message: str) -> None:
    _module("eager.context").context().report_error_to_cluster(code, message)


def _module(name: str) -> Any:
    return importlib.import_module(f"tensorflow.python.{name}")
