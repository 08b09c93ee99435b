"""What a rewrite must leave alone in a function that TensorFlow may still differentiate."""

from __future__ import annotations

from collections.abc import Iterable

from graphopt.ir import dtypes
from graphopt.ir.changes import Change
from graphopt.ir.function import ARG, RETVAL
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node

GRADIENT_ATTR = "_gradient_op_type"
_WITHOUT_GRADIENT = frozenset({"StopGradient", "ZerosLike", "OnesLike"})
_DIFFERENTIABLE = frozenset({
    dtypes.FLOAT16, dtypes.BFLOAT16, dtypes.FLOAT32, dtypes.FLOAT64, dtypes.COMPLEX64, dtypes.COMPLEX128,
    dtypes.RESOURCE, dtypes.VARIANT, None,
})  # fmt: skip


def has_own_gradient(node: Node) -> bool:
    """Whether `tf.custom_gradient` or the like has replaced the gradient of the node's op."""
    # TensorFlow registers the ordinary gradient of each traced call under such a name.
    return not str(node.attr(GRADIENT_ATTR, "PartitionedCall")).startswith("PartitionedCall")


def may_cut_paths(changes: Iterable[Change]) -> bool:
    """False if the changes only remove unread nodes and move control edges, along which no gradient goes."""
    return any(
        old and new and (old.inputs != new.inputs or not old.same_definition(new))
        for _, old, new, _, _ in changes
    )


def gradient_paths(body: Graph) -> dict[str, int]:
    """For each result of a function, the arguments that its gradient reaches, as one bit per argument.

    Where a path is lost, a gradient that was zero becomes None, which optimisers refuse.
    """
    reached: dict[str, int] = {}
    plain: set[str] = set()  # all their outputs are differentiable
    for node in body.execution_order():
        if node.op in _WITHOUT_GRADIENT:
            continue
        bits = 1 << node.attr("index") if node.op == ARG else 0
        for ref in node.inputs:
            if ref.node in reached and (ref.node in plain or body.dtype(ref) in _DIFFERENTIABLE):
                bits |= reached[ref.node]
        if bits:
            reached[node.name] = bits
            if _DIFFERENTIABLE.issuperset(node.output_dtypes or ()):
                plain.add(node.name)
    return {node.name: reached.get(node.name, 0) for node in body if node.op == RETVAL}
