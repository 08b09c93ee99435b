"""Finding anchors by walking back through the nodes that a pass takes out.

The walk stops at the first nodes that stay. Waiting for those is live exactly when the old inputs were.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

from graphopt.ir import dtypes
from graphopt.ir.builder import NodeBuilder
from graphopt.ir.control_flow import CONTROL_FLOW, PLACEHOLDERS
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node, TensorRef
from graphopt.ops.traits import has_side_effects
from graphopt.rewrite.anchoring.feedable import anchors_on_inputs

if TYPE_CHECKING:
    from graphopt.rewrite.rewriter import Rewriter

_MAX_SHARED = 32  # more anchors than this are shared through one NoOp, or edges would grow quadratically


class _Anchor(NamedTuple):
    kind: Literal["node", "tensor", "relay", "unconditional"]
    """What to wait for: the node, a pivot of the tensor, a NoOp with the node's anchors, or nothing."""
    node: str
    port: int = 0


def _takes_state(graph: Graph, node: Node) -> bool:
    types = (graph.dtype(ref) or 0 for ref in node.inputs)
    return any(dtype == dtypes.RESOURCE or dtypes.is_ref(dtype) for dtype in types)


class Anchors:
    """Finds anchors in place of the `vanishing` nodes, and puts the pivots and NoOps that they need."""

    def __init__(self, rw: Rewriter, vanishing: Collection[str]) -> None:
        self._rw, self._graph, self._vanishing = rw, rw.graph, vanishing
        self._helpers: dict[_Anchor, str] = {}
        self.dropped: dict[str, set[TensorRef]] = {}
        """For each node asked about, the tensors that always arrive and so needed no anchor."""
        # Remembered where paths fork, so that no stretch of the graph is walked twice.
        self._at_fork: dict[str, frozenset[_Anchor]] = {}
        order = self._graph.execution_order()
        self._bare = self._made_of_consts(order)
        tied = set(vanishing) - self._bare
        uses = Counter([name for node in order for name in node.producers if name in tied] if tied else ())
        for node in order if uses else ():
            if uses.get(node.name, 0) > 1:
                self._at_fork[node.name] = self._collect(node)

    def _made_of_consts(self, order: Iterable[Node]) -> set[str]:
        """The Consts and vanishing nodes behind which there is nothing to anchor on. Most are such."""
        found: set[str] = set()
        fed = {tensor.node for tensor in self._rw.interface.fed}
        for node in order:
            if node.control_inputs or not (node.op == "Const" or node.name in self._vanishing):
                continue
            if found.issuperset(node.producers) and node.name not in fed:
                found.add(node.name)
        return found

    @property
    def made_helpers(self) -> bool:
        """Whether any anchor so far is a pivot or a NoOp."""
        return bool(self._helpers)

    def of(self, node: Node) -> list[str]:
        """Control inputs, sorted, that stand for all of a vanishing node's inputs."""
        if node.name in self._bare:
            return []
        anchors = self._at_fork[node.name] if node.name in self._at_fork else self._collect(node)
        return self._names(anchors, node.name) if anchors else []

    def for_edges(self, node: Node) -> list[str]:
        """Like `of`, for a copy of a node that has just the edges which the node loses."""
        return self._names(self._collect(node), node.name)

    def _names(self, anchors: Iterable[_Anchor], asker: str) -> list[str]:
        names: set[str] = set()
        pending: list[tuple[str | None, Iterable[_Anchor]]] = [(None, anchors)]
        while pending:
            relay, members = pending.pop()
            found = set()
            for anchor in sorted(members):
                if anchor.kind == "unconditional":
                    self.dropped.setdefault(asker, set()).add(TensorRef(anchor.node, anchor.port))
                    continue
                if anchor.kind == "relay" and anchor not in self._helpers:
                    self._helpers[anchor] = self._rw.fresh_name(f"{anchor.node}/controls")
                    pending.append((self._helpers[anchor], self._at_fork[anchor.node]))
                elif anchor.kind == "tensor" and anchor not in self._helpers:
                    tensor = TensorRef(anchor.node, anchor.port)
                    self._helpers[anchor] = self._rw.pivot(tensor, self._vanishing)
                found.add(self._helpers.get(anchor, anchor.node))
            if relay is None:
                names = found
            else:
                self._rw.put(NodeBuilder(relay, "NoOp").control_input(*sorted(found)).build())
        return sorted(names)

    def _collect(self, start: Node) -> frozenset[_Anchor]:
        found: set[_Anchor] = set()
        seen, pending = {start.name}, [start]
        while pending:
            for item in self._direct(pending.pop()):
                if isinstance(item, _Anchor):
                    found.add(item)
                elif (shared := self._at_fork.get(item.name)) is not None:
                    found.update(shared if len(shared) <= _MAX_SHARED else [_Anchor("relay", item.name)])
                elif item.name not in seen and item.name not in self._bare:
                    seen.add(item.name)
                    pending.append(item)
        return frozenset(found)

    def _direct(self, node: Node) -> Iterator[_Anchor | Node]:
        """For each input, an anchor, or a node whose own inputs stand for it."""
        rw, graph = self._rw, self._graph
        for ref in node.inputs:
            source, can_await = graph[ref.node], rw.can_await(ref)
            if not can_await and ref in rw.interface.fed:  # what lies behind a feed does not run
                yield _Anchor("tensor", *ref)
            elif ref.node in self._vanishing or source.op == "Const":
                yield source
            elif ref.node in self._unconditional:
                yield _Anchor("unconditional", *ref)
            else:
                yield _Anchor("node", ref.node) if can_await else _Anchor("tensor", *ref)
        for name in node.control_inputs:
            gone = name in self._vanishing and name not in rw.interface.roots
            yield graph[name] if gone else _Anchor("node", name)

    @cached_property
    def _unconditional(self) -> set[str]:
        """The nodes that need no anchor: they are in no branch or loop, and come after no side effect.

        A read of a variable that some write waits for counts as a side effect here.
        """
        found, early_reads = set[str](), self._reads_before_writes()
        for node in self._graph.execution_order():
            plain = (
                node.op not in CONTROL_FLOW and not has_side_effects(node) and node.name not in early_reads
            )
            if node.op in PLACEHOLDERS or (plain and found.issuperset(node.producers)):
                found.add(node.name)
        return found

    def _reads_before_writes(self) -> set[str]:
        """The readers of a variable that some write waits for, as `v.assign(zeros_like(v.read()))` does."""
        graph = self._graph
        writers = [node.name for node in graph if has_side_effects(node) and _takes_state(graph, node)]
        return {name for name in graph.ancestors(writers) if _takes_state(graph, graph[name])}

    def on_inputs(self, name: str, needed: set[str]) -> list[str]:
        """Further anchors for a node, on the inputs of the graph that only its dropped edges led to."""
        dropped = self.dropped.get(name)
        return anchors_on_inputs(self._rw, dropped, needed, self._vanishing) if dropped else []
