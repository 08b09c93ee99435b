"""The call graph: which functions are in use, who uses each, and what each leads to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeVar

from graphopt.ir.function import Function, called_functions, functions_named_by
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node

NodesByBody = dict[str | None, set[str]]
"""Node names by function name, which is None for the top level."""
_Result = TypeVar("_Result")


class CallGraph:
    """Facts about a graph's functions. Each is worked out on first use, and does not follow later edits."""

    def __init__(self, graph: Graph, *, exported: Collection[str] = (), kept: Collection[str] = ()) -> None:
        self.graph = graph
        self.exported = frozenset(exported)
        """Functions that the container names."""
        self.kept = frozenset(kept)
        """Functions with a node that the user keeps by name."""
        self._analyses: dict[object, Any] = {}

    def cached(self, analysis: Callable[..., _Result], *arguments: str) -> _Result:
        """`analysis(self, *arguments)`, worked out once, for facts that only one pass needs."""
        if (key := (analysis, *arguments)) not in self._analyses:
            self._analyses[key] = analysis(self, *arguments)
        result: _Result = self._analyses[key]
        return result

    def named_by(self, nodes: Iterable[Node]) -> set[str]:
        """The functions that these nodes refer to."""
        return set(functions_named_by(nodes, self.graph))

    def reachable(
        self,
        roots: Iterable[str],
        callees: Callable[[Function], Iterable[str]] = Function.callees,
        *,
        gradients: bool = False,
        twins: bool = False,
    ) -> Iterator[str]:
        """The functions `roots` and all that they lead to, callers first. Each may be edited as it comes.

        `gradients` adds each function's gradient function. `twins` adds those with the same `api_implements`,
        any of which TensorFlow may run in its place.
        """
        functions = self.graph.functions
        gradient_of = self.graph.gradients if gradients else {}
        twins_of: dict[str, list[str]] = {}
        for name, function in functions.items() if twins else ():
            if api := _api(function):
                twins_of.setdefault(api, []).append(name)
        seen = set(roots)
        pending = sorted(seen)
        for name in filter(functions.__contains__, pending):  # `pending` grows as functions are found
            yield name
            used = {*callees(functions[name]), gradient_of.get(name, name)}
            used.update(twins_of.pop(_api(functions[name]), ()) if twins_of else ())
            pending += sorted(used - seen)
            seen |= used

    def in_use(self) -> Iterator[str]:
        """The functions that the file has to keep, in the order of `reachable`."""
        if not self.graph.functions:
            return iter(())
        registered = self.graph.registered_gradients

        def gradients_of(nodes: Iterable[Node]) -> set[str]:
            kinds = {str(node.attr("_gradient_op_type", "")) for node in nodes} if registered else set()
            return {registered[kind] for kind in kinds & registered.keys()}

        return self.reachable(
            self.named_by(self.graph) | gradients_of(self.graph) | self.exported | self.kept,
            lambda function: function.callees() | gradients_of(function.body or ()),
            gradients=True,
            twins=True,
        )

    def nodes_run_by(
        self, top: set[str], callees: Callable[[Node, Graph], Iterable[str]] = called_functions
    ) -> NodesByBody:
        """These top-level nodes and, in each function that they lead to, the nodes that a call needs."""
        found: NodesByBody = {None: top}

        def called_in(body: Graph | None) -> list[str]:
            if body is None or not body.functions:
                return []
            return [name for node in found[body.function_name] for name in callees(body[node], body)]

        for name in self.reachable(called_in(self.graph), lambda function: called_in(function.body)):
            if (function := self.graph.functions[name]).body is not None:
                found[name] = function.body.ancestors([*function.results, *function.control_outputs])
        return found

    def containing(self, matches: Callable[[Node], bool]) -> set[str]:
        """The functions that have a matching node, themselves or through a call."""
        functions = self.graph.functions
        found = [name for name, function in functions.items() if any(map(matches, function.body or ()))]
        callers: dict[str, list[str]] = {}
        for name, function in functions.items() if found else ():
            for callee in function.callees():
                callers.setdefault(callee, []).append(name)
        return set(self.reachable(found, lambda function: callers.get(function.name, ())))

    def use_count(self, name: str) -> int:
        """How many nodes in use refer to the function. Being exported or kept counts as one more each."""
        return self._uses[name]

    def has_one_use(self, name: str) -> bool:
        """Whether nothing but one node refers to the function."""
        return self._uses[name] <= 1

    @cached_property
    def recursive(self) -> set[str]:
        """The functions in use that can call themselves."""
        try:
            TopologicalSorter(self._callees).prepare()
        except CycleError:
            import networkx as nx  # few libraries have a cycle, and the others start faster without it

            calls: nx.DiGraph[str] = nx.DiGraph((a, b) for a in self._callees for b in self._callees[a])
            cycles = (group for group in nx.strongly_connected_components(calls) if len(group) > 1)
            return set(nx.nodes_with_selfloops(calls)).union(*cycles)
        return set()

    def callees_first(self) -> list[str]:
        """The functions in use that are not recursive, each after those that it calls."""
        acyclic = {name: callees for name, callees in self._callees.items() if name not in self.recursive}
        present = acyclic.keys() & self.graph.functions.keys()  # some may have gone since
        return [name for name in TopologicalSorter(acyclic).static_order() if name in present]

    @cached_property
    def _callees(self) -> dict[str, list[str]]:
        functions = self.graph.functions
        return {name: sorted(filter(functions.get, functions[name].callees())) for name in self.in_use()}

    @cached_property
    def _uses(self) -> Counter[str]:
        graph = self.graph
        uses = Counter([*self.exported, *self.kept])
        uses.update(functions_named_by(graph, graph))
        for caller in filter(graph.functions.__contains__, self._callees):  # some may have gone since
            if (body := graph.functions[caller].body) is None:  # generic: it may be instantiated many times
                uses.update(2 * sorted(graph.functions[caller].callees()))
            else:
                uses.update(functions_named_by(body, graph))
        return uses


def _api(function: Function) -> str:
    return str(function.attr("api_implements", ""))
