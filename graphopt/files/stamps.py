"""Noticing that a file has changed since graphopt began to read it."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from graphopt.files.errors import ReadError

CHANGED = "changed while graphopt was reading it"
TRY_AGAIN = "Try again once nothing is writing to it."


class Stamp(NamedTuple):
    inode: int
    size: int
    modified: int


def stamp_of(file: Path | int) -> Stamp | None:
    """None for what is missing or is no plain file."""
    try:
        status = os.stat(file)
    except OSError:
        return None
    return Stamp(status.st_ino, status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None


def changed(path: Path) -> ReadError:
    return ReadError(path, f"{CHANGED}. {TRY_AGAIN}")


class Stamps:
    """How some files look now."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._stamps = {path: stamp_of(path) for path in sorted(paths)}

    def check(self) -> None:
        """Raise ReadError if one of them looks different."""
        for path, stamp in self._stamps.items():
            if stamp_of(path) != stamp:
                raise changed(path)
