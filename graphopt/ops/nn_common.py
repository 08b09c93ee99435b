"""Helpers that the neural-network families share."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphopt.ir.dtypes import Array
from graphopt.ir.shapes import Shape
from graphopt.ops.known import Known
from graphopt.ops.registry import Call, KernelError, ShapeError, Unsupported


def checked_shape(rule: Callable[..., Shape], call: Call, *inputs: Array) -> tuple[int, ...]:
    """The output shape of a kernel, by its shape rule, so that the inputs are checked in one place."""
    try:
        shape = rule(call.node, *map(Known.of, inputs))
    except ShapeError as error:
        raise KernelError(str(error)) from None
    if shape is None or None in shape:
        raise Unsupported(f"{call.node.op} with these attrs is not implemented")
    return shape  # type: ignore[return-value]


def widen(call: Call, x: Array) -> Array:
    """`x` in the precision to compute in."""
    if x.dtype.kind in "iuc" or x.dtype == np.float64:
        return x
    return x.astype(np.float64 if call.reproducible else np.float32, copy=False)


def matrix_product(call: Call, a: Array, b: Array) -> Array:
    """The product of two matrices."""
    result: Array = np.einsum("ij,jk->ik", a, b) if call.reproducible else a @ b
    return result
