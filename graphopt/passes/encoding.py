"""Store constants the way that runtimes other than TensorFlow read them.

TensorFlow repeats a short list's last value, and reads an empty one as zeros. OpenCV does neither.
"""

from __future__ import annotations

from graphopt.ir import dtypes
from graphopt.ir.changes import Patch
from graphopt.ir.node import Node, per_definition
from graphopt.ir.tensors import StoredTensor, TensorError, encode_tensor
from graphopt.passes.base import Pass, Scope
from graphopt.schema import pb

NAME = "tensor-encoding"


def _plan(scope: Scope) -> Patch:
    scope.forget_skips(NAME)
    limits, patch = scope.limits, Patch()
    tensors = {
        node.name: node.attr("value")
        for node in scope.graph
        if node.op == "Const" and node.name not in scope.frozen and _is_abbreviated(node)
    }
    small = {name for name, tensor in tensors.items() if tensor.dense_bytes <= limits.max_growth}
    all_fit = sum(tensors[name].dense_bytes for name in small) <= limits.max_constant_bytes
    for name in sorted(tensors):
        node, tensor, proto = scope.graph[name], tensors[name], pb.TensorProto()
        in_full = all_fit and name in small
        if not in_full:
            limit = "--max-constant-bytes in all" if name in small else "--max-growth"
            scope.skip(node, f"storing every element, as OpenCV needs, would take more than {limit}", NAME)
            if len(tensor.elements()) > 1:
                continue
        encode_tensor(tensor.array(), tensor.dtype, proto, splat=not in_full)
        if in_full or proto.ByteSize() > tensor.stored_bytes:  # a value where there was none
            patch.put(node.edited(attrs={"value": StoredTensor(proto)}))
    return patch


@per_definition
def _is_abbreviated(node: Node) -> bool:
    tensor: StoredTensor = node.attr("value")
    try:
        return tensor.dtype != dtypes.STRING and tensor.is_abbreviated and len(tensor.elements()) > 0
    except TensorError:
        return False


PORTABLE_TENSORS = Pass(NAME, "Store every element of small constants, which other runtimes need.", _plan)
