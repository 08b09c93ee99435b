"""Keeping an input of the graph when the last edge that leads to it goes.

Pruning would remove such an input, and a caller that still feeds it would get an error.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from graphopt.analysis.call_sites import is_lowered
from graphopt.analysis.interface import INPUT_OPS
from graphopt.analysis.structure.frames import ROOT
from graphopt.ir.control_flow import PLACEHOLDERS
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node, TensorRef

if TYPE_CHECKING:
    from graphopt.rewrite.rewriter import Rewriter


def lost_inputs(rw: Rewriter, sources: Mapping[str, Sequence[str]]) -> list[str]:
    """The inputs that no sink would need, if the nodes in `sources` had edges from just those nodes."""
    needed: set[str] = set()
    _visit(rw.graph, rw.sinks(), needed, sources)
    return [node.name for node in rw.graph if node.op in INPUT_OPS and node.name not in needed]


def anchors_on_inputs(
    rw: Rewriter, dropped: Iterable[TensorRef], needed: set[str], avoiding: Collection[str]
) -> list[str]:
    """Control inputs that keep the inputs behind `dropped` tensors, unless they are `needed` anyway.

    Each node on the way joins `needed`, so that no later call visits it again.
    """
    graph, found, pending = rw.graph, [], sorted(dropped)
    while pending:
        node = graph[(tensor := pending.pop()).node]
        if node.name in needed:
            continue
        needed.add(node.name)
        if is_lowered(node):  # waiting for each of its inputs would ask for more feeds than this tensor does
            found.append(rw.pivot(tensor, avoiding))
            needed |= graph.ancestors([node.name])
        elif node.op not in INPUT_OPS:
            pending += [*node.inputs, *map(TensorRef, node.control_inputs)]
        elif node.op in PLACEHOLDERS or all(graph[source].op == "Const" for source in node.producers):
            found.append(node.name)
        else:
            found.append(rw.pivot(TensorRef(node.name), avoiding))
    return found


def restore_controls_to_inputs(rw: Rewriter, kept: dict[str, list[str]]) -> None:
    """Add to the control inputs that each node has `kept`, where only a dropped one led to an input."""
    graph, needed, searched = rw.graph, set[str](), set[str]()
    if all(len(controls) == len(graph[name].control_inputs) for name, controls in kept.items()):
        return
    sources = {name: [*[ref.node for ref in graph[name].inputs], *kept[name]] for name in kept}
    _visit(graph, rw.sinks(), needed, sources)
    for name in sorted(needed & kept.keys()):
        for dropped in sorted(set(graph[name].control_inputs).difference(kept[name])):
            behind = _visit(graph, [dropped], searched, {}, avoiding=needed)
            inputs = [node for node in behind if node.op in INPUT_OPS]
            if inputs:
                # Waiting for the inputs themselves lets the nodes between go, but cannot be done from a loop.
                is_plain = all(node.op in PLACEHOLDERS and not node.control_inputs for node in inputs)
                is_direct = is_plain and rw.flow().frames.frame_of(name) == ROOT
                restored = [node.name for node in inputs] if is_direct else [dropped]
                kept[name] += restored
                _visit(graph, restored, needed, sources)


def _visit(
    graph: Graph,
    starts: Iterable[str],
    seen: set[str],
    sources: Mapping[str, Sequence[str]],
    avoiding: Collection[str] = (),
) -> list[Node]:
    """Add `starts` and their ancestors to `seen`, and return the new ones. `sources` overrides edges."""
    nodes, found, pending = graph.nodes, [], list(starts)
    while pending:
        if (name := pending.pop()) not in seen and name not in avoiding and name in nodes:
            seen.add(name)
            found.append(node := nodes[name])
            pending += sources.get(name, node.producers)
    return found
