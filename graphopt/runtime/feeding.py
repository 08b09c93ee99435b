"""From what the user names to the tensors that a run, or a comparison of two graphs, feeds and fetches."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from graphopt.analysis.frames import ROOT, find_frames
from graphopt.analysis.interface import INPUT_OPS, as_names, declared_shape, find_outputs, signature_inputs
from graphopt.errors import InvalidArgumentError
from graphopt.ir import dtypes
from graphopt.ir.control_flow import PLACEHOLDERS
from graphopt.ir.dtypes import Array
from graphopt.ir.graph import Graph
from graphopt.ir.node import TensorRef
from graphopt.ir.shapes import are_compatible, format_shape
from graphopt.ops.common import merge_shapes
from graphopt.ops.effects import FILE_WRITERS
from graphopt.passes.inputs import input_value
from graphopt.runtime.plan import needed_nodes
from graphopt.runtime.samples import Input, InputFinder, wanted_shapes


class Selection(NamedTuple):
    """The outputs that have a value to look at, and why each of the others has none."""

    tensors: list[TensorRef]
    skipped: dict[str, str]


def select_outputs(graph: Graph, named: Iterable[str] | None, *, unused_inputs: bool = False) -> Selection:
    """The named outputs, else the signatures', else the nodes without consumers.

    Freezing leaves placeholders that nothing reads. They are left out, unless `unused_inputs` asks for them.
    """
    frames = find_frames(graph)
    writing: set[str] = set()
    if any(node.op in FILE_WRITERS for node in graph):
        for node in graph.execution_order():
            if node.op in FILE_WRITERS or not writing.isdisjoint(node.producers):
                writing.add(node.name)
    selection = Selection([], {})
    for tensor in find_outputs(graph, named or ()).tensors:
        dtype = graph.dtype(tensor)
        if graph[tensor.node].output_dtypes == () or (dtype is not None and dtypes.to_numpy(dtype) is None):
            selection.skipped[tensor.node] = "it has no plain value"
        elif frames.output_frame(tensor.node) != ROOT:
            selection.skipped[str(tensor)] = "it is inside a loop"
        elif not unused_inputs and graph[tensor.node].op in PLACEHOLDERS and not graph.consumers(tensor.node):
            selection.skipped[str(tensor)] = "it is an unused input"
        elif tensor.node in writing:
            selection.skipped[str(tensor)] = "it writes files"
        else:
            selection.tensors.append(tensor)
    return selection


class Feeding(NamedTuple):
    """What one graph, or each of two, is fed."""

    given: dict[TensorRef, Array]
    drawn: list[Input]
    fed: list[frozenset[TensorRef]]
    """For each graph, which of those tensors it takes."""

    def advice(self) -> str:
        """What to do if the graph fails on these inputs."""
        guessed = [f"'{item.tensor}' as {format_shape(item.shape)}" for item in self.drawn if item.is_guessed]
        shapes = (
            f", or shapes with --input-shape (these were guessed: {', '.join(guessed[:5])})"
            if guessed
            else ""
        )
        return f"Give valid inputs with --feeds{shapes}."


class InputsDifferError(InvalidArgumentError):
    """Two graphs declare one input in ways that no value can satisfy."""


def plan_feeding(
    graphs: Sequence[Graph],
    outputs: Sequence[TensorRef],
    inputs: Iterable[str] | None,
    values: Iterable[tuple[str, Any]],
    input_shapes: Mapping[str, Sequence[int | None]] | None,
) -> Feeding:
    """Take `values` as they are; draw `inputs`, the signatures' inputs and the placeholders still needed."""
    given: dict[TensorRef, Array] = {}
    for name, value in values:
        if name == "arr_0" and not any(name in graph for graph in graphs):
            raise InvalidArgumentError(
                "The graph has no node 'arr_0', which is what numpy.savez calls an unnamed array. "
                "Name each after its tensor: numpy.savez(path, **{'x:0': array})."
            )
        graph, tensor = _locate(graphs, name)
        if tensor in given:
            raise InvalidArgumentError(f"'{tensor}' is given two values.")
        given[tensor] = input_value(graph, tensor, value)
    shapes = wanted_shapes(input_shapes)
    named = {_locate(graphs, name)[1] for name in [*as_names(inputs), *map(str, shapes)]}
    # One signature may take what another computes, such as parsed features: the user's values come first.
    sources = {tensor.node for tensor in given}
    for tensor in signature_inputs(graphs[0]):
        if not sources or sources.isdisjoint(graphs[0].ancestors([tensor.node])):
            named.add(tensor)
    named |= given.keys()
    fed = [_fed_tensors(graph, graphs[0], outputs, named) for graph in graphs]
    finders = [InputFinder(graph) for graph in graphs]
    drawn = []
    for tensor in sorted(frozenset().union(*fed)):
        takers = [position for position, tensors in enumerate(fed) if tensor in tensors]
        shape = given[tensor].shape if tensor in given else shapes.get(tensor)
        declared = _agreed_shape(tensor, [graphs[position] for position in takers])
        if not are_compatible(declared, shape):
            raise InvalidArgumentError(
                f"'{tensor}' is declared as {format_shape(declared)}, so cannot be {format_shape(shape)}."
            )
        if tensor not in given:
            drawn.append(finders[takers[0]].describe(tensor, merge_shapes(declared, shape)))
    return Feeding(given, drawn, fed)


def _locate(graphs: Sequence[Graph], name: str) -> tuple[Graph, TensorRef]:
    node = TensorRef.parse(name).node
    graph = next((graph for graph in graphs if node in graph), graphs[0])
    return graph, graph.tensor(name)


def _fed_tensors(
    graph: Graph, original: Graph, outputs: Sequence[TensorRef], named: set[TensorRef]
) -> frozenset[TensorRef]:
    def takes(tensor: TensorRef) -> bool:
        if graph.dtype(tensor) is None:
            return False
        # An input that a rewrite has pinned is not fed there: its value is part of what is being checked.
        return (
            graph[tensor.node].op != "Const"
            or tensor.node not in original
            or original[tensor.node].op == "Const"
        )

    fed = set(filter(takes, named))
    nodes = needed_nodes(graph, outputs, (), fed)
    fed &= {*outputs, *(ref for node in nodes for ref in node.inputs)} | {
        TensorRef(name) for node in nodes for name in node.control_inputs
    }
    for node in nodes:
        # A default stands, unless it decides a branch.
        is_flag = node.output_dtypes == (dtypes.BOOL,) and not declared_shape(graph, node)
        if node.op in INPUT_OPS and (node.op != "PlaceholderWithDefault" or is_flag):
            fed.add(TensorRef(node.name))
    return frozenset(fed)


def _agreed_shape(tensor: TensorRef, graphs: Sequence[Graph]) -> tuple[int | None, ...] | None:
    types = [dtypes.name_of(dtypes.base(graph.dtype(tensor) or 0)) for graph in graphs]
    shapes = [
        declared_shape(graph, node) if (node := graph[tensor.node]).op in INPUT_OPS else None
        for graph in graphs
    ]
    if types[0] != types[-1] or not are_compatible(shapes[0], shapes[-1]):
        a, b = (dtype + format_shape(shape) for dtype, shape in zip(types, shapes, strict=True))
        raise InputsDifferError(f"The input '{tensor}' is {a} in the first graph and {b} in the second.")
    return merge_shapes(shapes[0], shapes[-1])
