"""The ways in which reading or writing a file fails."""

import os

from graphopt.errors import FileError

_CHANGED = "changed while graphopt was reading it. Try again once nothing is writing to it."


class _PathError(FileError):
    def __init__(self, path: str | os.PathLike[str], cause: str) -> None:
        super().__init__(path, cause)
        self.path = os.fspath(path)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


class ReadError(_PathError):
    """The file should hold a graph, but is missing, damaged or past a limit."""


class NotAGraphError(ReadError):
    """The file is something else, such as an ONNX model. A search through a folder passes over it."""


class ChangedError(ReadError):
    """The file is no longer the one that graphopt began to read."""

    def __init__(self, path: str | os.PathLike[str], cause: str = _CHANGED) -> None:
        super().__init__(path, cause)


class WriteError(_PathError):
    """Nothing was written, and whatever was at the path is as it was."""


class CheckpointError(_PathError):
    """A checkpoint or an asset is missing or damaged, or does not hold what was asked for."""
