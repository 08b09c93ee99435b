"""Drop the functions that nothing refers to."""

from __future__ import annotations

from graphopt.ir.changes import Patch
from graphopt.passes.base import Pass, Scope

NAME = "unused-functions"


def _plan(scope: Scope) -> Patch:
    graph = scope.graph
    if graph.function_name is None:
        for name in sorted(graph.functions.keys() - set(scope.library.reachable())):
            graph.remove_function(name, NAME)
    return Patch()


DROP_UNUSED_FUNCTIONS = Pass(
    NAME, "Drop functions that neither the graph nor a SavedModel's objects use.", _plan, reads_library=True
)
