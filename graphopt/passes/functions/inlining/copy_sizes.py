"""How many bytes the copies would take that a SavedModel was rewritten without.

The functions have been simplified by now, so a copy would stay much as its function is. What other passes
might still take out of a copy is not counted, which keeps the estimate low.
"""

from typing import NamedTuple

from graphopt.analysis.calls import CallGraph
from graphopt.ir.function import ARG, RETVAL, callee
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node, encoded_length
from graphopt.ops.traits import PLAIN_COPIES
from graphopt.passes.functions.inlining.copying import MAX_PREFIX, unannotated
from graphopt.passes.functions.inlining.obstacles import unit_attr, why_not_copied
from graphopt.rewrite.rewriter import Rewriter

_MAY_GO = PLAIN_COPIES | {ARG, RETVAL, "Const", "NoOp", "IdentityN"}
_SURE_SHARE = 0.75  # what a caller knows of its arguments may simplify a copy further


class _Copy(NamedTuple):
    size: int = 0
    names: int = 0
    """How many times it spells a node's name. The name of the call goes before each."""


def bytes_of_copies(rw: Rewriter) -> int:
    """What inlining the calls of the graph would add, of the functions that stay in any case."""
    graph, calls = rw.graph, rw.job.refresh_calls()
    staying = set(calls.reachable(calls.exported))
    copies: dict[str, _Copy] = {}
    for name in calls.callees_first():
        if name in staying and name not in calls.kept and (inner := rw.job.rewriters.get(name)):
            parts = [
                _copy_of(node, inner, calls, copies) or _own(node) for node in _computing(inner.graph, name)
            ]
            copies[name] = _Copy(*map(sum, zip(*parts, strict=True)))
    total = sum(copy.size for node in graph if (copy := _copy_of(node, rw, calls, copies)))
    return int(total * _SURE_SHARE)


def _computing(body: Graph, name: str) -> list[Node]:
    """The nodes that the results are computed from, less those that only pass a tensor on or are constant."""
    needed = body.ancestors(body.functions[name].results)
    return [node for node in body if node.name in needed and node.op not in _MAY_GO]


def _own(node: Node) -> _Copy:
    bare = unannotated(node).rewired(name=node.name, inputs=node.inputs, control_inputs=())
    return _Copy(encoded_length(bare), 1 + len(node.inputs))


def _copy_of(node: Node, rw: Rewriter, calls: CallGraph, copies: dict[str, _Copy]) -> _Copy | None:
    """What would take the place of the node, if it is a call that would be inlined."""
    if (target := callee(node, rw.graph)) is None or target.name not in copies or node.name in rw.protected:
        return None
    function, copy = rw.graph.functions[target.name], copies[target.name]
    if unit_attr(node.attr, target.attrs.get, function.attr) or why_not_copied(
        calls, rw.graph, node, function
    ):
        return None
    return copy._replace(size=copy.size + copy.names * (len(node.name[:MAX_PREFIX]) + 1))
