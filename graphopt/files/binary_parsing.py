"""Parse a binary file a little at a time, and step over the bytes of large constants."""

from collections.abc import Callable
from typing import BinaryIO

from google.protobuf.message import Message

from graphopt import progress
from graphopt.ir import stored, wire
from graphopt.ir.function import NODE_DEF_FIELD
from graphopt.ir.stored import Payload
from graphopt.schema import pb

_NODE_FIELD = pb.GraphDef.NODE_FIELD_NUMBER
_META_GRAPHS_FIELD = pb.SavedModel.META_GRAPHS_FIELD_NUMBER
_HOLDERS_OF_NODES = frozenset({"MetaGraphDef", "GraphDef", "FunctionDefLibrary", "FunctionDef"})


def parse(
    message: Message, file: BinaryIO, size: int, payload_at: Callable[[int, int], Payload]
) -> dict[int | None, dict[int, Payload]]:
    """Fill `message`. Returns the payloads that it lacks, as `read_graph_def` takes them."""
    parser = _Parser(file, payload_at)
    progress.measure(size, progress.BYTES, lambda: parser.position)
    parser.merge(message, 0, size)
    return parser.payloads


class _Parser:
    def __init__(self, file: BinaryIO, payload_at: Callable[[int, int], Payload]) -> None:
        self.file, self.payload_at = file, payload_at
        self.payloads: dict[int | None, dict[int, Payload]] = {}
        self.position = 0
        self.keeps_whole = False

    def merge(self, message: Message, start: int, end: int, function: int | None = None) -> None:
        """If `message` is a FunctionDef, `function` is its position in the library."""
        if isinstance(message, pb.SavedModel):  # the MetaGraphs that are not chosen are written as they are
            numbers = [field.number for field in wire.exact_fields(self.file, start, end)]
            self.keeps_whole = numbers.count(_META_GRAPHS_FIELD) != 1
        while start < end:
            self.position = start
            window = wire.read(self.file, start, min(start + stored.MIN_BYTES, end))
            if length := wire.length_of_short_fields(window):
                message.MergeFromString(window[:length])
                start += length
                continue
            field = next(wire.fields(self.file, start, end), None)
            if field is None or not start + len(window) < field.end <= end:  # damaged, or unusual
                message.MergeFromString(wire.read(self.file, start, end))
                return
            if (part := _holder_of_nodes(message, field)) is not None:
                position = len(message.function) - 1 if isinstance(message, pb.FunctionDefLibrary) else None
                self.merge(part, field.payload, field.end, position)
            elif not self._add_large_const(message, field, function):
                message.MergeFromString(wire.read(self.file, start, field.end))
            start = field.end
        self.position = end

    def _add_large_const(self, message: Message, field: wire.Field, function: int | None) -> bool:
        """Add a node without its payload. False if the field is no Const that has one."""
        if isinstance(message, pb.GraphDef) and field.number == _NODE_FIELD:
            nodes = message.node
        elif isinstance(message, pb.FunctionDef) and field.number == NODE_DEF_FIELD:
            nodes = message.node_def
        else:
            return False
        if self.keeps_whole or not field.delimited:
            return False
        route = stored.route_to_content(self.file, field.payload, field.end)
        if not route or route[-1].size < stored.MIN_BYTES:
            return False
        before, after = wire.around(self.file, field.start, field.end, [field, *route], len(stored.STAND_IN))
        message.MergeFromString(before + stored.STAND_IN + after)
        if nodes[-1].op != "Const":
            del nodes[-1]
            return False
        payload = self.payload_at(route[-1].payload, route[-1].size)
        self.payloads.setdefault(function, {})[len(nodes) - 1] = payload
        return True


def _holder_of_nodes(message: Message, field: wire.Field) -> Message | None:
    """The sub-message for a field that may have nodes in it."""
    known = message.DESCRIPTOR.fields_by_number.get(field.number)
    if not (
        field.delimited and known and known.message_type and known.message_type.name in _HOLDERS_OF_NODES
    ):
        return None
    value = getattr(message, known.name)
    part: Message = value if isinstance(value, Message) else value.add()
    part.SetInParent()
    return part
