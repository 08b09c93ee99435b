"""The bytes of a graph in each form, in pieces, so that its weights are never in memory twice."""

import copy
from collections import Counter
from collections.abc import Iterable, Iterator

from graphopt.files.container import Siblings
from graphopt.files.forms import Form
from graphopt.ir.graph import Graph, pieces_of
from graphopt.ir.serializing import serialize
from graphopt.ir.stored import Piece, as_field, joined
from graphopt.schema import pb

_GRAPH_FIELD = _META_GRAPHS_FIELD = 2


def encode(
    form: Form, graph: Graph, meta_graph: pb.MetaGraphDef, siblings: Siblings | None, notes: list[str]
) -> Iterable[Piece]:
    """The file's content. `meta_graph` comes without its graph_def.

    A binary form comes as a list, whose size is known before any weight is read. Text comes
    as it is printed, and at its end `notes` gets what text cannot hold.
    """
    pieces = list(pieces_of(graph))
    if form.root is not pb.GraphDef:
        pieces = _meta_graph(pieces, meta_graph)
    if form.root is pb.SavedModel:
        pieces = list(_saved_model(pieces, siblings))
    return _text(form, pieces, notes) if form.is_text else pieces


def _text(form: Form, pieces: list[Piece], notes: list[str]) -> Iterator[bytes]:
    from graphopt.files.text_printing import print_text

    losses = Counter[str]()
    yield from print_text(form.root.FromString(joined(pieces)), losses)
    for loss, count in sorted(losses.items()):
        notes.append(f"Text cannot hold {loss}, so it is left out ({count}x). A binary file keeps it.")


def _meta_graph(graph_def: list[Piece], meta_graph: pb.MetaGraphDef) -> list[Piece]:
    """The fields are in the order that protobuf would write them."""
    head, tail = pb.MetaGraphDef(), copy.deepcopy(meta_graph)
    if tail.HasField("meta_info_def"):
        head.meta_info_def.CopyFrom(tail.meta_info_def)
        tail.ClearField("meta_info_def")
    return [serialize(head), *as_field(_GRAPH_FIELD, graph_def), serialize(tail)]


def _saved_model(meta_graph: list[Piece], siblings: Siblings | None) -> Iterator[Piece]:
    alone = pb.SavedModel(saved_model_schema_version=1, meta_graphs=[pb.MetaGraphDef()])
    model, position = siblings or (alone, 0)
    yield pb.SavedModel(saved_model_schema_version=model.saved_model_schema_version).SerializeToString()
    for index, other in enumerate(model.meta_graphs):
        yield from as_field(_META_GRAPHS_FIELD, meta_graph if index == position else [serialize(other)])
    unknown = copy.deepcopy(model)
    for field in unknown.DESCRIPTOR.fields:
        unknown.ClearField(field.name)  # type: ignore[arg-type]
    yield unknown.SerializeToString()
