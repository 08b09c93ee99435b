"""V1 checkpoints: each file is a table that lists its slices in the first record, and holds their values."""

import math
from functools import partial
from pathlib import Path

import numpy as np

from graphopt.files.checkpoints import slices
from graphopt.files.checkpoints.checkpoint import (
    Checkpoint,
    Entry,
    StoredSlice,
    check_version,
    key_of,
    name_of,
)
from graphopt.files.checkpoints.storage import DamageError, blaming, parse
from graphopt.files.checkpoints.table import Table
from graphopt.ir import dtypes
from graphopt.ir.dtypes import Array
from graphopt.ir.tensors import StoredTensor, TensorError
from graphopt.schema import pb

_PACKED = {
    dtypes.FLOAT32: ("float_val", "<f4"),
    dtypes.FLOAT64: ("double_val", "<f8"),
    dtypes.COMPLEX64: ("scomplex_val", "<c8"),
    dtypes.COMPLEX128: ("dcomplex_val", "<c16"),
}
_WRONG_COUNT = "is damaged: a slice has not as many values as its shape needs"


class V1Checkpoint(Checkpoint):
    def __init__(self, prefix: Path, files: list[Path]) -> None:
        self.prefix = prefix
        self.pattern = str(prefix) if files == [prefix] else f"{prefix}-?????-of-{len(files):05}"
        self._listing = files[0] if len(files) == 1 else prefix
        self._slices: dict[str, list[tuple[Table, pb.TensorSliceProto]]] = {}
        entries: dict[str, Entry] = {}
        for path in files:
            with blaming(path):
                table = Table(path)
                first = parse(pb.SavedTensorSlices, table.get(b"") or b"")
                if not first.HasField("meta"):
                    raise DamageError("is no checkpoint")
                check_version(path, first.meta.versions)
                for tensor in first.meta.tensor:
                    key, entry = key_of(tensor.name), Entry.of(tensor.type, tensor.shape)
                    if entries.setdefault(key, entry) != entry:
                        raise DamageError(f"disagrees with another shard on the dtype or shape of '{key}'")
                    self._slices.setdefault(key, []).extend((table, each) for each in tensor.slice)
        self.entries = dict(sorted(entries.items()))

    def _pieces(self, key: str) -> list[StoredSlice]:
        pieces = []
        for table, proto in self._slices[key]:
            box, record_key = slices.stored_slice(name_of(key), self.entries[key].shape, proto)
            pieces.append(
                StoredSlice(box, partial(self._read_record, key, table, record_key, slices.shape_of(box)))
            )
        return pieces

    def _read_record(self, key: str, table: Table, record_key: bytes, shape: tuple[int, ...]) -> Array:
        with blaming(table.path, key):
            stored = parse(pb.SavedTensorSlices, table.get(record_key) or b"").data.data
            if not stored:
                raise DamageError("is damaged: a slice has no record")
            return _values(stored, self.entries[key].dtype, math.prod(shape)).reshape(shape)


def _values(stored: bytes, dtype: int, count: int) -> Array:
    """The values in a TensorProto that says neither its dtype nor its shape."""
    if dtype in _PACKED:
        field, stored_type = _PACKED[dtype]
        content = b"".join(getattr(parse(pb.PackedFloats, stored), field))
        if len(content) != count * np.dtype(stored_type).itemsize:
            raise DamageError(_WRONG_COUNT)
        return dtypes.in_native_order(np.frombuffer(content, stored_type))
    proto = parse(pb.TensorProto, stored)
    proto.dtype = dtype  # type: ignore[assignment]
    proto.ClearField("tensor_shape")
    proto.DiscardUnknownFields()
    proto.tensor_shape.dim.add(size=count)
    try:
        tensor = StoredTensor(proto)
        if len(values := tensor.elements()) != count or tensor.is_abbreviated:
            raise DamageError(_WRONG_COUNT)
    except TensorError:
        raise DamageError(_WRONG_COUNT) from None
    return values
