"""Parse a binary file a little at a time, and step over the bytes of large constants."""

from collections.abc import Callable
from typing import BinaryIO

from google.protobuf.message import Message

from graphopt import progress
from graphopt.ir import stored, wire
from graphopt.ir.stored import Payload
from graphopt.schema import pb

MAX_PARSED_AT_ONCE = 32 << 20  # unless a single node is larger

_NODE_FIELD, _META_GRAPHS_FIELD = 1, 2


def parse(
    message: Message, file: BinaryIO, size: int, payload_at: Callable[[int, int], Payload]
) -> dict[int, Payload]:
    """Fill `message`. Returns the payloads that it lacks, by the position of their node in its GraphDef."""
    parser = _Parser(file, payload_at)
    progress.measure(size, progress.BYTES, lambda: parser.position)
    parser.merge(message, 0, size)
    return parser.payloads


class _Parser:
    def __init__(self, file: BinaryIO, payload_at: Callable[[int, int], Payload]) -> None:
        self.file, self.payload_at = file, payload_at
        self.payloads: dict[int, Payload] = {}
        self.position = 0
        self.keeps_whole = False

    def merge(self, message: Message, start: int, end: int) -> None:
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
            if (part := self._divisible_part(message, field)) is not None:
                self.merge(part, field.payload, field.end)
            elif not (isinstance(message, pb.GraphDef) and self._add_large_const(message, field)):
                message.MergeFromString(wire.read(self.file, start, field.end))
            start = field.end
        self.position = end

    def _divisible_part(self, message: Message, field: wire.Field) -> Message | None:
        """The sub-message for a field that is better parsed in pieces."""
        known = message.DESCRIPTOR.fields_by_number.get(field.number)
        kinds = ["MetaGraphDef", "GraphDef"]
        if field.size > MAX_PARSED_AT_ONCE:
            kinds += ["FunctionDefLibrary", "FunctionDef"]
        if not (field.delimited and known and known.message_type and known.message_type.name in kinds):
            return None
        value = getattr(message, known.name)
        part: Message = value if isinstance(value, Message) else value.add()
        return part

    def _add_large_const(self, graph_def: pb.GraphDef, field: wire.Field) -> bool:
        """Add the node without its payload. False if it is not such a node."""
        if self.keeps_whole or field.number != _NODE_FIELD or not field.delimited:
            return False
        route = stored.route_to_content(self.file, field.payload, field.end)
        if not route or route[-1].size < stored.MIN_BYTES:
            return False
        before, after = wire.around(self.file, field.start, field.end, [field, *route], len(stored.STAND_IN))
        graph_def.MergeFromString(before + stored.STAND_IN + after)
        if graph_def.node[-1].op != "Const":
            del graph_def.node[-1]
            return False
        self.payloads[len(graph_def.node) - 1] = self.payload_at(route[-1].payload, route[-1].size)
        return True
