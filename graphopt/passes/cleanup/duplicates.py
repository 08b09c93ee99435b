"""Merge equal constants and equal pure computations.

    before:  a = Neg(x); b = Neg(x); y = Add(a, b)
    after:   a = Neg(x); y = Add(a, a)
    stays:   two random or stateful nodes, two calls, or two nodes on different devices

One sweep in execution order finds duplicates of any depth. Nodes are compared in steps, cheapest first:
op and inputs, placement, attrs, a sample of a Const's elements, then all of them. A step is taken only for
nodes that matched in the one before, so most weights are never read.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Hashable
from functools import cached_property

import numpy as np

from graphopt.analysis.colocation import colocation_groups, colocation_links
from graphopt.analysis.effects.aliasing import mutable_values
from graphopt.analysis.interface import INPUT_OPS
from graphopt.ir import dtypes
from graphopt.ir.control_flow import CONTROL_FLOW, NEXT_ITERATIONS
from graphopt.ir.dtypes import Array
from graphopt.ir.function import called_functions
from graphopt.ir.node import COLOCATION_ATTR, Node, TensorRef, per_definition, stored_attrs
from graphopt.ir.tensors import TensorError
from graphopt.ops.traits import COMMUTATIVE, is_shareable
from graphopt.progress import counted
from graphopt.rewrite.converter_forms import Owners
from graphopt.rewrite.rewriter import Rewriter
from graphopt.rewrite.stages import Pass
from graphopt.schema.signatures import attr_defaults

_SAMPLE = 16  # elements that tell most weights apart
_ANNOTATIONS = frozenset({COLOCATION_ATTR, "_output_shapes"})


class _Sweep:
    def __init__(self, rw: Rewriter) -> None:
        self.rw, self.graph = rw, rw.graph
        self.originals: dict[str, str] = {}
        # The only node with each key so far. None once several have it, and the next step must decide.
        self.seen: dict[Hashable, Node | None] = {}

    def run(self) -> None:
        for node in counted(self.graph.execution_order()):
            if self.rw.is_removable(node.name) and (original := self.first_equal(node)) is not node:
                self.originals[node.name] = original.name
                for port in range(len(node.output_dtypes or ())):
                    self.rw.forward(TensorRef(node.name, port), TensorRef(original.name, port))
                self.rw.forward_control(node.name, [original.name])
                self.rw.remove(node.name)

    def first_equal(self, node: Node) -> Node:
        """The first node of the sweep that is sure to give what this one gives."""
        key = self.wiring(node)
        for step in (self.placement, _attrs, _sample, _whole)[: 4 if node.op == "Const" else 2]:
            if (rival := self.seen.setdefault(key, node)) is node:
                return node
            if rival is not None:
                self.seen[key], self.seen[key, step(rival)] = None, rival
            key = key, step(node)
        return self.seen.setdefault(key, node) or node

    def wiring(self, node: Node) -> Hashable:
        originals = self.originals
        inputs = [(originals.get(name, name), port) for name, port in node.inputs]
        if node.op in COMMUTATIVE and inputs[0] > inputs[1] and _commutes(node):
            inputs.reverse()
        return node.op, tuple(inputs), frozenset([originals.get(name, name) for name in node.control_inputs])

    def placement(self, node: Node) -> Hashable:
        """Where the node runs. One that must not be merged gives its name, which matches no other."""
        if not self.is_mergeable(node):
            return node.name
        return node.device, self.groups.get(node.name), self.owners.of(node.name)

    def is_mergeable(self, node: Node) -> bool:
        op, mutable = node.op, self.mutable
        if mutable and (node.name in mutable or any(ref.node in mutable for ref in node.inputs)):
            return False
        if op in ("NoOp", "Switch", "_SwitchN"):
            return True
        if op == "Identity":
            return not self.rw.is_differentiable  # there it keeps a function's results apart
        if op == "Const":
            return node.attr("dtype") not in (dtypes.RESOURCE, dtypes.VARIANT)
        # The nodes of a loop variable stay its own, or converters would not recognise the loop.
        if op == "Enter":
            return bool(node.attr("is_constant"))
        if op == "Merge":
            return all(self.graph[ref.node].op not in NEXT_ITERATIONS for ref in node.inputs)
        if op in CONTROL_FLOW or op in INPUT_OPS or not node.output_dtypes:
            return False
        # A function can have side effects that its signature does not declare.
        return is_shareable(node) and not called_functions(node, self.graph)

    @cached_property
    def mutable(self) -> set[str]:
        return mutable_values(self.graph)

    @cached_property
    def owners(self) -> Owners:
        return Owners(self.rw)

    @cached_property
    def groups(self) -> dict[str, str]:
        """For each node that is colocated with another, the first name in their group."""
        graph, found = self.graph, dict[str, str]()
        for group in colocation_groups([*self.rw.record.earlier_links, *colocation_links(graph)]):
            if len(members := [name for name in group if name in graph]) > 1:
                found |= dict.fromkeys(members, members[0])
        return found


def _commutes(node: Node) -> bool:
    """The order of operands matters to strings, to complex rounding, and to Maximum of 0.0 and -0.0."""
    dtype = node.attr("T", dtypes.BOOL)
    if node.op in ("Maximum", "Minimum"):
        return dtype in (dtypes.INT32, dtypes.INT64)
    return dtype not in (dtypes.STRING, dtypes.COMPLEX64, dtypes.COMPLEX128)


# These are remembered, so that no later round reads a weight again. A damaged tensor equals no other.


@per_definition
def _attrs(node: Node) -> Hashable:
    """Every attr, stated or left at its default; of a Const's value, only the shape."""
    names = {*stored_attrs(node), *(attr_defaults(node.signature) if node.signature else ())} - _ANNOTATIONS
    if node.op != "Const":
        return tuple([(name, node.attr_bytes(name)) for name in sorted(names)])
    try:
        return node.attr("value").shape, *[
            (name, node.attr_bytes(name)) for name in sorted(names - {"value"})
        ]
    except TensorError:
        return object()


@per_definition
def _sample(node: Node) -> Hashable:
    tensor = node.attr("value")
    try:
        size, values = math.prod(tensor.shape), tensor.elements()
    except TensorError:
        return object()
    return _digest(values.take(range(0, size, size // _SAMPLE + 1), mode="clip") if size > 1 else values)


@per_definition
def _whole(node: Node) -> Hashable:
    tensor = node.attr("value")
    try:
        is_sampled_in_full = math.prod(tensor.shape) < _SAMPLE
        return None if is_sampled_in_full else _digest(_without_repeated_end(tensor.elements()))
    except TensorError:
        return object()


def _digest(values: Array) -> bytes:
    if values.dtype.kind == "O":
        return hashlib.sha256(b"".join(b"%d:%b" % (len(item), item) for item in values)).digest()
    return hashlib.sha256(values.view(np.uint8).data).digest()


def _without_repeated_end(values: Array) -> Array:
    """The shortest list that stands for the same tensor: TensorFlow repeats the last element to fill it."""
    if len(values) <= 1:
        return values
    bits = (values if values.dtype.kind == "O" else values.view(np.uint8)).reshape(len(values), -1)
    differs = (bits != bits[-1]).any(axis=1)[::-1]
    return values[: len(values) - int(differs.argmax()) + 1] if differs.any() else values[:1]


PASS = Pass(
    "duplicates",
    "Merge equal constants, and equal pure computations.",
    lambda rw: _Sweep(rw).run(),
)
