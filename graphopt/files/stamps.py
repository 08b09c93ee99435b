"""Noticing that a file has changed since graphopt began to read it."""

import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from graphopt.files.errors import ChangedError


@dataclass(frozen=True, eq=False)
class Stamp:
    """What the system says of a file. Two are equal if nothing suggests that its content differs."""

    status: os.stat_result

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Stamp):
            return False
        old, new = self.status, other.status
        if (old.st_ino, old.st_size, old.st_mtime_ns) != (new.st_ino, new.st_size, new.st_mtime_ns):
            return False
        # `cp -p` sets the modification time back.
        # The change time gives it away, but a new link or mode moves that too.
        return old.st_ctime_ns == new.st_ctime_ns or (old.st_nlink, old.st_mode) != (
            new.st_nlink,
            new.st_mode,
        )


def stamp_of(file: Path | int) -> Stamp | None:
    """None for what is missing or is no plain file."""
    try:
        status = os.stat(file)
    except OSError:
        return None
    return Stamp(status) if stat.S_ISREG(status.st_mode) else None


class Stamps:
    """How some files look now. A folder among them must come with all that is in it."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._stamps = {path: stamp_of(path) for path in sorted(paths)}

    def check(self, paths: Iterable[Path] | None = None) -> None:
        """Raise ChangedError if one of them looks different. With `paths`, only those count."""
        for path in self._stamps if paths is None else paths:
            known = path if path in self._stamps else Path(os.path.realpath(path))
            is_covered = known in self._stamps or known.parent in self._stamps
            if is_covered and stamp_of(path) != self._stamps.get(known):
                raise ChangedError(path)
