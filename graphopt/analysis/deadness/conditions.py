"""When each output of a Switch is taken, as a formula over as few unknown conditions as possible."""

from __future__ import annotations

from collections.abc import Callable, Collection

import numpy as np

from graphopt.analysis.deadness.predicates import FALSE, TRUE, Predicates, Variable
from graphopt.analysis.interface import INPUT_OPS
from graphopt.analysis.structure.frames import ROOT, Frames, back_edges
from graphopt.analysis.structure.validation import check_nodes
from graphopt.analysis.values.constants import Evaluator
from graphopt.analysis.values.inference import stored_constant
from graphopt.analysis.values.limits import SHAPE_LIMITS
from graphopt.ir import dtypes
from graphopt.ir.control_flow import CONTROL_FLOW, ENTERS, EXITS, MERGES, SWITCHES
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node, TensorRef
from graphopt.ops.evaluate import infer_outputs, op_table
from graphopt.ops.known import UNKNOWN, Known
from graphopt.ops.registry import ShapeError
from graphopt.ops.traits import PLAIN_COPIES, why_impure

_FORWARDING = SWITCHES | ENTERS | PLAIN_COPIES | {"LoopCond"}
_RESHAPES = frozenset({"Reshape", "Squeeze"})  # a selector has one element, so they change nothing
_ARITY = {"LogicalNot": 1, "LogicalAnd": 2, "LogicalOr": 2}

_Query = tuple[TensorRef, str | None]
"""A tensor, and the loop in whose first iteration its value is wanted, if any."""


class Conditions:
    """Values of selectors, each valid whenever the tensor is live. Ask only about nodes already swept."""

    def __init__(
        self,
        graph: Graph,
        frames: Frames,
        predicates: Predicates,
        *,
        liveness: Callable[[TensorRef], int],
        is_opaque: Callable[[TensorRef], bool],
        iterating: Collection[str],
    ) -> None:
        self._graph, self._nodes, self._frames, self._predicates = graph, graph.nodes, frames, predicates
        self._liveness, self._is_opaque, self._iterating = liveness, is_opaque, iterating
        self.assumed_idle: set[str] = set()
        """Loops whose condition is false at first, and so was taken to be never asked again."""
        self._truths: dict[TensorRef, int] = {}
        self._origins: dict[TensorRef, TensorRef] = {}
        self._constants: dict[_Query, Known | None] = {}
        self._evaluator = Evaluator(SHAPE_LIMITS)

    def choices(self, switch: Node, count: int) -> list[int]:
        """For each output of a Switch, when it is the one taken."""
        predicates, selector = self._predicates, switch.inputs[1]
        origin = self._origin(selector)
        # A reference variable may change between two reads.
        is_reread = dtypes.is_ref(self._graph.dtype(selector) or 0)
        if switch.op != "_SwitchN":
            truth = predicates.variable(self._reading_by(switch)) if is_reread else self._truth(origin)
            return [predicates.negate(truth), truth]
        if (index := self._scalar(origin)) is not None:
            taken = index if 0 <= index < count else count - 1
            return [TRUE if port == taken else FALSE for port in range(count)]
        variable = self._reading_by(switch) if is_reread else self._variable(origin)
        choices, none_yet = [], TRUE
        for port in range(count - 1):
            matches = predicates.variable(variable._replace(equals=port))
            choices.append(predicates.both(none_yet, matches))
            none_yet = predicates.both(none_yet, predicates.negate(matches))
        return [*choices, none_yet]

    def _reading_by(self, switch: Node) -> Variable:
        return Variable(f"{switch.inputs[1]}@{switch.name}", self._frames.frame_of(switch.name))

    def _variable(self, tensor: TensorRef) -> Variable:
        return Variable(str(tensor), self._frames.output_frame(tensor.node))

    def _producer(self, tensor: TensorRef) -> Node | None:
        """The node that decides the tensor's value, if it may be looked into."""
        node = self._nodes.get(tensor.node)
        return None if node is None or node.op in INPUT_OPS or self._is_opaque(tensor) else node

    def _copied_from(self, node: Node, port: int) -> TensorRef | None:
        """The tensor whose value this output repeats."""
        sources = node.inputs[:1] if node.op in _FORWARDING else ()
        if node.op == "IdentityN":
            sources = node.inputs[port : port + 1]
        elif node.op in MERGES and port == 0 and not back_edges(node, self._graph):
            sources = tuple({ref: None for ref in node.inputs if self._liveness(ref) != FALSE})
        if len(sources) != 1 or dtypes.is_ref(self._graph.dtype(sources[0]) or 0):
            return None
        return sources[0]

    def _origin(self, tensor: TensorRef) -> TensorRef:
        """The tensor behind any copies and reshapes. It stops at a LoopCond, of which more may be known."""
        if tensor in self._origins:
            return self._origins[tensor]
        chain = []
        while tensor not in self._origins:
            chain.append(tensor)
            node, source = self._producer(tensor), None
            if node is not None and node.op in _RESHAPES and node.inputs:
                source = None if dtypes.is_ref(self._graph.dtype(node.inputs[0]) or 0) else node.inputs[0]
            elif node is not None and node.op != "LoopCond":
                source = self._copied_from(node, tensor.port)
            if source is None:
                self._origins[tensor] = tensor
            else:
                tensor = source
        self._origins.update(dict.fromkeys(chain, self._origins[tensor]))
        return self._origins[tensor]

    def _truth(self, wanted: TensorRef) -> int:
        truths, pending = self._truths, [wanted]
        while pending:
            if (tensor := pending[-1]) in truths:
                pending.pop()
                continue
            node = self._producer(tensor)
            operands = [] if node is None else self._operands(node)
            if missing := [operand for operand in operands if operand not in truths]:
                pending += reversed(missing)
            elif node is not None and operands:
                truths[tensor] = self._combine(node, [truths[operand] for operand in operands])
            else:
                truths[tensor] = self._leaf(tensor, node)
        return truths[wanted]

    def _operands(self, node: Node) -> list[TensorRef]:
        if len(node.inputs) != (1 if node.op == "LoopCond" else _ARITY.get(node.op)):
            return []
        if any(dtypes.is_ref(self._graph.dtype(ref) or 0) for ref in node.inputs):
            return []
        return [self._origin(ref) for ref in node.inputs]

    def _combine(self, node: Node, operands: list[int]) -> int:
        if node.op == "LogicalNot":
            return self._predicates.negate(operands[0])
        if node.op == "LogicalOr":
            return self._predicates.any_of(operands)
        frame = self._frames.frame_of(node.name)
        may_be_idle = node.op == "LoopCond" and frame != ROOT and frame not in self._iterating
        if may_be_idle and self._scalar(node.inputs[0], frame) == 0:
            self.assumed_idle.add(frame)
            return FALSE
        return self._predicates.all_of(operands)

    def _leaf(self, tensor: TensorRef, node: Node | None) -> int:
        if (value := self._scalar(tensor)) is not None:
            return TRUE if value else FALSE
        if node is not None and node.op in MERGES and not tensor.port and not back_edges(node, self._graph):
            # A choice between constants, as in `cond(p, lambda: True, lambda: False)`.
            cases = [(p, self._scalar(ref)) for ref in node.inputs if (p := self._liveness(ref)) != FALSE]
            values = {value for _, value in cases}
            if values in ({0}, {1}):
                return TRUE if values == {1} else FALSE
            if values == {0, 1} and self._predicates.overlap(p for p, _ in cases)[1] == FALSE:
                return self._predicates.any_of(p for p, value in cases if value)
        return self._predicates.variable(self._variable(tensor))

    def _scalar(self, tensor: TensorRef, first_of: str | None = None) -> int | None:
        """The one element of a tensor that is computed from constants alone."""
        known = self._constant((tensor, first_of))
        if known is None or any(size != 1 for size in known.shape or ()):
            return None
        value = known.value
        return int(value.item()) if value is not None and value.dtype.kind in "biu" else None

    def _constant(self, wanted: _Query) -> Known | None:
        """Depth first, giving up on a node at its first operand that is not constant."""
        constants = self._constants
        pending: list[tuple[_Query, Node, list[_Query], list[Known]]] = []
        query = wanted
        while wanted not in constants:
            if query not in constants and (node := self._producer(query[0])) is not None:
                pending.append((query, node, self._constant_operands(node, query), []))
            elif (known := constants.setdefault(query, None)) is not None:
                pending[-1][3].append(known)
            else:
                constants.update(dict.fromkeys(entry[0] for entry in pending))
                break
            query, node, operands, found = pending[-1]
            if len(found) < len(operands):
                query = operands[len(found)]
            else:
                constants[query] = self._evaluate(node, query[0].port, found)
                pending.pop()
        return constants[wanted]

    def _constant_operands(self, node: Node, query: _Query) -> list[_Query]:
        tensor, first_of = query
        if (source := self._copied_from(node, tensor.port)) is not None:
            return [(source, None if node.op in ENTERS else first_of)]
        if node.op in EXITS and (frame := self._frames.frame_of(node.name)) in self.assumed_idle:
            return [(ref, frame) for ref in node.inputs]  # its first iteration is its last
        if node.op in MERGES and not tensor.port and first_of == self._frames.frame_of(node.name):
            back = set(back_edges(node, self._graph))
            entries = [ref for ref in node.inputs if ref not in back]
            return [(entries[0], first_of)] if back and len(entries) == 1 else []
        return [] if node.op in CONTROL_FLOW else [(ref, first_of) for ref in node.inputs]

    def _evaluate(self, node: Node, port: int, inputs: list[Known]) -> Known | None:
        if (not inputs and node.op != "Const") or check_nodes(self._graph, [node]):
            return None
        if node.op == "Const":
            return None if (known := stored_constant(node)) is UNKNOWN else known
        if node.op in CONTROL_FLOW or node.op in _FORWARDING or node.op == "IdentityN":
            return inputs[0] if len(inputs) == 1 else None
        op = op_table().get(node.op)
        if op is None or node.op in self._graph.functions or why_impure(node):
            return None
        try:
            with np.errstate(all="ignore"):
                outputs = self._evaluator.evaluate(node, op, inputs, infer_outputs(node, inputs))
        except ShapeError:
            return None
        return outputs[port] if not isinstance(outputs, str) and port < len(outputs) else None
