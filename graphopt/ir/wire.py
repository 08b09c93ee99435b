"""Just enough of protobuf's wire format to read and write a large message piece by piece."""

from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

MAX_BYTES = 2**31 - 1  # protobuf's limit on one message
MAX_DEPTH = 100  # protobuf's limit on messages within messages

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
_LONGEST_HEADER = 15


class Field(NamedTuple):
    """Where one field lies in a file. In a truncated file, `end` is past the last byte."""

    number: int
    delimited: bool
    start: int
    payload: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.payload


def varint(number: int) -> bytes:
    """A length as protobuf writes it."""
    if number <= 0x7F:
        return number.to_bytes()
    groups = bytearray()
    while number > 0x7F:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    groups.append(number)
    return bytes(groups)


def header(number: int, size: int) -> bytes:
    """What precedes `size` bytes of a sub-message in field `number`."""
    return varint(number << 3 | DELIMITED) + varint(size)


def text_field(number: int, text: str) -> bytes:
    """A whole string field, whose number is below 16."""
    data = text.encode()
    if len(data) > 0x7F:
        return header(number, len(data)) + data
    return b"%c%c%b" % (number << 3 | DELIMITED, len(data), data)


def fields(file: BinaryIO, start: int, end: int) -> Iterator[Field]:
    """The fields between two offsets, up to the first bytes that are not a valid field."""
    while start < end:
        file.seek(start)
        head = file.read(_LONGEST_HEADER)
        tag, used = read_varint(head, 0)
        number, kind = tag >> 3, tag & 7
        if number == 0 or kind not in (VARINT, FIXED64, DELIMITED, FIXED32):
            return
        if kind == DELIMITED:
            size, used = read_varint(head, used)
        elif kind == VARINT:
            size = read_varint(head, used)[1] - used
        else:
            size = 8 if kind == FIXED64 else 4
        yield Field(number, kind == DELIMITED, start, start + used, start + used + size)
        start += used + size


def exact_fields(file: BinaryIO, start: int, end: int) -> list[Field]:
    """All fields between two offsets. Empty if they do not fill that space exactly."""
    found = list(fields(file, start, end))
    return found if found and found[-1].end == end else []


def length_of_short_fields(data: bytes) -> int:
    """How many bytes at the start are whole fields of the usual kinds. This runs for each node of a file."""
    start, size = 0, len(data)
    while start + 2 <= size:
        kind, length, payload = data[start] & 0x87, data[start + 1], start + 2
        if kind == VARINT and length < 0x80:
            length = 0
        elif kind != DELIMITED:
            break
        elif length >= 0x80:
            if payload == size or data[payload] >= 0x80:
                break
            length, payload = length & 0x7F | data[payload] << 7, payload + 1
        if payload + length > size:
            break
        start = payload + length
    return start


def read(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def around(file: BinaryIO, start: int, end: int, route: Sequence[Field], size: int) -> tuple[bytes, bytes]:
    """What goes before and after `size` bytes that replace the payload of the innermost of nested fields."""
    before = b""
    bounds = [(start, end), *((field.payload, field.end) for field in route[:-1])]
    for field, (outer_start, outer_end) in zip(reversed(route), reversed(bounds), strict=True):
        head = read(file, outer_start, field.start) + header(field.number, size)
        before = head + before
        size += len(head) + outer_end - field.end
    return before, read(file, route[-1].end, end)


def read_varint(data: bytes | memoryview, start: int) -> tuple[int, int]:
    """The number at `start` and the offset after it, which is past the data if it is cut short."""
    value = 0
    for index, byte in enumerate(data[start : start + _LONGEST_HEADER]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    return value, len(data) + 1
