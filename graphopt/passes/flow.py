"""Whether an edge tells a node anything that its other inputs do not."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphopt.analysis.effect_order import EffectOrder
from graphopt.analysis.frames import find_frames
from graphopt.analysis.liveness import find_liveness
from graphopt.analysis.predicates import TRUE
from graphopt.ir.node import Node, TensorRef
from graphopt.passes.base import Scope


class Given(NamedTuple):
    """What some of a node's inputs establish: when they are all live, and which effects are over."""

    live: int
    done: int
    now: int


class Flow:
    """The frames, liveness and order of effects of a scope as it is now."""

    def __init__(self, scope: Scope) -> None:
        self.frames = find_frames(scope.graph)
        self.liveness = find_liveness(
            scope.graph, self.frames, fed=scope.fed, feeds_optional=True, opaque=scope.frozen
        )
        self.effect_order = EffectOrder(scope.graph, scope.fed)

    def given(self, node: Node, inputs: Sequence[TensorRef], control_inputs: Sequence[str] = ()) -> Given:
        """What these inputs of `node` establish. A function's body does not wait for every argument."""
        inputs = () if node.name in self.effect_order.callers else inputs
        return self.adding(Given(TRUE, 0, self.effect_order.time_of(node.name)), inputs, control_inputs)

    def adding(self, given: Given, inputs: Sequence[TensorRef], control_inputs: Sequence[str] = ()) -> Given:
        """What `given` and more inputs of the same node establish."""
        liveness = self.liveness
        live = [given.live, *map(liveness.tensor, inputs), *map(liveness.control, control_inputs)]
        done = given.done | self.effect_order.done_before(inputs, control_inputs, given.now)
        return Given(liveness.predicates.all_of(live), done, given.now)

    def orders_nothing(self, given: Given, name: str) -> bool:
        """Whether waiting for the node as well would put no further effect first."""
        return name not in self.liveness.stalling and self.effect_order.is_covered(
            name, given.done, given.now
        )

    def implies(self, given: Given, edge: TensorRef | str) -> bool:
        """Whether a further data or control edge would change neither liveness nor the order of effects."""
        if isinstance(edge, str):
            name, live = edge, self.liveness.control(edge)
        elif edge.node in self.effect_order.callers:
            return False
        else:
            name, live = edge.node, self.liveness.tensor(edge)
        return self.liveness.predicates.implies(given.live, live) and self.orders_nothing(given, name)
