"""Running one node's kernel or shape rule. Folding, shape inference and Session all come through here."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any

import numpy as np

from graphopt import ops
from graphopt.errors import InternalError
from graphopt.ir import dtypes
from graphopt.ir.dtypes import Array
from graphopt.ir.node import Node, per_definition
from graphopt.ir.shapes import Shape
from graphopt.ops.known import UNKNOWN, Known
from graphopt.ops.registry import OPS, Call, KernelError, Op, Unsupported
from graphopt.schema.signatures import has_cpu_kernel

_dtype_of = attrgetter("dtype")
MAX_SHAPE_RANK = 254  # TensorFlow's
_OTHER_POINTWISE = frozenset({
    "AddN", "Angle", "ApproximateEqual", "BesselI0e", "BesselI1e", "Bucketize", "Cast", "CheckNumerics",
    "ClipByValue", "Complex", "ComplexAbs", "DecodeBase64", "Digamma", "Elu", "Equal",
    "FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "Identity", "Igamma", "Igammac", "Imag",
    "LeakyRelu", "NotEqual", "OnesLike", "Polygamma", "PreventGradient", "Real", "Relu", "Relu6", "SelectV2",
    "Selu", "Snapshot", "Softplus", "Softsign", "StaticRegexReplace", "StopGradient", "StringJoin",
    "StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong", "ZerosLike", "Zeta",
})  # fmt: skip


@cache
def op_table() -> dict[str, Op]:
    """Every op that has a kernel or a shape rule."""
    for module in pkgutil.walk_packages(ops.__path__, f"{ops.__name__}."):
        importlib.import_module(module.name)
    return OPS


@cache
def pointwise_ops() -> frozenset[str]:
    """The ops with one output, each element of which comes from that element of the broadcast inputs."""
    return _OTHER_POINTWISE.union(name for name, op in op_table().items() if op.is_elementwise)


def run_kernel(node: Node, inputs: Sequence[Array], *, reproducible: bool) -> list[Array]:
    """The outputs of a node that fits its signature. Raises KernelError or Unsupported.

    Call it under `np.errstate(all="ignore")`: overflow and NaN are results, as in TensorFlow.
    """
    kernel, output_dtypes = _kernel_of(node)
    result = kernel(Call(node, reproducible), *inputs)
    outputs = list(map(np.asarray, result)) if isinstance(result, list) else [np.asarray(result)]
    if list(map(_dtype_of, outputs)) != output_dtypes:
        raise InternalError(
            f"the {node.op} kernel gave node '{node.name}' outputs of the wrong number or type"
        )
    return outputs


@per_definition
def _kernel_of(node: Node) -> tuple[Callable[..., Any], list[object]]:
    """The kernel, and the numpy dtypes that it must give."""
    op = op_table().get(node.op)
    if op is None or op.kernel is None:
        raise Unsupported(f"graphopt has no kernel for {node.op}")
    if not has_cpu_kernel(node.op, node.attr):
        raise KernelError(f"TensorFlow has no CPU kernel for {node.op} with these types")
    return op.kernel, [dtypes.to_numpy(dtype) for dtype in node.output_dtypes or ()]


def infer_outputs(node: Node, inputs: Sequence[Known]) -> list[Known]:
    """What the shape rule can tell about the outputs of a node that fits its signature. Raises ShapeError."""
    op = op_table().get(node.op)
    if op is None or op.shape_rule is None:
        return [UNKNOWN] * len(node.output_dtypes or ())
    result = op.shape_rule(node, *inputs)
    return list(map(_as_known, result)) if isinstance(result, list) else [_as_known(result)]


def _as_known(result: Known | Shape) -> Known:
    return result if isinstance(result, Known) else _of_shape(result)


@lru_cache(maxsize=1024)
def _of_shape(shape: Shape) -> Known:
    # A chain of nodes can double a rank or square a size at each step, without bound.
    if shape and (len(shape) > MAX_SHAPE_RANK or max(filter(None, shape), default=0) >= 2**63):
        return UNKNOWN
    return Known(shape)
