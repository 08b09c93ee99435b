"""Which node and function of one model is which of the other.

Every match is a guess. A bad one makes a diff longer, but never hides a difference, since all that is matched
is then compared.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from graphopt.diffing.model import CONTROL, Model
from graphopt.diffing.numbering import in_natural_order, stem, without_serial
from graphopt.ir.function import ARG, called_functions
from graphopt.ir.node import encode_attr_of
from graphopt.ir.stored import blocks_of
from graphopt.ir.tensors import StoredTensor, TensorError
from graphopt.ops.traits import VARIABLES

_Trait = Callable[[Model, str], Hashable]
"""Something that the two sides of a pair have in common. None for a node that it says nothing about."""
_MOST_SCOPES = 32  # of one name


class Matching(NamedTuple):
    """From the first model's keys and functions to the second's."""

    nodes: dict[str, str]
    functions: dict[str, str]


def match(a: Model, b: Model, *, trusts_names: bool) -> Matching:
    """Pair equal names first, or else weights and their neighbours: a new layer may shift the numbers."""
    return _Matcher(a, b, trusts_names).run()


class _Matcher:
    def __init__(self, a: Model, b: Model, trusts_names: bool) -> None:
        self.a, self.b, self.trusts_names = a, b, trusts_names
        self.nodes: dict[str, str] = {}
        self.taken: set[str] = set()
        self.functions: dict[str, str] = {}
        self.taken_functions: set[str] = set()
        self.unopened: deque[str] = deque()
        self.fresh: deque[str] = deque()  # matched nodes whose neighbours have not been tried
        self.scopes: tuple[dict[Hashable, str], dict[Hashable, str]] = {}, {}

    def run(self) -> Matching:
        """Callers go first, since a function is matched by what calls it."""
        a, b = self.a, self.b
        self.match_bodies(None, None)
        self.open_functions()
        for trait in (_object_and_name, _name, _object_and_stem):
            for pair in _alike(a, b, *self.unmatched_functions(), trait, in_order=False):
                self.pair_functions(*pair)
            self.open_functions()
        for old, gradient in sorted(a.graph.gradients.items()):
            self.pair_functions(gradient, b.graph.gradients.get(self.functions.get(old, ""), ""))
        for trait in (lambda _, name: without_serial(name), lambda _, name: stem(name)):
            self.open_functions()
            for pair in _alike(a, b, *self.unmatched_functions(), trait, in_order=True):
                self.pair_functions(*pair)
        self.open_functions()
        self.match_the_rest(a.bodies[None], b.bodies[None])  # variables, now that their readers had a say
        return Matching(self.nodes, self.functions)

    # Functions

    def unmatched_functions(self) -> tuple[list[str], list[str]]:
        return (
            sorted(self.a.functions.keys() - self.functions.keys()),
            sorted(self.b.functions.keys() - self.taken_functions),
        )

    def pair_functions(self, old: str, new: str) -> None:
        is_free = old not in self.functions and new not in self.taken_functions
        if is_free and old in self.a.functions and new in self.b.functions:
            self.functions[old] = new
            self.taken_functions.add(new)
            self.unopened.append(old)

    def open_functions(self) -> None:
        while self.unopened:
            name = self.unopened.popleft()
            self.match_bodies(name, self.functions[name])

    # Nodes

    def match_bodies(self, old_function: str | None, new_function: str | None) -> None:
        a, b = self.a, self.b
        old, new = a.bodies[old_function], b.bodies[new_function]
        if old_function is None:
            self.pair_all(_signature_pairs(a, b))
        else:
            arguments = [[key for key in keys if m.nodes[key].op == ARG] for m, keys in ((a, old), (b, new))]
            if len(arguments[0]) == len(arguments[1]):
                self.pair_all(zip(*arguments, strict=True))
            # The variables that the body reads are matched already, if their values gave them away.
            self.fresh += sorted(set(a.captures.get(old_function, {}).values()) & self.nodes.keys())
        left = self.unmatched(old, new)
        if self.trusts_names:
            left = self.pair_alike(*left, _local_name)
        for trait in (_content, _kind, _type):
            left = self.pair_alike(*left, trait)
        self.spread(has_candidates=all(left))
        captured = (
            {name for m in (a, b) for each in m.captures.values() for name in each.values()}
            if old_function is None
            else set()
        )
        self.match_the_rest(*([key for key in keys if key not in captured] for keys in left))
        for key in sorted(old) if a.functions else ():
            if key in self.nodes:
                names = called_functions(a.nodes[key], a.graph)
                others = called_functions(b.nodes[self.nodes[key]], b.graph) if names else []
                for pair in zip(names, others, strict=False):
                    self.pair_functions(*pair)

    def match_the_rest(self, old: list[str], new: list[str]) -> None:
        old, new = self.pair_alike(*self.unmatched(old, new), _local_name)
        self.spread(has_candidates=bool(old and new))
        # Twin branches look the same from everywhere, so one guess settles all of their nodes.
        for pair in _alike(self.a, self.b, *self.unmatched(old, new), _kind, in_order=True):
            self.pair_all([pair])
            self.spread()
        self.pair_alike(*self.unmatched(old, new), self.slot)
        self.fresh.clear()

    def unmatched(self, old: Iterable[str], new: Iterable[str]) -> tuple[list[str], list[str]]:
        return [key for key in old if key not in self.nodes], [key for key in new if key not in self.taken]

    def pair_alike(self, old: list[str], new: list[str], trait: _Trait) -> tuple[list[str], list[str]]:
        """Pair some of these unmatched nodes, and return the rest."""
        self.pair_all(pairs := _alike(self.a, self.b, old, new, trait, in_order=False))
        return self.unmatched(old, new) if pairs else (old, new)

    def pair_all(self, pairs: Iterable[tuple[str, str]]) -> None:
        for old, new in pairs:
            if old not in self.nodes and new not in self.taken:
                self.nodes[old] = new
                self.taken.add(new)
                self.fresh.append(old)

    def spread(self, *, has_candidates: bool = True) -> None:
        """Match the neighbours of matched nodes, the nearest first."""
        a, b = self.a, self.b
        if not has_candidates:
            self.fresh.clear()
        while self.fresh:
            key = self.fresh.popleft()
            ours = _neighbours(a, key, self.nodes, self.functions.get)
            theirs = _neighbours(b, self.nodes[key], self.taken, lambda name: name) if ours else {}
            for role, keys in ours.items():
                others = theirs.get(role, [])
                if len(keys) == len(others) == 1 and self.keeps_scopes(keys[0], others[0]):
                    self.pair_all([(keys[0], others[0])])

    def keeps_scopes(self, old: str, new: str) -> bool:
        """Whether the pair puts no layer's nodes into two layers. If so, it binds later pairs."""
        (_, old), (function, new) = self.a.place(old), self.b.place(new)
        pairs = list(zip(scopes_of(old), scopes_of(new), strict=False))
        forward, backward = self.scopes
        if any(forward.get((function, x), y) != y or backward.get((function, y), x) != x for x, y in pairs):
            return False
        for x, y in pairs:
            forward[function, x], backward[function, y] = y, x
        return True

    def slot(self, model: Model, key: str) -> Hashable:
        """Where a node stands between matched ones. Another op in the same slot has taken its place."""
        is_matched = self.nodes if model is self.a else self.taken
        inputs = model.nodes[key].inputs
        readers = [each for each in model.consumers.get(key, ()) if each[1] != CONTROL]
        ends = [*inputs, *readers]
        if not (inputs and readers and all(name in is_matched for name, _ in ends)):
            return None
        named = [(self.nodes[name] if model is self.a else name, number) for name, number in ends]
        return tuple(named[: len(inputs)]), frozenset(named[len(inputs) :])


def _alike(
    a: Model, b: Model, old: list[str], new: list[str], trait: _Trait, *, in_order: bool
) -> list[tuple[str, str]]:
    """Pairs that alone have some trait. `in_order` also pairs up groups of the same size."""
    if not (old and new):
        return []
    groups: defaultdict[Hashable, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, (model, keys) in enumerate(((a, old), (b, new))):
        for key in keys:
            if (value := trait(model, key)) is not None:
                groups[value][side].append(key)
    pairs: list[tuple[str, str]] = []
    for ours, theirs in groups.values():
        if len(ours) == len(theirs) == 1:
            pairs.append((ours[0], theirs[0]))
        elif in_order and len(ours) == len(theirs):
            pairs += zip(
                sorted(ours, key=in_natural_order), sorted(theirs, key=in_natural_order), strict=True
            )
    return sorted(pairs)


def _neighbours(
    model: Model, key: str, matched: set[str] | dict[str, str], function_name: Callable[[str], str | None]
) -> dict[Hashable, list[str]]:
    """The unmatched inputs and consumers of a node, by their role. `function_name` gives the second's."""
    node = model.nodes[key]
    edges = [(tensor.node, "input", position) for position, tensor in enumerate(node.inputs)]
    edges += [(name, "input", CONTROL) for name in sorted(node.control_inputs)]
    edges += [(name, "consumer", position) for name, position in sorted(model.consumers.get(key, ()))]
    roles: dict[Hashable, list[str]] = {}
    for name, *role in edges:
        if name not in matched and name in model.nodes:
            function, _ = model.place(name)
            if function is None or (function := function_name(function)) is not None:
                roles.setdefault((*role, function, _kind(model, name)), []).append(name)
    return roles


def scopes_of(name: str) -> list[str]:
    """The name scopes around a node, the outermost first."""
    parts = name.split("/", _MOST_SCOPES)
    return ["/".join(parts[:count]) for count in range(1, len(parts))]


def _signature_pairs(a: Model, b: Model) -> Iterator[tuple[str, str]]:
    ours, theirs = (model.container.signatures if model.container else {} for model in (a, b))
    for name in sorted(ours.keys() & theirs.keys()):
        for old, new in (
            (ours[name].inputs, theirs[name].inputs),
            (ours[name].outputs, theirs[name].outputs),
        ):
            for key in sorted(old.keys() & new.keys()):
                x, y = old[key].node, new[key].node
                if x in a.nodes and y in b.nodes and _kind(a, x) == _kind(b, y):
                    yield x, y


# The traits of nodes


def _local_name(model: Model, key: str) -> Hashable:
    return model.place(key)[1]


def _kind(model: Model, key: str) -> Hashable:
    op = model.nodes[key].op
    return model.stem(key), "a call" if op in model.functions else op


def _type(model: Model, key: str) -> Hashable:
    node = model.nodes[key]
    if node.op in VARIABLES:
        return _kind(model, key), node.attr_bytes("shape")
    tensor = node.attr("value", None) if node.op == "Const" else None
    try:
        return (_kind(model, key), tensor.dtype, tensor.shape) if isinstance(tensor, StoredTensor) else None
    except TensorError:
        return None


def _content(model: Model, key: str) -> Hashable:
    node, digest = model.nodes[key], hashlib.sha256()
    if node.op == "Const" and (pieces := encode_attr_of(node, "value")):
        for block in blocks_of(pieces):
            digest.update(block)
    elif node.op in VARIABLES:
        value = model.stored.read(model.stored.saved.get(key))
        if value is None or isinstance(value, str) or value.dtype.kind == "O":
            return None
        digest.update(value.tobytes())
    else:
        return None
    return _kind(model, key), digest.digest()


# The traits of functions that no matched node calls


def _name(_: Model, name: str) -> Hashable:
    return name


def _object_and_name(model: Model, name: str) -> Hashable:
    return (path, without_serial(name)) if (path := model.function_paths.get(name)) else None


def _object_and_stem(model: Model, name: str) -> Hashable:
    return (path, stem(name)) if (path := model.function_paths.get(name)) else None
