"""How much a pass may add to the file in order to remove a node."""

from dataclasses import replace

from graphopt.analysis.calls import CallGraph
from graphopt.analysis.values.limits import Limits
from graphopt.ir.function import functions_named_by, plain_calls
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node, encoded_length
from graphopt.ir.wire import varint
from graphopt.rewrite.options import Options

MAX_COPY_BYTES = 256  # a shape or a scalar may be duplicated, a weight may not
_QUICK_TO_TRY = 200_000  # bytes of copies


def is_cheap_to_copy(const: Node) -> bool:
    """Whether the Const is small enough to store twice."""
    return bool(const.attr("value").stored_bytes <= MAX_COPY_BYTES)


def is_cheap_to_bypass(edges_in: int, edges_out: int) -> bool:
    """Whether joining every source to every reader adds few edges, also along a chain of bypasses."""
    return edges_in <= 64 and edges_in * edges_out <= edges_in + edges_out + 32


def attempts(graph: Graph, options: Options) -> list[Options]:
    """The options, then ever thriftier ones to fall back on while a SavedModel comes out larger."""
    is_saved_model = options.keep_container and graph.container and graph.container.kind == "SavedModel"
    asks_for_more = options.freeze or options.layout or options.limits.max_growth > Limits().max_growth
    if options.may_grow or asks_for_more or not is_saved_model:
        return [options]
    thriftiest = replace(options, inlining="none", limits=options.limits._replace(max_growth=0))
    return [options, *([replace(options, inlining="without copies")] if graph.functions else []), thriftiest]


def copies_may_not_fit(graph: Graph) -> bool:
    """A quick guess at whether inlining every call would grow a SavedModel that takes long to rewrite."""
    if not graph.functions or graph.container is None:
        return False
    calls = CallGraph(graph)
    staying = set(calls.reachable(graph.container.referenced_functions))
    sizes = {name: function.byte_size() for name, function in graph.functions.items()}
    flat: dict[str, int] = {}  # the bytes of staying functions that one call leads to
    for name in calls.callees_first():
        callees = functions_named_by(plain_calls(graph.functions[name].body or (), graph), graph)
        flat[name] = sizes[name] * (name in staying) + sum(flat.get(each, 0) for each in callees)
    copies = sum(flat.get(name, 0) for name in functions_named_by(plain_calls(graph, graph), graph))
    return copies > max(sum(sizes.values()) // 2, _QUICK_TO_TRY)


def size_of(graph: Graph) -> int:
    """The bytes that the nodes and functions take in the GraphDef."""
    library = sum(_as_field(function.byte_size()) for function in graph.functions.values())
    return sum(_as_field(encoded_length(node)) for node in graph) + (_as_field(library) if library else 0)


def _as_field(size: int) -> int:
    return 1 + len(varint(size)) + size
