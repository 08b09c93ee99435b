"""Rules on the tensors stored in a graph."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from graphopt.errors import Diagnostic, Rule
from graphopt.ir import dtypes
from graphopt.ir.dtypes import Array
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node
from graphopt.ir.shapes import encode_shape
from graphopt.ir.tensors import MAX_RANK, StoredTensor, TensorError, element_blocks
from graphopt.linting.severity import unless_needed
from graphopt.linting.subject import Subject
from graphopt.progress import counted
from graphopt.schema import pb

UNDECODABLE_TENSOR = Rule(
    "E016",
    "undecodable-tensor",
    "error",
    "A constant's bytes do not fit its shape and dtype.",
    "`tensor_content` must have exactly the length that the shape and dtype need. TensorFlow loads the "
    "graph and fails when the constant is first needed. This usually comes from a script that changed a "
    "weight's dtype or shape but not its bytes.",
)
NON_FINITE_WEIGHT = Rule(
    "W002",
    "non-finite-weight",
    "warning",
    "A constant or a variable holds NaN or infinity.",
    "One such value spreads to every output that depends on it. It usually means that training diverged, "
    "or that a conversion to float16 overflowed. A single infinity used as a bound, a padding value or in "
    "a comparison is not reported. Nor is a variable that the outputs do not read.",
)

RETRAIN = "Export it from a checkpoint before training diverged, or in a wider dtype."

_ARITHMETIC = frozenset({"Add", "AddV2", "AddN", "BiasAdd", "Mul", "Sub"})
_LISTS = [field.name for field in pb.TensorProto.DESCRIPTOR.fields if field.name.endswith("_val")]
_CHEAP_TO_EXPAND = 1 << 12


def check_constants(subject: Subject) -> Iterator[Diagnostic]:
    for function, node in counted(list(subject.nodes({"Const"})), "constants"):
        if node.name in subject.malformed[function]:
            continue
        try:
            tensor = node.attr("value")
            blocks = element_blocks(tensor) or _stored_values(tensor.to_proto())
        except TensorError as error:
            message = f"has a tensor that {error}"
            remedy = "Write the tensor again, with shape, dtype and bytes that agree."
            fault = UNDECODABLE_TENSOR.at(node.name, message, remedy=remedy, function=function)
            yield unless_needed(fault, subject)
            continue
        if kind := _non_finite(blocks, node, subject.body(function)):
            yield NON_FINITE_WEIGHT.at(node.name, f"holds {kind}", remedy=RETRAIN, function=function)


def _stored_values(proto: pb.TensorProto) -> list[Array]:
    """The elements that the file stores, without expanding repeats. It may change `proto`."""
    sizes = [dim.size for dim in proto.tensor_shape.dim]
    if dtypes.to_numpy(proto.dtype) is None or min(sizes, default=0) < 0:  # the shape rules report the latter
        return []
    size = math.prod(sizes)
    if size > _CHEAP_TO_EXPAND:
        listed = sum(len(getattr(proto, field)) for field in _LISTS)
        # Reading `tensor_content` copies it, so first rule out the usual case of content and no list.
        if (listed or size > 2**31) and not proto.tensor_content:
            size = min(size, max(listed, 2))
    if size != math.prod(sizes) or len(sizes) > MAX_RANK or proto.tensor_shape.unknown_rank or not size:
        proto.ClearField("tensor_shape")
        encode_shape((min(size, 2**62),), proto.tensor_shape)
    values = StoredTensor(proto).array()
    return [values if all(values.strides) else values.flat[:2]]  # a splat


def _non_finite(blocks: Iterable[Array], node: Node, body: Graph) -> str | None:
    count, has_infinity = 0, False
    for values in blocks:
        if values.dtype.kind in "biuO":
            return None
        count += values.size
        if not np.isfinite(values).all():
            if np.isnan(values).any():
                return "NaN"
            has_infinity = True
    if not has_infinity:
        return None
    is_sentinel = count == 1 and not any(user.op in _ARITHMETIC for user in body.consumers(node.name))
    return None if is_sentinel else "infinity"
