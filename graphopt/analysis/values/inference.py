"""Shapes and constant values of every tensor, in one sweep.

The sweep sees through a Switch on a constant, and through a Merge left with one live input, so a
chain of conditionals that decide each other takes no more sweeps than one. Loop variables start with
the shape that they enter with; where a back edge disagrees, only the nodes affected are revisited.
Every fact means "if the tensor has a value at all".
"""

from __future__ import annotations

import heapq
from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from types import MappingProxyType

import numpy as np

from graphopt.analysis.interface import INPUT_OPS, declared_shape, is_screen
from graphopt.analysis.structure.validation import check_nodes
from graphopt.analysis.values.constants import Evaluator, dense_bytes
from graphopt.analysis.values.limits import SHAPE_LIMITS, Limits, Work
from graphopt.ir import dtypes
from graphopt.ir.control_flow import CONTROL_FLOW, MERGES, NEXT_ITERATIONS, SWITCHES
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node, TensorRef
from graphopt.ir.shapes import common_shape
from graphopt.ir.tensors import TensorError
from graphopt.ops.evaluate import infer_outputs, op_table
from graphopt.ops.known import MAX_PARTIAL_SIZE, SCALAR, UNKNOWN, Known, is_constant, shape_of
from graphopt.ops.registry import Call, KernelError, Op, ShapeError, Unsupported
from graphopt.ops.traits import why_impure
from graphopt.progress import counted

_DEAD = Known()
_NO_OP = Op()


class Inference:
    """What `infer` found."""

    def __init__(self) -> None:
        self.outputs: dict[str, Sequence[Known]] = {}
        """By node, in execution order."""
        self.dead: set[str] = set()
        """Nodes that constant predicates keep from running. Deadness analysis finds more."""
        self.declined: dict[str, str] = {}
        """Why each node that could have had a constant value has none."""
        self.conflicts: dict[str, str] = {}
        """Nodes whose input shapes cannot satisfy their op, and why."""

    def known(self, tensor: TensorRef) -> Known:
        """What is known about one tensor."""
        outputs = self.outputs.get(tensor.node, ())
        return outputs[tensor.port] if tensor.port < len(outputs) else UNKNOWN

    def inputs_of(self, node: Node) -> list[Known]:
        """What is known about each data input of a node."""
        outputs, inputs = self.outputs, []
        for ref in node.inputs:
            try:
                inputs.append(outputs[ref.node][ref.port])
            except LookupError:  # a back edge, or an output of an unknown op
                inputs.append(UNKNOWN)
        return inputs


def infer(
    graph: Graph,
    *,
    fed: Collection[TensorRef] = (),
    opaque: Collection[str] = (),
    without_values: Mapping[str, str] = MappingProxyType({}),
    limits: Limits = Limits(),  # noqa: B008 - a NamedTuple is immutable
    work: Work | None = None,
) -> Inference:
    """Infer from Consts and declared Placeholder shapes; `_output_shapes` is never trusted.

    Every node that does not fit its signature must be `opaque`. `without_values` gives the nodes that get
    shapes but no values, each with the reason.
    """
    with np.errstate(all="ignore"):
        return Sweep(graph, fed, opaque, without_values, Evaluator(limits, work)).run()


class Sweep:
    """Visits nodes after their inputs, and keeps what it learns in `found`."""

    def __init__(
        self,
        graph: Graph,
        fed: Collection[TensorRef],
        opaque: Collection[str],
        without_values: Mapping[str, str],
        evaluator: Evaluator,
    ) -> None:
        self.graph, self.opaque, self.without_values = graph, opaque, without_values
        self.fed_ports: dict[str, set[int]] = {}
        for node, port in fed:
            self.fed_ports.setdefault(node, set()).add(port)
        self.found = Inference()
        self.evaluator = evaluator
        self.ops = op_table()
        self.loop_merges: set[str] = set()

    def run(self) -> Inference:
        order, outputs, visit = self.graph.execution_order(), self.found.outputs, self.visit
        for node in counted(order):
            outputs[node.name] = visit(node)
        if self.loop_merges:
            self.widen_loops(order)
        return self.found

    def look_up(self, tensor: TensorRef) -> Known:
        """Like `run().known`, but it visits only what is asked about, and gives up on loop variables.

        Between questions, the graph may change wherever no answer has come from.
        """
        nodes, outputs = self.graph.nodes, self.found.outputs
        pending = [tensor.node]
        with np.errstate(all="ignore"):
            while pending:
                if (node := nodes[pending.pop()]).name in outputs:
                    continue
                if any(nodes[ref.node].op in NEXT_ITERATIONS for ref in node.inputs):
                    outputs[node.name] = ()
                elif missing := [ref.node for ref in node.inputs if ref.node not in outputs]:
                    pending += [node.name, *missing]
                else:
                    outputs[node.name] = self.visit(node)
        return self.found.known(tensor)

    def widen_loops(self, order: Sequence[Node]) -> None:
        """Revisit each loop's Merges, and the readers of whatever changes, until all back edges agree."""
        found = self.found
        position = {node.name: index for index, node in enumerate(order)}
        queued = {position[name] for name in self.loop_merges}
        pending = sorted(queued)
        while pending:
            queued.remove(index := heapq.heappop(pending))
            node = order[index]
            before, was_dead = found.outputs[node.name], node.name in found.dead
            found.dead.discard(node.name)
            found.declined.pop(node.name, None)
            found.conflicts.pop(node.name, None)
            after = found.outputs[node.name] = self.visit(node)
            if was_dead == (node.name in found.dead) and all(map(_is_same, before, after)):
                continue
            for consumer in self.graph.consumers(node.name):
                # Go back only to a loop's Merge, or a malformed cycle would never settle.
                later = position[consumer.name]
                if later not in queued and (later > index or consumer.name in self.loop_merges):
                    queued.add(later)
                    heapq.heappush(pending, later)

    def visit(self, node: Node) -> Sequence[Known]:
        name, op, found = node.name, node.op, self.found
        inputs = found.inputs_of(node)
        outputs: Sequence[Known]
        if op in INPUT_OPS and name not in self.opaque:
            return self.visit_input(node, inputs)
        if op in MERGES and name not in self.opaque:
            outputs = self.visit_merge(node, inputs)
        elif (_DEAD in inputs or not found.dead.isdisjoint(node.control_inputs)) and op not in _SURVIVORS:
            outputs = self.mark_dead(node)
        elif name in self.opaque:
            outputs = [UNKNOWN] * len(node.output_dtypes or ())
        elif op == "Const":
            outputs = [stored_constant(node)]
        elif op == "Identity":
            outputs = inputs
        elif op in CONTROL_FLOW:
            outputs = _pass_through(node, inputs)
        else:
            outputs = self.visit_operation(node, inputs)
        if name in self.without_values and any(
            known.is_constant or known.partial is not None for known in outputs
        ):
            if inputs:
                found.declined[name] = self.without_values[name]
            outputs = [known if known is _DEAD else Known(known.shape) for known in outputs]
        if name in self.fed_ports:
            outputs = [
                UNKNOWN if port in self.fed_ports[name] else known for port, known in enumerate(outputs)
            ]
        return outputs

    def mark_dead(self, node: Node) -> list[Known]:
        self.found.dead.add(node.name)
        return [_DEAD] * len(node.output_dtypes or ())

    def visit_input(self, node: Node, inputs: list[Known]) -> list[Known]:
        if is_screen(node):  # it hides the shape from TensorFlow's import, not from us
            return self.mark_dead(node) if inputs[0] is _DEAD else [Known(inputs[0].shape)]
        shape = declared_shape(self.graph, node)
        for default in inputs:
            shape = common_shape(shape, default.shape)  # nothing holds the default to the declared shape
            if default.is_constant:
                self.found.declined[node.name] = "it is an input with a default (pin it with --set)"
        return [Known(shape)]

    def visit_merge(self, node: Node, inputs: list[Known]) -> list[Known]:
        nodes, seen = self.graph.nodes, self.found.outputs
        live, back_edges = [], set()
        for index, ref in enumerate(node.inputs):
            if inputs[index] is not _DEAD:
                live.append(index)
            if nodes[ref.node].op in NEXT_ITERATIONS:
                back_edges.add(index)
        if len(live) > 1 and not back_edges:
            return [Known(reduce(common_shape, [inputs[index].shape for index in live])), SCALAR]
        if back_edges:
            self.loop_merges.add(node.name)
        earlier = seen[node.name][:1] if back_edges and node.name in seen else ()
        candidates = [known for known in earlier if known is not _DEAD]  # a loop's shape only ever widens
        if not candidates and back_edges.issuperset(live):
            return self.mark_dead(node)
        if len(live) == 1 and not back_edges:
            return [inputs[live[0]], Known.of(np.array(live[0], np.int32))]
        candidates += [inputs[i] for i in live if i not in back_edges or node.inputs[i].node in seen]
        return [Known(reduce(common_shape, map(shape_of, candidates))), SCALAR]

    def visit_operation(self, node: Node, inputs: list[Known]) -> Sequence[Known]:
        found, op = self.found, self.ops.get(node.op, _NO_OP)
        all_constant = bool(inputs) and all(map(is_constant, inputs))
        may_be_routine = all_constant and node.name not in self.without_values
        if may_be_routine and (values := self.evaluator.evaluate_routine(node, op, inputs)):
            return values
        try:
            outputs = infer_outputs(node, inputs)
        except ShapeError as error:
            found.conflicts[node.name] = str(error)
            if all_constant:
                found.declined[node.name] = f"TensorFlow would fail here: {error}"
            return [UNKNOWN] * len(node.output_dtypes or ())
        if not all_constant and not any(map(is_constant, outputs)):
            return outputs if op.moves is None else _move_elements(node, op, inputs) or outputs
        reason = self.without_values.get(node.name) or why_impure(node)
        if reason is None and node.op in self.graph.functions:
            reason = "it calls a function (`optimize` inlines calls)"
        if reason is None and (not all_constant or (outputs and all(map(is_constant, outputs)))):
            fresh = zip(outputs, node.output_dtypes or (), strict=True)
            size = sum(dense_bytes(k, dtype) or 0 for k, dtype in fresh if k.is_constant and k not in inputs)
            if (reason := self.evaluator.why_too_large(size, 0)) is None:
                return outputs
        result = reason or self.evaluator.evaluate(node, op, inputs, outputs)
        if not isinstance(result, str):
            return result
        found.declined[node.name] = result
        return [Known(known.shape) for known in outputs]


_SURVIVORS = MERGES | INPUT_OPS | {"ControlTrigger"}  # a dead input does not prove these dead


def stored_constant(node: Node) -> Known:
    """What a Const holds."""
    tensor = node.attr("value")
    try:
        return Known(tensor.shape, None if tensor.dtype in (dtypes.RESOURCE, dtypes.VARIANT) else tensor)
    except TensorError:
        return UNKNOWN


def _pass_through(node: Node, inputs: list[Known]) -> list[Known]:
    if node.op in NEXT_ITERATIONS:
        return inputs if not inputs[0].is_constant and inputs[0].partial is None else [Known(inputs[0].shape)]
    if node.op not in SWITCHES:
        return inputs
    data, selector = inputs
    count = len(node.output_dtypes or ())
    if selector.shape != () or selector.value is None:
        return [data] * count
    taken = int(selector.value) if 0 <= int(selector.value) < count else count - 1
    return [data if port == taken else _DEAD for port in range(count)]


def _move_elements(node: Node, op: Op, inputs: list[Known]) -> list[Known] | None:
    """Carry a partly known shape value through an op that only rearranges elements."""
    assert op.kernel is not None and op.moves is not None
    moved = range(len(inputs))[op.moves]
    if not any(inputs[index].is_constant or inputs[index].partial is not None for index in moved):
        return None
    output_dtypes = node.output_dtypes or ()
    if not {dtypes.INT32, dtypes.INT64}.issuperset(output_dtypes) or why_impure(node):
        return None
    if any((dense_bytes(known, dtypes.INT8) or 0) > MAX_PARTIAL_SIZE for known in inputs):
        return None
    sizes = [dense_bytes(known, dtypes.INT8) for known in infer_outputs(node, inputs)]
    if any(size is None or size > MAX_PARTIAL_SIZE for size in sizes):
        return None
    arrays = []
    for index, known in enumerate(inputs):
        if index not in moved and known.value is not None:
            arrays.append(known.value)
        elif index in moved and (elements := known.ints()) is not None:
            arrays.append(np.array(elements, object).reshape(known.shape))  # type: ignore[arg-type]
        else:
            return None
    try:
        result = op.kernel(Call(node, True), *arrays)
    except (KernelError, Unsupported):
        return None
    results = result if isinstance(result, list) else [result]
    return [
        Known.of_elements(np.asarray(elements, object), np.dtype(dtypes.name_of(dtype)))
        for elements, dtype in zip(results, output_dtypes, strict=True)
    ]


def _is_same(a: Known, b: Known) -> bool:
    if a is b:
        return True
    if a is _DEAD or b is _DEAD or a.shape != b.shape or a.is_constant or b.is_constant:
        return False
    if type(a) is not Known or type(b) is not Known:  # a subclass knows more than is compared here
        return False
    return (a.partial is None and b.partial is None) or a.ints() == b.ints()


def infer_unchecked(
    graph: Graph, fed: Collection[TensorRef] = (), without_values: Collection[str] = ()
) -> Inference:
    """`infer` with small limits, for a graph that has not been validated."""
    malformed = {fault.node for fault in check_nodes(graph) if fault.node is not None}
    hidden = dict.fromkeys(without_values, "it is fed")
    return infer(graph, fed=fed, opaque=malformed, without_values=hidden, limits=SHAPE_LIMITS)
