"""Converts TensorFlow functions and LiteRT files with tf2onnx, which lacks the two operations that GELU becomes."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import tf2onnx
from tf2onnx.handler import tf_op

OPSET = 17
# Otherwise tf2onnx copies the graph and its weights before each of some fifty optimisations, in case one fails.
os.environ.setdefault("TF2ONNX_CATCH_ERRORS", "FALSE")


def from_function(function: Any) -> Any:
    return tf2onnx.convert.from_function(function, function.input_signature, opset=OPSET)[0]


def from_litert(path: Path) -> Any:
    return tf2onnx.convert.from_tflite(str(path), opset=OPSET)[0]


@tf_op(["Erfc", "TFL_GELU"])
class _ThroughErf:
    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        def apply(operation: str, *inputs: str | float) -> str:
            fresh = tf2onnx.utils.make_name
            names = [
                each if isinstance(each, str) else graph.make_const(fresh("number"), np.float32(each)).output[0]
                for each in inputs
            ]
            return graph.make_node(operation, names).output[0]

        x = node.input[0]
        if node.type == "Erfc":
            result = apply("Sub", 1.0, apply("Erf", x))
        else:
            result = apply("Mul", apply("Mul", x, 0.5), apply("Add", apply("Erf", apply("Mul", x, 0.5**0.5)), 1.0))
        node.type = "Identity"
        node.attr.clear()
        graph.replace_inputs(node, [result])
