"""What a rule holds: one node, the facts of its inputs, and the means to adapt them.

A rule runs if some input is not Shared. It returns a fact for each output, or raises CannotFollowError.
It must `take` each input that it has accounted for: the node is refused if any other depends on the batch.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from graphopt.analysis.batch.edits import Edit, Resize, Spread
from graphopt.analysis.batch.facts import (
    Batched,
    CannotFollowError,
    Dims,
    Fact,
    Gauge,
    Place,
    Refused,
    Shared,
    Size,
    Sizes,
    batched_part,
    with_size,
)
from graphopt.ir.node import Node
from graphopt.ir.shapes import Shape, format_shape
from graphopt.ops.common import normalize_axis
from graphopt.ops.evaluate import infer_outputs

MIXES = "which mixes examples"
WORKS_ALONG = f"works along the batch axis, {MIXES}"
USES_SIZE = (
    "uses the batch size as a number, so an example's result would depend on how many others there are"
)
Labels: TypeAlias = Sequence[Hashable]
"""A name for each axis, as in an einsum. None is for an axis that the op works along."""
Rule: TypeAlias = Callable[["Site"], Fact | list[Fact]]
RULES: dict[str, Rule] = {}


def rule(*ops: str) -> Callable[[Rule], Rule]:
    """Register the rule of these ops."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, function))
        return function

    return register


@dataclass
class Premises:
    """What one attempt at following the batch takes as given."""

    batch: int
    """The size that the graph's constants were written for. That is 1 for an open batch."""
    is_open: bool
    choices: dict[Place, int] = field(default_factory=dict)
    """Which of its readings an ambiguous Reshape takes, if not the first."""
    readings: dict[Place, int] = field(default_factory=dict)
    """How many readings each has."""
    lists: dict[Place, Batched] = field(default_factory=dict)
    """The elements of the lists that turned out to hold the batch, by the node that makes each."""


class Site:
    """One visit to one node. `inputs` change as the rule adapts them."""

    def __init__(self, node: Node, place: Place, inputs: list[Fact], premises: Premises) -> None:
        self.node, self.place, self.inputs, self.premises = node, place, inputs, premises
        self.edits: list[Edit] = []
        self.taken: set[int] = set()

    # Reading inputs

    def take(self, slot: int) -> Fact:
        """The fact of an input that the rule accounts for."""
        self.taken.add(slot)
        return self.inputs[slot]

    def batched(self, slot: int = 0) -> Batched:
        """The input, which must be the one that has the batch."""
        if not isinstance(fact := self.inputs[slot], Batched):
            raise self.stray_input()
        self.taken.add(slot)
        return fact

    def stray_input(self) -> CannotFollowError:
        """The error for an input that depends on the batch, and that the rule has not taken."""
        for slot, fact in enumerate(self.inputs):
            if slot not in self.taken and isinstance(fact, Sizes):
                return CannotFollowError(USES_SIZE)
            if slot not in self.taken and not isinstance(fact, Shared):
                return CannotFollowError(
                    f"takes '{self.node.inputs[slot]}' for the whole batch, but each example has its own"
                )
        return CannotFollowError("depends on the batch in a way that graphopt cannot follow")

    def shape(self, slot: int) -> Dims:
        """The shape of an input, whose rank must be known."""
        if (shape := self.inputs[slot].known.shape) is None:
            raise CannotFollowError(f"reads '{self.node.inputs[slot]}', whose rank is unknown")
        return shape

    def ints(self, slot: int) -> list[int]:
        """The elements of an input that must be a constant, such as a list of axes."""
        if not isinstance(fact := self.inputs[slot], Shared):
            raise self.stray_input()
        if (values := fact.known.ints()) is None or None in values:
            raise CannotFollowError(f"depends on the value of '{self.node.inputs[slot]}', which is unknown")
        return [value for value in values if value is not None]

    def axes(self, slot: int, rank: int) -> list[int]:
        """Like `ints`, counted from the front."""
        return [normalize_axis(axis, rank) for axis in self.ints(slot)]

    def axis(self, slot: int, rank: int) -> int:
        """Like `axes`, where there must be one."""
        if len(axes := self.axes(slot, rank)) != 1:
            raise CannotFollowError(f"is given {len(axes)} axes where it needs one")
        return axes[0]

    def sizes(self, slot: int) -> tuple[Size, ...]:
        """The elements of an input that lists sizes."""
        fact = self.inputs[slot]
        if not isinstance(fact, Shared | Sizes):
            raise self.stray_input()
        self.taken.add(slot)
        if isinstance(fact, Sizes):
            return fact.elements
        if (values := fact.known.ints()) is None:
            raise CannotFollowError(f"takes its sizes from '{self.node.inputs[slot]}', of unknown length")
        return tuple(map(Size, values))

    def gauge(self) -> Gauge:
        """The best gauge among the inputs."""
        gauges = [part.gauge for fact in self.inputs if (part := batched_part(fact))]
        return min(gauges, key=lambda g: (g.tensor is None, -g.reach, not g.is_always_live), default=Gauge())

    # Adapting inputs

    def spread(self, slot: int, like: Batched, axis: int, *, is_broadcast: bool = False) -> None:
        """Make a Shared input line up on `axis` with the batch axis of `like`."""
        fact, name = self.inputs[slot], f"'{self.node.inputs[slot]}'"
        assert isinstance(fact, Shared)
        result = spread_fact(fact, like, axis, self.premises.batch, name)
        self.edits.append(Spread(slot, result, is_broadcast and result.size == 1))
        self.inputs[slot] = result
        self.taken.add(slot)

    def resize(self, slot: int, sizes: Dims, position: int, *, may_be_open: bool = False) -> None:
        """Have an input list these sizes, with the one at `position` growing with the batch."""
        self.edits.append(Resize(slot, sizes, position, self.gauge(), may_be_open))
        elements = tuple(Size(size, index == position) for index, size in enumerate(sizes))
        self.inputs[slot] = Sizes((len(sizes),), elements)
        self.taken.add(slot)

    def match_size(self, slot: int, position: int, like: Batched, *, may_be_open: bool = False) -> None:
        """An input lists sizes. Make the one at `position` stay the length of the batch axis of `like`."""
        sizes = self.sizes(slot)
        if any(each.scales for index, each in enumerate(sizes) if index != position):
            raise CannotFollowError(USES_SIZE)
        if position >= len(sizes):
            raise CannotFollowError(f"is given only {len(sizes)} sizes")
        wanted = sizes[position]
        if wanted.scales and wanted.value == like.size and (like.size or not may_be_open):
            return
        if like.size is None or wanted != Size(like.size * self.premises.batch):
            raise CannotFollowError(
                "asks for a size on the batch axis that cannot be shown to be the batch's"
            )
        values = with_size(tuple(each.value for each in sizes), position, like.size)
        self.resize(slot, values, position, may_be_open=may_be_open)

    # Making results

    def shapes(self) -> list[Shape]:
        """The shapes of the outputs for one example, from the inputs as they have been adapted."""
        return [known.shape for known in infer_outputs(self.node, [fact.known for fact in self.inputs])]

    def like(self, source: Batched, axis: int, shape: Shape = None) -> Batched:
        """An output with the batch axis of `source` on `axis`. By default its shape is inferred."""
        if shape is None and (shape := self.shapes()[0]) is None:
            raise CannotFollowError("gives a result of unknown rank")
        return replace(source, shape=with_size(shape, axis, source.size), axis=axis)

    def follow(
        self,
        operands: Mapping[int, Labels],
        result: Labels,
        *,
        broadcast: Collection[Hashable] = (),
        why: str = WORKS_ALONG,
    ) -> Batched:
        """The first output of an op that treats each index alone along the axes of `result`.

        The op stretches an axis of length one if its label is in `broadcast`. `why` is the reason to refuse
        if the batch is on an axis that the result lacks.
        """
        batched = {slot: fact for slot in operands if isinstance(fact := self.inputs[slot], Batched)}
        if not batched:
            raise self.stray_input()
        if any(len(self.shape(slot)) != len(labels) for slot, labels in operands.items()):
            raise CannotFollowError("is given an input of the wrong rank")
        self.taken.update(batched)
        first_slot, first = next(iter(batched.items()))
        label = operands[first_slot][first.axis]
        for slot, fact in batched.items():
            own = operands[slot][fact.axis]
            if own is None or result.count(own) != 1 or operands[slot].count(own) != 1:
                raise CannotFollowError(why)
            if own != label or not fact.lines_up_with(first):
                a, b = self.node.inputs[first_slot], self.node.inputs[slot]
                raise CannotFollowError(f"combines '{a}' and '{b}', which have the batch in different places")
        for slot, labels in operands.items():
            if isinstance(self.inputs[slot], Shared) and label in labels:
                if labels.count(label) > 1:
                    raise CannotFollowError(why)
                if label not in broadcast or self.shape(slot)[labels.index(label)] != 1:
                    self.spread(slot, first, labels.index(label), is_broadcast=label in broadcast)
        shape = self.shapes()[0]
        if shape is None or len(shape) != len(result):  # the op has no shape rule
            sizes = {
                name: size
                for slot, labels in operands.items()
                for name, size in zip(labels, self.shape(slot), strict=True)
                if name is not None and (size != 1 or len(operands) == 1)
            }
            shape = tuple(map(sizes.get, result))
        guesses = tuple(dict.fromkeys(guess for fact in batched.values() for guess in fact.guesses))
        source = replace(first, gauge=self.gauge(), guesses=guesses[-MAX_GUESSES:])
        return self.like(source, result.index(label), shape)

    def along(self, *axes: int, slot: int = 0, why: str = WORKS_ALONG) -> Batched:
        """The first output of an op that works along these axes of one input, and keeps its rank."""
        labels = [None if axis in axes else axis for axis in range(len(self.batched(slot).shape))]
        return self.follow({slot: labels}, labels, why=why)

    def refused(self, reason: str, also: Sequence[Fact] = ()) -> Refused:
        """An output that only matters if something reads it. The inputs may be to blame, and `also` these."""
        parts = filter(None, map(batched_part, [*self.inputs, *also]))
        found = [part for part in parts if part.squeezed_by or part.guesses]
        if squeeze := next((part.squeezed_by for part in found if part.squeezed_by), None):
            reason = f"drops the batch axis, and then {self.place} cannot keep the examples apart"
        guesses = tuple(dict.fromkeys(guess for part in found for guess in part.guesses))
        return Refused(squeeze or self.place, reason, guesses)


MAX_GUESSES = 4
"""How many Reshapes back a refusal may be blamed on."""


def spread_fact(fact: Shared, like: Batched, axis: int, batch: int, name: str) -> Batched:
    """What a Shared tensor is once each example has a copy. In a larger batch, the copies must be equal."""
    shape, size, outer = fact.shape, like.size, like.outer
    if shape is None or not size or outer is None or shape[axis : axis + 1] != (size * batch,):
        raise CannotFollowError(
            f"lines the batch up with axis {axis} of {name}, of shape {format_shape(shape)}, which cannot be "
            "shown to have one part for each example"
        )
    if outer > 1 and None in shape:
        raise CannotFollowError(f"needs a copy of {name} for each example, but its shape is unknown")
    if batch > 1 and axis not in fact.even_axes:
        if (value := fact.known.value) is None:
            raise CannotFollowError(f"gives each example its own part of {name}, and those may differ")
        parts = np.moveaxis(value, axis, 0).reshape(outer, batch, -1)
        if not (parts == parts[:, :1]).all():
            raise CannotFollowError(f"gives each example a different part of {name}")
    return replace(like, shape=with_size(shape, axis, size), axis=axis)
