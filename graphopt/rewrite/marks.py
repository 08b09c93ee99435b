"""The attrs with a leading underscore, by which TensorFlow and other tools mark a node."""

from __future__ import annotations

from graphopt.ir.node import Node, per_definition, stored_attrs
from graphopt.rewrite.gradients import GRADIENT_ATTR
from graphopt.rewrite.rewriter import Rewriter

_BOOKKEEPING_ATTRS = frozenset({
    "_acd_function_control_output", "_class", "_has_manual_control_dependencies", "_output_shapes",
    "_user_specified_name", "_XlaHasReferenceVars",
})  # fmt: skip


def is_marked(rw: Rewriter, node: Node) -> bool:
    """Whether the node has an attr that a compiler, a converter or a later gradient may read."""
    marks = _marks(node)
    return bool(marks) and (rw.is_differentiable or marks != {GRADIENT_ATTR})


@per_definition
def _marks(node: Node) -> set[str]:
    return {name for name in stored_attrs(node) if name.startswith("_")} - _BOOKKEEPING_ATTRS
