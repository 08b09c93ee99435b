"""Mend what other freezers leave behind: a Const that nodes still take for a resource variable.

before:  y = ResourceGather(Const, ids)     which TensorFlow refuses
after:   y = GatherV2(Const, ids, 0)
stays:   a Const that something assigns to, or reads as another dtype
"""

from __future__ import annotations

from graphopt.analysis.handles import Group, Handles
from graphopt.ir import dtypes
from graphopt.ir.control_flow import ENTERS, SWITCHES
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node, TensorRef, per_definition
from graphopt.ops.traits import PLAIN_COPIES
from graphopt.passes.prepare.freezing.retyping import ValueType, retype
from graphopt.rewrite.outcome import listed
from graphopt.rewrite.rewriter import Rewriter
from graphopt.rewrite.stages import Pass


def _run(rw: Rewriter) -> None:
    graph = rw.graph
    readers = [node for node in graph if node.inputs]
    taken = {node.inputs[i] for node in readers for i in _resource_inputs(node) if i < len(node.inputs)}
    if not (plain := {tensor for tensor in taken if _is_from_const(graph, tensor)}):
        return
    handles = Handles(graph, graph.ancestors(rw.interface.roots))
    values = {group: value for group in handles.groups() if (value := _value_type(graph, group, plain))}
    retype(rw, handles, values)
    if mended := {tensor.node for group in values for tensor in group.tensors if tensor in plain}:
        rw.note(f"Repaired the nodes that took {listed(mended)} for a variable, although it is a constant.")


@per_definition
def _resource_inputs(node: Node) -> list[int]:
    return [index for index, dtype in enumerate(node.input_dtypes or ()) if dtype == dtypes.RESOURCE]


def _is_from_const(graph: Graph, tensor: TensorRef) -> bool:
    """Whether it is a plain value, which a Const makes and other nodes at most pass on."""
    if graph.dtype(tensor) in (None, dtypes.RESOURCE):
        return False
    seen, node = set[str](), graph.nodes.get(tensor.node)
    while node and node.inputs and node.name not in seen and node.op in PLAIN_COPIES | ENTERS | SWITCHES:
        seen.add(node.name)
        node = graph.nodes.get(node.inputs[0].node)
    return node is not None and node.op == "Const"


def _value_type(graph: Graph, group: Group, plain: set[TensorRef]) -> ValueType | None:
    sources = [tensor for tensor in group.tensors if graph.dtype(tensor) != dtypes.RESOURCE]
    if group.obstacle or group.variables or not sources or not plain.issuperset(sources):
        return None
    found = group.read_as | {graph.dtype(tensor) or 0 for tensor in sources}
    return ValueType(min(found), None) if len(found) == 1 else None


PASS = Pass("repair", "Read a Const as a value where nodes take it for a variable.", _run)
