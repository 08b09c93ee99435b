"""Inferring again after an edit, without repeating the shape rules whose inputs are as they were.

Most passes change a few nodes of a body and no shape, and then the next pass asks for inference again.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from graphopt.analysis.values.inference import Inference, Sweep
from graphopt.ir.node import Node
from graphopt.ops.known import Known, is_constant


class Earlier(NamedTuple):
    """The nodes of a body as they once were, and what was inferred then."""

    nodes: Mapping[str, Node]
    found: Inference


class Resweep(Sweep):
    """Finds what a Sweep would. Facts are compared by identity, so a Const must keep its earlier one."""

    def __init__(self, earlier: Earlier, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.earlier = earlier

    def visit(self, node: Node) -> Sequence[Known]:
        outputs = super().visit(node)
        if node.op == "Const" and outputs[0].is_constant and self._earlier_node(node):
            before = self.earlier.found.outputs[node.name]
            return before if before[0].is_constant else outputs
        return outputs

    def visit_operation(self, node: Node, inputs: list[Known]) -> Sequence[Known]:
        name, found = node.name, self.earlier.found
        if (old := self._earlier_node(node)) is None:
            return super().visit_operation(node, inputs)
        before = found.outputs[name]
        if found.inputs_of(old) == inputs:
            # Whether a value is computed depends on limits and on what is protected, so that is decided anew.
            is_open = name in found.declined or name in found.conflicts or name in found.dead
            if not (is_open or any(map(is_constant, before)) or all(map(is_constant, inputs))):
                return before
        outputs = super().visit_operation(node, inputs)
        # Keeping the earlier of two equal facts spares the readers.
        return before if len(outputs) == 1 and _is_same_partial(before[0], outputs[0]) else outputs

    def _earlier_node(self, node: Node) -> Node | None:
        old = self.earlier.nodes.get(node.name)
        return old if old is node or (old and old.same_definition(node)) else None


def _is_same_partial(a: Known, b: Known) -> bool:
    return a.partial is not None and b.partial is not None and a.shape == b.shape and a.ints() == b.ints()
