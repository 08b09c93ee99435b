"""Print protobuf's text format so that it reads back bit for bit.

protobuf's own printer drops unknown fields and NaN payloads without a word, and spells floats and
non-ASCII text differently from one release to the next.
"""

import io
import math
import struct
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from graphopt.ir import wire
from graphopt.schema import pb

_ESCAPES = {byte: chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}" for byte in range(256)}
_ESCAPES |= str.maketrans({"\n": r"\n", "\r": r"\r", "\t": r"\t", '"': r"\"", "'": r"\'", "\\": r"\\"})
_FLOAT_MAX = 3.4028234663852886e38  # some parsers turn anything above it into infinity
_SLICE_BYTES = 1 << 20
_MAX_EXPANDED_BYTES = 1 << 20  # how far a repeated last value is written out to keep a NaN's payload

# Per dtype, the list that holds its values and the bytes of one element.
_FLOAT_LISTS = {
    pb.DT_FLOAT: ("float_val", 4),
    pb.DT_DOUBLE: ("double_val", 8),
    pb.DT_COMPLEX64: ("scomplex_val", 8),
    pb.DT_COMPLEX128: ("dcomplex_val", 16),
}


def print_text(message: Message, losses: Counter[str]) -> Iterator[bytes]:
    """The text of `message`, in pieces. Whatever text cannot hold is counted in `losses`."""
    return map(str.encode, _print(message, "", losses))


def _print(message: Message, indent: str, losses: Counter[str]) -> Iterator[str]:
    """Recurses over nested messages, which reading has limited in depth."""
    if isinstance(message, pb.TensorProto):
        message = _with_exact_nans(message)
    for unknown in UnknownFieldSet(message):  # type: ignore[attr-defined]
        losses[f"unknown field {unknown.field_number} of {message.DESCRIPTOR.name}"] += 1
    for field, value in message.ListFields():
        if isinstance(value, Mapping):
            entry_class = value.GetEntryClass()  # type: ignore[attr-defined]
            keys = [key for key in value if not isinstance(key, bytes)]  # only debug info lets them in
            if len(keys) < len(value):
                losses[f"an entry of {field.name} whose key is not UTF-8"] += len(value) - len(keys)
            for key in sorted(keys):
                yield f"{indent}{field.name} {{\n"
                for part, item in zip(entry_class.DESCRIPTOR.fields, (key, value[key]), strict=True):
                    yield from _print_field(part, item, indent + "  ", losses)
                yield f"{indent}}}\n"
        elif isinstance(value, Message | str | bytes | int | float):
            yield from _print_field(field, value, indent, losses)
        else:
            for item in value:
                yield from _print_field(field, item, indent, losses)


def _print_field(field: FieldDescriptor, value: Any, indent: str, losses: Counter[str]) -> Iterator[str]:
    if isinstance(value, Message):
        yield f"{indent}{field.name} {{\n"
        yield from _print(value, indent + "  ", losses)
        yield f"{indent}}}\n"
    elif isinstance(value, str | bytes):
        data = value.encode() if isinstance(value, str) else value
        yield f'{indent}{field.name}: "'
        for start in range(0, len(data), _SLICE_BYTES):
            yield data[start : start + _SLICE_BYTES].decode("latin-1").translate(_ESCAPES)
        yield '"\n'
    else:
        if _has_payload(value):
            losses[f"the payload of a NaN in {field.full_name.removeprefix('tensorflow.')}"] += 1
        yield f"{indent}{field.name}: {_number(field, value)}\n"


def _number(field: FieldDescriptor, value: float) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        named = field.enum_type and field.enum_type.values_by_number.get(value)
        return str(named.name if named else value)
    if math.isnan(value):
        return "-nan" if math.copysign(1, value) < 0 else "nan"
    if field.type == FieldDescriptor.TYPE_FLOAT:
        # The fewest digits that read back the same. Parsers read a double, and then round it to a float.
        for digits in (6, 7, 8, 9):
            short = float(f"{value:.{digits}g}")
            if abs(short) <= _FLOAT_MAX and struct.unpack("f", struct.pack("f", short))[0] == value:
                return repr(short)
    return repr(value)


def _has_payload(value: float) -> bool:
    return value != value and struct.pack("d", abs(value)) != struct.pack("d", abs(math.nan))


def _with_exact_nans(tensor: pb.TensorProto) -> pb.TensorProto:
    """Text has two NaNs only, so a tensor with any other moves its values to `tensor_content`."""
    if tensor.dtype not in _FLOAT_LISTS:
        return tensor
    name, element_bytes = _FLOAT_LISTS[tensor.dtype]
    if not any(map(_has_payload, getattr(tensor, name))) or tensor.tensor_content:
        return tensor
    # A packed list is the raw values, whereas reading them into Python would quieten signalling NaNs.
    encoded = tensor.SerializeToString()
    number = tensor.DESCRIPTOR.fields_by_name[name].number
    packed = next(each for each in wire.fields(io.BytesIO(encoded), 0, len(encoded)) if each.number == number)
    content = encoded[packed.payload : packed.end]
    missing = math.prod(dim.size for dim in tensor.tensor_shape.dim) * element_bytes - len(content)
    if not 0 <= missing <= _MAX_EXPANDED_BYTES or missing % element_bytes:
        return tensor
    exact = pb.TensorProto.FromString(encoded[: packed.start] + encoded[packed.end :])
    exact.tensor_content = content + content[-element_bytes:] * (missing // element_bytes)
    return exact
