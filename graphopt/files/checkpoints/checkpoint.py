"""A checkpoint in either format: the tensors that it lists, and one of them put together from its pieces."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphopt.errors import did_you_mean
from graphopt.files.checkpoints import slices
from graphopt.files.checkpoints.slices import Box
from graphopt.files.checkpoints.storage import DamageError, blaming
from graphopt.files.errors import CheckpointError
from graphopt.ir import dtypes
from graphopt.ir.dtypes import Array
from graphopt.ir.shapes import Shape, are_compatible, format_shape
from graphopt.ir.stored import Payload
from graphopt.ir.tensors import MAX_ELEMENTS, MAX_RANK
from graphopt.schema import pb

_FORMAT_VERSION = 1  # of both formats
_OTHER_MODEL = "If the checkpoint is another model's, name the right one with --checkpoint."


class Entry(NamedTuple):
    """What a checkpoint says of one tensor. For a partitioned variable, that is all its parts together."""

    dtype: int
    shape: tuple[int, ...]
    nbytes: int
    """The size of its values. Strings count as stored, or as one byte each in a V1 checkpoint."""

    @classmethod
    def of(cls, dtype: int, shape: pb.TensorShapeProto, stored_bytes: int | None = None) -> "Entry":
        sizes = tuple(dimension.size for dimension in shape.dim)
        if shape.unknown_rank or len(sizes) > 254 or min(sizes, default=0) < 0:
            raise DamageError("is damaged: a tensor has an impossible shape")
        numpy_dtype = dtypes.to_numpy(dtype)
        if numpy_dtype is None or numpy_dtype.kind == "O":
            return cls(dtype, sizes, math.prod(sizes) if stored_bytes is None else stored_bytes)
        return cls(dtype, sizes, math.prod(sizes) * numpy_dtype.itemsize)


class StoredSlice(NamedTuple):
    """A part of a tensor that is stored on its own."""

    box: Box
    read: Callable[[], Array]


class Checkpoint(ABC):
    """Tensors by their keys. Values stay on disk until `read` asks for them."""

    prefix: Path
    pattern: str
    """What TensorFlow's restore ops take for it: the prefix, or a pattern for V1 shards."""
    entries: Mapping[str, Entry]
    _listing: Path  # the file to name when the list of tensors is at fault

    def read(self, key: str, slice_spec: str = "", *, dtype: int | None = None, shape: Shape = None) -> Array:
        """A tensor, or the part of it that a RestoreV2 slice spec names, read-only.

        Raises CheckpointError if its checksum fails, or if it has not the `dtype` or `shape` given.
        """
        box = self._box(key, slice_spec, dtype, shape)
        with blaming(self._listing, key):
            value = _assemble(box, self._pieces(key), self.entries[key].dtype)
        value.flags.writeable = False
        return value

    def checked_in_place(self, key: str, *, dtype: int, shape: Shape) -> Payload | None:
        """Like `read`, but the bytes stay in their file. None unless they lie there as a Const holds them."""
        return None

    @abstractmethod
    def _pieces(self, key: str) -> list[StoredSlice]: ...

    def _box(self, key: str, slice_spec: str, dtype: int | None, shape: Shape) -> Box:
        """The part that is asked for, once it is sure to fit what is stored."""
        if (entry := self.entries.get(key)) is None:
            raise self._misfit(f"has no variable '{key}'.{did_you_mean(key, self.entries)} {_OTHER_MODEL}")
        has = f"holds '{key}' as {dtypes.name_of(entry.dtype)}"
        if dtypes.to_numpy(entry.dtype) is None or dtypes.is_ref(entry.dtype):
            raise self._misfit(f"{has}, which has no plain value.")
        if len(entry.shape) > MAX_RANK or math.prod(filter(None, entry.shape)) > MAX_ELEMENTS:
            raise self._misfit(f"{has} with more dimensions or elements than can be addressed.")
        has = f"{has} {format_shape(entry.shape)}, where the graph needs"
        if dtype is not None and dtypes.base(dtype) != entry.dtype:
            raise self._misfit(f"{has} {dtypes.name_of(dtypes.base(dtype))}. {_OTHER_MODEL}")
        parsed = slices.parse_spec(slice_spec) if slice_spec else (entry.shape, slices.whole(entry.shape))
        if parsed is None:
            raise self._misfit(f"{has} the malformed slice '{slice_spec}'.")
        full_shape, box = parsed
        if full_shape != entry.shape:
            raise self._misfit(f"{has} {format_shape(full_shape)}. {_OTHER_MODEL}")
        if not are_compatible(shape, slices.shape_of(box)):
            part = f" from its slice '{slice_spec}'" if slice_spec else ""
            raise self._misfit(f"{has} {format_shape(shape)}{part}. {_OTHER_MODEL}")
        return box

    def _misfit(self, cause: str) -> CheckpointError:
        return CheckpointError(self._listing, cause)


def key_of(name: bytes) -> str:
    """A stored name as text. Bytes that are not UTF-8 survive the way back."""
    return name.decode(errors="surrogateescape")


def name_of(key: str) -> bytes:
    return key.encode(errors="surrogateescape")


def check_version(path: Path, version: pb.VersionDef) -> None:
    if version.min_consumer > _FORMAT_VERSION or _FORMAT_VERSION in version.bad_consumers:
        raise CheckpointError(path, "is in a newer checkpoint format than graphopt reads")


def _assemble(box: Box, pieces: list[StoredSlice], dtype: int) -> Array:
    """The values in `box`. Room is made only once the pieces have proved to exist."""
    needed = [piece for piece in pieces if slices.size_of(slices.overlap(piece.box, box))]
    covered = sum(slices.size_of(slices.overlap(piece.box, box)) for piece in needed)
    if covered != slices.size_of(box) or len({piece.box for piece in needed}) < len(needed):
        raise DamageError("lists slices that overlap or leave a gap")
    if needed and needed[0].box == box:
        return needed[0].read()
    loaded = [(piece.box, piece.read()) for piece in needed]
    result = np.empty(slices.shape_of(box), dtypes.to_numpy(dtype))
    is_filled = np.zeros(result.shape, bool)
    while loaded:  # each piece is let go once it is copied
        piece_box, values = loaded.pop()
        part = slices.overlap(piece_box, box)
        result[slices.index_within(part, box)] = values[slices.index_within(part, piece_box)]
        is_filled[slices.index_within(part, box)] = True
    if not is_filled.all():
        raise DamageError("lists slices that overlap or leave a gap")
    return result
