"""All of a NodeDef but its name and inputs: the op, attrs, device, and fields that we do not know.

Most nodes of a large graph have the same few definitions, so they share them, and whatever follows
from a definition is worked out once. Rewiring a node shares its definition too: no weight is copied.
"""

from collections.abc import Callable, Iterable
from typing import Any

from graphopt.errors import GraphoptError
from graphopt.ir import dtypes
from graphopt.ir.stored import Payload
from graphopt.schema import pb
from graphopt.schema.signatures import Argument, Signature, attr_defaults

MAX_LIST_LENGTH = 1 << 21  # tensors in one list argument; a larger `N` is damage, not a model
_LONG_LIST = 1 << 10
_MAX_IN_LONG_LISTS = 1 << 22  # of a whole file, since a few bytes of `N` claim megabytes of memory
# 64 bytes of attrs, and 7 for the op. Shapes and axes repeat; weights do not, and would be held twice.
_MAX_SHARED_CONST_BYTES = 71


class TooManyTensorsError(GraphoptError):
    """The lists that a graph's nodes declare are too long in all."""


class Definition:
    """Never changed once made."""

    __slots__ = ("attrs", "memo", "op", "output_dtypes", "payload", "proto", "signature")

    def __init__(
        self, op: str, proto: pb.NodeDef, signature: Signature | None, payload: Payload | None = None
    ) -> None:
        """Takes over `proto`, in which name, op and inputs must be clear. Only a Const has a `payload`."""
        self.op = op if signature is None else signature.name  # one string per op type
        self.proto, self.signature, self.attrs = proto, signature, proto.attr
        self.payload = payload
        self.output_dtypes = None if signature is None else self.argument_dtypes(signature.outputs)
        self.memo: dict[object, Any] = {}

    def raw_attr(self, name: str) -> pb.AttrValue | None:
        """The stored attr, or else the op's default for it."""
        if (value := self.attrs.get(name)) is not None or self.signature is None:
            return value
        return attr_defaults(self.signature).get(name)

    def argument_dtypes(self, arguments: Iterable[Argument]) -> tuple[int, ...] | None:
        """The DataType of each tensor that these arguments of the signature stand for."""
        found: list[int] = []
        for _, dtype, type_attr, number_attr, type_list_attr, is_ref in arguments:
            offset = dtypes.REF_OFFSET if is_ref else 0
            if type_list_attr:
                if (value := self.raw_attr(type_list_attr)) is None:
                    return None
                found += [item + offset for item in value.list.type]
                continue
            resolved = value.type if type_attr and (value := self.raw_attr(type_attr)) is not None else dtype
            if not resolved:
                return None
            if not number_attr:
                found.append(resolved + offset)
            elif (value := self.raw_attr(number_attr)) is not None and 0 <= value.i <= MAX_LIST_LENGTH:
                found += [resolved + offset] * value.i
            else:
                return None
        return tuple(found)


class Definitions:
    """Hands out one Definition for all NodeDefs that agree."""

    def __init__(self, signature: Callable[[str], Signature | None]) -> None:
        self._signature = signature
        self._seen: dict[tuple[str, bytes], tuple[Definition, int]] = {}
        self._by_spelling: dict[bytes, tuple[Definition, int]] = {}
        self._in_long_lists = 0

    def take(self, proto: pb.NodeDef, payload: Payload | None = None) -> Definition:
        """The definition of `proto`, which it takes over."""
        proto.ClearField("name")
        proto.ClearField("input")
        spelling = proto.SerializeToString()
        if payload is not None or (seen := self._by_spelling.get(spelling)) is None:
            op = proto.op
            proto.ClearField("op")
            if op == "Const" and (payload is not None or len(spelling) > _MAX_SHARED_CONST_BYTES):
                return Definition(op, proto, self._signature(op), payload)
            seen = self._by_spelling[spelling] = self._shared(op, proto)
        definition, count = seen
        if count:
            self._in_long_lists += count
            if self._in_long_lists > _MAX_IN_LONG_LISTS:
                raise TooManyTensorsError(
                    f"declares more than {_MAX_IN_LONG_LISTS:,} tensors in long lists, graphopt's limit; "
                    f"check the attrs that give the lengths, as of its {definition.op} nodes"
                )
        return definition

    def _shared(self, op: str, proto: pb.NodeDef) -> tuple[Definition, int]:
        """Equal attrs may be spelled in several orders. Sorting them is slow, so it is done once for each."""
        key = op, proto.SerializeToString(deterministic=True)
        if key not in self._seen:
            definition = Definition(op, proto, self._signature(op))
            self._seen[key] = definition, _in_long_lists(definition)
        return self._seen[key]


def _in_long_lists(definition: Definition) -> int:
    if (signature := definition.signature) is None:
        return 0
    attrs = [definition.raw_attr(each.number_attr) for each in (*signature.inputs, *signature.outputs)]
    return sum(attr.i for attr in attrs if attr is not None and _LONG_LIST < attr.i <= MAX_LIST_LENGTH)
