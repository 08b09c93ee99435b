"""TensorProto to numpy and back."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np

from graphopt.errors import GraphoptError, InvalidArgumentError
from graphopt.ir import dtypes, stored
from graphopt.ir.dtypes import Array
from graphopt.ir.shapes import decode_shape, encode_shape, format_shape
from graphopt.ir.stored import Payload
from graphopt.ir.wire import varint
from graphopt.schema import pb

MAX_RANK = 32  # numpy 1's limit
MAX_ELEMENTS = 2**58  # so that the size in bytes fits numpy's index type
_MAX_PADDED_BYTES = 2**31  # a short list of differing values is expanded in memory, unlike a splat

# The repeated field that holds each type when `tensor_content` is empty, and that field's own type.
_FIELDS: dict[int, tuple[str, str]] = {
    dtypes.FLOAT32: ("float_val", "float32"),
    dtypes.FLOAT64: ("double_val", "float64"),
    dtypes.INT64: ("int64_val", "int64"),
    dtypes.UINT32: ("uint32_val", "uint32"),
    dtypes.UINT64: ("uint64_val", "uint64"),
    dtypes.BOOL: ("bool_val", "bool"),
    dtypes.STRING: ("string_val", "object"),
    dtypes.COMPLEX64: ("scomplex_val", "float32"),
    dtypes.COMPLEX128: ("dcomplex_val", "float64"),
    dtypes.FLOAT16: ("half_val", "int32"),
    dtypes.BFLOAT16: ("half_val", "int32"),
} | dict.fromkeys(range(24, 29), ("float8_val", "uint8"))
_INT_FIELD = ("int_val", "int32")


class TensorError(GraphoptError):
    """A stored tensor cannot be decoded. The message completes "the tensor ..."."""


class StoredTensor:
    """A read-only view of a TensorProto. Nothing is decoded or copied until `array` is called."""

    __slots__ = ("_payload", "_proto", "_shape")

    def __init__(self, proto: pb.TensorProto, payload: Payload | None = None) -> None:
        self._proto, self._payload = proto, payload
        self._shape: tuple[int, ...] | None = None

    @property
    def dtype(self) -> int:
        """The DataType number."""
        return self._proto.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape. Raises TensorError unless it is fully known."""
        if self._shape is None:
            shape = decode_shape(self._proto.tensor_shape)
            if shape is None or None in shape:
                raise TensorError(f"has the incomplete shape {format_shape(shape)}")
            self._shape = cast("tuple[int, ...]", shape)
        return self._shape

    @property
    def dense_bytes(self) -> int:
        """The size in memory with every element present; a string counts as a pointer."""
        numpy_dtype = dtypes.to_numpy(self.dtype)
        return math.prod(self.shape) * (8 if numpy_dtype is None else numpy_dtype.itemsize)

    @property
    def stored_bytes(self) -> int:
        """The size in a binary file."""
        size = self._proto.ByteSize()
        if self._payload is not None:
            size += _field_size(self._payload) - _field_size(stored.STAND_IN)
        return size

    def to_proto(self) -> pb.TensorProto:
        """A copy of the message."""
        proto = pb.TensorProto()
        proto.CopyFrom(self._proto)
        if self._payload is not None:
            proto.tensor_content = bytes(self._payload.read())
        return proto

    @property
    def is_abbreviated(self) -> bool:
        """Whether fewer values are stored than the shape has elements. This does not copy a weight."""
        proto, size = self._proto, math.prod(self.shape)
        if getattr(proto, _FIELDS.get(self.dtype, _INT_FIELD)[0]):
            return len(self.elements()) < size
        blank = pb.TensorProto(
            dtype=proto.dtype, tensor_shape=proto.tensor_shape, version_number=proto.version_number
        )
        return size > 0 and proto == blank

    @property
    def is_padded(self) -> bool:
        """Whether `array` has to fill memory with copies of the last value, as the stored ones differ."""
        return self.is_abbreviated and not is_uniform(self.elements())

    def elements(self) -> Array:
        """The values in a row, read-only and not expanded: the last one stands for any that are left out."""
        shape, dtype = self.shape, self._proto.dtype
        if (numpy_dtype := dtypes.to_numpy(dtype)) is None or dtypes.is_ref(dtype):
            raise TensorError(f"has type {dtypes.name_of(self.dtype)}, which has no plain value")
        size = math.prod(shape)
        if len(shape) > MAX_RANK or (size or math.prod(filter(None, shape))) > MAX_ELEMENTS:
            raise TensorError("has more dimensions or elements than can be addressed")
        if not size:
            values = np.empty(0, numpy_dtype)
        elif content := self._proto.tensor_content if self._payload is None else self._payload.read():
            values = _from_content(content, numpy_dtype, size)
        elif not len(values := self._listed_values(numpy_dtype)[:size]):
            values = np.array([b"" if numpy_dtype.kind == "O" else 0], numpy_dtype)
        values.setflags(write=False)
        return values

    def array(self) -> Array:
        """The value, read-only. One value repeated is a broadcast view, and takes no memory."""
        shape, values = self.shape, self.elements()
        if len(values) < (size := math.prod(shape)):
            if len(values) == 1 or is_uniform(values):
                return np.broadcast_to(values[:1].reshape(()), shape)
            if size * values.itemsize > _MAX_PADDED_BYTES:
                raise TensorError(f"would take more than {_MAX_PADDED_BYTES >> 30} GiB to expand")
            values = np.concatenate([values, np.broadcast_to(values[-1:], size - len(values))])
            values.flags.writeable = False
        return values.reshape(shape)

    def _listed_values(self, numpy_dtype: np.dtype[Any]) -> Array:
        field, field_type = _FIELDS.get(self.dtype, _INT_FIELD)
        listed = getattr(self._proto, field)
        if field == "float8_val":
            return np.frombuffer(listed, numpy_dtype)
        values = np.fromiter(listed, field_type, len(listed))
        if field == "half_val":
            return values.astype(np.uint16).view(numpy_dtype)
        if numpy_dtype.kind == "c":
            return values[: len(values) // 2 * 2].view(numpy_dtype)
        return values.astype(numpy_dtype, copy=False)


def element_blocks(tensor: StoredTensor) -> Iterator[Array] | None:
    """The elements of a large, sound tensor of numbers, a few at a time. None for any other tensor."""
    numpy_dtype, payload = dtypes.to_numpy(tensor.dtype), tensor._payload
    if payload is None or numpy_dtype is None or numpy_dtype.kind in "bO" or dtypes.is_ref(tensor.dtype):
        return None
    shape = decode_shape(tensor._proto.tensor_shape)
    if shape is None or None in shape or tensor.dense_bytes != len(payload):
        return None
    return (np.frombuffer(block, numpy_dtype) for block in payload.blocks())


def _field_size(content: bytes | Payload) -> int:
    return len(varint(len(content))) + len(content)


def _from_content(content: bytes | memoryview, numpy_dtype: np.dtype[Any], size: int) -> Array:
    if numpy_dtype.kind == "O":
        return np.array(_split_strings(bytes(content), size), object)
    if len(content) != size * numpy_dtype.itemsize:
        raise TensorError(f"holds {len(content)} bytes where its shape needs {size * numpy_dtype.itemsize}")
    if numpy_dtype.kind == "b" and np.frombuffer(content, np.uint8).max() > 1:
        raise TensorError("holds booleans other than 0 and 1")
    return np.frombuffer(content, numpy_dtype)


def _split_strings(content: bytes, size: int) -> Sequence[bytes]:
    """String content is every length, as a varint, followed by every string."""
    lengths: list[int] = []
    length = shift = position = 0
    while len(lengths) < size and position < len(content) and shift < 35:
        byte = content[position]
        position += 1
        length |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            lengths.append(length)
            length = shift = 0
    if len(lengths) < size or position + sum(lengths) != len(content):
        raise TensorError("holds string lengths that do not add up to its content")
    return [content[position : (position := position + length)] for length in lengths]


def as_array(value: object) -> Array:
    """A user's value as a tensor value: text becomes UTF-8 `bytes`."""
    array = np.asarray(value)
    if array.dtype.kind not in "OSU":
        return dtypes.in_native_order(array)
    array = np.array(value, object)  # numpy's own string types drop trailing zero bytes
    items = [item.encode() if isinstance(item, str) else item for item in array.flat]
    if not all(isinstance(item, bytes) for item in items):
        raise InvalidArgumentError("A tensor holds only numbers, only booleans or only strings.")
    return np.array(items, object).reshape(array.shape)


def distinct_part(array: Array) -> Array:
    """`array` with each broadcast axis cut to length one."""
    if 0 not in array.strides:
        return array
    return array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]


def is_uniform(array: Array) -> bool:
    """Whether all elements have the same bits."""
    distinct = distinct_part(array).ravel()
    if distinct.dtype.kind == "O":
        return len(set(distinct)) <= 1
    bits = distinct.view(np.uint8).reshape(-1, distinct.itemsize)
    return bool((bits[-1:] == bits[:1]).all() and (bits == bits[:1]).all())


def is_kept_apart(dtype: int, size: int, nbytes: int) -> bool:
    """Whether a new constant of `size` elements, all stored, gets a payload."""
    return nbytes >= stored.MIN_BYTES and size > 1 and dtype != dtypes.STRING


def encode_tensor(array: Array, dtype: int, proto: pb.TensorProto, *, splat: bool = False) -> None:
    """Write `array` into the empty message `proto`, laid out as TensorFlow's Python API would.

    With `splat`, only the first element is stored, and stands for all. At least that one always
    is: TensorFlow reads an empty list as zeros, but other runtimes fail on it.
    """
    proto.dtype = dtype  # type: ignore[assignment]
    encode_shape(array.shape, proto.tensor_shape)
    field, field_type = _FIELDS.get(dtype, _INT_FIELD)
    if field == "string_val":
        proto.string_val.extend(array.flat[:1] if splat else array.flat)
    elif not splat and array.size != 1:
        proto.tensor_content = array.tobytes()
    elif field == "float8_val":
        proto.float8_val = array.flat[:1].tobytes()
    else:
        first = array.flat[:1]
        if field == "half_val":
            first = first.view(np.uint16)
        first = first.view(field_type) if first.dtype.kind == "c" else first.astype(field_type)
        getattr(proto, field).extend(first.tolist())
