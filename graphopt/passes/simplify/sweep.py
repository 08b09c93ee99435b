"""Apply the rules from the inputs down, so that a chain of any length collapses in one sweep.

A rewritten node keeps its name. One with nothing left to do becomes an Identity, which is for the
pass that knows when those may go.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from graphopt.analysis.aliasing import mutable_values
from graphopt.ir.changes import Patch
from graphopt.ir.node import Node, TensorRef
from graphopt.ops.known import Known
from graphopt.passes.base import Pass, Scope
from graphopt.passes.plumbing import is_marked, when_well_formed
from graphopt.passes.replacing import Replacements, in_place_of
from graphopt.passes.simplify import no_ops, pairs, products, reshapes
from graphopt.passes.simplify.rules import Rewrite, View

NAME = "simplify"
_FAMILIES = (no_ops.RULES, pairs.RULES, products.RULES, reshapes.RULES)
_RULES = {op: [family[op] for family in _FAMILIES if op in family] for each in _FAMILIES for op in each}
_MAX_STEPS = 16  # per node and sweep, or many readers of one long chain would each walk it


class _Sweep:
    def __init__(self, scope: Scope) -> None:
        self.scope, self.graph, self.found = scope, scope.graph, scope.inference()
        self.replacements = Replacements(scope)
        self.view = View(scope, self.replacements.patch.nodes)

    def plan(self) -> Iterator[Patch]:
        self.scope.forget_skips(NAME)
        untouchable = self.scope.frozen.keys() | self.found.conflicts.keys() | self.found.dead
        for node in self.graph.execution_order():
            if node.name in untouchable:
                continue
            if node.op in _RULES:
                node = self.simplified(node)
            if node.op == "Identity" and not node.control_inputs and not node.device:
                self.view.copies[TensorRef(node.name)] = self.view.origin(node.inputs[0])
        return self.replacements.patches()

    def simplified(self, node: Node) -> Node:
        for _ in range(_MAX_STEPS):
            rewrite = next(filter(None, (rule(node, self.view) for rule in _RULES.get(node.op, ()))), None)
            if rewrite is None:
                break
            if is_marked(self.scope, node):
                self.scope.skip(node, "it has an attr that another tool may read", NAME)
                break
            # `variable * 1` is how TF1 code takes a snapshot.
            if any(ref.node in self.mutable for ref in rewrite.inputs):
                self.scope.skip(node, "it may copy a value that is changed in place", NAME)
                break
            node = self.apply(node, rewrite)
        return node

    def apply(self, node: Node, rewrite: Rewrite) -> Node:
        view, inner = self.view, rewrite.bypassed
        replaced = [node] if inner is None else [inner, node]
        kept = {view.origin(ref) for ref in rewrite.inputs}
        dropped = [
            ref
            for old in replaced
            for ref in old.inputs
            if (origin := view.origin(ref)) not in kept and (inner is None or origin.node != inner.name)
        ]
        if rewrite.operand is None:
            return self.replacements.put(_build(node, rewrite), replaced, dropped)
        node = _build(node, rewrite)
        assert node.signature is not None
        operand = node.signature.inputs[-1].name, rewrite.operand
        node = self.replacements.put(node, replaced, dropped, operand)
        view.operands[node.inputs[-1]] = Known.of(rewrite.operand)
        return node

    @cached_property
    def mutable(self) -> set[str]:
        return mutable_values(self.graph)


def _build(node: Node, rewrite: Rewrite) -> Node:
    """The replacement, but for a new operand and the control inputs that stand for dropped inputs."""
    if rewrite.op == node.op and rewrite.operand is None and rewrite.attrs is None:
        if node.has_attr("N"):
            node = node.edited(attrs={"N": len(rewrite.inputs) - 1})
        return node.rewired(inputs=rewrite.inputs)
    types = node.output_dtypes or ()
    builder = in_place_of(node, rewrite.op).input(*rewrite.inputs)
    for name, value in (rewrite.attrs or {}).items():
        builder.attr(name, value)
    if rewrite.op not in ("All", "Any"):  # these take only booleans
        builder.attr("T", types if rewrite.op == "IdentityN" else types[0])
    return builder.build()


SIMPLIFY = Pass(
    NAME,
    "Remove Reshapes, Transposes, Casts, products with one and the like that do nothing; join their chains.",
    when_well_formed(lambda scope: _Sweep(scope).plan()),
)
