"""Rewrites an ONNX graph in place, without changing what it computes."""

from typing import Any


def show_logits(graph: Any) -> None:
    """Adds the input of a final softmax as the output `logits`, since a confident softmax rounds gradients away."""
    makers = {name: node for node in graph.node for name in node.output}
    node = makers.get(graph.output[0].name)
    while node and node.op_type == "Identity":
        node = makers.get(node.input[0])
    if not (node and node.op_type == "Softmax") or any(each.name == "logits" for each in graph.output):
        return
    if "logits" not in makers:
        graph.node.add(op_type="Identity", input=node.input, output=["logits"])
    elif node.input[0] != "logits":
        return
    graph.output.add(name="logits", type=graph.output[0].type)


def prepare_for_pytorch(graph: Any, output: str) -> None:
    """Leaves one output, and puts the weights where onnx2pytorch expects them."""
    _keep_only(graph, output)
    _store_weights(graph)
    _pass_on_matrices(graph)


def _keep_only(graph: Any, output: str) -> None:
    """Drops the other outputs, and the operations that only they need."""
    needed, nodes = {output}, list(graph.node)
    if not any(attribute.HasField("g") for node in nodes for attribute in node.attribute):  # branches read any value
        for place, node in reversed(list(enumerate(nodes))):
            if needed.isdisjoint(node.output):
                del graph.node[place]
            else:
                needed.update(node.input)
    del graph.output[:]
    graph.output.add(name=output)


def _store_weights(graph: Any) -> None:
    """Stores the weights that nodes supply. PyTorch's older exporter shares equal ones through an Identity."""
    stored, moved = {each.name: each for each in graph.initializer}, []
    for place, node in enumerate(graph.node):
        value = stored.get(node.input[0]) if node.op_type == "Identity" else None
        value = node.attribute[0].t if node.op_type == "Constant" else value
        if value and value.dims and value.data_type == value.FLOAT:
            graph.initializer.append(value)
            graph.initializer[-1].name = node.output[0]
            stored[node.output[0]] = graph.initializer[-1]
            moved.append(place)
    for place in reversed(moved):
        del graph.node[place]


def _pass_on_matrices(graph: Any) -> None:
    """Puts an Identity between a MatMul and its stored matrix, which onnx2pytorch would always put on the right."""
    stored, kind = {each.name for each in graph.initializer}, type(graph.node[0])
    for place, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "MatMul" and node.input[0] in stored:
            name = f"{node.output[0]}/matrix"
            passing = kind(op_type="Identity", input=node.input[:1], output=[name])
            node.input[0] = name
            graph.node.insert(place, passing)
