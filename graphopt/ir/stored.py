"""The bytes of a large constant, kept outside its protobuf message, which would copy them on every use.

The message has STAND_IN for its `tensor_content`. Code that forgets the payload then meets a tensor of
the wrong length, and not an empty one, which would pass for zeros.
"""

from __future__ import annotations

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import BinaryIO

import numpy as np

from graphopt.ir import wire
from graphopt.ir.dtypes import Array
from graphopt.schema import pb

MIN_BYTES = 16 << 10  # below this, a copy costs less than the bookkeeping
BLOCK_BYTES = 1 << 19  # fits the processor's cache, and holds whole elements of any dtype
STAND_IN = b"payload"

_ATTR, _KEY, _VALUE, _TENSOR, _CONTENT = 5, 1, 2, 8, 4  # the field numbers from a NodeDef down


class Payload(ABC):
    """Bytes that never change."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self) -> memoryview:
        """All of them, read-only."""

    @abstractmethod
    def blocks(self) -> Iterator[bytes | memoryview]:
        """All of them, BLOCK_BYTES at a time."""


class InMemory(Payload):
    def __init__(self, array: Array) -> None:
        """Shares the memory of an array of numbers, which must never change."""
        self._bytes = array.ravel().view(np.uint8)

    def __len__(self) -> int:
        return len(self._bytes)

    def read(self) -> memoryview:
        return self._bytes.data.toreadonly()

    def blocks(self) -> Iterator[memoryview]:
        return (self.read()[start : start + BLOCK_BYTES] for start in range(0, len(self), BLOCK_BYTES))


Payloads = Mapping[int, Payload]
"""The payloads of a graph's or a function's nodes, by their position in its message."""
NO_PAYLOADS: Payloads = {}

Piece = bytes | Payload
"""A part of a serialized message. Its length is known without reading it."""


def blocks_of(pieces: Iterable[Piece]) -> Iterator[bytes | memoryview]:
    for piece in pieces:
        yield from (piece,) if isinstance(piece, bytes) else piece.blocks()


def joined(pieces: Iterable[Piece]) -> bytes:
    return b"".join([piece if isinstance(piece, bytes) else piece.read() for piece in pieces])


def are_equal(a: Sequence[Piece], b: Sequence[Piece]) -> bool:
    """Whether they make the same bytes. Payloads in the same place are compared block by block."""
    layout_a, layout_b = ([(isinstance(piece, bytes), len(piece)) for piece in each] for each in (a, b))
    if layout_a != layout_b:
        return sum(map(len, a)) == sum(map(len, b)) and joined(a) == joined(b)
    return all(bytes(x) == bytes(y) for x, y in zip(blocks_of(a), blocks_of(b), strict=True))


def as_field(number: int, pieces: Sequence[Piece]) -> list[Piece]:
    """The pieces of a message, as a field of the one around it."""
    return [wire.header(number, sum(map(len, pieces))), *pieces]


def fill_in(const: pb.NodeDef, payload: Payload) -> None:
    const.attr["value"].tensor.tensor_content = bytes(payload.read())


def with_payload(
    data: bytes, find_route: Callable[[BinaryIO, int, int], list[wire.Field] | None], payload: Payload
) -> tuple[Piece, ...]:
    """A serialized message, with `payload` in place of its stand-in."""
    route = find_route(file := io.BytesIO(data), 0, len(data))
    assert route is not None
    before, after = wire.around(file, 0, len(data), route, len(payload))
    return before, payload, after


def route_to_content(file: BinaryIO, start: int, end: int) -> list[wire.Field] | None:
    """The fields that lead to `attr["value"].tensor.tensor_content` in a serialized NodeDef.

    None if it has none, or if it is laid out so oddly that only protobuf can tell which bytes count.
    """
    route = None
    for attr in wire.exact_fields(file, start, end):
        if attr.number != _ATTR:
            continue
        if not attr.delimited or not (entry := _only(file, attr, _KEY, _VALUE)):
            return None
        key, value = entry
        if key.size == len("value") and wire.read(file, key.payload, key.end) == b"value":
            route = [attr, value]  # of several, the last counts
    if route is None or (rest := route_in_attr(file, route[-1].payload, route[-1].end)) is None:
        return None
    return route + rest


def route_in_attr(file: BinaryIO, start: int, end: int) -> list[wire.Field] | None:
    """The same in a serialized AttrValue."""
    if not (tensor := _only(file, wire.Field(_VALUE, True, start, start, end), _TENSOR)):
        return None
    fields = wire.exact_fields(file, tensor[0].payload, tensor[0].end)
    contents = [field for field in fields if field.number == _CONTENT and field.delimited]
    return tensor + contents if len(contents) == 1 else None


def _only(file: BinaryIO, outer: wire.Field, *numbers: int) -> list[wire.Field] | None:
    """The fields within `outer`, if they are sub-messages or strings with just these numbers."""
    fields = wire.exact_fields(file, outer.payload, outer.end)
    return (
        fields
        if [(field.number, field.delimited) for field in fields] == [(n, True) for n in numbers]
        else None
    )
