"""Remove what the outputs do not need."""

from __future__ import annotations

from collections.abc import Collection

from graphopt.analysis.tables import table_initializers
from graphopt.ir.changes import Patch
from graphopt.ir.graph import Graph
from graphopt.passes.base import Scope

NAME = "prune"


def prune(scope: Scope, cause: str = NAME) -> None:
    """Remove every node that no sink depends on. `cause` credits the pass that made them unneeded."""
    graph = scope.graph
    if scope.pruned_at == graph.revision:
        return
    needed = graph.ancestors(scope.sinks())
    if len(needed) < len(graph):
        patch = Patch()
        for name in sorted([name for name in graph.nodes if name not in needed]):
            patch.remove(name)
        graph.apply(patch, cause)
    scope.pruned_at = graph.revision


def keep_table_initializers(graph: Graph, roots: Collection[str]) -> list[str]:
    """The further roots that fill the tables which `roots` use.

    A NoOp that groups initialisers, such as `init_all_tables`, stands for them, since that is the name
    which callers run. It stops waiting for tables that are no longer used.
    """
    initializers = table_initializers(graph)
    every = {name for names in initializers.values() for name in names}
    if not every:
        return []
    needed = graph.ancestors(roots)
    extra: set[str] = set()
    # Filling one table may look values up in another.
    while new := {name for table in needed & initializers.keys() for name in initializers[table]} - needed:
        extra |= new
        needed |= graph.ancestors(new)
    patch = Patch()
    for node in graph.execution_order():
        if node.op == "NoOp" and node.control_inputs and every.issuperset(node.control_inputs):
            every.add(node.name)
            kept = [name for name in node.control_inputs if name in needed]
            if kept and node.name not in needed:
                needed.add(node.name)
                extra.difference_update(kept)
                extra.add(node.name)
                if len(kept) < len(node.control_inputs):
                    patch.put(node.rewired(control_inputs=kept))
    graph.apply(patch, NAME)
    return sorted(extra)
