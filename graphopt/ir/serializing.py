"""A message's bytes, the same under every protobuf backend.

Each backend's "deterministic" order of map entries is its own. Ours is that of the default, upb:
numbers descend, and strings ascend except that a key comes after the longer keys that start with it.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from google.protobuf.message import Message

from graphopt.ir.wire import DELIMITED, FIXED32, FIXED64, VARINT, read_varint
from graphopt.schema import pb


def serialize(message: Message) -> bytes:
    """The bytes of `message`, with the entries of every map in a fixed order."""
    data = message.SerializeToString(deterministic=True)
    return data if _BACKEND_HAS_OUR_ORDER else _reordered(memoryview(data), message.DESCRIPTOR)


class _Field(NamedTuple):
    number: int
    kind: int
    header: memoryview
    payload: memoryview


def _reordered(data: memoryview, descriptor: Any) -> bytes:
    """Moving entries changes no length. Recurses over nested messages, which reading has limited in depth."""
    pieces: list[bytes | memoryview] = []
    for (number, kind), run in groupby(_fields(data), key=lambda field: field[:2]):
        known = descriptor.fields_by_number.get(number) if kind == DELIMITED else None
        inner, fields = known and known.message_type, list(run)
        if inner and inner.GetOptions().map_entry:
            fields.sort(key=lambda entry: _rank(next(_fields(entry.payload))))
        for field in fields:
            pieces += field.header, _reordered(field.payload, inner) if inner else field.payload
    return b"".join(pieces)


def _rank(key: _Field) -> tuple[int, ...]:
    if key.kind == DELIMITED:
        return (*key.payload, 256)
    return (
        -(read_varint(key.payload, 0)[0] if key.kind == VARINT else int.from_bytes(key.payload, "little")),
    )


def _fields(data: memoryview) -> Iterator[_Field]:
    start = 0
    while start < len(data):
        tag, payload = read_varint(data, start)
        kind = tag & 7
        if kind == DELIMITED:
            size, payload = read_varint(data, payload)
        elif kind == VARINT:
            size = read_varint(data, payload)[1] - payload
        elif kind in (FIXED64, FIXED32):
            size = 8 if kind == FIXED64 else 4
        else:  # a group is an unknown field, and only unknown fields follow it
            size = len(data) - payload
        yield _Field(tag >> 3, kind, data[start:payload], data[payload : payload + size])
        start = payload + size


def _backend_has_our_order() -> bool:
    sample = pb.FunctionDef(ret={"a": "", "ab": "", "b": ""}, resource_arg_unique_id={1: 1, 2: 1})
    data = sample.SerializeToString(deterministic=True)
    return data == _reordered(memoryview(data), sample.DESCRIPTOR)


_BACKEND_HAS_OUR_ORDER = _backend_has_our_order()
