"""Write a V2 checkpoint of one shard. `bundle` and `table` describe the format."""

from collections.abc import Iterable, Mapping

import numpy as np

from graphopt.files.checkpoints.checkpoint import name_of
from graphopt.files.checkpoints.storage import checksum
from graphopt.files.checkpoints.table import TABLE_MARK
from graphopt.ir import dtypes
from graphopt.ir.dtypes import Array
from graphopt.ir.shapes import encode_shape
from graphopt.ir.stored import InMemory, Piece
from graphopt.ir.wire import varint
from graphopt.schema import pb


def encode_bundle(tensors: Mapping[str, tuple[int, Array]]) -> dict[str, list[Piece]]:
    """The content of each file, by what follows the prefix in its name. Each tensor has its DataType."""
    header = pb.BundleHeaderProto(num_shards=1, version=pb.VersionDef(producer=1))
    records, pieces, offset = [(b"", header.SerializeToString())], [], 0
    for key in sorted(tensors, key=name_of):
        dtype, array = tensors[key]
        stored, crc = _strings(array) if dtype == dtypes.STRING else _numbers(array)
        entry = pb.BundleEntryProto(dtype=dtype, offset=offset, size=len(stored), crc32c=crc)  # type: ignore[arg-type]
        encode_shape(array.shape, entry.shape)
        records.append((name_of(key), entry.SerializeToString()))
        pieces.append(stored)
        offset += len(stored)
    return {".index": [_table(records)], ".data-00000-of-00001": pieces}


def _numbers(array: Array) -> tuple[Piece, int]:
    payload = InMemory(array)
    return payload, checksum(payload.read())


def _strings(array: Array) -> tuple[bytes, int]:
    lengths = [len(item) for item in array.flat]
    fixed_width = np.array(lengths, "<u4").tobytes()
    rest = checksum(fixed_width).to_bytes(4, "little") + b"".join(array.flat)
    return b"".join(map(varint, lengths)) + rest, checksum(fixed_width, rest)


def _table(records: list[tuple[bytes, bytes]]) -> bytes:
    content = bytearray()

    def add_block(entries: Iterable[tuple[bytes, bytes]]) -> bytes:
        """Returns the block's offset and size, as the table refers to it."""
        block, starts = bytearray(), []
        for key, value in entries:
            starts.append(len(block))
            block += b"\0" + varint(len(key)) + varint(len(value)) + key + value
        starts = starts or [0]
        block += np.array([*starts, len(starts)], "<u4").tobytes()
        place, stored = varint(len(content)) + varint(len(block)), bytes(block) + b"\0"
        content.extend(stored + checksum(stored).to_bytes(4, "little"))
        return place

    data = add_block(records)
    footer = add_block([]) + add_block([(records[-1][0], data)])
    return bytes(content) + footer.ljust(40, b"\0") + TABLE_MARK
