"""Counting nodes, those of function bodies included."""

from collections import Counter
from collections.abc import Mapping

from graphopt.ir.function import Function
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node, TensorRef
from graphopt.schema.signatures import op_signature


def body_nodes(function: Function) -> Mapping[str, Node]:
    """The nodes of a body by name. A generic function has no Graph, so its inputs stay as spelled."""
    if function.body is not None:
        return function.body.nodes
    nodes = {}
    for proto in function.to_proto().node_def:
        inputs = tuple(TensorRef(text) for text in proto.input if not text.startswith("^"))
        controls = tuple(text[1:] for text in proto.input if text.startswith("^"))
        nodes[proto.name] = Node(proto.name, proto.op, inputs, controls, op_signature(proto.op), proto)
    return nodes


def function_nodes(function: Function) -> list[Node]:
    """The nodes that the file lists for a function: not those that stand for arguments and results."""
    boundary = {*function.arguments, *function.results}
    return [node for name, node in body_nodes(function).items() if name not in boundary]


def count_ops(graph: Graph) -> Counter[str]:
    """How many nodes of each op the graph and its functions have."""
    ops = Counter(node.op for node in graph)
    for function in graph.functions.values():
        ops.update(node.op for node in function_nodes(function))
    return ops
