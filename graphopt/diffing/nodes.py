"""How two nodes differ, their names aside."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from google.protobuf.message import Message

from graphopt.diffing.tensors import ValueChange, compare_tensors
from graphopt.ir.formatting import format_attr, format_input
from graphopt.ir.node import Node, encode_definition
from graphopt.ir.stored import are_equal
from graphopt.schema import pb
from graphopt.schema.signatures import attr_defaults


class Delta(NamedTuple):
    """One thing that differs. `before` or `after` is None where it is absent."""

    kind: str
    key: str | None
    """Which one of its kind: an attr's name, say, or an input's position."""
    before: str | None
    after: str | None
    values: ValueChange | None = None


def compare_nodes(a: Node, b: Node) -> list[Delta]:
    """Nothing if the two differ only in spelling."""
    deltas = [] if a.op == b.op else [Delta("op", None, a.op, b.op)]
    if a.inputs != b.inputs:
        deltas += [
            Delta("input", str(index), old and format_input(old), new and format_input(new))
            for index, (old, new) in enumerate(zip_longest(a.inputs, b.inputs))
            if old != new
        ]
    if a.control_inputs != b.control_inputs:
        before, after = set(a.control_inputs), set(b.control_inputs)
        deltas += [Delta("control input", None, name, None) for name in sorted(before - after)]
        deltas += [Delta("control input", None, None, name) for name in sorted(after - before)]
    if a.op != b.op or not (a.same_definition(b) or _is_spelled_alike(a, b)):
        deltas += _definition_deltas(a, b)
    return deltas


def _is_spelled_alike(a: Node, b: Node) -> bool:
    """Whether all but the name and inputs have the same bytes."""
    ours, theirs = encode_definition(a), encode_definition(b)
    return ours == theirs or are_equal(ours, theirs)


def one_line(message: Message) -> str:
    """All of a message, unknown fields included."""
    from google.protobuf import text_format  # most diffs do without it

    return text_format.MessageToString(message, as_one_line=True, as_utf8=False, print_unknown_fields=True)


def _definition_deltas(a: Node, b: Node) -> Iterator[Delta]:
    if a.device != b.device:
        yield Delta("device", None, a.device or None, b.device or None)
    old, new = a.to_proto(), b.to_proto()
    for name in sorted({*old.attr, *new.attr}):
        if delta := _attr_delta(name, _attr(a, old, name), _attr(b, new, name)):
            yield delta
    for proto in (old, new):
        for field in ("name", "op", "input", "device", "attr"):
            proto.ClearField(field)
    before, after = (proto.SerializeToString(deterministic=True) for proto in (old, new))
    if before != after:
        yield Delta("other fields", None, one_line(old) or None, one_line(new) or None)


def _attr(node: Node, proto: pb.NodeDef, name: str) -> pb.AttrValue | None:
    if name in proto.attr:
        return proto.attr[name]
    return None if node.signature is None else attr_defaults(node.signature).get(name)


def _attr_delta(name: str, a: pb.AttrValue | None, b: pb.AttrValue | None) -> Delta | None:
    values = None
    if a is not None and b is not None:
        if a.HasField("tensor") and b.HasField("tensor"):
            values = compare_tensors(a.tensor, b.tensor)
        if not values.differing if values else _same(a, b):
            return None
    return Delta("attr", name, a and format_attr(a), b and format_attr(b), values)


def _same(a: pb.AttrValue, b: pb.AttrValue) -> bool:
    """Protobuf's own `==` would find NaN unequal to itself, and 0.0 equal to -0.0."""
    if a.SerializeToString(deterministic=True) == b.SerializeToString(deterministic=True):
        return True
    if {a.WhichOneof("value"), b.WhichOneof("value")} == {None, "list"}:  # an unset value is an empty list
        return not (a.list.ByteSize() or b.list.ByteSize())
    if not a.list.tensor or len(a.list.tensor) != len(b.list.tensor):
        return False
    changes = map(compare_tensors, a.list.tensor, b.list.tensor)
    return all(change is not None and not change.differing for change in changes)
