"""Making new nodes."""

from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from typing import Any, Self

from graphopt.ir import dtypes
from graphopt.ir.definition import Definition
from graphopt.ir.dtypes import Array
from graphopt.ir.graph import Graph
from graphopt.ir.implied_attrs import implied_attrs
from graphopt.ir.node import COLOCATION_ATTR, COLOCATION_PREFIX, Node, TensorRef, make_node, store_attr
from graphopt.ir.shapes import encode_shape
from graphopt.ir.stored import STAND_IN, InMemory, Payload
from graphopt.ir.tensors import encode_tensor, is_kept_apart, is_uniform
from graphopt.schema import pb
from graphopt.schema.signatures import op_signature

# Some runtimes read only tensors with every element stored, so a splat must save real space.
_SPLAT_ABOVE_BYTES = 16 * 1024


class NodeBuilder:
    """Describes a node step by step. Attrs that follow from the inputs, such as `T` and `N`, may be left out.

    >>> NodeBuilder("y", "Neg").input("x").colocate_with("x").add_to(graph)
    """

    def __init__(self, name: str, op: str) -> None:
        self._name, self._op = name, op
        self._proto = pb.NodeDef()
        self._signature = op_signature(op)
        self._inputs: list[TensorRef] = []
        self._sources: dict[str, Node] = {}
        self._control_inputs: list[str] = []
        self._colocation: set[bytes] = set()

    def input(self, *tensors: str | TensorRef | Node) -> Self:
        """Append data inputs. A node stands for its first output."""
        for tensor in tensors:
            self._inputs.append(tensor if isinstance(tensor, TensorRef) else TensorRef.parse(_name(tensor)))
            if isinstance(tensor, Node):
                self._sources[tensor.name] = tensor
        return self

    def control_input(self, *nodes: str | Node) -> Self:
        """Append nodes that must run first."""
        self._control_inputs += map(_name, nodes)
        return self

    def device(self, device: str) -> Self:
        """Request a device."""
        self._proto.device = device
        return self

    def attr(self, name: str, value: Any) -> Self:
        """Set an attr from a Python value or an AttrValue.

        `_class` replaces the colocation constraints, and also takes a serialized AttrValue.
        """
        store_attr(self._proto, self._name, self._signature, name, value)
        if name == COLOCATION_ATTR:
            self._colocation = set(self._proto.attr[name].list.s)
            del self._proto.attr[name]
        return self

    def colocate_with(self, *nodes: str | Node) -> Self:
        """Add to the colocation constraints."""
        self._colocation.update((COLOCATION_PREFIX + _name(node)).encode() for node in nodes)
        return self

    def build(self) -> Node:
        """The finished node, in no graph yet. Only the inputs that were given as Nodes tell their dtypes."""
        return self._finish(self._sources)

    def add_to(self, graph: Graph) -> Node:
        """Finish the node and add it to `graph`, which tells the dtypes of the inputs that it has."""
        sources = {ref.node: graph[ref.node] for ref in self._inputs if ref.node in graph}
        return graph.add(self._finish(self._sources | sources))

    def _finish(self, sources: Mapping[str, Node]) -> Node:
        proto = pb.NodeDef()
        proto.CopyFrom(self._proto)
        if self._op == "Const" and "value" in proto.attr and "dtype" not in proto.attr:
            proto.attr["dtype"].type = proto.attr["value"].tensor.dtype
        if self._signature and self._inputs:
            types = [_dtype(sources.get(ref.node), ref.port) for ref in self._inputs]
            for name, value in implied_attrs(self._signature, proto.attr, types).items():
                store_attr(proto, self._name, self._signature, name, value)
        if self._colocation:
            proto.attr[COLOCATION_ATTR].list.s.extend(sorted(self._colocation))
        controls = tuple(dict.fromkeys(self._control_inputs))
        return make_node(
            self._name, Definition(self._op, proto, self._signature), tuple(self._inputs), controls
        )


def _dtype(node: Node | None, port: int) -> int | None:
    outputs = node.output_dtypes if node else None
    return outputs[port] if outputs and port < len(outputs) else None


def _name(node: str | Node) -> str:
    return node if isinstance(node, str) else node.name


def make_const(
    name: str,
    value: Array,
    dtype: int | None = None,
    *,
    control_inputs: Iterable[str] = (),
    placed_like: Node | None = None,
    may_splat: bool = True,
) -> Node:
    """A Const with the device and colocation of `placed_like`. Quantised types need `dtype`."""
    dtype = dtypes.from_numpy(value.dtype) if dtype is None else dtypes.base(dtype)
    splat = may_splat and is_stored_as_splat(value)
    if not splat and is_kept_apart(dtype, value.size, value.nbytes):
        payload = InMemory(value.copy())  # even a read-only array can change, as a memory map does
        return make_large_const(name, dtype, value.shape, payload, control_inputs, placed_like)
    proto = _const_without_value(name, dtype, placed_like)
    encode_tensor(value, dtype, proto.attr["value"].tensor, splat=splat)
    return make_node(name, Definition("Const", proto, op_signature("Const")), (), tuple(control_inputs))


def make_large_const(
    name: str,
    dtype: int,
    shape: tuple[int, ...],
    payload: Payload,
    control_inputs: Iterable[str] = (),
    placed_like: Node | None = None,
) -> Node:
    """A Const whose bytes are those of `payload`."""
    proto = _const_without_value(name, dtype, placed_like)
    tensor = proto.attr["value"].tensor
    tensor.dtype, tensor.tensor_content = dtype, STAND_IN  # type: ignore[assignment]
    encode_shape(shape, tensor.tensor_shape)
    definition = Definition("Const", proto, op_signature("Const"), payload)
    return make_node(name, definition, (), tuple(control_inputs))


def _const_without_value(name: str, dtype: int, placed_like: Node | None) -> pb.NodeDef:
    proto = pb.NodeDef.FromString(_blank_const(dtype, "" if placed_like is None else placed_like.device))
    if placed_like is not None and (entries := placed_like.colocation):
        store_attr(proto, name, None, COLOCATION_ATTR, entries)
    return proto


@lru_cache(maxsize=256)
def _blank_const(dtype: int, device: str) -> bytes:
    """Parsing this is quicker than filling in an attr map."""
    proto = pb.NodeDef(device=device)
    proto.attr["dtype"].type = dtype  # type: ignore[assignment]
    proto.attr["value"].tensor.SetInParent()
    return proto.SerializeToString()


def is_stored_as_splat(value: Array) -> bool:
    """Whether `make_const` stores one element of `value` for all."""
    return value.nbytes > _SPLAT_ABOVE_BYTES and is_uniform(value)


def make_identity(name: str, source: TensorRef, dtype: int, control_inputs: Iterable[str] = ()) -> Node:
    """An Identity node that reads `source`."""
    return _blank_identity(dtypes.base(dtype)).rewired(
        name=name, inputs=[source], control_inputs=control_inputs
    )


@cache
def _blank_identity(dtype: int) -> Node:
    """Inlining makes several Identities for each argument, so they share a definition."""
    return NodeBuilder("", "Identity").attr("T", dtype).build()


def in_place_of(node: Node, op: str, controls: Iterable[str] | None = None) -> NodeBuilder:
    """A node of another op, with the same name and placement. `controls` replace its control inputs."""
    controls = node.control_inputs if controls is None else controls
    builder = NodeBuilder(node.name, op).device(node.device).control_input(*controls)
    return builder.attr(COLOCATION_ATTR, node.colocation)
