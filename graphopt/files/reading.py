"""Read a graph from a GraphDef, a MetaGraph or a SavedModel, binary or text."""

import copy
import os
from collections.abc import Collection
from pathlib import Path

from graphopt.errors import InvalidGraphError
from graphopt.files import parts
from graphopt.files.checkpoints import locating
from graphopt.files.container import MetaGraph, Siblings
from graphopt.files.decoding import Decoded, decode
from graphopt.files.errors import NotAGraphError, ReadError
from graphopt.files.forms import Origin, Root, model_file
from graphopt.files.stamps import Stamps
from graphopt.ir.definition import TooManyTensorsError
from graphopt.ir.graph import Graph, graph_with_payloads
from graphopt.schema import pb


def load(path: str | os.PathLike[str], *, tags: str | Collection[str] | None = None) -> Graph:
    """Read a graph file or a SavedModel folder. The content tells the form, not the name.

    A training folder, a checkpoint's prefix or any of its files stands for the checkpoint's `.meta` file.
    `tags`, such as `["serve"]` or `"serve,gpu"`, picks among several MetaGraphs. Raises FileError
    if the file holds no readable graph, and InvalidGraphError if a Graph cannot hold all of it.
    """
    return _whole(_one_graph(path, tags, leaves_weights=False))


def open_graph(path: str | os.PathLike[str], *, tags: str | Collection[str] | None = None) -> Graph:
    """Like `load`, but large constants stay in the file, so the model must not change while it is in use."""
    return _whole(read_graph(path, tags=tags))


def read_graph(path: str | os.PathLike[str], *, tags: str | Collection[str] | None = None) -> Graph:
    """Like `open_graph`, but faults such as a repeated name are left in `graph.defects`."""
    return _one_graph(path, tags, leaves_weights=True)


def read_graphs(path: str | os.PathLike[str]) -> list[Graph]:
    """Like `read_graph`, for every MetaGraph of the file. Each one's tags are in `graph.container`."""
    decoded, origin = _read(Path(path), leaves_weights=True)
    count = len(decoded.root.meta_graphs) if isinstance(decoded.root, pb.SavedModel) else 1
    return [_graph(decoded, position, origin) for position in range(count)]


def _one_graph(
    path: str | os.PathLike[str], tags: str | Collection[str] | None, leaves_weights: bool
) -> Graph:
    decoded, origin = _read(Path(path), leaves_weights)
    return _graph(decoded, _choose(path, decoded.root, tags), origin)


def _whole(graph: Graph) -> Graph:
    if graph.defects:
        raise InvalidGraphError(graph.defects)
    return graph


def _read(path: Path, leaves_weights: bool) -> tuple[Decoded, Origin]:
    try:
        return _read_file(_file_in(path) if os.path.isdir(path) else path, leaves_weights)
    except ReadError:
        if (meta_file := _graph_of_checkpoint(path)) is None:
            raise
        return _read_file(meta_file, leaves_weights)


def _read_file(file: Path, leaves_weights: bool) -> tuple[Decoded, Origin]:
    stamps = Stamps({file.absolute(), *parts.occupied(file)}) if leaves_weights else None
    decoded = decode(file, leaves_weights=leaves_weights)
    if isinstance(decoded.root, pb.SavedModel) and not decoded.root.meta_graphs:
        raise ReadError(file, "is a SavedModel without a MetaGraph; export it again")
    return decoded, Origin(file.absolute(), decoded.form, stamps)


def _graph_of_checkpoint(path: Path) -> Path | None:
    """The `.meta` file that was saved with the checkpoint at `path`; None if that is no checkpoint."""
    if model_file(path) or not parts.is_checkpoint(path):
        return None
    prefix = locating.find_prefix(path)
    if os.path.isfile(meta_file := Path(f"{prefix}.meta")):
        return meta_file
    if model := parts.owning_model(prefix.absolute().parent):
        raise NotAGraphError(path, f"is part of a SavedModel's checkpoint; pass its folder, {model}")
    raise NotAGraphError(
        path,
        f"is a checkpoint without a graph: there is no {meta_file.name}; "
        f"pass the graph's file, with --checkpoint {prefix}",
    )


def _file_in(folder: Path) -> Path:
    if file := model_file(folder):
        return file
    if os.path.exists(folder / "saved_model.cpb"):
        raise ReadError(folder, "is a chunked SavedModel, the form for graphs above protobuf's 2 GiB limit")
    nearby = [file.parent for file in sorted(folder.glob("*/saved_model.pb*"))] or sorted(
        folder.glob("*.meta")
    )
    hint = f"; did you mean {nearby[-1]}?" if nearby else "; pass a graph file or a SavedModel's folder"
    raise NotAGraphError(folder, f"is a folder without a saved_model.pb{hint}")


def _choose(path: str | os.PathLike[str], root: Root, tags: str | Collection[str] | None) -> int:
    """The position of the MetaGraph with exactly these tags. Other forms offer nothing to choose."""
    if not isinstance(root, pb.SavedModel) or (not tags and len(root.meta_graphs) == 1):
        return 0
    offered = [sorted(set(meta_graph.meta_info_def.tags)) for meta_graph in root.meta_graphs]
    wanted = sorted(
        {tag.strip() for tag in (tags.split(",") if isinstance(tags, str) else tags or ())} - {""}
    )
    if wanted in offered:
        return offered.index(wanted)
    problem = f"has no MetaGraph tagged {','.join(wanted)}" if wanted else f"has {len(offered)} MetaGraphs"
    choices = " or ".join(f"--tags {','.join(each) or repr('')}" for each in offered[:10])
    raise ReadError(path, f"{problem}; choose with {choices}")


def _graph(decoded: Decoded, position: int, origin: Origin) -> Graph:
    root = decoded.root
    if isinstance(root, pb.GraphDef):
        graph = _from_proto(root, decoded, origin)
    else:
        if isinstance(root, pb.MetaGraphDef):
            meta_graph, siblings = root, None
        else:
            meta_graph, siblings = root.meta_graphs[position], Siblings(root, position)
            if len(root.meta_graphs) > 1:  # it stays whole, for when another one is saved
                meta_graph = copy.deepcopy(meta_graph)
        graph = _from_proto(meta_graph.graph_def, decoded, origin)
        meta_graph.ClearField("graph_def")
        graph.container = MetaGraph(meta_graph, origin.path, siblings).arrived_with(graph)
    graph.origin = origin
    return graph


def _from_proto(proto: pb.GraphDef, decoded: Decoded, origin: Origin) -> Graph:
    try:
        return graph_with_payloads(proto, decoded.payloads)
    except TooManyTensorsError as error:
        raise ReadError(origin.path, str(error)) from None
