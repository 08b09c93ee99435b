"""Recognise a file by its content and parse it, or say why it cannot be."""

import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from google.protobuf.message import DecodeError

from graphopt.files import binary_parsing, foreign
from graphopt.files.errors import ChangedError, NotAGraphError, ReadError
from graphopt.files.forms import Form, Root
from graphopt.files.in_file import InFile, read_into_memory
from graphopt.files.stamps import stamp_of
from graphopt.ir import wire
from graphopt.ir.graph import Graph
from graphopt.ir.stored import Payload, Payloads
from graphopt.schema import pb

_HEAD_BYTES = 4096
_MAX_UNUSUAL_BYTES = 32 << 20  # a larger file that shows no op name is not worth parsing on trial
_FIELDS_PROBED = 8  # per level: enough to get past a few odd nodes
_OP_NAME = re.compile(rb"[A-Z_][\w>]*")
_BINARY_BYTE = re.compile(rb"[\x00-\x08\x0e-\x19]")

# The field numbers that lead from each kind of file to an op's name: in a node, or in the list of ops used.
_ROUTES_TO_OPS = (
    (Form.GRAPH, (1, 2)),
    (Form.META_GRAPH, (2, 1, 2)),
    (Form.META_GRAPH, (1, 2, 1, 1)),
    (Form.SAVED_MODEL, (2, 2, 1, 2)),
    (Form.SAVED_MODEL, (2, 1, 2, 1, 1)),
)


class Decoded(NamedTuple):
    root: Root
    form: Form
    payloads: Mapping[int | None, Payloads] = {}
    """The content that the graph's large constants lack, as `read_graph_def` takes it."""


def decode(path: Path, *, leaves_weights: bool = False) -> Decoded:
    """What is in a file. With `leaves_weights`, large constants stay there until they are needed."""
    try:
        # The text parser closes the file that it is given, and we need it afterwards.
        with path.open("rb") as held, open(held.fileno(), "rb", closefd=False) as opened:
            stamp = stamp_of(held.fileno())
            file = opened if opened.seekable() else io.BytesIO(opened.read(wire.MAX_BYTES + 1))
            payload_at: Callable[[int, int], Payload] = partial(read_into_memory, file)
            if leaves_weights and stamp:
                payload_at = partial(InFile, path.absolute(), stamp)
            try:
                return _decode(path, file, payload_at)
            finally:  # a change is also the real cause of any damage that was found
                if stamp_of(held.fileno()) != stamp:
                    raise ChangedError(path)
    except OSError as error:
        raise ReadError(path, f"cannot be read: {error.strerror}") from error


def _decode(path: Path, file: BinaryIO, payload_at: Callable[[int, int], Payload]) -> Decoded:
    size = file.seek(0, io.SEEK_END)
    for form, route in _ROUTES_TO_OPS:
        has_name = any(_strings_at(file, (*route[:-1], 1), size))
        if has_name and any(map(_OP_NAME.fullmatch, _strings_at(file, route, size))):
            _check_size(path, size)
            return _parse_binary(path, file, size, form, payload_at)
    file.seek(0)
    head = file.read(_HEAD_BYTES)
    if error := foreign.identify(path, head):
        raise error
    _check_size(path, size)
    file.seek(0)
    if not _BINARY_BYTE.search(head):
        from graphopt.files.text_parsing import parse_text  # imported late, since binary files do not need it

        return Decoded(*parse_text(path, file))
    if size <= _MAX_UNUSUAL_BYTES and (found := _parse_unusual(file.read())):
        return found
    if re.match(rb"\r\n|\n.{1,5}\n.[\w.]|\x08\x01\x12", head, re.DOTALL) and _is_cut_short(file, size):
        raise ReadError(path, "starts like a graph but is truncated or damaged; fetch or export it again")
    raise NotAGraphError(path, "is not a TensorFlow GraphDef, MetaGraph or SavedModel")


def _check_size(path: Path, size: int) -> None:
    if size > wire.MAX_BYTES:
        raise ReadError(path, "is larger than 2 GiB, protobuf's limit; keep large weights in variables")


def _strings_at(file: BinaryIO, route: tuple[int, ...], size: int) -> Iterator[bytes]:
    """The first few values at the end of a route of field numbers. Works on truncated files too."""
    spans = [(0, size)]
    for number in route:
        spans = [
            (field.payload, min(field.end, end))
            for start, end in spans[:_FIELDS_PROBED]
            for field in islice(wire.fields(file, start, end), _FIELDS_PROBED)
            if field.number == number and field.delimited
        ]
    for start, end in spans:
        yield wire.read(file, start, max(start, min(end, start + 256)))


def _parse_binary(
    path: Path, file: BinaryIO, size: int, form: Form, payload_at: Callable[[int, int], Payload]
) -> Decoded:
    message = form.root()
    try:
        return Decoded(message, form, binary_parsing.parse(message, file, size, payload_at))
    except (DecodeError, UnicodeDecodeError) as error:
        if _is_cut_short(file, size):
            cause = f"is a truncated {form}: it ends mid-field at byte {size:,}; fetch or export it again"
        elif _nests_too_deeply(message, file, size):
            cause = f"nests messages more than {wire.MAX_DEPTH} deep, protobuf's limit"
        else:
            cause = f"is a damaged {form}; fetch or export it again, and never copy it as text"
        raise ReadError(path, cause) from error


def _is_cut_short(file: BinaryIO, size: int) -> bool:
    return any(field.end > size and field.number <= 7 for field in wire.fields(file, 0, size))


def _nests_too_deeply(message: Root, file: BinaryIO, size: int) -> bool:
    """Whether depth is why parsing failed, which older protobuf releases do not say."""
    stack = [(message.DESCRIPTOR, wire.fields(file, 0, size))]
    for _ in range(1_000_000):  # a better message is not worth a longer search
        if not 0 < len(stack) <= wire.MAX_DEPTH:
            break
        descriptor, remaining = stack[-1]
        if (field := next(remaining, None)) is None:
            stack.pop()
            continue
        known = descriptor.fields_by_number.get(field.number)
        if known and known.message_type and field.delimited and field.end <= size:
            stack.append((known.message_type, wire.fields(file, field.payload, field.end)))
    return len(stack) > wire.MAX_DEPTH


def _parse_unusual(data: bytes) -> Decoded | None:
    """A graph that shows no op name, such as one with only functions. Every byte must fit the schema."""
    for form in (Form.GRAPH, Form.META_GRAPH, Form.SAVED_MODEL):
        try:
            message = form.root.FromString(data)
        except (DecodeError, UnicodeDecodeError):
            continue
        size = message.ByteSize()
        message.DiscardUnknownFields()
        if message.ByteSize() == size and _is_plausible(message):
            return Decoded(message, form)
    return None


def _is_plausible(message: Root) -> bool:
    if isinstance(message, pb.SavedModel):
        return bool(message.meta_graphs) and all(map(_is_plausible, message.meta_graphs))
    if isinstance(message, pb.MetaGraphDef):
        return message.HasField("graph_def") and (
            _is_plausible(message.graph_def) or bool(message.meta_info_def.tags)
        )
    names = [node.name + node.op for node in message.node]
    names += [function.signature.name for function in message.library.function]
    return _are_mostly_readable(names) and bool(names or message.HasField("versions"))


def _are_mostly_readable(names: Sequence[str]) -> bool:
    return 2 * sum(bool(name) and name.isprintable() for name in names) >= len(names)


def has_telling_names(graph: Graph) -> bool:
    """Whether the names and ops of its nodes would let `decode` tell its file from other bytes."""
    if any(node.name and _OP_NAME.fullmatch(node.op.encode()) for node in graph):
        return True
    return _are_mostly_readable([*(node.name + node.op for node in graph), *graph.functions])
