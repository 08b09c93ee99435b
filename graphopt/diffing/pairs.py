"""How a matched pair of nodes or functions differs, once the first model's names are put in the second's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from graphopt.diffing.matching import Matching
from graphopt.diffing.model import Model
from graphopt.diffing.nodes import Delta, compare_nodes
from graphopt.diffing.numbering import Renumbering, stem
from graphopt.ir.function import ARG, RETVAL, called_functions, callee
from graphopt.ir.node import COLOCATION_ATTR, COLOCATION_PREFIX, Node, TensorRef

# What these say is compared through the inputs, whose positions shift when a captured one is added.
_POSITIONAL_ATTRS = frozenset({"Tin", "_read_only_resource_inputs"})
_LABEL_ATTRS = ("shared_name", "frame_name", "_gradient_op_type")
_COMMENT_ATTRS = frozenset({"debug_name", "_user_specified_name"})
_DERIVED_ATTRS = frozenset({"_output_shapes", "_read_only_resource_inputs", *_COMMENT_ATTRS})


class Deltas(NamedTuple):
    """Those that matter, and those that usually follow from others."""

    main: list[Delta]
    incidental: list[Delta]


class Pairs:
    """Two models, and which of their nodes and functions are the same."""

    def __init__(self, a: Model, b: Model, matching: Matching) -> None:
        self.a, self.b = a, b
        self.nodes, self.functions = matching
        self.taken = set(self.nodes.values())
        self._labels = Renumbering()

    def in_second(self, key: str) -> str:
        """The second model's key for a node of the first. One that has gone gets a key that no other has."""
        if (found := self.nodes.get(key)) is not None:
            return found
        function, name = self.a.place(key)
        function = function and self.functions.get(function, function)
        same = self.b.key(function, name)
        is_another = same in self.taken or (same in self.b.nodes and key in self.a.nodes)
        return self.b.key(function, f"{name} (removed)") if is_another else same

    def function_in_second(self, name: str) -> str:
        """Likewise for a function."""
        is_another = name in self.a.functions and name in self.b.functions
        return self.functions.get(name) or (f"{name} (removed)" if is_another else name)

    def tensor_in_second(self, text: str) -> str:
        """Likewise for the top-level `node` or `node:port` that a container names."""
        name, colon, port = text.partition(":")
        return self.in_second(name) + colon + port

    def compare(self, key: str) -> Deltas:
        """The differences of a matched node of the first model."""
        old, new = self.a.nodes[key], self.b.nodes[self.nodes[key]]
        function, name = self.b.place(new.name)
        found = Deltas([], [])
        if key != new.name and (old_name := self.a.place(key)[1]) != name:
            is_boundary = new.op in (ARG, RETVAL)
            if self.a.stem(key) != self.b.stem(new.name) or self._is_interface(old, new):
                found[is_boundary].append(Delta("name", None, old_name, name))
            elif function is None and not (self.a.paths and self.b.paths):
                # Outside a TensorFlow 2 model, callers may fetch or feed any node by its name.
                found.incidental.append(Delta("name", None, old_name, name))
        moved, references = self._moved(old, new.name), list(self._compare_references(old, new))
        for delta in compare_nodes(moved, new):
            if delta.kind == "control input":
                self.add_control(found, delta, function, is_group=new.op == "NoOp")
            elif delta.kind == "input":
                found.main.append(self._localized(delta, function))
            elif not self._is_spelling(delta, old, new):
                is_derived = delta.kind == "other fields" or delta.key in _DERIVED_ATTRS
                found[is_derived].append(delta)
        found.main.extend(references)
        return found

    def _moved(self, old: Node, name: str) -> Node:
        """A node of the first model, with the second's names."""
        if name == old.name and tuple(map(self.nodes.get, old.producers)) == old.producers:
            return old
        inputs = [TensorRef(self.in_second(ref.node), ref.port) for ref in old.inputs]
        return old.rewired(name=name, inputs=inputs, control_inputs=map(self.in_second, old.control_inputs))

    def add_control(self, found: Deltas, delta: Delta, function: str | None, *, is_group: bool) -> None:
        """That a group of nodes gains a new node, or loses one that has gone, is no news."""
        key = delta.before or delta.after
        found[is_group and key not in self.taken].append(self._localized(delta, function))

    def _localized(self, delta: Delta, function: str | None) -> Delta:
        """The delta with names in place of keys."""

        def local(text: str | None) -> str | None:
            if text is None or function is None:
                return text
            key, colon, port = text.rpartition(":") if self.b.place(text)[0] is None else (text, "", "")
            home, name = self.b.place(key if colon else text)
            is_ambiguous = home is None and self.b.key(function, name) in self.b.nodes
            return f"{name}{colon}{port if colon else ''}{' (of the main graph)' if is_ambiguous else ''}"

        return delta._replace(before=local(delta.before), after=local(delta.after))

    def _is_interface(self, old: Node, new: Node) -> bool:
        """Without signatures, callers know inputs and outputs by name, numbers and all."""
        if self.a.place(old.name)[0] is not None or self._has_signatures:
            return False
        is_output = (
            new.output_dtypes != ()
            and new.op not in ("Const", "Assign")
            and not (old.name in self.a.consumers or new.name in self.b.consumers)
        )
        return is_output or new.op.startswith("Placeholder")

    @cached_property
    def _has_signatures(self) -> bool:
        return all(model.container and model.container.signatures for model in (self.a, self.b))

    def _compare_references(self, old: Node, new: Node) -> Iterator[Delta]:
        """Equal text may name another function, node or resource, and other text the same one."""
        before = list(map(self.function_in_second, called_functions(old, self.a.graph)))
        if before != (after := called_functions(new, self.b.graph)):
            yield Delta("calls", None, _joined(before), _joined(after))
        if old.colocation or new.colocation:
            function, names = self.a.place(old.name)[0], _colocated(old)
            before = sorted(self.b.place(self.in_second(self.a.key(function, name)))[1] for name in names)
            if before != (after := sorted(_colocated(new))):
                yield Delta("attr", COLOCATION_ATTR, _joined(before), _joined(after))
        for name in _LABEL_ATTRS:
            if _has_label(old, new, name) and not self._labels.allows(name, old.attr(name), new.attr(name)):
                ours, theirs = f'"{old.attr(name)}"', f'"{new.attr(name)}"'
                yield Delta("attr", name, ours, f"{theirs}, now another's" if ours == theirs else theirs)

    def _is_spelling(self, delta: Delta, old: Node, new: Node) -> bool:
        """Whether the delta is only about numbering, or about what `_compare_references` has judged."""
        before, after = delta.before or "", delta.after or ""
        if delta.kind == "op":
            return old.op in self.a.functions and new.op in self.b.functions
        if delta.kind == "other fields" or delta.key in _COMMENT_ATTRS:
            return before != after and stem(before) == stem(after)
        if delta.kind != "attr":
            return False
        if delta.key == COLOCATION_ATTR:
            return bool(old.colocation or new.colocation)
        if delta.key in _LABEL_ATTRS:
            return _has_label(old, new, delta.key)
        if delta.key in _POSITIONAL_ATTRS and (_has_captures(self.a, old) or _has_captures(self.b, new)):
            return True
        if new.op == ARG and delta.key == "index":  # the function's list of arguments shows the order
            return True
        ours, theirs = called_functions(old, self.a.graph), called_functions(new, self.b.graph)
        return bool(ours) and before != after and _without(before, ours) == _without(after, theirs)


def _has_label(old: Node, new: Node, name: str) -> bool:
    return old.has_attr(name) and all(isinstance(node.attr(name, None), str) for node in (old, new))


def _has_captures(model: Model, node: Node) -> bool:
    target = callee(node, model.graph)
    return target is not None and bool(model.captures.get(target.name))


def _colocated(node: Node) -> list[str]:
    return [entry.removeprefix(COLOCATION_PREFIX) for entry in node.colocation]


def _joined(names: Iterable[str]) -> str | None:
    return ", ".join(names) or None


def _without(text: str, names: list[str]) -> str:
    for name in sorted(names, key=len, reverse=True):
        text = text.replace(name, "")
    return text
