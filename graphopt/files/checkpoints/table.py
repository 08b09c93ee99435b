"""The sorted table of keys and values, in LevelDB's format, that is a `.index` file or a V1 checkpoint.

A footer leads to a block that lists the other blocks, and those hold the records. Every method raises
DamageError for a file that is no such table.
"""

import bisect
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from graphopt.files.checkpoints.storage import DamageError, checksum, opened, read_varints
from graphopt.files.errors import ChangedError
from graphopt.files.stamps import stamp_of

TABLE_MARK = bytes.fromhex("57fb808b247547db")  # the last bytes of every table
_FOOTER_BYTES = 48
_TRAILER_BYTES = 5  # after each block: its encoding, and its checksum
_PLAIN, _SNAPPY = 0, 1
# Snappy cannot expand more than 22 times, and a writer spells out every sixteenth key in full.
_MAX_EXPANSION = 32


class Table:
    """Opening reads only the list of blocks."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._last_keys: list[bytes] = []  # for each block, a key that none in it comes after
        self._blocks: list[tuple[int, int]] = []  # the offset and size of each
        self._remembered: dict[int, tuple[dict[bytes, bytes], bytes | None]] = {}
        with opened(path) as file:
            self._stamp = stamp_of(file.fileno())
            self._end = file.seek(0, os.SEEK_END) - _FOOTER_BYTES
            file.seek(max(self._end, 0))
            footer = file.read(_FOOTER_BYTES)
            if self._end < 0 or not footer.endswith(TABLE_MARK):
                kind = "checkpoint index" if path.suffix == ".index" else "checkpoint"
                raise DamageError(f"is cut short or is no {kind}")
            (_, _, offset, size), _ = read_varints(footer, 0, 4)  # the first two lead to an unused block
            free = 0
            for key, handle in _records(self._read_block(file, offset, size)):
                (offset, size), _ = read_varints(handle, 0, 2)
                if offset < free:
                    raise DamageError("is damaged: its blocks overlap")
                free = offset + size + _TRAILER_BYTES
                self._last_keys.append(key)
                self._blocks.append((offset, size))

    def records(self) -> Iterator[tuple[bytes, memoryview]]:
        with opened(self.path) as file:
            for block in self._blocks:
                yield from _records(self._read_block(file, *block))

    def get(self, key: bytes) -> bytes | memoryview | None:
        """One value, for which at most one block is read."""
        number = bisect.bisect_left(self._last_keys, key)
        if number == len(self._blocks):
            return None
        if number in self._remembered:
            values, last_key = self._remembered[number]
            if key != last_key:
                return values.get(key)
        with opened(self.path) as file:
            records = list(_records(self._read_block(file, *self._blocks[number])))
        if not records:
            return None
        # A writer ends a block once it is large, so only the last value can be too large to remember.
        last_key, last_value = records.pop()
        values = {each: bytes(value) for each, value in records}
        self._remembered[number] = values, last_key
        return last_value if key == last_key else values.get(key)

    def _read_block(self, file: BinaryIO, offset: int, size: int) -> memoryview:
        if offset + size + _TRAILER_BYTES > self._end:
            raise DamageError("is damaged: a block lies past its end")
        file.seek(offset)
        stored = memoryview(file.read(size + _TRAILER_BYTES))
        if stamp_of(file.fileno()) != self._stamp:  # a newer file's blocks would pass their checksums
            raise ChangedError(self.path)
        if len(stored) <= size or checksum(stored[: size + 1]) != int.from_bytes(
            stored[size + 1 :], "little"
        ):
            raise DamageError("is damaged: a block fails its checksum")
        if stored[size] not in (_PLAIN, _SNAPPY):
            raise DamageError("is damaged: a block has an unknown encoding")
        return stored[:size] if stored[size] == _PLAIN else _decompress(stored[:size])


def _decompress(stored: memoryview) -> memoryview:
    import cramjam  # few checkpoints are compressed

    [size], _ = read_varints(stored, 0, 1)
    if size > _MAX_EXPANSION * len(stored):
        raise DamageError("is damaged: a block claims more bytes than it can hold")
    try:
        return memoryview(bytes(cramjam.snappy.decompress_raw(bytes(stored))))
    except cramjam.DecompressionError:
        raise DamageError("is damaged: a block cannot be decompressed") from None


def _records(block: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Each record says how many bytes its key shares with the one before, then has the rest and the value."""
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)  # offsets for searching follow
    if end < 0:
        raise DamageError("is damaged: a block has no room for its records")
    key, position, key_budget = b"", 0, _MAX_EXPANSION * len(block)
    while position < end:
        (shared, unshared, size), position = read_varints(block, position, 3)
        start = position + unshared
        key_budget -= shared + unshared
        if shared > len(key) or start + size > end or key_budget < 0:
            raise DamageError("is damaged: a record does not fit its block")
        key = key[:shared] + bytes(block[position:start])
        position = start + size
        yield key, block[start:position]
