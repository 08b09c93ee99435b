"""What a tensor is to the batch. Shapes and sizes are those for a batch of one, whatever the graph's own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from graphopt.ir.node import TensorRef
from graphopt.ir.shapes import Dim, Shape, common_shape
from graphopt.ops.array.checks import element_count
from graphopt.ops.known import MAX_PARTIAL_SIZE, UNKNOWN, Known

Dims: TypeAlias = tuple[Dim, ...]


class Place(NamedTuple):
    """A node, and the function that it is in."""

    node: str
    op: str
    function: str | None

    def __str__(self) -> str:
        inside = "" if self.function is None else f" in function '{self.function}'"
        return f"node '{self.node}' ({self.op}){inside}"


class Gauge(NamedTuple):
    """A tensor of the same body and loop frame, whose shape tells the batch size at run time."""

    tensor: TensorRef | None = None
    axis: int = 0
    size: int = 1
    """The length of that axis for one example."""
    is_always_live: bool = False
    outside: Gauge | None = None
    """The gauge of the frame around this one."""

    @property
    def reach(self) -> int:
        """How many of the frames around this one have a tensor too."""
        count, gauge = 0, self.outside
        while gauge is not None:
            count, gauge = count + (gauge.tensor is not None), gauge.outside
        return count

    def blank(self) -> Gauge:
        """No tensor yet, in the same frame."""
        return Gauge(outside=self.outside)


@dataclass(frozen=True, eq=False)
class Shared:
    """The same whatever the examples are and however many: a weight, a flag, a loop counter."""

    known: Known = UNKNOWN
    even_axes: frozenset[int] = frozenset()
    """Axes along which it repeats itself, even if its value is unknown."""
    content: Shape = None
    """The shape of the variable, if this is a handle."""

    @property
    def shape(self) -> Shape:
        return self.known.shape

    def _identity(self) -> object:
        known, value = self.known, None
        if known.is_constant or known.partial is not None:
            is_small = (element_count(known.shape) or 0) <= MAX_PARTIAL_SIZE
            value = repr(known.ints()) if is_small else id(known)
        return known.shape, value, self.even_axes, self.content

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Shared) and self._identity() == other._identity())

    def __hash__(self) -> int:
        return hash(self._identity())

    def repeating_axes(self) -> frozenset[int]:
        """`even_axes`, and those that the shape or the value shows."""
        value = self.known.value
        return self.even_axes.union(
            axis
            for axis, size in enumerate(self.shape or ())
            if size == 1 or (size and value is not None and (value == value.take([0], axis)).all())
        )


@dataclass(frozen=True)
class Batched:
    """Each example has a part of its own. `axis` is three axes merged: `outer`, the batch, and `inner`."""

    shape: Dims
    axis: int = 0
    outer: Dim = 1
    inner: Dim = 1
    gauge: Gauge = Gauge()  # noqa: RUF009 - a NamedTuple is immutable
    squeezed_by: Place | None = None
    """The Squeeze that took the batch's own axis away, so that it had to be merged into the next."""
    guesses: tuple[Place, ...] = field(default=(), compare=False)
    """The latest Reshapes on the way here that could have put the batch on another axis."""

    @property
    def size(self) -> Dim:
        """The length of `axis` for one example."""
        return self.shape[self.axis]

    @property
    def known(self) -> Known:
        return Known(self.shape)

    def lines_up_with(self, other: Batched) -> bool:
        """Whether the two batch axes hold the examples in the same places."""
        if None not in (self.size, other.size) and self.size != other.size:
            return False
        if 1 in (self.size, other.size) and self.size != other.size:  # the other might be broadcast to
            return False
        same_outer, same_inner = self.outer == other.outer, self.inner == other.inner
        return (same_outer and self.outer is not None) or (same_inner and self.inner is not None)


@dataclass(frozen=True)
class Size:
    """One element of a shape. If it `scales`, it is `value` times the batch size."""

    value: Dim
    scales: bool = False


@dataclass(frozen=True)
class Sizes:
    """A short integer tensor, such as a shape, of which some element grows with the batch."""

    shape: tuple[int, ...]
    elements: tuple[Size, ...]

    @property
    def known(self) -> Known:
        values = np.array([each.value for each in self.elements], object).reshape(self.shape)
        return Known.of_elements(values, np.dtype(np.int64))


@dataclass(frozen=True)
class Items:
    """A tensor list, or the flow of a TensorArray."""

    element: Shared | Batched | None
    """None while nothing has been put in."""
    makers: frozenset[Place]
    known = Known(())


@dataclass(frozen=True)
class Refused:
    """A tensor that cannot be shown to treat each example alone. `reason` follows the name of the node."""

    place: Place
    reason: str
    guesses: tuple[Place, ...] = field(default=(), compare=False)
    is_check: bool = False
    """It says whether something holds for all examples, which an assertion may still ask."""
    known = UNKNOWN


@dataclass(frozen=True)
class Dead:
    """A tensor on a branch that a constant rules out."""

    known = UNKNOWN


DEAD = Dead()
Fact: TypeAlias = Shared | Batched | Sizes | Items | Refused | Dead


class CannotFollowError(Exception):
    """Raised by a rule, with words that follow the name of the node."""


def batched_part(fact: Fact | None) -> Batched | None:
    """The fact itself, or that of a list's elements, if it has the batch axis."""
    part = fact.element if isinstance(fact, Items) else fact
    return part if isinstance(part, Batched) else None


def regauged(fact: Fact, change: Callable[[Gauge], Gauge]) -> Fact:
    """The same fact in another body or frame."""
    if (part := batched_part(fact)) is None:
        return fact
    part = replace(part, gauge=change(part.gauge))
    return replace(fact, element=part) if isinstance(fact, Items) else part


def join(a: Fact, b: Fact) -> Fact:
    """What holds of a tensor that may be either. A Shared one must then be spread to match a Batched one."""
    if a == b or isinstance(b, Dead) or isinstance(a, Refused):
        return a
    if isinstance(a, Dead) or isinstance(b, Refused):
        return b
    if isinstance(a, Items) and isinstance(b, Items):
        both = a.element and b.element and join_tensors(a.element, b.element)
        return Items(both or a.element or b.element, a.makers | b.makers)
    if isinstance(a, Shared | Batched) and isinstance(b, Shared | Batched):
        return join_tensors(a, b)
    raise CannotFollowError("joins values that depend on the batch in different ways")


def join_tensors(a: Shared | Batched, b: Shared | Batched) -> Shared | Batched:
    """`join`, for plain tensors."""
    shape = common_shape(a.shape, b.shape)
    if isinstance(a, Shared) and isinstance(b, Shared):
        even = frozenset() if shape is None else a.repeating_axes() & b.repeating_axes()
        return a if a == b else Shared(Known(shape), even, common_shape(a.content, b.content))
    first, *others = (each for each in (a, b) if isinstance(each, Batched))
    if shape is None or any(each.axis != first.axis or not each.lines_up_with(first) for each in others):
        raise CannotFollowError("joins tensors that have the batch in different places")
    if not others:
        return replace(first, shape=with_size(shape, first.axis, first.size))
    other = others[0]
    return replace(
        first,
        shape=shape,
        outer=first.outer if first.outer == other.outer else None,
        inner=first.inner if first.inner == other.inner else None,
        gauge=other.gauge if first.gauge == Gauge() or other.gauge.reach > first.gauge.reach else first.gauge,
        squeezed_by=first.squeezed_by or other.squeezed_by,
    )


def with_size(shape: Dims, axis: int, size: Dim) -> Dims:
    """The shape with another size on one axis."""
    return (*shape[:axis], size, *shape[axis + 1 :])
