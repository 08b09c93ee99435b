"""The edges of a graph, seen from their sources. Each node holds the other direction."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable

from graphopt.ir.node import Node


class ConsumerIndex:
    """Plain dicts, since importing networkx takes longer than optimising most models."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._by_source: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self.add(nodes)

    def of(self, name: str) -> Collection[str]:
        """The nodes with a data or control input from `name`, which may be missing from the graph."""
        return self._by_source.get(name, ())

    def add(self, nodes: Iterable[Node]) -> None:
        """Enter the inputs of these nodes."""
        for node in nodes:
            for source in node.producers:
                self._by_source[source][node.name] = None

    def remove(self, nodes: Iterable[Node]) -> None:
        """Forget the inputs of these nodes."""
        for node in nodes:
            for source in node.producers:
                self._by_source[source].pop(node.name, None)
