"""Checkpoints written by hand: for tests without TensorFlow, and for what TensorFlow will not write."""

from pathlib import Path

import cramjam
import numpy as np

from graphopt.files.checkpoints.slices import stored_slice
from graphopt.files.checkpoints.storage import checksum
from graphopt.files.checkpoints.table import TABLE_MARK
from graphopt.ir import dtypes
from graphopt.ir.wire import varint
from graphopt.schema import pb


def block(records):
    spelled = (b"\0" + varint(len(key)) + varint(len(value)) + key + value for key, value in records)
    return b"".join(spelled) + b"\0\0\0\0\1\0\0\0"


def table_of_blocks(blocks, encoding=0):
    """A table around (last key, stored bytes) pairs, with the right checksums whatever those bytes are."""
    content = bytearray()

    def append(stored, kind):
        handle = varint(len(content)) + varint(len(stored))
        content.extend(stored + bytes([kind]) + checksum(stored, bytes([kind])).to_bytes(4, "little"))
        return handle

    handles = [(key, append(stored, encoding)) for key, stored in blocks]
    footer = append(block([]), 0) + append(block(handles), 0)
    return bytes(content) + footer.ljust(40, b"\0") + TABLE_MARK


def snappy(data):
    return bytes(cramjam.snappy.compress_raw(data))


def table(records, compress=False):
    stored = block(sorted(records.items()))
    return table_of_blocks([(max(records), snappy(stored) if compress else stored)], int(compress))


def shape_proto(shape):
    return {"dim": [{"size": size} for size in shape]}


def rows(start, length, rank):
    return pb.TensorSliceProto(extent=[{"start": start, "length": length}, *[{}] * (rank - 1)])


class BundleWriter:
    """A V2 checkpoint in one shard. `records` may be spoiled before it is written."""

    def __init__(self, tensors=(), big_endian=False):
        self.order = "big" if big_endian else "little"
        self.records = {b"": pb.BundleHeaderProto(num_shards=1, endianness=int(big_endian))}
        self.data = b""
        for key, value in dict(tensors).items():
            self.add(key.encode(), np.asarray(value))

    def add(self, name, value):
        if value.dtype.kind == "O":
            lengths = b"".join(len(each).to_bytes(4, self.order) for each in value.flat)
            rest = checksum(lengths).to_bytes(4, self.order) + b"".join(value.flat)
            stored, crc = b"".join(varint(len(each)) for each in value.flat) + rest, checksum(lengths, rest)
        else:
            stored = (value.byteswap() if self.order == "big" else value).tobytes()
            crc = checksum(stored)
        self.records[name] = self._entry(value, offset=len(self.data), size=len(stored), crc32c=crc)
        self.data += stored

    def add_sliced(self, name, value, ranges):
        """`ranges` are the start and length of each slice of rows."""
        listed = [rows(start, length, value.ndim) for start, length in ranges]
        for (start, length), each in zip(ranges, listed, strict=True):
            self.add(stored_slice(name, value.shape, each)[1], value[start : start + length])
        self.records[name] = self._entry(value, slices=listed)

    def _entry(self, value, **fields):
        return pb.BundleEntryProto(
            dtype=dtypes.from_numpy(value.dtype), shape=shape_proto(value.shape), **fields
        )

    def serialized(self):
        return {key: record.SerializeToString() for key, record in self.records.items()}

    def write(self, prefix, compress=False):
        prefix.parent.mkdir(parents=True, exist_ok=True)
        Path(f"{prefix}.index").write_bytes(table(self.serialized(), compress))
        Path(f"{prefix}.data-00000-of-00001").write_bytes(self.data)
        return prefix


def v1_records(name, dtype, shape, pieces):
    """The records of a V1 file with one tensor. `pieces` pairs each slice with a TensorProto's fields."""
    listed = {"name": name, "type": dtype, "shape": shape_proto(shape), "slice": [each for each, _ in pieces]}
    records = {b"": pb.SavedTensorSlices(meta={"tensor": [listed]})}
    for each, values in pieces:
        data = {"data": pb.TensorProto(**values).SerializeToString()}
        records[stored_slice(name, shape, each)[1]] = pb.SavedTensorSlices(data=data)
    return {key: record.SerializeToString() for key, record in records.items()}
