"""Nodes, and references to their outputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError, Message

from graphopt.errors import InvalidArgumentError, InvalidGraphError
from graphopt.ir import dtypes
from graphopt.ir.attrs import decode_attr, encode_attr
from graphopt.ir.faults import INVALID_ATTR
from graphopt.schema import pb
from graphopt.schema.signatures import Argument, Signature

COLOCATION_ATTR = "_class"
COLOCATION_PREFIX = "loc:@"
MAX_LIST_LENGTH = 1 << 22  # tensors in one list argument; a larger `N` is damage, not a model
_REQUIRED: Any = object()


class TensorRef(NamedTuple):
    """Output `port` of the node named `node`."""

    node: str
    port: int = 0

    @classmethod
    def parse(cls, text: str) -> TensorRef:
        """Read `name` or `name:port`."""
        node, colon, port = text.partition(":")
        if (
            not node
            or node[0] == "^"
            or (colon and not (port.isascii() and port.isdigit() and len(port) < 10))
        ):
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
    signature: Signature | None
    """None for an op that is neither registered nor a function of the graph's library."""
    # The original message carries attrs, device and fields that we do not know. Rewiring shares it
    # rather than copy a weight, so its name and inputs are out of date where `_rewired` is set.
    _proto: pb.NodeDef
    _rewired: bool = False
    _output_dtypes: tuple[int, ...] | None = field(default=None, init=False)

    def __repr__(self) -> str:
        return f"<Node {self.name!r} {self.op}>"

    @property
    def device(self) -> str:
        """The requested device, or an empty string."""
        return self._proto.device

    @property
    def producers(self) -> list[str]:
        """The name behind every data and control input, repeats included."""
        return [*[ref.node for ref in self.inputs], *self.control_inputs]

    @property
    def attr_names(self) -> list[str]:
        """The attrs that the node sets itself, sorted."""
        return sorted(self._proto.attr)

    @property
    def stored_attrs(self) -> Mapping[str, pb.AttrValue]:
        """The AttrValues that the node sets itself, not copied. Read them with `get`: indexing inserts."""
        return self._proto.attr

    def has_attr(self, name: str) -> bool:
        """Whether the node sets this attr itself."""
        return name in self._proto.attr

    def attr(self, name: str, default: Any = _REQUIRED) -> Any:
        """The attr as a Python value, or else the op's default for it, or else `default`."""
        value = self._raw_attr(name)
        if value is not None:
            return decode_attr(value)
        if default is _REQUIRED:
            raise InvalidArgumentError(f"Node '{self.name}' has no attr '{name}'.")
        return default

    def attr_bytes(self, name: str) -> bytes | None:
        """The serialized AttrValue, or the op's default: for comparing and copying attrs exactly."""
        value = self._raw_attr(name)
        return None if value is None else value.SerializeToString(deterministic=True)

    @property
    def colocation(self) -> tuple[str, ...]:
        """The entries of `_class` as stored, normally `loc:@name`."""
        entries = self.attr(COLOCATION_ATTR) if COLOCATION_ATTR in self._proto.attr else ()
        return tuple(e for e in entries if isinstance(e, str)) if isinstance(entries, tuple) else ()

    @property
    def input_dtypes(self) -> tuple[int, ...] | None:
        """The DataType that each data input must have; None if the op is unknown or an attr is unusable."""
        return None if self.signature is None else self.argument_dtypes(self.signature.inputs)

    @property
    def output_dtypes(self) -> tuple[int, ...] | None:
        """The DataType of each output; None if the op is unknown or an attr is unusable."""
        if self._output_dtypes is None and self.signature is not None:
            object.__setattr__(self, "_output_dtypes", self.argument_dtypes(self.signature.outputs))
        return self._output_dtypes

    def argument_dtypes(self, arguments: Iterable[Argument]) -> tuple[int, ...] | None:
        """The DataType of each tensor that these arguments of the signature stand for."""
        found: list[int] = []
        for _, dtype, type_attr, number_attr, type_list_attr, is_ref in arguments:
            offset = dtypes.REF_OFFSET if is_ref else 0
            if type_list_attr:
                if (value := self._raw_attr(type_list_attr)) is None:
                    return None
                found += [item + offset for item in value.list.type]
                continue
            resolved = value.type if type_attr and (value := self._raw_attr(type_attr)) is not None else dtype
            if not resolved:
                return None
            if not number_attr:
                found.append(resolved + offset)
            elif (value := self._raw_attr(number_attr)) is not None and 0 <= value.i <= MAX_LIST_LENGTH:
                found += [resolved + offset] * value.i
            else:
                return None
        return tuple(found)

    def rewired(
        self,
        *,
        name: str | None = None,
        inputs: Iterable[TensorRef] | None = None,
        control_inputs: Iterable[str] | None = None,
    ) -> Node:
        """A copy with another name or other inputs. It is in no graph until it is put there."""
        node = Node(
            self.name if name is None else name,
            self.op,
            self.inputs if inputs is None else tuple(inputs),
            self.control_inputs if control_inputs is None else tuple(dict.fromkeys(control_inputs)),
            self.signature,
            self._proto,
            True,
        )
        object.__setattr__(node, "_output_dtypes", self._output_dtypes)
        return node

    def edited(
        self,
        *,
        attrs: Mapping[str, Any] | None = None,
        without: Iterable[str] = (),
        device: str | None = None,
    ) -> Node:
        """A copy with attrs set or removed, or another device. It is in no graph until it is put there."""
        proto = self.to_proto()
        for name in without:
            proto.attr.pop(name, None)
        for name, value in (attrs or {}).items():
            store_attr(proto, self.signature, name, value)
        if device is not None:
            proto.device = device
        return Node(self.name, self.op, self.inputs, self.control_inputs, self.signature, proto)

    def same_definition(self, other: Node) -> bool:
        """Whether one is a rewired copy of the other, so that only name and inputs can differ."""
        return self._proto is other._proto

    def to_proto(self) -> pb.NodeDef:
        """A copy of the node as a NodeDef."""
        proto = pb.NodeDef()
        proto.CopyFrom(self._proto)
        if self._rewired:
            proto.name = self.name
            data = [f"{node}:{port}" if port else node for node, port in self.inputs]
            proto.input[:] = data + ["^" + name for name in self.control_inputs]
        return proto

    def encode(self) -> bytes:
        """The serialized NodeDef, the same bytes every time."""
        return (self.to_proto() if self._rewired else self._proto).SerializeToString(deterministic=True)

    def _raw_attr(self, name: str) -> pb.AttrValue | None:
        attrs = self._proto.attr
        if name in attrs:
            return attrs[name]
        return None if self.signature is None else self.signature.defaults.get(name)


def store_attr(proto: pb.NodeDef, signature: Signature | None, name: str, value: Any) -> None:
    """Set one attr of `proto` from a Python value or an AttrValue."""
    proto.attr.pop(name, None)
    try:
        if name != COLOCATION_ATTR:
            declared = signature.attrs.get(name) if signature else None
            encode_attr(value, declared.type if declared else None, proto.attr[name])
        elif entries := _colocation_entries(value):
            proto.attr[name].list.s.extend(entries)
    except (TypeError, ValueError, DecodeError) as error:
        finding = INVALID_ATTR.at(proto.name, f"cannot take this value for attr '{name}': {error}")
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
