"""One call, If, Case or While: which functions it runs, whether it fits them, and whether it is lowered."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphopt.analysis.structure.cycles import find_cycles
from graphopt.analysis.structure.frames import find_frames
from graphopt.analysis.structure.validation import check_nodes
from graphopt.ir import dtypes
from graphopt.ir.attrs import FunctionRef
from graphopt.ir.control_flow import CALLS, CASES, IFS, WHILES
from graphopt.ir.function import Function
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node
from graphopt.schema.signatures import declared_attrs

ALL_IFS, ALL_WHILES = IFS | {"_If"}, WHILES | {"_While"}
"""With the internal forms, which can be run but are never rewritten."""
LOWERABLE = IFS | CASES | WHILES
LOWER_CALL_ATTR = "_lower_as_multi_device_function"
LOWER_ATTR = "_lower_using_switch_merge"
_XLA_MARKS = ("_xla_compile_id", "_tpu_replicate")


class Misfit(NamedTuple):
    """A function that a node does not fit, and the difference, worded to follow the node's name."""

    function: Function
    problem: str


def branches(node: Node) -> Sequence[FunctionRef]:
    """The functions of an If or Case, by the value that selects each: so an If's `else` is first."""
    return node.attr("branches") if node.op in CASES else [node.attr("else_branch"), node.attr("then_branch")]


def callees(node: Node, graph: Graph) -> list[str]:
    """The functions that a valid node can run: its `branches`, or a While's condition and then its body."""
    if node.op in graph.functions:
        return [node.op]
    if node.op in CASES or node.op in ALL_IFS:
        return [branch.name for branch in branches(node)]
    attrs = ("f",) if node.op in CALLS else ("cond", "body") if node.op in ALL_WHILES else ()
    return [node.attr(attr).name for attr in attrs]


def misfit(node: Node, graph: Graph) -> Misfit | None:
    """The first callee whose arguments or results are not of the dtypes that a valid node declares."""
    has_selector = node.op in ALL_IFS or node.op in CASES
    passed = [dtypes.base(dtype) for dtype in (node.input_dtypes or ())[has_selector:]]
    for position, name in enumerate(callees(node, graph)):
        if (function := graph.functions.get(name)) is None or declared_attrs(function.signature):
            continue  # an op, or a generic function, whose dtypes follow from the call
        results = [each.dtype for each in function.signature.outputs]
        if pair := _difference(passed, [each.dtype for each in function.signature.inputs], "argument"):
            return Misfit(function, f"passes {pair[0]} to '{name}', which takes {pair[1]}")
        if node.op in ALL_WHILES and position == 0:  # a condition may be of any dtype
            if len(results) != 1:
                return Misfit(function, f"expects 1 result from '{name}', not {len(results)}")
        elif pair := _difference(node.output_dtypes or (), results, "result"):
            return Misfit(function, f"expects {pair[0]} from '{name}', which returns {pair[1]}")
    return None


def _difference(ours: Sequence[int], theirs: Sequence[int], noun: str) -> tuple[str, str] | None:
    """The first point in which two lists of dtypes differ, as each side has it."""
    if len(ours) != len(theirs):
        return f"{len(ours)} {noun}(s)", str(len(theirs))
    for index, (our, their) in enumerate(zip(ours, theirs, strict=True)):
        if our != their:
            return f"{dtypes.name_of(our)} as {noun} {index}", dtypes.name_of(their)
    return None


def is_well_formed(function: Function) -> bool:
    """Whether the function has a body of fixed types, with no fault in its nodes, cycles or loops."""
    body = function.body
    return body is not None and not (
        body.defects or check_nodes(body) or find_cycles(body) or find_frames(body).diagnostics
    )


def is_lowered(node: Node) -> bool:
    """Whether the node asks TensorFlow to replace it by its functions' bodies, even with the optimisers off.

    TensorFlow then runs only what the outputs that are read need, so the other inputs need no feeding.
    """
    return any(node.attr(name, False) is True for name in (LOWER_ATTR, LOWER_CALL_ATTR))


def becomes_switches(node: Node, graph: Graph) -> bool:
    """Whether an If, Case or While asks to be lowered and nothing stops TensorFlow from doing all of it.

    It is false for a malformed node, so that all its inputs are checked and the fault is reported.
    """
    if node.op not in LOWERABLE or node.attr(LOWER_ATTR, False) is not True:
        return False
    if not node.inputs or any(node.attr(mark, None) for mark in _XLA_MARKS) or check_nodes(graph, [node]):
        return False
    functions = map(graph.functions.get, callees(node, graph))
    return all(map(_tensorflow_inlines, functions)) and misfit(node, graph) is None


def _tensorflow_inlines(function: Function | None) -> bool:
    if function is None or function.body is None or function.body.defects:
        return False
    return not function.attr("_noinline", None) and function.attr("api_implements", None) is None
