"""Turning the user's word on inputs into graph edits: pinned values, fixed shapes, and cuts."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from graphopt.analysis.interface import INPUT_OPS, declared_shape
from graphopt.errors import InvalidArgumentError
from graphopt.ir import dtypes
from graphopt.ir.builder import NodeBuilder, make_const
from graphopt.ir.changes import Patch
from graphopt.ir.control_flow import PLACEHOLDERS
from graphopt.ir.dtypes import Array
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node, TensorRef
from graphopt.ir.op_sets import VARIABLES
from graphopt.ir.shapes import Dim, Shape, are_compatible, format_shape
from graphopt.ir.tensors import as_array

_CAUSE = "inputs"


def input_value(graph: Graph, tensor: TensorRef, value: Any) -> Array:
    """`value` in the tensor's dtype. It is an error if that changes it by more than a float's rounding."""
    dtype = graph.dtype(tensor)
    numpy_dtype = None if dtype is None else dtypes.to_numpy(dtype)
    if dtype is None or numpy_dtype is None:
        raise InvalidArgumentError(
            f"'{tensor}' cannot be given a value: it is not a plain tensor of a known type."
        )
    try:
        given = as_array(value)
    except (ValueError, InvalidArgumentError):
        given = None
    if given is None or (array := _convert(given, numpy_dtype)) is None:
        hint = " Write a string in JSON quotes: '\"text\"'." if numpy_dtype.kind == "O" else ""
        shown = " ".join(repr(value).split())[:60]
        raise InvalidArgumentError(
            f"'{tensor}' is {dtypes.name_of(dtypes.base(dtype))} and cannot hold {shown}.{hint}"
        )
    node = graph[tensor.node]
    if node.op in INPUT_OPS and not are_compatible(declared := declared_shape(graph, node), array.shape):
        raise InvalidArgumentError(
            f"'{tensor}' has shape {format_shape(declared)}, but its value {format_shape(array.shape)}."
        )
    return array


def _convert(given: Array, dtype: np.dtype[Any]) -> Array | None:
    if given.dtype == dtype or not given.size:
        return given.astype(dtype, copy=False)
    if "O" in (given.dtype.kind, dtype.kind) or (given.dtype.kind == "c" and dtype.kind != "c"):
        return None
    with np.errstate(all="ignore"):
        array = given.astype(dtype)
    if dtype.kind in "biu":
        return array if np.array_equal(array, given) else None
    return array if np.array_equal(np.isfinite(array), np.isfinite(given)) else None


def pin_inputs(graph: Graph, pins: Mapping[str, Any]) -> list[TensorRef]:
    """Replace each named tensor by a Const, as if it were always fed that value. Returns the tensors."""
    patch = Patch()
    pinned = sorted(((graph.tensor(name), value) for name, value in pins.items()), key=lambda pin: pin[0])
    for tensor, value in pinned:
        node, array, dtype = graph[tensor.node], input_value(graph, tensor, value), graph.dtype(tensor)
        if len(node.output_dtypes or ()) == 1 and (
            node.op in INPUT_OPS or not _has_control_readers(graph, node)
        ):
            patch.put(make_const(node.name, array, dtype, placed_like=node))
        else:
            name = graph.unique_name(f"{node.name}/pinned_{tensor.port}", patch.nodes)
            patch.put(make_const(name, array, dtype))
            patch.forward(tensor, TensorRef(name))
    graph.apply(patch, _CAUSE)
    tensors = [tensor for tensor, _ in pinned]
    if tensors and graph.container is not None:
        graph.container = graph.container.without_inputs(tensors)
    return tensors


def _has_control_readers(graph: Graph, node: Node) -> bool:
    return any(node.name in consumer.control_inputs for consumer in graph.consumers(node.name))


def fix_input_shapes(graph: Graph, shapes: Mapping[str, Sequence[Dim]]) -> None:
    """Narrow the declared shapes of placeholders. A negative or None dimension stays as declared."""
    patch = Patch()
    for name in sorted(shapes):
        node = graph[graph.tensor(name).node]
        if node.op not in INPUT_OPS:
            raise InvalidArgumentError(
                f"'{name}' is a {node.op}, not a placeholder, so its shape cannot be fixed. Name it in "
                "--inputs to make it one, if it has one output and nothing assigns to it or waits for it."
            )
        declared = declared_shape(graph, node)
        shape = tuple(None if dim is None or dim < 0 else int(dim) for dim in shapes[name])
        if not are_compatible(declared, shape) or any(dim and dim >= 2**63 for dim in shape):
            raise InvalidArgumentError(
                f"'{name}' is declared as {format_shape(declared)}, which {format_shape(shape)} does not fit."
            )
        shape = tuple(old if new is None else new for new, old in zip(shape, declared or shape, strict=True))
        if shape != node.attr("shape", None):
            patch.put(node.edited(attrs={"shape": shape}))
    graph.apply(patch, _CAUSE)


def cut_at_inputs(graph: Graph, fed: Collection[TensorRef], roots: Collection[str]) -> list[str]:
    """Make fed tensors placeholders, so that pruning drops what only they needed.

    Returns the fed nodes that must stay as they are, because the roots still need them to run.
    """
    if all(graph[tensor.node].op in PLACEHOLDERS for tensor in fed):
        return []
    needed = graph.ancestors([name for name in roots if not _is_fully_fed(graph, name, fed)], fed)
    present = graph.ancestors(roots, fed)
    patch, uncut = Patch(), []
    for name in sorted({tensor.node for tensor in fed}):
        node = graph[name]
        if node.op in PLACEHOLDERS or _is_stand_in(graph, node):
            continue
        readers = [reader for reader in graph.consumers(name) if reader.name in present]
        if (
            name in needed
            or node.output_dtypes is None
            or any(_takes_ref(reader, name) for reader in readers)
        ):
            uncut.append(name)
        elif len(node.output_dtypes) == 1:
            patch.put(_placeholder(name, node.output_dtypes[0], _shape_when_fed(graph, node)))
        else:
            # Only a node with as many outputs can offer the same tensor names.
            ports = [dtypes.base(dtype) for dtype in node.output_dtypes]
            stand_in = NodeBuilder(name, "IdentityN").attr("T", ports)
            for port, dtype in enumerate(ports):
                source = _placeholder(graph.unique_name(f"{name}/unfed_{port}", patch.nodes), dtype, None)
                patch.put(source)
                stand_in.input(source)
            patch.put(stand_in.build())
    graph.apply(patch, _CAUSE)
    return uncut


def _is_fully_fed(graph: Graph, name: str, fed: Collection[TensorRef]) -> bool:
    ports = range(len(graph[name].output_dtypes or ()))
    return bool(ports) and all(TensorRef(name, port) in fed for port in ports)


def _is_stand_in(graph: Graph, node: Node) -> bool:
    return node.op == "IdentityN" and all(graph[name].op in PLACEHOLDERS for name in node.producers)


def _takes_ref(reader: Node, name: str) -> bool:
    wanted = reader.input_dtypes
    return wanted is None or any(
        ref.node == name and dtypes.is_ref(dtype) for ref, dtype in zip(reader.inputs, wanted, strict=False)
    )


def _shape_when_fed(graph: Graph, node: Node) -> Shape:
    """Only a declared shape binds the caller: an inferred one would be a guess about what is fed."""
    if node.op == "PlaceholderWithDefault":
        return declared_shape(graph, node)
    # An old Variable spells an unknown shape as a scalar, and a handle's `shape` is not its own.
    return (declared_shape(graph, node) or None) if node.op in VARIABLES - {"VarHandleOp"} else None


def _placeholder(name: str, dtype: int, shape: Shape) -> Node:
    return NodeBuilder(name, "Placeholder").attr("dtype", dtypes.base(dtype)).attr("shape", shape).build()
