"""Write a graph as a GraphDef, a MetaGraph or a SavedModel."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from graphopt import progress
from graphopt.analysis.keys import with_signatures
from graphopt.errors import InvalidGraphError
from graphopt.files import atomic, folders, overwriting, parts, serving
from graphopt.files.container import MetaGraph
from graphopt.files.contexts import repair_contexts
from graphopt.files.decoding import has_telling_names
from graphopt.files.encoding import encode
from graphopt.files.errors import WriteError
from graphopt.files.forms import MODEL_FILES, Form, Origin, form_of, model_file
from graphopt.files.loader_steps import main_op
from graphopt.files.stamps import Stamps
from graphopt.ir import wire
from graphopt.ir.graph import Graph
from graphopt.ir.stored import Piece, blocks_of
from graphopt.ops.traits import REGISTERED_VARIABLES
from graphopt.schema import pb


class Saved(NamedTuple):
    """What `save` did."""

    size: int
    """The bytes of the file that holds the graph, without variables and assets."""
    notes: tuple[str, ...]
    """A sentence for each thing that could not come along, or that was added or replaced."""


def save(
    graph: Graph,
    path: str | os.PathLike[str],
    *,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    signature: str | Sequence[str] = (),
) -> Saved:
    """Write the graph, whole or not at all. Raises FileError if it cannot.

    The name chooses the form: `.pb` and `.pbtxt` a GraphDef, `.meta` a MetaGraph, a folder a
    SavedModel. The file that the graph came from keeps its form, whatever its name. A graph that
    needs a serving signature and has none gets one, from `inputs` to `outputs` if they are given.
    With `signature`, only those signatures are written.
    """
    graph = with_signatures(graph, signature)
    file, form = destination(graph, path)
    plan = plan_write(graph, path)
    notes: list[str] = []
    check_sources = _watch_sources(graph, plan)
    content = _blocks(_content(graph, file, form, inputs, outputs, notes), file, form, check_sources)
    if plan is None:
        size = atomic.write_file(file, content)
        return Saved(size, tuple(notes))
    try:
        size, folder_notes = folders.write_saved_model(file, content, _container(graph), plan)
    except WriteError:
        check_sources()  # the real cause, if a file that was to be copied has gone
        raise
    return Saved(size, (*notes, *_missing_values(graph, file.parent), *folder_notes))


def plan_write(graph: Graph, path: str | os.PathLike[str]) -> overwriting.FolderPlan | None:
    """Raise WriteError if `save` may not write there. Returns what it would do to a SavedModel's folder."""
    file, form = destination(graph, path)
    source = graph.origin.path if isinstance(graph.origin, Origin) else None
    if form.root is pb.SavedModel and file.name in MODEL_FILES:
        return overwriting.plan_folder(file, source, _container(graph), named_folder=file != Path(path))
    overwriting.check_graph_file(file, source)
    return None


def encoded_size(
    graph: Graph, path: str | os.PathLike[str], *, inputs: Sequence[str] = (), outputs: Sequence[str] = ()
) -> int:
    """The `size` that `save` would report, without writing anything."""
    file, form = destination(graph, path)
    return _within_limit(sum(map(len, _content(graph, file, form, inputs, outputs, notes=[]))), file, form)


def destination(graph: Graph, path: str | os.PathLike[str]) -> tuple[Path, Form]:
    """The file that `save` would put the graph in, and its form."""
    origin, path_given = graph.origin, Path(path)
    if isinstance(origin, Origin):
        if os.path.realpath(path) == os.path.realpath(origin.path) and os.path.isfile(path):
            return path_given, origin.form
        inside = model_file(path_given)
        if (
            inside
            and inside.name == origin.path.name
            and parts.real(path_given) == parts.real(origin.path.parent)
        ):
            return inside, origin.form
    form = form_of(path)
    if form.root is pb.SavedModel and path_given.name not in MODEL_FILES:
        return path_given / MODEL_FILES[0], form
    return path_given, form


def _container(graph: Graph) -> MetaGraph | None:
    return graph.container if isinstance(graph.container, MetaGraph) else None


def _watch_sources(graph: Graph, plan: overwriting.FolderPlan | None) -> Callable[[], None]:
    """A function that raises ChangedError if a file that the result is made from has changed."""
    copied = [each for each in (plan.copies.values() if plan else ()) if isinstance(each, Path)]
    origin = graph.origin
    if not (isinstance(origin, Origin) and (stamps := origin.stamps)):
        return Stamps(copied).check

    def check() -> None:
        stamps.check([origin.path, *copied])
        if copied:  # a file that has gone is not among the copies
            stamps.check()

    return check


def _blocks(
    content: Iterable[Piece], file: Path, form: Form, check_sources: Callable[[], None]
) -> Iterator[bytes | memoryview]:
    total = _within_limit(sum(map(len, content)), file, form) if isinstance(content, list) else None
    size = 0
    progress.measure(total, progress.BYTES, lambda: size)
    for block in blocks_of(content):
        size = _within_limit(size + len(block), file, form)
        yield block
    check_sources()  # this file is the last to be written, so an error here still leaves OUT as it was


def _within_limit(size: int, file: Path, form: Form) -> int:
    if size > wire.MAX_BYTES:
        remedy = "write a binary form" if form.is_text else "keep large weights in variables"
        raise WriteError(file, f"would be larger than 2 GiB, protobuf's limit; {remedy}")
    return size


def _content(
    graph: Graph, file: Path, form: Form, inputs: Sequence[str], outputs: Sequence[str], notes: list[str]
) -> Iterable[Piece]:
    """The file's bytes. `notes` is complete once they have all been taken."""
    if graph.defects:
        raise InvalidGraphError(graph.defects)
    if not (graph.nodes or graph.functions or graph.versions.producer):  # nothing would mark it as a graph
        raise WriteError(file, "would be empty, since the graph has no nodes")
    if not has_telling_names(graph):
        raise WriteError(file, "could not be read again, since its nodes have no readable names or ops")
    container = _container(graph)
    if container and container.frozen_files and not (form.root is pb.SavedModel and file.name in MODEL_FILES):
        raise WriteError(file, "has no place for the values of the variables that are kept; name a folder")
    meta_graph = copy.deepcopy(container.proto) if container else pb.MetaGraphDef()
    siblings = container.siblings if container else None
    notes += _losses_of_form(graph, container, form)
    if container and form.root is not pb.GraphDef:
        notes += _check_references(graph, container, file)
        notes += repair_contexts(meta_graph, graph)
        serving.update_input_shapes(meta_graph, graph)
    if form.root is pb.SavedModel and not siblings:
        meta_graph.meta_info_def.tags[:] = list(meta_graph.meta_info_def.tags) or ["serve"]
        if not meta_graph.signature_def:
            notes.append(serving.add_signature(meta_graph, graph, inputs, outputs))
        graph = serving.add_main_op(meta_graph, graph)
        if (main := main_op(meta_graph)) and len(main.nodes) != 1:  # only a SavedModel's loader minds this
            problem = f"{main.owner} has {len(main.nodes)} main ops, where a loader takes exactly one"
            raise WriteError(file, f"would not load: {problem}; write a .meta or .pb file instead")
    return encode(form, graph, meta_graph, siblings, notes)


def _check_references(graph: Graph, container: MetaGraph, file: Path) -> list[str]:
    dangling = list(dict.fromkeys(container.dangling(graph)))
    if broken := [problem for problem in dangling if problem not in container.broken_on_arrival]:
        raise WriteError(file, f"would not load: {broken[0]}; keep it, or write a GraphDef (.pb) instead")
    notes = []
    if dangling:
        more = f", and {len(dangling) - 1} more like it" if dangling[1:] else ""
        notes.append(f"As in the original, {dangling[0]}{more}.")
    if "serving_graph" in container.proto.collection_def:
        notes.append("Collection 'serving_graph' holds a second copy of the graph, which no edit reaches.")
    return notes


def _losses_of_form(graph: Graph, container: MetaGraph | None, form: Form) -> Iterator[str]:
    companions, lost = parts.companions(container), []
    if container and form.root is pb.GraphDef:
        proto = container.proto
        pieces = {
            "signatures": proto.signature_def,
            "collections": proto.collection_def,
            "saver": proto.HasField("saver_def"),
            "list of assets": proto.asset_file_def,
            "object graph": proto.HasField("object_graph_def"),
            "tags": container.tags,
        }
        lost += [name for name, present in pieces.items() if present]
    if container and container.siblings and form.root is not pb.SavedModel:
        lost += ["other MetaGraphs"] if len(container.siblings.model.meta_graphs) > 1 else []
        lost += [name for name, path in companions.items() if not path.is_dir() or any(path.iterdir())]
    if container and lost:
        yield f"A {form.root.__name__} has no place for the {container.kind}'s {', '.join(lost)}."


def _missing_values(graph: Graph, folder: Path) -> Iterator[str]:
    if not os.path.exists(folder / "variables") and any(node.op in REGISTERED_VARIABLES for node in graph):
        yield "The graph has variables but came without their values, so variables/ is missing."
