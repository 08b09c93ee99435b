"""Partly known shapes, and their protobuf form."""

from functools import lru_cache
from typing import TypeAlias

from graphopt.schema import pb

Dim: TypeAlias = int | None
Shape: TypeAlias = tuple[Dim, ...] | None
"""None is an unknown rank; a None inside is an unknown dimension."""

LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS = 21
"""Up to this graph version, a Placeholder's empty shape means any shape."""


def decode_shape(proto: pb.TensorShapeProto) -> Shape:
    """The shape that `proto` describes."""
    return _decoded(proto.SerializeToString())


@lru_cache(maxsize=1024)  # a graph has few distinct shapes, and protobuf is slow to hand out each size
def _decoded(data: bytes) -> Shape:
    proto = pb.TensorShapeProto.FromString(data)
    return None if proto.unknown_rank else tuple([dim.size if dim.size >= 0 else None for dim in proto.dim])


def encode_shape(shape: Shape, proto: pb.TensorShapeProto) -> None:
    """Write `shape` into the empty message `proto`."""
    proto.SetInParent()
    if shape is None:
        proto.unknown_rank = True
    for size in shape or ():
        proto.dim.add().size = -1 if size is None else size


def format_shape(shape: Shape) -> str:
    """`[1,?,3]`, or `[...]` for an unknown rank."""
    if shape is None:
        return "[...]"
    return "[" + ",".join("?" if size is None else str(size) for size in shape) + "]"


def are_compatible(a: Shape, b: Shape) -> bool:
    """Whether one tensor could have both shapes."""
    if a is None or b is None:
        return True
    return len(a) == len(b) and all(x is None or y is None or x == y for x, y in zip(a, b, strict=True))


def common_shape(a: Shape, b: Shape) -> Shape:
    """What is known of a tensor that has either shape."""
    if a is None or b is None or len(a) != len(b):
        return None
    return a if a == b else tuple([x if x == y else None for x, y in zip(a, b, strict=True)])
