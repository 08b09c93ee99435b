"""The multiply-adds of one node: those of convolutions and matrix products, as papers count them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from functools import cache

from graphopt.ir.function import is_caller
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node
from graphopt.ir.shapes import Dim, Shape
from graphopt.ops.math.einsum import einsum_sizes
from graphopt.ops.math.matmul import product_shape
from graphopt.ops.registry import ShapeError

_Factors = Callable[[Node, Sequence[Shape], Shape], Sequence[Dim]]
"""From the shapes of the inputs and of the first output, the numbers to multiply."""
_UNKNOWN = (None,)
_OTHER_HEAVY_OPS = re.compile(
    r"MatMul|Conv(\dD|olution|$)|Dot(V2|Hybrid)?$|Einsum|RNN|LSTM|GRU|FFT|Dilation2D|PyFunc|XlaCallModule|"
    r"Matrix(Inverse|Solve|TriangularSolve|Exponential|SquareRoot)|Cholesky|Svd|^Qr$|Eig|^Lu$"
)


def _dims(shape: Shape, part: slice = slice(None)) -> Sequence[Dim]:
    return _UNKNOWN if shape is None else shape[part]


def _convolution(filters: int, positions: int | None, unused_axes: int) -> _Factors:
    """Each element of the smaller image meets a part of the filter. That image is the output or an input."""

    def factors(node: Node, inputs: Sequence[Shape], output: Shape) -> Sequence[Dim]:
        image = output if positions is None else inputs[positions]
        return [*_dims(image), *_dims(output if filters < 0 else inputs[filters], slice(-unused_axes))]

    return factors


def _matrix_product(node: Node, inputs: Sequence[Shape], output: Shape) -> Sequence[Dim]:
    a, b = inputs[:2]
    flip_a, flip_b = (node.attr(f"transpose_{x}", node.attr(f"adj_{y}", False)) for x, y in ("ax", "by"))
    output = product_shape(node, a, b)
    inner = (a and a[-2 if flip_a else -1]) or (b and b[-1 if flip_b else -2]) or None
    return [*_dims(output), inner]


def _einsum(node: Node, inputs: Sequence[Shape], output: Shape) -> Sequence[Dim]:
    return (einsum_sizes(node, inputs) or _UNKNOWN) if len(inputs) > 1 else [0]


def _cell(data: int, *weights: int) -> _Factors:
    """Each row of the input, at each step, meets every weight."""

    def factors(node: Node, inputs: Sequence[Shape], output: Shape) -> Sequence[Dim]:
        sizes = [_product(_dims(inputs[index])) for index in weights]
        return [*_dims(inputs[data], slice(-1)), None if None in sizes else sum(filter(None, sizes))]

    return factors


_RULES = {
    op: rule
    for ops, rule in {
        "Conv Conv2D Conv3D _FusedConv2D QuantizedConv2D": _convolution(1, None, 1),
        "FusedPadConv2D": _convolution(2, None, 1),
        "FusedResizeAndPadConv2D": _convolution(3, None, 1),
        "DepthwiseConv2dNative _FusedDepthwiseConv2dNative": _convolution(1, None, 2),
        "Conv2DBackpropInput Conv3DBackpropInputV2": _convolution(1, 2, 1),
        "DepthwiseConv2dNativeBackpropInput": _convolution(1, 2, 2),
        "Conv2DBackpropFilter Conv3DBackpropFilterV2": _convolution(-1, 2, 1),
        "DepthwiseConv2dNativeBackpropFilter": _convolution(-1, 2, 2),
        "MatMul _FusedMatMul QuantizedMatMul SparseMatMul": _matrix_product,
        "BatchMatMul BatchMatMulV2 BatchMatMulV3": _matrix_product,
        "Einsum": _einsum,
        "LSTMBlockCell": _cell(0, 3),
        "BlockLSTM BlockLSTMV2": _cell(1, 4),
        "GRUBlockCell": _cell(0, 2, 3),
    }.items()
    for op in ops.split()
}
PRODUCTS = frozenset(_RULES)
"""The ops that have multiply-adds."""


def multiply_adds(node: Node, inputs: Sequence[Shape], output: Shape) -> int | None:
    """For one of the `PRODUCTS` that fits its signature. None if the shapes do not tell."""
    try:
        return _product(_RULES[node.op](node, inputs, output))
    except (ShapeError, IndexError):  # an operand of the wrong rank
        return None


def why_no_rule(node: Node, graph: Graph) -> str | None:
    """For any other op: why it may do multiply-adds that go uncounted. None if it does none."""
    if node.signature is None:
        return "unknown op"
    if is_caller(node, graph):
        return "closed call"
    return "no formula" if _is_heavy(node.op) else None


@cache
def _is_heavy(op: str) -> bool:
    return bool(_OTHER_HEAVY_OPS.search(op))


def _product(factors: Sequence[Dim]) -> int | None:
    if 0 in factors:
        return 0
    return None if None in factors else math.prod(filter(None, factors))
