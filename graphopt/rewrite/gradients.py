"""What a rewrite must leave alone in a function that TensorFlow may still differentiate."""

from __future__ import annotations

from graphopt.ir import dtypes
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


def gradient_paths(body: Graph) -> dict[str, int]:
    """For each result of a function, the arguments that its gradient reaches, as one bit per argument.

    Where a path is lost, a gradient that was zero becomes None, which optimisers refuse.
    """
    reached: dict[str, int] = {}
    for node in body.execution_order():
        bits = 1 << node.attr("index") if node.op == ARG else 0
        for ref in () if node.op in _WITHOUT_GRADIENT else node.inputs:
            if (more := reached.get(ref.node)) and body.dtype(ref) in _DIFFERENTIABLE:
                bits |= more
        reached[node.name] = bits
    return {node.name: reached[node.name] for node in body if node.op == RETVAL}
