"""How two graphs differ."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from graphopt.diffing.differences import (
    Difference,
    Entry,
    FunctionDifference,
    NodeDifference,
    Status,
    VariableDifference,
    status_of,
)
from graphopt.diffing.functions import compare_functions
from graphopt.diffing.matching import match, scopes_of
from graphopt.diffing.model import Model
from graphopt.diffing.nodes import Delta
from graphopt.diffing.numbering import stem
from graphopt.diffing.objects import compare_objects
from graphopt.diffing.pairs import Pairs
from graphopt.diffing.properties import compare_properties
from graphopt.diffing.variables import Values, type_of
from graphopt.ir.function import ARG, RETVAL, count_ops
from graphopt.ir.graph import Graph
from graphopt.ops.traits import VARIABLES

MOST_NODES_MATCHED_TWICE = 50_000


def diff(a: Graph, b: Graph) -> Difference:
    """What changes from `a` to `b`. The result is true if anything does.

    The numbers that TensorFlow and Keras put into names make no difference. Variables are compared by value
    if both graphs were loaded with a checkpoint beside them.
    """
    without_saver = a.container is not None and b.container is not None
    old, new = (Model(graph, without_saver=without_saver) for graph in (a, b))
    best = _best_comparison(old, new)
    main, incidental = best.finish()
    found = replace(main, incidental=incidental or None) if main else incidental
    return replace(found, notes=tuple(best.notes()), ops_before=count_ops(a), ops_after=count_ops(b))


def follow_nodes(a: Graph, b: Graph) -> tuple[dict[str, str], dict[str, Status]]:
    """For graphs without calls: the nodes of `a` with the numbers of `b`, and by such names, which differ."""
    best = _best_comparison(*(Model(graph, without_saver=False) for graph in (a, b)))
    names = {name: best.pairs.in_second(name) for name in a.nodes}
    entries = [(each.node, each.status) for each in best.main.nodes if each.function is None]
    entries += [(each.variable, each.status) for each in best.main.variables]
    marks = {names[name] if status == "removed" else name: status for name, status in entries}
    for old, new in names.items():
        if stem(old) != stem(new) and old not in b:
            names[old], marks[old] = old, marks.get(new, "changed")
    return names, marks


def _best_comparison(old: Model, new: Model) -> _Comparison:
    values = Values(old, new)
    best = _Comparison(Pairs(old, new, match(old, new, trusts_names=True)), values)
    if best.has_moved_nodes and max(len(old.nodes), len(new.nodes)) <= MOST_NODES_MATCHED_TWICE:
        other = _Comparison(Pairs(old, new, match(old, new, trusts_names=False)), values)
        best = other if other.size < best.size else best
    return best


@dataclass
class _Found:
    properties: list[Delta] = field(default_factory=list)
    variables: list[VariableDifference] = field(default_factory=list)
    functions: list[FunctionDifference] = field(default_factory=list)
    nodes: list[NodeDifference] = field(default_factory=list)

    def sorted(self) -> Difference:
        return Difference(
            tuple(self.properties),
            tuple(sorted(self.variables, key=lambda each: (each.variable, each.status))),
            tuple(sorted(self.functions, key=lambda each: (each.function, each.status))),
            tuple(sorted(self.nodes, key=lambda each: (each.function or "", each.node, each.status))),
        )


class _Comparison:
    """The differences under one matching."""

    def __init__(self, pairs: Pairs, values: Values) -> None:
        self.pairs, self.values = pairs, values
        self.main, self.incidental = _Found(), _Found()
        self.renumbered: list[tuple[str, str]] = []
        self.list_unmatched(pairs.a, pairs.nodes, pairs.functions, "removed")
        self.list_unmatched(pairs.b, pairs.taken, set(pairs.functions.values()), "added")
        for key in sorted(pairs.nodes):
            self.compare_pair(key)

    @property
    def size(self) -> int:
        """How much a reader has to take in."""
        entries: list[Entry] = [*self.main.variables, *self.main.functions, *self.main.nodes]
        return sum(len(entry.deltas) or 1 for entry in entries)

    @property
    def has_moved_nodes(self) -> bool:
        """Whether equal names may have paired the wrong nodes."""
        entries: list[Entry] = [*self.main.variables, *self.main.nodes]
        return any(
            not entry.deltas or any(delta.kind in ("input", "calls") for delta in entry.deltas)
            for entry in entries
        )

    def list_unmatched(
        self, model: Model, matched: Collection[str], functions: Collection[str], status: Status
    ) -> None:
        self.main.functions += [FunctionDifference(f, status) for f in model.functions if f not in functions]
        for function in (None, *functions):
            keys = model.bodies[function]
            if not (unmatched := [key for key in keys if key not in matched]):
                continue
            kept = {scope for key in keys if key in matched for scope in scopes_of(model.place(key)[1])}
            for key in unmatched:
                name, op = model.place(key)[1], model.nodes[key].op
                if op in VARIABLES and function is None:
                    self.main.variables.append(VariableDifference(name, type_of(model, key), status))
                    continue
                scope = next((scope for scope in scopes_of(name) if scope not in kept), None)
                found = self.incidental if op in (ARG, RETVAL) else self.main  # the function lists these
                found.nodes.append(NodeDifference(name, op, function, status, (), scope))

    def compare_pair(self, key: str) -> None:
        a, b, other = self.pairs.a, self.pairs.b, self.pairs.nodes[key]
        (function, name), op, deltas = b.place(other), b.nodes[other].op, self.pairs.compare(key)
        old_name = a.place(key)[1]
        if (
            old_name != name
            and op not in (ARG, RETVAL)
            and all(delta.kind != "name" for delta in deltas.main)
        ):
            self.renumbered.append((old_name, name))
        if is_variable := op in VARIABLES and a.nodes[key].op in VARIABLES and function is None:
            stored = self.values.compare(key, other)
            if any(delta.kind == "attr" and delta.key in ("shape", "dtype") for delta in deltas.main):
                stored = [delta for delta in stored if delta.kind != "value"]  # it would say the same
            deltas.main.extend(stored)
        if not any(deltas):
            return
        for found, each in zip((self.main, self.incidental), map(tuple, deltas), strict=True):
            if each and is_variable:
                found.variables.append(VariableDifference(name, type_of(b, other), "changed", each))
            elif each:
                found.nodes.append(NodeDifference(name, op, function, status_of(each), each))

    def finish(self) -> tuple[Difference, Difference]:
        """Add what has no say in the choice of a matching."""
        pairs, both = self.pairs, (self.main, self.incidental)
        for old, new in pairs.functions.items():
            for found, deltas in zip(both, compare_functions(pairs, old), strict=True):
                found.functions += [FunctionDifference(new, "changed", tuple(deltas))] if deltas else []
        for found, deltas in zip(both, compare_properties(pairs), strict=True):
            found.properties += deltas
        self.main.properties += self.values.damage()
        self.main.variables += self.values.other_entries()
        self.incidental.properties += compare_objects(pairs)
        return self.main.sorted(), self.incidental.sorted()

    def notes(self) -> Iterator[str]:
        yield from self.values.notes()
        if self.renumbered:
            old, new = min(self.renumbered, key=lambda pair: (pair[0].count("/") != 1, len(pair[0]), pair))
            if (count := len(self.renumbered)) == 1:
                yield f"1 node is numbered differently: '{old}' is now '{new}'."
            else:
                yield f"{count:,} nodes are numbered differently: '{old}' is now '{new}', for one."
