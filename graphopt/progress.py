"""How far the current step has got, for a display to look at. With no display this costs nothing.

The work does not report each item. It says once how to tell its position, and the display asks.
"""

from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from operator import length_hint
from typing import NamedTuple, TypeVar

BYTES = "bytes"

_Item = TypeVar("_Item")


class Gauge(NamedTuple):
    total: int | None
    unit: str
    done: Callable[[], int]
    """Called from another thread."""


@dataclass
class Status:
    step: str = "starting"
    gauge: Gauge | None = None


WATCHED: ContextVar[Status | None] = ContextVar("status", default=None)


def begin(step: str) -> None:
    if status := WATCHED.get():
        status.step, status.gauge = step, None


def measure(total: int | None, unit: str, done: Callable[[], int]) -> None:
    """From now on, the work has `done()` of its `total` behind it. A total of None is unknown."""
    if status := WATCHED.get():
        status.gauge = Gauge(total, unit, done)


def counted(items: Collection[_Item], unit: str = "nodes") -> Iterator[_Item]:
    """Iterate over a list, a tuple or a dict's view, as the measure of the work."""
    remaining, total = iter(items), len(items)
    measure(total, unit, lambda: total - length_hint(remaining))
    return remaining
