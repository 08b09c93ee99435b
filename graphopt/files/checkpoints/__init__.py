"""Read what a model keeps beside its graph: the values of its variables, and its assets."""

import os
from pathlib import Path

from graphopt.files.checkpoints import locating
from graphopt.files.checkpoints.assets import read_asset
from graphopt.files.checkpoints.bundle import Bundle
from graphopt.files.checkpoints.checkpoint import Checkpoint, Entry
from graphopt.files.checkpoints.v1 import V1Checkpoint
from graphopt.files.errors import CheckpointError
from graphopt.files.forms import Origin
from graphopt.ir.graph import Graph

__all__ = ["Checkpoint", "CheckpointError", "Entry", "checkpoint_of", "open_checkpoint", "read_asset"]


def open_checkpoint(path: str | os.PathLike[str]) -> Checkpoint:
    """Open a checkpoint by its prefix, any of its files, or its SavedModel or training folder.

    Only the list of its tensors is read, and no file stays open.
    """
    return _open(locating.find_prefix(Path(path)))


def checkpoint_of(graph: Graph, path: str | os.PathLike[str] | None = None) -> Checkpoint:
    """The checkpoint at `path`, or else the one that belongs to the file that `graph` was read from."""
    if path is not None:
        return open_checkpoint(path)
    if not isinstance(graph.origin, Origin):
        raise CheckpointError("the graph", "was not read from a file; name its checkpoint with --checkpoint")
    prefix = locating.own_prefix(graph.origin)
    try:
        return _open(prefix)
    finally:
        if graph.origin.stamps:  # or it might be the checkpoint of a later export
            graph.origin.stamps.check([graph.origin.path, *locating.files_of(prefix)])


def _open(prefix: Path) -> Checkpoint:
    prefix = prefix.absolute()  # values are read later, perhaps from another working directory
    if os.path.lexists(locating.index_file(prefix)):
        return Bundle(prefix)
    return V1Checkpoint(prefix, locating.v1_files(prefix))
