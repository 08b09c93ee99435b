"""V2 checkpoints: `PREFIX.index` says where in the files `PREFIX.data-?????-of-?????` each tensor lies."""

import math
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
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
from graphopt.files.checkpoints.locating import index_file
from graphopt.files.checkpoints.storage import (
    DamageError,
    blaming,
    checksum,
    checksum_of_all,
    opened,
    parse,
    read_varints,
)
from graphopt.files.checkpoints.table import Table
from graphopt.files.errors import CheckpointError
from graphopt.files.in_file import InFile
from graphopt.files.stamps import Stamps, stamp_of
from graphopt.ir import dtypes
from graphopt.ir.dtypes import Array
from graphopt.ir.shapes import Shape
from graphopt.ir.stored import Payload
from graphopt.schema import pb

_BAD_CHECKSUM = "is damaged: its bytes fail their checksum"


class Bundle(Checkpoint):
    def __init__(self, prefix: Path) -> None:
        self.prefix, self.pattern = prefix, str(prefix)
        self._listing = index_file(prefix)
        with blaming(self._listing):
            values = dict(Table(self._listing).records())
            self._header = parse(pb.BundleHeaderProto, values.pop(b"", b""))
            if self._header.num_shards < 1:
                raise DamageError("is no checkpoint index")
            check_version(self._listing, self._header.version)
            self._records = {name: parse(pb.BundleEntryProto, value) for name, value in values.items()}
            self.shard_sizes = self._least_shard_sizes()
            self._stamps = Stamps(self.shard_sizes)
            self.entries = {
                key_of(name): self._entry(name)
                for name in self._records
                if not name.startswith(b"\0")  # those are slices
            }

    def _least_shard_sizes(self) -> dict[Path, int]:
        """How long each data file that holds a tensor must be."""
        ends, totals = Counter[int](), Counter[int]()
        for record in self._records.values():
            if not 0 <= record.shard_id < self._header.num_shards or min(record.offset, record.size) < 0:
                raise DamageError("is damaged: a tensor lies outside the data files")
            if record.size:
                ends[record.shard_id] = max(ends[record.shard_id], record.offset + record.size)
                totals[record.shard_id] += record.size
        if totals - ends:  # or a small file could be read many times over
            raise DamageError("is damaged: its tensors overlap")
        return {self._shard(number): ends[number] for number in sorted(ends)}

    def _shard(self, number: int) -> Path:
        return Path(f"{self.prefix}.data-{number:05}-of-{self._header.num_shards:05}")

    def _entry(self, name: bytes) -> Entry:
        record = self._records[name]
        entry = Entry.of(record.dtype, record.shape, record.size)
        if record.slices and record.dtype == dtypes.STRING:
            keys = (slices.stored_slice(name, entry.shape, each)[1] for each in record.slices)
            return entry._replace(nbytes=sum(self._records[key].size for key in keys if key in self._records))
        return entry

    def _pieces(self, key: str) -> list[StoredSlice]:
        name, (dtype, shape, _) = name_of(key), self.entries[key]
        stored = [slices.stored_slice(name, shape, each) for each in self._records[name].slices]
        pieces = []
        for box, record_key in stored or [(slices.whole(shape), name)]:
            if (record := self._records.get(record_key)) is None:
                raise DamageError("is damaged: a slice has no record")
            entry = Entry.of(record.dtype, record.shape, record.size)
            if entry != (dtype, slices.shape_of(box), record.size):
                raise DamageError("is damaged: a dtype, a shape and a size disagree")
            pieces.append(StoredSlice(box, partial(self._read_record, key, record, entry.shape)))
        return pieces

    def checked_in_place(self, key: str, *, dtype: int, shape: Shape) -> Payload | None:
        self._box(key, "", dtype, shape)
        entry, record = self.entries[key], self._records[name_of(key)]
        is_plain = entry.dtype not in (dtypes.STRING, dtypes.BOOL) and entry.nbytes == record.size
        if not is_plain or record.slices or self._is_big_endian != (sys.byteorder == "big"):
            return None
        with self._reading(shard := self._shard(record.shard_id), key):
            with opened(shard, record.offset + record.size) as file:
                stamp = stamp_of(file.fileno())
            payload = InFile(shard, stamp, record.offset, record.size)
            if checksum_of_all(payload.blocks()) != record.crc32c:
                raise DamageError(_BAD_CHECKSUM)
        return payload

    @contextmanager
    def _reading(self, shard: Path, key: str) -> Iterator[None]:
        try:
            with blaming(shard, key):
                yield
        except CheckpointError:
            self._stamps.check([shard])  # a newer file is not a damaged one
            raise

    @property
    def _is_big_endian(self) -> bool:
        return self._header.endianness == pb.BundleHeaderProto.BIG

    def _read_record(self, key: str, record: pb.BundleEntryProto, shape: tuple[int, ...]) -> Array:
        shard, is_big_endian = self._shard(record.shard_id), self._is_big_endian
        with self._reading(shard, key):
            # A read, unlike a memory map, is aligned, is freed with the array, and survives a cut file.
            with opened(shard, record.offset + record.size) as file:
                stored = np.empty(record.size, np.uint8)
                file.seek(record.offset)
                if file.readinto(stored) != record.size:  # type: ignore[attr-defined]
                    raise DamageError("was cut short while it was read")
            if record.dtype == dtypes.STRING:
                return _strings(stored.data, math.prod(shape), record.crc32c, is_big_endian).reshape(shape)
            if checksum(stored.data) != record.crc32c:
                raise DamageError(_BAD_CHECKSUM)
            if record.dtype == dtypes.BOOL and stored.max() > 1:
                raise DamageError("is damaged: it holds booleans other than 0 and 1")
        values = np.frombuffer(stored, dtypes.to_numpy(record.dtype))
        if is_big_endian != (sys.byteorder == "big"):
            stored.view(f"u{values.real.itemsize}").byteswap(inplace=True)
        return values.reshape(shape)


def _strings(stored: memoryview, count: int, expected: int, is_big_endian: bool) -> Array:
    """Stored are all lengths as varints, four bytes of checksum for those, and then all the strings."""
    lengths, position = read_varints(stored, 0, count)
    if position + 4 + sum(lengths) != len(stored):
        raise DamageError("is damaged: the lengths of its strings do not add up")
    fixed_width = b"".join(
        length.to_bytes(4 if length < 2**32 else 8, "big" if is_big_endian else "little")
        for length in lengths
    )
    if checksum(fixed_width, stored[position:]) != expected:
        raise DamageError(_BAD_CHECKSUM)
    position += 4
    return np.array([bytes(stored[position : (position := position + length)]) for length in lengths], object)
