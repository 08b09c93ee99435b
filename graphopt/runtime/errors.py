"""Why a run could not start or finish."""

from __future__ import annotations

from collections.abc import Mapping

from graphopt.errors import GraphoptError


class RunError(GraphoptError):
    """A run failed at `node`, which is in the body of `function` unless that is None."""

    def __init__(self, message: str, node: str | None = None, function: str | None = None) -> None:
        super().__init__(message)
        self.node = node
        self.function = function


class DeadTensorError(RunError):
    """A fetched `tensor` has no value, because the Switch `switch` saw `value` and took another way."""

    tensor: str
    switch: str
    value: bool | int


class IterationLimitError(RunError):
    """A loop, or a chain of calls, went on for longer than `max_iterations`."""


class UnsupportedOpError(RunError):
    """TensorFlow may be able to run this, but graphopt is not. `ops` has the first node of each op type."""

    ops: Mapping[str, str]


class UninitializedError(RunError):
    """A variable or a table was read before anything was stored in it."""


def describe_node(name: str, function: str | None) -> str:
    """`'name'`, and the function that it is in."""
    return f"'{name}'" if function is None else f"'{name}' in function '{function}'"
