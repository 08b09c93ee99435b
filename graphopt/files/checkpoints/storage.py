"""What both checkpoint formats and assets share: opening a file, checksums, varints and records."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeVar

from google.protobuf.message import DecodeError, Message

from graphopt.errors import GraphoptError
from graphopt.files.errors import CheckpointError
from graphopt.ir.dtypes import Array

IS_LFS_POINTER = "is a Git LFS pointer"
_LFS_POINTER = b"version https://git-lfs"
_CHECKSUM_BYTES = 1 << 20

_Record = TypeVar("_Record", bound=Message)


class DamageError(GraphoptError):
    """What is wrong with a file, completing a sentence that begins with its name."""


def remedy(problem: str) -> str:
    """What to do about a DamageError."""
    return "Fetch it with `git lfs pull`." if problem == IS_LFS_POINTER else "Copy the whole folder again."


@contextmanager
def blaming(path: Path, key: str | None = None) -> Iterator[None]:
    """Turn a DamageError into a CheckpointError that names the file, and the variable if there is one."""
    try:
        yield
    except DamageError as error:
        effect = "" if key is None else f", so '{key}' cannot be read"
        raise CheckpointError(path, f"{error}{effect}. {remedy(str(error))}") from error


@contextmanager
def opened(path: Path, least_size: int = 0) -> Iterator[BinaryIO]:
    """A regular file of at least this size, at its start. Raises DamageError for anything else."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # reading a pipe or a device may never end
            raise DamageError("is not a file")
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise DamageError(IS_LFS_POINTER)
            if status.st_size < least_size:
                raise DamageError(f"has {status.st_size:,} of its {least_size:,} bytes")
            file.seek(0, os.SEEK_SET)
            yield file
    except (FileNotFoundError, NotADirectoryError):
        raise DamageError("is missing") from None
    except OSError as error:
        raise DamageError(f"cannot be read ({error.strerror})") from error


def checksum(*parts: bytes | memoryview | Array) -> int:
    """The CRC32C of these bytes in a row, rotated and shifted as TensorFlow stores it."""
    return checksum_of_all(parts)


def checksum_of_all(parts: Iterable[bytes | memoryview | Array]) -> int:
    """The same, for parts that are never in memory together."""
    import google_crc32c  # most commands read no checkpoint

    crc = 0
    for part in parts:
        # Some builds of the library take only `bytes`. Pieces of this size are copied within the cache.
        for start in range(0, len(part), _CHECKSUM_BYTES):
            crc = google_crc32c.extend(crc, bytes(part[start : start + _CHECKSUM_BYTES]))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def read_varints(data: bytes | memoryview, position: int, count: int) -> tuple[list[int], int]:
    """The next `count` numbers, and the position after them."""
    numbers: list[int] = []
    value = shift = 0
    while len(numbers) < count:
        if position >= len(data) or shift > 63:
            raise DamageError("is damaged: a number does not end")
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            numbers.append(value)
            value = shift = 0
    return numbers, position


def parse(kind: type[_Record], data: bytes | memoryview) -> _Record:
    try:
        return kind.FromString(bytes(data))
    except DecodeError:
        raise DamageError("is damaged: a record cannot be parsed") from None
