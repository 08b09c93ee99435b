"""Exact boolean reasoning, on binary decision diagrams. Nothing else touches `oxidd`.

A predicate is a small int, the same for all equivalent formulas. Past a limit the result is UNKNOWN,
which then behaves as in three-valued logic, so constants still decide what they can.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from functools import cached_property, reduce
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from oxidd.bcdd import BCDDFunction, BCDDManager

UNKNOWN, FALSE, TRUE = -1, 0, 1

MAX_NODES = 1 << 20
MAX_VARIABLES = 250_000
MAX_DEPTH = 15_000  # oxidd recurses once per variable of its operands, and twice this is known to fit
_MAX_FAILURES = 4  # each one costs the time to fill the table
_CACHE_SIZE = 1 << 16
_STACK_BYTES = 32 << 20  # oxidd would reserve 1 GiB for each manager, and abort under `ulimit -v`


class Variable(NamedTuple):
    """A condition that may be true or false, and is not looked into further."""

    name: str
    frame: str
    """It may change from one iteration of this frame to the next."""
    equals: int | None = None
    """The variable says that the index `name` has this value."""
    is_opaque: bool = False
    """It stands for something that the analysis declined to work out."""


class Predicates:
    """The predicates of one analysis."""

    def __init__(self, size_hint: int) -> None:
        self.variables: list[Variable] = []
        self._capacity = min(MAX_VARIABLES, MAX_DEPTH + 2 * size_hint)
        self._literals: dict[Variable, int] = {}
        self._handles: dict[BCDDFunction, int] = {}
        self._functions: dict[int, BCDDFunction] = {}
        self._depths = {FALSE: 0, TRUE: 0}  # upper bounds
        self._results: dict[tuple[str, int, int], int] = {}
        self._groups: dict[str | None, int] = {}  # the AND of each frame's variables, and of the opaque ones
        self._failures = 0

    @cached_property
    def _manager(self) -> BCDDManager:
        from oxidd.bcdd import BCDDManager  # most graphs have no condition to reason about

        os.environ.setdefault("OXIDD_STACK_SIZE", str(_STACK_BYTES))
        manager = BCDDManager(MAX_NODES, _CACHE_SIZE, 1)
        manager.add_vars(self._capacity)
        self._intern(manager.false(), 0)
        self._intern(manager.true(), 0)
        return manager

    def variable(self, variable: Variable) -> int:
        """The predicate that is true when `variable` is."""
        if variable not in self._literals:
            if len(self.variables) == self._capacity:
                return UNKNOWN
            # The newest variable goes on top, where adding it to a long conjunction costs one node.
            literal = self._compute("var", self._capacity - 1 - len(self.variables), 0)
            self.variables.append(variable)
            self._literals[variable] = literal
            for group in (variable.frame, None) if variable.is_opaque else (variable.frame,):
                if group != "":  # the root frame has no iterations to sum over
                    self._groups[group] = self.both(self._groups.get(group, TRUE), literal)
        return self._literals[variable]

    def negate(self, a: int) -> int:
        """NOT."""
        return a if a == UNKNOWN else 1 - a if a <= TRUE else self._compute("not", a, a)

    def both(self, a: int, b: int) -> int:
        """AND."""
        a, b = (a, b) if a < b else (b, a)
        if a == FALSE or b == FALSE:
            return FALSE
        if a == TRUE:
            return b
        return a if a in (UNKNOWN, b) else self._compute("and", a, b)

    def either(self, a: int, b: int) -> int:
        """OR."""
        if (key := ("or", a, b)) not in self._results:
            self._results[key] = self.negate(self.both(self.negate(a), self.negate(b)))
        return self._results[key]

    def all_of(self, operands: Iterable[int]) -> int:
        """AND of any number."""
        distinct = set(operands)
        return distinct.pop() if len(distinct) == 1 else reduce(self.both, sorted(distinct), TRUE)

    def any_of(self, operands: Iterable[int]) -> int:
        """OR of any number."""
        return reduce(self.either, sorted(set(operands)), FALSE)

    def implies(self, a: int, b: int) -> bool:
        """Whether `b` is proven to hold wherever `a` does."""
        return self.both(a, self.negate(b)) == FALSE

    def overlap(self, operands: Iterable[int]) -> tuple[int, int]:
        """The first position whose operand may hold with an earlier one, and when; else -1, FALSE."""
        earlier = FALSE
        for position, operand in enumerate(operands):
            if (together := self.both(earlier, operand)) != FALSE:
                return position, together
            earlier = self.either(earlier, operand)
        return -1, FALSE

    def for_some(self, frame: str, a: int) -> int:
        """Whether some values of the frame's variables make `a` true."""
        return self._exists(a, self._groups.get(frame, TRUE))

    def for_all(self, frame: str, a: int) -> int:
        """Whether all values of the frame's variables make `a` true."""
        return self.negate(self.for_some(frame, self.negate(a)))

    def is_decided(self, a: int) -> bool:
        """Whether `a` is within the limits and depends on no opaque variable."""
        return a != UNKNOWN and self._exists(a, self._groups.get(None, TRUE)) == a

    def path(self, a: int) -> Iterator[tuple[Variable, bool]]:
        """Values that make the satisfiable `a` true, newest variable first."""
        if a > TRUE:
            function = self._functions[a]
            while (cofactors := function.cofactors()) is not None:
                if_true, if_false = cofactors
                value = if_true.valid() or not if_false.satisfiable()
                yield self.variables[self._capacity - 1 - (function.node_var() or 0)], value
                function = if_true if value else if_false

    def _exists(self, a: int, group: int) -> int:
        if a <= TRUE or group == TRUE:
            return a
        return UNKNOWN if group == UNKNOWN else self._compute("exists", a, group)

    def _compute(self, operation: str, a: int, b: int) -> int:
        key = operation, a, b
        if key not in self._results:
            self._results[key] = self._run(*key) if self._failures < _MAX_FAILURES else UNKNOWN
        return self._results[key]

    def _run(self, operation: str, a: int, b: int) -> int:
        functions, depths = self._functions, self._depths
        try:
            if operation == "var":
                return self._intern(self._manager.var(a), 1)
            if operation == "not":
                return self._intern(~functions[a], depths[a])
            if operation == "and":
                return self._intern(functions[a] & functions[b], depths[a] + depths[b])
            return self._intern(functions[a].exists(functions[b]), depths[a])
        except MemoryError:
            self._failures += 1
            self._manager.gc()
            return UNKNOWN

    def _intern(self, function: BCDDFunction, depth: int) -> int:
        if function not in self._handles:
            depth = min(depth, len(self.variables) + 1)
            if depth > MAX_DEPTH and (depth := function.node_count()) > MAX_DEPTH:
                return UNKNOWN
            handle = self._handles[function] = len(self._handles)
            self._functions[handle], self._depths[handle] = function, depth
        return self._handles[function]


def equivalent(a: int, b: int) -> bool:
    """Whether two predicates are proven to hold together."""
    return a == b != UNKNOWN
