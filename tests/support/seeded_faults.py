"""Faults planted in the passes, to show that a check can fail: `with seeded("wrong-constant"): ...`.

They go in at `Graph.apply` and `Graph.transaction`, by the pass's name, so they hold wherever a pass lives.
"""

from contextlib import contextmanager
from unittest import mock

import numpy as np

from graphopt.analysis.deadness.checks import OUTPUT_NEVER_LIVE
from graphopt.errors import InvalidArgumentError, InvalidGraphError
from graphopt.ir import stored
from graphopt.ir.builder import make_const
from graphopt.ir.changes import Patch
from graphopt.ir.graph import Graph
from graphopt.ir.node import TensorRef

_ORDERED_OPS = ("Sub", "RealDiv", "Div", "FloorDiv", "FloorMod", "Pow", "Less", "Greater")
_REWIRING_PASSES = ("identities", "duplicates", "simplify", "inlining", "dead-branches")


def _after(causes, spoil):
    """After a patch of these passes, `spoil(graph, changes)` gives the wrong nodes to put in."""
    apply = Graph.apply

    def faulty(graph, patch, cause="edit"):
        revision = graph.revision
        apply(graph, patch, cause)
        if cause in causes:
            damage = Patch()
            for node in spoil(graph, [change for change in graph.changes_since(revision) if change.after]):
                damage.put(node)
            apply(graph, damage, cause)

    return mock.patch.object(Graph, "apply", faulty)


def _new_constants(cause, alter):
    """`alter(array)` gives the wrong value of a Const that the pass made, or None to leave it right."""

    def spoil(_graph, changes):
        for _, before, node, *_ in changes:
            if node.op != "Const" or (before and before.op == "Const"):
                continue
            tensor = node.attr("value")
            if tensor.dense_bytes < 1 << 20 and (value := alter(np.array(tensor.array()))) is not None:
                value = np.asarray(value)
                yield make_const(node.name, value, tensor.dtype, control_inputs=node.control_inputs)

    return _after([cause], spoil)


def _plus_one(array):
    return array + np.ones_like(array) if array.dtype.kind in "iuf" else None


def _reversed(array):
    return np.flip(array) if array.dtype.kind == "f" else None


def _last_bit_flipped(array):
    return (
        (array.view(f"u{array.itemsize}") ^ np.uint8(1)).view(array.dtype)
        if array.dtype.kind == "f"
        else None
    )


def _swap_operands(_graph, changes):
    nodes = [change.after for change in changes if change.after.op in _ORDERED_OPS]
    return [node.rewired(inputs=node.inputs[::-1]) for node in nodes]


def _drop_control_inputs(_graph, changes):
    return [change.after.rewired(control_inputs=()) for change in changes if change.after.control_inputs]


def _wrong_switch_branch():
    crossed = set()

    def spoil(graph, _changes):
        """Just before dead branches go, the readers of each decided Switch change sides."""
        decided = {
            node.name
            for node in graph
            if node.op == "Switch"
            and graph[node.inputs[1].node].op == "Const"
            and (graph, node.name) not in crossed
        }
        crossed.update((graph, name) for name in decided)
        for node in graph:
            inputs = [TensorRef(name, 1 - port if name in decided else port) for name, port in node.inputs]
            if tuple(inputs) != node.inputs:
                yield node.rewired(inputs=inputs)

    return _after(["constant-folding"], spoil)


def _call_other_branch(_graph, changes):
    for _, before, node, *_ in changes:
        if before and before.op in ("If", "StatelessIf") and node.has_attr("f"):
            then, otherwise = before.attr("then_branch"), before.attr("else_branch")
            yield node.edited(attrs={"f": otherwise if node.attr("f").name == then.name else then})


def _reversed_payloads():
    """Only those that are still in their file."""
    with_payload = stored.with_payload

    def faulty(data, find_route, payload):
        if not isinstance(payload, stored.InMemory):
            payload = stored.InMemory(np.frombuffer(payload.read(), np.uint8)[::-1].copy())
        return with_payload(data, find_route, payload)

    return mock.patch.object(stored, "with_payload", faulty)


def _refusal(make_error):
    transaction = Graph.transaction

    @contextmanager
    def faulty(graph):
        with transaction(graph):
            yield
            raise make_error(graph)

    return mock.patch.object(Graph, "transaction", faulty)


def _never_live(graph):
    names = [node.name for node in graph]
    return InvalidGraphError(OUTPUT_NEVER_LIVE.at(name, "can never have a value") for name in names[-1:])


FAULTS = {
    "wrong-constant": lambda: _new_constants("constant-folding", _plus_one),
    "wrong-last-bit": lambda: _new_constants("constant-folding", _last_bit_flipped),
    "wrong-weights": lambda: _new_constants("batch-norm", _plus_one),
    "swapped-operands": lambda: _after(_REWIRING_PASSES, _swap_operands),
    "dropped-control-input": lambda: _after((*_REWIRING_PASSES, "constant-folding"), _drop_control_inputs),
    "wrong-switch-branch": _wrong_switch_branch,
    "wrong-if-branch": lambda: _after(["inlining"], _call_other_branch),
    "refusal": lambda: _refusal(lambda _: InvalidArgumentError("This graph cannot be rewritten.")),
    "false-dead-output": lambda: _refusal(_never_live),
}

# These show only where a model is frozen, lowered or read from a file.
FAULTS_BEYOND_SIMPLIFYING = {
    "wrong-variable": lambda: _new_constants("freeze", _reversed),
    "wrong-lowering": lambda: _new_constants("basic-arithmetic", _plus_one),
    "wrong-payload": _reversed_payloads,
}


def seeded(name):
    """A context in which `fold` and `optimize` have this fault, in this process."""
    return (FAULTS | FAULTS_BEYOND_SIMPLIFYING)[name]()
