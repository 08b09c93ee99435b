"""Checking a kernel's inputs by its shape rule, so that each condition is written once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphopt.ir.dtypes import Array
from graphopt.ops.known import Known
from graphopt.ops.registry import Call, KernelError, ShapeError, Unsupported


def checked_shape(rule: Callable[..., Any], call: Call, *inputs: Array, output: int = 0) -> tuple[int, ...]:
    """One output's shape. Raises KernelError where the rule objects, Unsupported where it cannot tell."""
    try:
        shapes = rule(call.node, *map(Known.of, inputs))
    except ShapeError as error:
        raise KernelError(str(error)) from None
    shape = shapes[output] if isinstance(shapes, list) else shapes
    if shape is None or None in shape:
        raise Unsupported(f"{call.node.op} with these attrs is not implemented")
    return tuple(shape)
