"""Read the files, such as vocabularies, that a graph names."""

import os

from graphopt.files.checkpoints.locating import within
from graphopt.files.checkpoints.storage import blaming, opened
from graphopt.files.errors import CheckpointError
from graphopt.files.forms import Origin
from graphopt.ir import wire
from graphopt.ir.graph import Graph


def read_asset(graph: Graph, filename: str) -> bytes:
    """A file in the model's `assets/`, or else beside the graph's file. No name leads out of that folder."""
    if not isinstance(graph.origin, Origin):
        raise CheckpointError(filename, "cannot be found, since the graph was not read from a file")
    folder = graph.origin.path.parent
    places = [path for base in (folder / "assets", folder) if (path := within(base, filename))]
    if not places:
        raise CheckpointError(
            graph.origin.path,
            f"needs the file '{filename}', which is outside its folder and so is not read. Copy the file "
            "into the folder, and give its new name with --set on the node that holds the old one.",
        )
    path = next(filter(os.path.lexists, places), places[0])
    with blaming(path), opened(path) as file:
        if os.fstat(file.fileno()).st_size > wire.MAX_BYTES:
            raise CheckpointError(path, "is larger than 2 GiB, the limit on an asset")
        content = file.read()
    if graph.origin.stamps:
        graph.origin.stamps.check([path])
    return content
