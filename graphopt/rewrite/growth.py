"""How much a pass may add to the file in order to remove a node."""

from dataclasses import replace

from graphopt.analysis.values.limits import Limits
from graphopt.ir.graph import Graph, pieces_of
from graphopt.ir.node import Node
from graphopt.rewrite.options import Options

MAX_COPY_BYTES = 256  # a shape or a scalar may be duplicated, a weight may not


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


def size_of(graph: Graph) -> int:
    """The bytes of the GraphDef."""
    return sum(map(len, pieces_of(graph)))
