"""The shapes and small constants that TensorFlow's import sees, and the nodes that it may refuse.

This is not `infer`, which keeps only what is sure to hold in a run. The import believes `_output_shapes` and
the declared shapes of variables and arguments, and cannot tell which input a Merge takes.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from graphopt.analysis.importing.outputs import VAGUE, exact_outputs
from graphopt.analysis.importing.patterns import fit_pattern, patterns
from graphopt.analysis.importing.quirks import is_awkward_slice, is_quirky
from graphopt.analysis.interface import INPUT_OPS, declared_shape
from graphopt.analysis.structure.validation import check_nodes
from graphopt.analysis.values.constants import Evaluator
from graphopt.analysis.values.inference import Sweep, stored_constant
from graphopt.analysis.values.limits import SHAPE_LIMITS
from graphopt.analysis.values.shape_notes import noted_shapes
from graphopt.ir import dtypes
from graphopt.ir.control_flow import CONTROL_FLOW, ENTERS, EXITS, MERGES, SWITCHES
from graphopt.ir.function import ARG, RETVAL, callee
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node, TensorRef, per_definition
from graphopt.ir.shapes import Shape, are_compatible, common_shape
from graphopt.ops.common import merge_shapes
from graphopt.ops.evaluate import op_table
from graphopt.ops.known import MAX_PARTIAL_SIZE, SCALAR, UNKNOWN, Known, shape_of
from graphopt.ops.traits import REGISTERED_VARIABLES
from graphopt.progress import counted

HANDLES = (dtypes.RESOURCE, dtypes.VARIANT)
_INDEX_TYPES = (dtypes.INT32, dtypes.INT64)
_MAX_CALL_DEPTH = 24
_VISITS_PER_NODE, _SPARE_VISITS = 4, 50_000  # a function is followed anew for each set of shapes
_UNCHECKED = CONTROL_FLOW | INPUT_OPS | REGISTERED_VARIABLES | {"Const", "Identity", "IdentityN", ARG}
_FOLLOWED_AS_SHAPES = frozenset({"Cast", "Concat", "ConcatV2", "StridedSlice"})


@dataclass(slots=True)
class Verdict:
    """What the import makes of one node. Nodes may share one, so treat it as read-only."""

    outputs: Sequence[Known]
    conflict: str | None = None
    """Why the node fails on inputs of these shapes, if it is sure to."""
    is_doubtful: bool = False
    """Whether the import may refuse it all the same."""
    is_opaque: bool = False
    """Whether TensorFlow may know more about the outputs than we can tell."""
    checks_inputs: bool = True


class Importer:
    """The import of one graph. It follows each call into its function, with the shapes of that call."""

    def __init__(self, bodies: Iterable[Graph], *, computes: bool = True) -> None:
        """With `computes` it knows every value that TensorFlow does. Without, only those of Consts."""
        self.bodies, self.computes = {body.function_name: body for body in bodies}, computes
        self.arithmetic: dict[Hashable, Verdict] = {}
        self._calls: dict[Hashable, Verdict] = {}
        self._malformed: dict[str | None, set[str | None]] = {}
        self._nodes_left = _VISITS_PER_NODE * sum(map(len, self.bodies.values())) + _SPARE_VISITS

    def judged(self, view: ImportView) -> Iterator[tuple[Node, list[Known], Verdict]]:
        """Take a view through its graph, and give each well-formed node with its inputs and verdict."""
        body = view.graph
        if body.function_name not in self._malformed:
            self._malformed[body.function_name] = {fault.node for fault in check_nodes(body)}
        for node in counted(body.execution_order()):
            if node.name not in self._malformed[body.function_name]:
                inputs = view.inputs_of(node)
                yield node, inputs, (verdict := view.judge(node, inputs))
                view.record(node, inputs, verdict)

    def follow_call(self, name: str, inputs: list[Known], depth: int) -> Verdict | None:
        """What the import makes of a call of this function; None if we cannot tell."""
        key = name, *[(known.shape, small_integers(known)) for known in inputs]
        body = self.bodies.get(name)
        if key not in self._calls and body is not None and depth < _MAX_CALL_DEPTH and self._nodes_left > 0:
            self._nodes_left -= len(body)
            results, doubts = {}, False
            for node, seen, verdict in self.judged(view := ImportView(self, body, inputs, depth + 1)):
                if verdict.conflict:
                    self._calls[key] = Verdict((), f"{verdict.conflict}, at '{node.name}' in '{name}'")
                    break
                doubts |= verdict.is_doubtful and node.signature is not None
                if node.op == RETVAL:
                    results[node.attr("index")] = Known(seen[0].shape)
            else:
                outputs = [results.get(index, UNKNOWN) for index in range(len(body.functions[name].results))]
                self._calls[key] = Verdict(outputs, is_doubtful=doubts, is_opaque=bool(view.opaque))
        return self._calls.get(key)


class ImportView:
    """Give it the nodes of a well-formed graph in execution order: first to `judge`, then to `record`."""

    def __init__(
        self, importer: Importer, graph: Graph, arguments: Sequence[Known] | None = None, depth: int = 0
    ) -> None:
        """A body that is reached through a call has its `arguments`, and `_output_shapes` is ignored."""
        self._importer, self.graph, self._depth, self._ops = importer, graph, depth, op_table()
        uncomputed = {} if importer.computes else {node.name: "" for node in graph if node.inputs}
        self._sweep = Sweep(graph, (), (), uncomputed, Evaluator(SHAPE_LIMITS))
        self._arguments: dict[str, Known] = {}
        if function := graph.functions.get(graph.function_name or ""):
            declared = {name: Known(shape) for name, shape in function.argument_shapes.items()}
            given = dict(zip(function.arguments, arguments or (), strict=False))
            self._arguments = given if depth else declared
        self.awkward_slices: set[str] = set()
        """Nodes whose result the import fails to follow, if another op reads it as a shape."""
        self._depths: dict[str, int] = {}  # how many branches and loops each node is inside
        self._without_depth: list[str] = []  # most views are never asked about branches
        self.opaque: set[str] = set()
        """Nodes whose outputs' shapes TensorFlow may know better than we do."""
        self.stale_notes: list[str] = []
        """Nodes whose `_output_shapes` contradicts what the import infers."""

    def inputs_of(self, node: Node) -> list[Known]:
        """What the import knows of each input, from the nodes that have been recorded."""
        return self._sweep.found.inputs_of(node)

    def judge(self, node: Node, inputs: list[Known]) -> Verdict:
        """What the import makes of the node, were it to see these inputs."""
        if node.op in _UNCHECKED:
            shapes = self._declared_or_passed_on(node, inputs)
            if node.op == "PlaceholderWithDefault" and not are_compatible(inputs[0].shape, shapes[0].shape):
                return Verdict(shapes, "its default does not have the shape that it declares")
            return Verdict(shapes, checks_inputs=False)
        if not _is_float_arithmetic(node):
            return self._judge_operation(node, inputs)
        key = node.op, *map(shape_of, inputs)  # a large graph repeats a few such cases
        if (verdict := self._importer.arithmetic.get(key)) is None:
            shapes = [Known(known.shape) for known in inputs]
            verdict = self._importer.arithmetic[key] = self._judge_operation(node, shapes)
        return verdict

    def _judge_operation(self, node: Node, inputs: list[Known]) -> Verdict:
        unknown = [UNKNOWN] * len(node.output_dtypes or ())
        if (target := callee(node, self.graph)) and not node.attr("_disable_call_shape_inference", False):
            called = self._importer.follow_call(target.name, inputs, self._depth) or Verdict(unknown)
            return called if len(called.outputs) == len(unknown) else replace(called, outputs=unknown)
        has_rule = node.op in self._ops and self._ops[node.op].shape_rule is not None
        fitted = fit_pattern(node, inputs) if node.op in patterns() else None
        is_misfit = fitted is None and node.op in patterns()
        if has_rule:
            types = node.input_dtypes or ()
            plain = [
                UNKNOWN if dtype in HANDLES else known for known, dtype in zip(inputs, types, strict=True)
            ]
            with np.errstate(all="ignore"):
                outputs = self._sweep.visit_operation(node, plain)
            if node.name in self._sweep.without_values:
                outputs = [Known(known.shape) for known in outputs]
            if conflict := self._sweep.found.conflicts.pop(node.name, None):
                return Verdict(unknown, conflict)
            is_doubtful = is_misfit or is_quirky(node, inputs)
            checks = len(inputs) > 1 or not self._ops[node.op].is_elementwise
            if fitted is not None:  # the import may assume more than a rule, which speaks of any run
                outputs = list(map(_with_shape, outputs, exact_outputs(node, inputs) or fitted))
            is_vague = node.op in VAGUE and not all(known.is_constant for known in outputs)
            return Verdict(outputs, None, is_doubtful, is_vague, checks)
        if fitted is not None:
            outputs = _listed_shapes(node) or list(map(Known, exact_outputs(node, inputs) or fitted))
            return Verdict(
                outputs, None, is_quirky(node, inputs), node.op in VAGUE, patterns()[node.op] != "*"
            )
        if node.op in self.graph.functions or not inputs:
            return Verdict(_listed_shapes(node) or unknown, checks_inputs=False)
        return Verdict(unknown, is_doubtful=True, is_opaque=True)

    def record(self, node: Node, inputs: list[Known], verdict: Verdict) -> None:
        """Take note of what the node's readers will see."""
        name, outputs = node.name, verdict.outputs
        if notes := () if self._depth else noted_shapes(node):
            outputs = self._with_notes(node, list(outputs), notes)
        self._sweep.found.outputs[name] = outputs
        self._without_depth.append(name)
        if verdict.is_opaque or (self.opaque and any(ref.node in self.opaque for ref in node.inputs)):
            is_open = any(known.shape is None or None in known.shape for known in outputs)
            if is_open and node.op not in INPUT_OPS | MERGES and not notes:
                self.opaque.add(name)
        if node.op in _FOLLOWED_AS_SHAPES and (
            any(ref.node in self.awkward_slices for ref in node.inputs)
            or (node.op == "StridedSlice" and not verdict.conflict and is_awkward_slice(node, *inputs))
        ):
            self.awkward_slices.add(name)

    def _with_notes(self, node: Node, outputs: list[Known], notes: Sequence[Shape]) -> list[Known]:
        for port, (noted, dtype) in enumerate(zip(notes, node.output_dtypes or (), strict=False)):
            if dtype in HANDLES or noted is None or noted == outputs[port].shape:
                continue
            if not are_compatible(noted, outputs[port].shape):
                self.stale_notes.append(node.name)
            elif not outputs[port].is_constant and outputs[port].partial is None:
                outputs[port] = Known(merge_shapes(noted, outputs[port].shape))
        return outputs

    def is_in_branch(self, node: Node) -> bool:
        """Whether a run may skip the node."""
        for name in self._without_depth:
            self._record_depth(self.graph[name])  # the recorded node may read screens, which have no depth
        self._without_depth.clear()
        return any(map(self._depths.get, node.producers))

    def reads_as_shape(self, node: Node, tensor: TensorRef) -> bool:
        """Whether the node's shape function may trip over an awkward slice in this input."""
        if tensor.node not in self.awkward_slices or self.graph.dtype(tensor) not in _INDEX_TYPES:
            return False
        op = self._ops.get(node.op)
        is_blind = op.is_elementwise if op else patterns().get(node.op) == "*"
        return not (is_blind or node.op in CONTROL_FLOW | INPUT_OPS | _FOLLOWED_AS_SHAPES | {"Identity"})

    def _record_depth(self, node: Node) -> None:
        depth, depths = 0, self._depths
        for name in node.producers:
            if (around := depths.get(name, 0)) > depth:
                depth = around
        if node.op in CONTROL_FLOW:
            ends_branch = node.op in MERGES and all(ref.node in depths for ref in node.inputs)
            depth = max(0, depth + (node.op in SWITCHES) - (ends_branch or node.op in EXITS))
        depths[node.name] = depth

    def _declared_or_passed_on(self, node: Node, inputs: list[Known]) -> list[Known]:
        """The outputs of a node that only declares or hands on a tensor."""
        op = node.op
        if op == "Const":
            known = stored_constant(node)
            is_small = math.prod(filter(None, known.shape or ())) <= MAX_PARTIAL_SIZE
            return [known if is_small else Known(known.shape)]
        if op in ("Identity", "IdentityN"):
            return inputs
        if op in INPUT_OPS:
            return [Known(declared_shape(self.graph, node))]
        if op in REGISTERED_VARIABLES:
            shape = node.attr("shape")
            return [Known(None if op == "Variable" and shape == () else shape)]
        if op == ARG:
            is_declared_handle = node.attr("T") in HANDLES and not self._depth
            return [UNKNOWN if is_declared_handle else self._arguments.get(node.name, UNKNOWN)]
        if op in MERGES:  # a loop's back edge is not recorded yet, so it is unknown, as it is to TensorFlow
            return [Known(reduce(common_shape, map(shape_of, inputs))), SCALAR]
        if op in ENTERS and not node.attr("is_constant"):
            return [UNKNOWN]
        passed = inputs[:1] if op in SWITCHES else [Known(known.shape) for known in inputs]
        return passed * len(node.output_dtypes or ())


@per_definition
def _is_float_arithmetic(node: Node) -> bool:
    """Whether only the shapes of the node's inputs matter. No shape function reads what it computes."""
    op = op_table().get(node.op)
    return (
        op is not None and op.is_elementwise and node.output_dtypes in ((dtypes.FLOAT32,), (dtypes.FLOAT64,))
    )


def small_integers(known: Known) -> bytes | None:
    """The value of a constant that a shape function may read as sizes, in a form that can be compared."""
    value = known.value
    return value.tobytes() if value is not None and value.dtype.kind in "iu" else None


def _with_shape(known: Known, shape: Shape) -> Known:
    is_news = shape is not None and are_compatible(known.shape, shape) and known.partial is None
    return Known(merge_shapes(known.shape, shape)) if is_news and not known.is_constant else known


def _listed_shapes(node: Node) -> list[Known]:
    """The outputs of a node that lists their shapes, as an If or an iterator does; else none."""
    shapes: tuple[Shape, ...] = node.attr("output_shapes", ())
    fits = isinstance(shapes, tuple) and len(shapes) == len(node.output_dtypes or ())
    pairs = zip(shapes, node.output_dtypes or (), strict=True) if fits else ()
    return [UNKNOWN if dtype in HANDLES else Known(shape) for shape, dtype in pairs]
