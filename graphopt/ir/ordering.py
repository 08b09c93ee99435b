"""The one order in which nodes are visited and written, and another in which they are shown."""

from collections.abc import Iterator, Mapping, Sequence
from heapq import heappop, heappush
from itertools import repeat
from operator import attrgetter

from graphopt.ir.control_flow import MERGES, NEXT_ITERATIONS
from graphopt.ir.node import Node

_name_of = attrgetter("name")
_Attempt = tuple[str, Node, Iterator[str]]  # a name, its node, and the inputs that are yet to be looked at


def sort_for_execution(nodes: Mapping[str, Node]) -> tuple[Node, ...]:
    """Every node after its inputs (back edges aside), ties by name. Nodes behind a cycle come last."""
    # networkx's lexicographical sort is slower, and would need a copy of the graph without back edges.
    # Nodes are tried by name. One that lacks an input waits for it, and then goes on with its other inputs.
    order: list[Node] = []
    unplaced: dict[str, list[_Attempt] | None] = dict.fromkeys(nodes)  # each with those that wait for it
    woken: list[_Attempt] = []  # a heap, all of whose names come before those not yet tried
    for node in sorted(nodes.values(), key=_name_of):
        name, sources = node.name, iter(node.producers)
        while True:
            for source in sources:
                if source in unplaced and not (node.op in MERGES and nodes[source].op in NEXT_ITERATIONS):
                    waiters = unplaced[source] = unplaced[source] or []
                    waiters.append((name, node, sources))
                    break
            else:
                order.append(node)
                for attempt in unplaced.pop(name) or ():
                    heappush(woken, attempt)
            if not woken:
                break
            name, node, sources = heappop(woken)
    return (*order, *[nodes[name] for name in sorted(unplaced)])


def inputs_first(sources: Mapping[str, Sequence[str]]) -> list[str]:
    """Depth first from the outputs, which keeps each branch together, unlike an order by name."""
    read = {source for inputs in sources.values() for source in inputs}
    order: list[str] = []
    seen: set[str] = set()
    starts = sorted(sorted(sources), key=read.__contains__)
    pending = list(zip(reversed(starts), repeat(False)))
    while pending:
        name, is_finished = pending.pop()
        if is_finished:
            order.append(name)
        elif name not in seen and name in sources:
            seen.add(name)
            pending.append((name, True))
            pending += zip(reversed(sources[name]), repeat(False))
    return order
