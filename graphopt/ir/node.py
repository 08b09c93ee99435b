"""Nodes, and references to their outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import wraps
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from google.protobuf.message import DecodeError, Message

from graphopt.errors import InvalidArgumentError, InvalidGraphError
from graphopt.ir import dtypes, stored
from graphopt.ir.attrs import decode_attr, encode_attr
from graphopt.ir.definition import Definition
from graphopt.ir.faults import INVALID_ATTR
from graphopt.ir.serializing import serialize
from graphopt.ir.stored import Piece
from graphopt.ir.tensors import StoredTensor
from graphopt.ir.wire import text_field
from graphopt.schema import pb
from graphopt.schema.signatures import Argument, Signature, attr_defaults, declared_attrs

COLOCATION_ATTR = "_class"
COLOCATION_PREFIX = "loc:@"
_Result = TypeVar("_Result")
_NAME_FIELD, _OP_FIELD, _INPUT_FIELD = 1, 2, 3
_REQUIRED: Any = object()
_node_of = itemgetter(0)  # of a TensorRef


def is_index(text: str) -> bool:
    """Whether `text` is digits that could number an output."""
    return text.isascii() and text.isdigit() and len(text) < 10


class TensorRef(NamedTuple):
    """Output `port` of the node named `node`."""

    node: str
    port: int = 0

    @classmethod
    def parse(cls, text: str) -> TensorRef:
        """Read `name` or `name:port`."""
        node, colon, port = text.partition(":")
        if not node or node[0] == "^" or (colon and not is_index(port)):
            raise InvalidArgumentError(f"'{text}' is not a tensor name. Write it as 'node' or 'node:1'.")
        return cls(node, int(port) if colon else 0)

    def __str__(self) -> str:
        return f"{self.node}:{self.port}"


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Node:
    """One operation. It never changes: an edit puts a new Node under the same name in the graph."""

    name: str
    op: str
    inputs: tuple[TensorRef, ...]
    control_inputs: tuple[str, ...]
    producers: tuple[str, ...]
    """The name behind every data and control input, repeats included."""
    output_dtypes: tuple[int, ...] | None
    """The DataType of each output; None if the op is unknown or an attr is unusable."""
    _definition: Definition

    def __repr__(self) -> str:
        return f"<Node {self.name!r} {self.op}>"

    @property
    def signature(self) -> Signature | None:
        """None for an op that is neither registered nor a function of the graph's library."""
        return self._definition.signature

    @property
    def device(self) -> str:
        """The requested device, or an empty string."""
        return self._definition.proto.device

    @property
    def attr_names(self) -> list[str]:
        """The attrs that the node sets itself, sorted."""
        return sorted(self._definition.attrs)

    def has_attr(self, name: str) -> bool:
        """Whether the node sets this attr itself."""
        return name in self._definition.attrs

    def attr(self, name: str, default: Any = _REQUIRED) -> Any:
        """The attr as a Python value, or else the op's default for it, or else `default`."""
        memo = self._definition.memo
        if name not in memo:
            if (value := self._definition.raw_attr(name)) is not None:
                payload = self._definition.payload if name == "value" else None
                memo[name] = decode_attr(value) if payload is None else StoredTensor(value.tensor, payload)
            elif default is _REQUIRED:
                raise InvalidArgumentError(f"Node '{self.name}' has no attr '{name}'.")
            else:
                return default
        return memo[name]

    def attr_bytes(self, name: str) -> bytes | None:
        """The serialized AttrValue, or the op's default: for comparing and copying attrs exactly."""
        pieces = encode_attr_of(self, name)
        return None if pieces is None else stored.joined(pieces)

    @property
    def colocation(self) -> tuple[str, ...]:
        """The entries of `_class` as stored, normally `loc:@name`."""
        if COLOCATION_ATTR not in self._definition.attrs:
            return ()
        entries = self.attr(COLOCATION_ATTR)
        return tuple(e for e in entries if isinstance(e, str)) if isinstance(entries, tuple) else ()

    @property
    def input_dtypes(self) -> tuple[int, ...] | None:
        """The DataType that each data input must have; None if the op is unknown or an attr is unusable."""
        return _input_dtypes(self)

    def argument_dtypes(self, arguments: Iterable[Argument]) -> tuple[int, ...] | None:
        """The DataType of each tensor that these arguments of the signature stand for."""
        return self._definition.argument_dtypes(arguments)

    def rewired(
        self,
        *,
        name: str | None = None,
        inputs: Iterable[TensorRef] | None = None,
        control_inputs: Iterable[str] | None = None,
    ) -> Node:
        """A copy with another name or other inputs. It is in no graph until it is put there."""
        return make_node(
            self.name if name is None else name,
            self._definition,
            self.inputs if inputs is None else tuple(inputs),
            self.control_inputs if control_inputs is None else tuple(dict.fromkeys(control_inputs)),
        )

    def edited(
        self,
        *,
        attrs: Mapping[str, Any] | None = None,
        without: Iterable[str] = (),
        device: str | None = None,
    ) -> Node:
        """A copy with attrs set or removed, or another device. It is in no graph until it is put there."""
        proto = pb.NodeDef()
        proto.CopyFrom(self._definition.proto)
        for name in without:
            proto.attr.pop(name, None)
        payload = self._definition.payload if "value" in proto.attr and "value" not in (attrs or ()) else None
        for name, value in (attrs or {}).items():
            store_attr(proto, self.name, self.signature, name, value)
        if device is not None:
            proto.device = device
        definition = Definition(self.op, proto, self.signature, payload)
        return make_node(self.name, definition, self.inputs, self.control_inputs)

    def same_definition(self, other: Node) -> bool:
        """A quick test that proves, where it holds, that only name and inputs can differ."""
        return self._definition is other._definition

    def to_proto(self) -> pb.NodeDef:
        """A copy of the node as a NodeDef."""
        proto = pb.NodeDef.FromString(_encode_head(self))
        proto.MergeFrom(self._definition.proto)
        if (payload := self._definition.payload) is not None:
            stored.fill_in(proto, payload)
        return proto

    def encode(self) -> bytes:
        """The serialized NodeDef, the same bytes every time."""
        return stored.joined(encode_node(self))


class _Unfinished:
    """A Node while it is filled in. A frozen dataclass's own `__init__` takes several times as long."""

    __slots__ = Node.__slots__


def make_node(
    name: str,
    definition: Definition,
    inputs: tuple[TensorRef, ...] = (),
    control_inputs: tuple[str, ...] = (),
) -> Node:
    """The one place where Nodes are made."""
    node: Any = _Unfinished()
    node.name, node.op, node._definition = name, definition.op, definition
    node.inputs, node.control_inputs, node.output_dtypes = inputs, control_inputs, definition.output_dtypes
    node.producers = tuple(map(_node_of, inputs)) + control_inputs if inputs else control_inputs
    node.__class__ = Node
    return node  # type: ignore[no-any-return]


def stored_attrs(node: Node) -> Mapping[str, pb.AttrValue]:
    """The AttrValues that the node sets itself, not copied. Read them with `get`: indexing inserts.

    A large Const's value lacks its content here.

    This is no member of Node, since writing to one would change the node behind the change log's back.
    """
    return node._definition.attrs


def default_valued_attrs(node: Node) -> list[str]:
    """The attrs that the node spells out although its op gives them the same value."""
    defaults = attr_defaults(node.signature) if node.signature else {}
    return [name for name in sorted(defaults) if stored_attrs(node).get(name) == defaults[name]]


def takes_ref(reader: Node, name: str) -> bool:
    """Whether `reader` may take an output of this node as a reference, which it can assign to."""
    wanted = reader.input_dtypes
    return wanted is None or any(
        ref.node == name and dtypes.is_ref(dtype) for ref, dtype in zip(reader.inputs, wanted, strict=False)
    )


def per_definition(function: Callable[[Node], _Result]) -> Callable[[Node], _Result]:
    """Remember the result of a function that looks at neither a node's name nor its inputs."""

    @wraps(function)
    def remembered(node: Node) -> _Result:
        memo = node._definition.memo
        if function not in memo:
            memo[function] = function(node)
        return memo[function]  # type: ignore[no-any-return]

    return remembered


@per_definition
def _input_dtypes(node: Node) -> tuple[int, ...] | None:
    return None if node.signature is None else node.argument_dtypes(node.signature.inputs)


def encode_node(node: Node) -> tuple[bytes, *tuple[Piece, ...]]:
    """The serialized NodeDef in pieces, so that a weight is neither read nor copied."""
    return _encode_head(node), *encode_definition(node)


def encode_definition(node: Node) -> tuple[Piece, ...]:
    """All but the name, op and inputs. A Const's bytes are not kept, as they may be a weight."""
    return _encode_definition(node) if node.op == "Const" else _remembered_encoding(node)


def encode_attr_of(node: Node, name: str) -> tuple[Piece, ...] | None:
    """`node.attr_bytes(name)` in pieces."""
    value, payload = node._definition.raw_attr(name), node._definition.payload
    if value is None:
        return None
    if name == "value" and payload is not None:
        return stored.with_payload(serialize(value), stored.route_in_attr, payload)
    return (serialize(value),)


def encoded_length(node: Node) -> int:
    """The length of `node.encode()`."""
    return sum(map(len, encode_node(node)))


def _encode_head(node: Node) -> bytes:
    """The name, op and inputs. Filling in a NodeDef for them would take longer."""
    head = text_field(_NAME_FIELD, node.name) if node.name else b""
    if node.op:
        head += text_field(_OP_FIELD, node.op)
    parts = [head]
    for name, port in node.inputs:
        parts.append(text_field(_INPUT_FIELD, f"{name}:{port}" if port else name))
    for name in node.control_inputs:
        parts.append(text_field(_INPUT_FIELD, "^" + name))
    return b"".join(parts)


def _encode_definition(node: Node) -> tuple[Piece, ...]:
    data, payload = serialize(node._definition.proto), node._definition.payload
    return (data,) if payload is None else stored.with_payload(data, stored.route_to_content, payload)


_remembered_encoding = per_definition(_encode_definition)


def store_attr(proto: pb.NodeDef, node_name: str, signature: Signature | None, name: str, value: Any) -> None:
    """Set one attr of `proto` from a Python value or an AttrValue."""
    proto.attr.pop(name, None)
    try:
        if name != COLOCATION_ATTR:
            declared = declared_attrs(signature).get(name) if signature else None
            encode_attr(value, declared.type if declared else None, proto.attr[name])
        elif entries := _colocation_entries(value):
            proto.attr[name].list.s.extend(entries)
    except (TypeError, ValueError, DecodeError) as error:
        finding = INVALID_ATTR.at(node_name, f"cannot take this value for attr '{name}': {error}")
        raise InvalidGraphError([finding]) from None


def _colocation_entries(value: Any) -> list[bytes]:
    """The sorted set in a list of strings, an AttrValue or a serialized AttrValue."""
    attr = pb.AttrValue()
    if isinstance(value, bytes):
        attr.ParseFromString(value)
    elif isinstance(value, Message | list | tuple | set | frozenset):
        encode_attr(value, "list(string)", attr)
    else:
        raise TypeError("expected a list of strings")
    if attr.WhichOneof("value") not in (None, "list") or any(
        f.name != "s" for f, _ in attr.list.ListFields()
    ):
        raise TypeError("expected a list of strings")
    return sorted(set(attr.list.s))
