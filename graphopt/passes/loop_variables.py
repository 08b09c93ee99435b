"""Remove the variables of Switch and Merge loops that never change, repeat another or only count time."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from functools import cached_property

from graphopt.ir import dtypes
from graphopt.ir.builder import NodeBuilder, make_identity
from graphopt.ir.changes import Patch
from graphopt.ir.node import Node, TensorRef
from graphopt.passes.base import Pass, Scope
from graphopt.passes.flow import Flow
from graphopt.passes.loops import Loop, Variable, existing_pivot, is_invariant, plain_loops, step_of
from graphopt.passes.plumbing import Readers, when_well_formed
from graphopt.passes.while_arguments import trim_while_loops

NAME = "loop-variables"
_MAX_STEP_NODES = 16  # how much of a variable's update is looked at


def _plan(scope: Scope) -> Iterator[Patch]:
    yield from trim_while_loops(scope, NAME)
    if not any(node.op == "LoopCond" for node in scope.graph):
        return
    flow, readers, patch = Flow(scope), Readers(scope.graph), Patch()
    for loop in plain_loops(scope, flow, readers).values():
        _LoopTrimmer(scope, flow, readers, loop, patch).plan()
    yield patch


class _LoopTrimmer:
    def __init__(self, scope: Scope, flow: Flow, readers: Readers, loop: Loop, patch: Patch) -> None:
        self.scope, self.graph, self.flow, self.readers = scope, scope.graph, flow, readers
        self.loop, self.patch = loop, patch

    def plan(self) -> None:
        driver = self.loop.driver
        firsts: dict[Hashable, Variable] = {}
        for variable in (driver, *[each for each in self.loop.variables if each is not driver]):
            if (switch := variable.switch) is None:
                continue
            key = self.definition(variable, switch)
            first = variable if key is None else firsts.setdefault(key, variable)
            if first is not variable:
                self.merge(variable, first)
            elif variable is driver or self.readers.awaiting(switch.name):
                continue
            elif is_invariant(variable) and self.can_stay_outside(variable, switch):
                self.make_constant(variable, switch)
            elif self.carries_no_effects(variable):
                self.release(variable, switch)

    def definition(self, variable: Variable, switch: Node) -> Hashable:
        """What two variables with the same values share; None if that cannot be told."""
        enter, result = variable.enter, variable.next.inputs[0]
        if result.node in self.scope.frozen or result.node in self.flow.effect_order.effects:
            return None
        step = step_of(self.graph, result, TensorRef(switch.name, 1), self.scope.frozen)
        return step and (step, enter.inputs, enter.control_inputs, variable.next.control_inputs)

    def merge(self, variable: Variable, into: Variable) -> None:
        assert variable.switch is not None and into.switch is not None
        self.patch.forward(TensorRef(variable.merge.name), TensorRef(into.merge.name))
        for port in (0, 1):
            self.patch.forward(TensorRef(variable.switch.name, port), TensorRef(into.switch.name, port))
        self.patch.forward_control(variable.merge.name, [into.merge.name])
        self.patch.forward_control(variable.switch.name, [into.switch.name])

    def can_stay_outside(self, variable: Variable, switch: Node) -> bool:
        if dtypes.is_ref(self.graph.dtype(variable.enter.inputs[0]) or 0):
            return False  # read again after the loop, it may have another value
        return all(
            node.op == "Exit" and not node.control_inputs and node.name not in self.scope.frozen
            for node in self.readers.reading(switch.name, 0)
        )

    def make_constant(self, variable: Variable, switch: Node) -> None:
        """One Enter that serves every iteration does for a variable that never changes."""
        graph, patch, enter = self.graph, self.patch, variable.enter
        dtype = enter.attr("T")
        constant = graph.unique_name(f"{enter.name}/constant", patch.nodes)
        patch.put(enter.edited(attrs={"is_constant": True}).rewired(name=constant))
        patch.put(make_identity(variable.merge.name, TensorRef(constant), dtype))
        patch.put(make_identity(switch.name, TensorRef(constant), dtype, [self.pivot]))
        patch.forward(TensorRef(switch.name, 1), TensorRef(switch.name))
        for node in self.readers.reading(switch.name, 0):
            patch.put(make_identity(node.name, enter.inputs[0], dtype, [self.end, *enter.control_inputs]))

    def carries_no_effects(self, variable: Variable) -> bool:
        """Whether waiting for the variable puts no effect first that waiting for the driver does not."""
        order, driver = self.flow.effect_order, self.loop.driver
        if variable.enter.name in order.affected:
            return False
        seen = {variable.merge.name, driver.merge.name, self.loop.switch.inputs[1].node}
        pending = [variable.next.name]
        while pending:
            if (name := pending.pop()) in seen or name not in order.affected:
                continue
            seen.add(name)
            if name in order.effects or len(seen) > _MAX_STEP_NODES:
                return False
            pending += self.graph[name].producers
        return True

    def release(self, variable: Variable, switch: Node) -> None:
        """Let those who wait for the variable wait for the driver. It goes if nothing reads it either."""
        self.wait_instead(variable.merge, lambda: self.loop.driver.merge.name)
        for node in self.readers.reading(switch.name, 1):
            if node.op == "Identity":
                self.wait_instead(node, lambda: self.pivot)
        for node in self.readers.reading(switch.name, 0):
            if (
                node.op == "Exit"
                and not self.readers.reading(node.name)
                and self.scope.is_removable(node.name)
            ):
                self.wait_instead(node, lambda: self.end)

    def wait_instead(self, node: Node, other: Callable[[], str]) -> None:
        if (
            self.readers.awaiting(node.name)
            and not node.control_inputs
            and node.name not in self.scope.frozen
        ):
            self.patch.forward_control(node.name, [other()])

    @cached_property
    def pivot(self) -> str:
        """A node that is live in the iterations that run the body."""
        if name := existing_pivot(self.loop, self.readers):
            return name
        switch = self.loop.switch
        name = self.graph.unique_name(f"{switch.name}/pivot_1", self.patch.nodes)
        self.patch.put(make_identity(name, TensorRef(switch.name, 1), switch.attr("T")))
        return name

    @cached_property
    def end(self) -> str:
        """A node outside the loop that is live once the loop has ended."""
        switch = self.loop.switch
        exits = [
            n.name for n in self.readers.reading(switch.name, 0) if n.op == "Exit" and not n.control_inputs
        ]
        if exits:
            return min(exits)
        name = self.graph.unique_name(f"{switch.name}/exit", self.patch.nodes)
        self.patch.put(NodeBuilder(name, "Exit").input(switch).attr("T", switch.attr("T")).build())
        return name


TRIM_LOOP_VARIABLES = Pass(
    NAME,
    "Remove loop variables that nothing needs, that never change or that repeat another.",
    when_well_formed(_plan),
    reads_library=True,
)
