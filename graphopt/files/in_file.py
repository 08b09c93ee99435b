"""Weights that are read from their file only when they are needed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from graphopt.files.errors import ChangedError, ReadError
from graphopt.files.stamps import Stamp, stamp_of
from graphopt.ir import stored
from graphopt.ir.stored import Payload


class InFile(Payload):
    """Bytes that stay in their file. It is opened for each use, so that it can be replaced on Windows."""

    def __init__(self, path: Path, stamp: Stamp | None, start: int, size: int) -> None:
        self._path, self._stamp, self._start, self._size = path, stamp, start, size

    def __len__(self) -> int:
        return self._size

    def read(self) -> memoryview:
        with self._opened() as file:
            return read_into_memory(file, self._start, self._size).read()

    def blocks(self) -> Iterator[bytes]:
        with self._opened() as file:
            file.seek(self._start)
            for left in range(self._size, 0, -stored.BLOCK_BYTES):
                block = file.read(min(left, stored.BLOCK_BYTES))
                self._check(file)
                yield block

    @contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        # A memory map would be simpler, but kills the process when the file is cut short.
        try:
            with self._path.open("rb") as file:
                yield file
                self._check(file)
        except FileNotFoundError:
            raise ChangedError(self._path) from None
        except OSError as error:
            raise ReadError(self._path, f"cannot be read: {error.strerror}") from error

    def _check(self, file: BinaryIO) -> None:
        if stamp_of(file.fileno()) != self._stamp:
            raise ChangedError(self._path)


def read_into_memory(file: BinaryIO, start: int, size: int) -> Payload:
    """If the file is cut short meanwhile, its stamp tells."""
    data = np.empty(size, np.uint8)  # numpy asks for huge pages, which fill several times as fast
    file.seek(start)
    file.readinto(data)  # type: ignore[attr-defined]
    return stored.InMemory(data)
