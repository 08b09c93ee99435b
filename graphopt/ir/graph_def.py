"""Reading the parts of a Graph from a GraphDef, and writing them as one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from graphopt import progress
from graphopt.errors import Diagnostic, InvalidArgumentError
from graphopt.ir.definition import Definitions
from graphopt.ir.faults import DUPLICATE_NAME, MALFORMED_INPUT
from graphopt.ir.function import Function
from graphopt.ir.library import FunctionLibrary
from graphopt.ir.node import Node, TensorRef, encode_node, make_node
from graphopt.ir.stored import NO_PAYLOADS, Payloads, Piece
from graphopt.ir.wire import varint
from graphopt.schema import pb

_NODE_TAG = b"\x0a"  # field 1, length-delimited
_CHUNK_BYTES = 1 << 16
_RENAME = "Remove or rename one of the two."
_RESPELL = "Write it as 'node', 'node:1' or '^node'."


def read_graph_def(
    graph_def: pb.GraphDef, library: FunctionLibrary, payloads: Mapping[int | None, Payloads]
) -> tuple[dict[str, Node], tuple[Diagnostic, ...]]:
    """The nodes and the defects of `graph_def`, which is left empty. All else goes into `library`.

    `payloads` has those of each function by its position, and those of the graph itself under None.
    """
    defects: list[Diagnostic] = []
    for position, proto in enumerate(graph_def.library.function):
        function, name = Function(proto, library, payloads.get(position, NO_PAYLOADS)), proto.signature.name
        if name not in library.functions:
            library.functions[name] = function
        elif not function.is_read_as(library.functions[name]):
            message = "has two different definitions"
            defects.append(DUPLICATE_NAME.at(None, message, function=name, remedy=_RENAME))
    nodes = _read_nodes(graph_def.node, payloads.get(None, NO_PAYLOADS), library.definitions, defects)
    # What remains, unknown fields included, is written back as it is. The nodes live on in the Graph.
    graph_def.ClearField("node")
    if graph_def.HasField("library"):
        graph_def.library.ClearField("function")
    library.rest = graph_def
    return nodes, tuple(defects)


def _read_nodes(
    protos: Sequence[pb.NodeDef],
    payloads: Payloads,
    definitions: Definitions,
    defects: list[Diagnostic],
) -> dict[str, Node]:
    nodes: dict[str, Node] = {}
    progress.measure(len(protos), "nodes", nodes.__len__)
    for position, proto in enumerate(protos):
        name = proto.name
        if name in nodes:
            defects.append(DUPLICATE_NAME.at(name, "is defined twice", remedy=_RENAME))
            continue
        inputs: list[TensorRef] = []
        controls: list[str] = []
        for text in proto.input[:]:  # a slice is read in one call
            is_plain = text and ":" not in text
            if is_plain and text[0] == "^":
                controls.append(text[1:])
                continue
            if is_plain and (source := nodes.get(text)):
                # One string for each name makes look-ups quick, and this skips a constructor in Python.
                ref = tuple.__new__(TensorRef, (source.name, 0))
            else:
                try:
                    ref = TensorRef.parse(text)
                except InvalidArgumentError:
                    message = f"has the malformed input '{text}'"
                    defects.append(MALFORMED_INPUT.at(name, message, remedy=_RESPELL))
                    continue
            if controls:
                message = f"has the data input '{text}' after a control input"
                defects.append(MALFORMED_INPUT.at(name, message, remedy="List control inputs last."))
            inputs.append(ref)
        definition = definitions.take(proto, payloads.get(position))
        nodes[name] = make_node(name, definition, tuple(inputs), tuple(controls))
    return nodes


def encode_graph_def(nodes: Iterable[Node], library: FunctionLibrary) -> Iterator[Piece]:
    """The bytes of a deterministic serialization: the nodes as given, then the functions by name."""
    chunk = bytearray()
    for node in nodes:
        pieces = encode_node(node)
        size = sum(map(len, pieces))
        chunk += _NODE_TAG + varint(size)
        for piece in pieces:
            if isinstance(piece, bytes) and len(chunk) + size < _CHUNK_BYTES:
                chunk += piece
            else:
                yield from (bytes(chunk), piece)
                chunk.clear()
    yield bytes(chunk)
    yield from library.pieces()
