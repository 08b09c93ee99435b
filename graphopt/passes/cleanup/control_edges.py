"""Remove control edges that change nothing, and nodes that only pass control edges on.

before:  done = NoOp(^assign); y = Neg(x, ^x, ^done)
after:   y = Neg(x, ^assign)
stays:   an edge that keeps a node in its branch or loop, after a side effect, or an input feedable
"""

from __future__ import annotations

from graphopt.analysis.flow import Flow
from graphopt.analysis.interface import INPUT_OPS
from graphopt.analysis.placement import crosses_devices
from graphopt.analysis.structure.frames import ROOT
from graphopt.ir.builder import NodeBuilder
from graphopt.ir.control_flow import CONTROL_FLOW, MERGES
from graphopt.ir.node import Node
from graphopt.ops.traits import must_run
from graphopt.progress import counted
from graphopt.rewrite.anchoring.feedable import restore_controls_to_inputs
from graphopt.rewrite.growth import is_cheap_to_bypass
from graphopt.rewrite.marks import is_marked
from graphopt.rewrite.rewriter import Rewriter
from graphopt.rewrite.stages import Pass

_NOT_RELAYS = CONTROL_FLOW | INPUT_OPS


def _run(rw: Rewriter) -> None:
    for step in (_drop_redundant, _bypass_relays):
        if any(node.control_inputs for node in rw.graph):
            step(rw)
            rw.prune()


def _drop_redundant(rw: Rewriter) -> None:
    """No removal changes a node's liveness or the effects before it, so one analysis serves them all."""
    graph, flow = rw.graph, rw.flow()
    order = graph.execution_order()
    position = {node.name: index for index, node in enumerate(order)}
    kept: dict[str, list[str]] = {}
    for node in counted(order):
        if node.control_inputs and _may_rewire(rw, flow, node):
            kept[node.name] = _needed_controls(flow, node, position)
    for name in _needlessly_anchored(rw, flow, kept):
        kept[name] = []
    restore_controls_to_inputs(rw, kept)
    for name, controls in kept.items():
        if sorted(controls) != sorted(graph[name].control_inputs):
            rw.put(graph[name].rewired(control_inputs=sorted(controls)))


def _may_rewire(rw: Rewriter, flow: Flow, node: Node) -> bool:
    return (
        node.name not in rw.protected
        and node.op not in INPUT_OPS
        and node.op != "ControlTrigger"
        and flow.frames.frame_of(node.name) not in flow.frames.irregular
    )


def _needed_controls(flow: Flow, node: Node, position: dict[str, int]) -> list[str]:
    # A Merge waits for no data input in particular, and its control inputs only delay it.
    is_merge = node.op in MERGES
    is_redundant = flow.orders_nothing if is_merge else flow.implies
    given = flow.given(node, () if is_merge else node.inputs)
    needs_frame = not node.inputs and flow.frames.frame_of(node.name) != ROOT
    needed: list[str] = []
    for name in sorted(set(node.control_inputs), key=position.__getitem__, reverse=True):
        if not is_redundant(given, name):
            needed.append(name)
            given = flow.adding(given, (), [name])
    return [min(node.control_inputs)] if needs_frame and not needed else needed


def _needlessly_anchored(rw: Rewriter, flow: Flow, kept: dict[str, list[str]]) -> list[str]:
    """Consts outside loops whose readers are all in the Const's branch by their other inputs."""
    graph = rw.graph
    is_implied = flow.implied_by_inputs(lambda name: graph[name].op != "Const", kept)
    return [
        name
        for name, controls in kept.items()
        if controls
        and graph[name].op == "Const"
        and rw.is_removable(name)
        and flow.frames.frame_of(name) == ROOT
        and not graph.waiters(name)
        and all(is_implied(reader, name) for reader in graph.readers(name))
    ]


def _bypass_relays(rw: Rewriter) -> None:
    """A relay is a node that is only waited for. Those that wait for it can wait for its inputs instead."""
    graph, relays, read = rw.graph, list[Node](), set[str]()
    for node in reversed(graph.execution_order()):
        if node.name not in read and _only_relays(rw, node):
            relays.append(node)
        else:
            read.update([ref.node for ref in node.inputs])
    bypassed: dict[str, list[str]] = {}
    for node in reversed(relays):
        sources = sorted({each for name in node.producers for each in bypassed.get(name, (name,))})
        is_cheap = is_cheap_to_bypass(len(sources), graph.edge_count(node.name))
        if is_cheap and not crosses_devices(graph, node, sources):
            bypassed[node.name] = sources
            rw.forward_control(node.name, sources)
            rw.remove(node.name)
        elif node.op != "NoOp":
            rw.put(NodeBuilder(node.name, "NoOp").control_input(*sources).device(node.device).build())


def _only_relays(rw: Rewriter, node: Node) -> bool:
    return (
        rw.is_removable(node.name)
        and node.op not in _NOT_RELAYS
        and not must_run(node, rw.graph)
        and not is_marked(rw, node)
        and all(rw.can_await(ref) for ref in node.inputs)
    )


PASS = Pass(
    "control-edges",
    "Remove NoOps, and control edges that change neither liveness nor the order of effects.",
    _run,
)
