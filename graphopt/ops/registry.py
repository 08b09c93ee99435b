"""The table of ops, and the contract that kernels and shape rules follow.

A family module registers each op's kernel and shape rule side by side:

    @shape_rule("Transpose")
    def _transpose_shape(node: Node, x: Known, perm: Known) -> Shape: ...

    @kernel("Transpose", moves=slice(0, 1))
    def _transpose(call: Call, x: Array, perm: Array) -> Array: ...

An op with several outputs, or a list of them, returns a `list`. Both may assume that the node fits
its signature (arity, dtypes, kinds of attrs), and nothing about shapes or values.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from graphopt.errors import GraphoptError
from graphopt.ir.node import Node


class KernelError(GraphoptError):
    """TensorFlow would raise on these inputs. The message says why, in lower case."""


class Unsupported(GraphoptError):  # noqa: N818 - declining is not an error of the graph
    """TensorFlow may compute this, but we do not, or its result depends on the platform."""


class ShapeError(KernelError):
    """No inputs with the known shapes can satisfy the op. Raise it only where TensorFlow is sure to fail.

    It is a KernelError, so a kernel and its shape rule can share their checks.
    """


@dataclass(slots=True)
class Call:
    """What a kernel is told besides its inputs."""

    node: Node
    reproducible: bool
    """True when folding: the bits must not depend on the CPU, so compute inexact results in wider
    precision, and raise Unsupported where TensorFlow's own result varies. False in a Session: be quick."""


@dataclass
class Op:
    """What graphopt can do with one op type."""

    kernel: Callable[..., Any] | None = None
    """`(call, *arrays)` to an array or a list of them. It must not write to its inputs."""
    shape_rule: Callable[..., Any] | None = None
    """`(node, *knowns)` to a Shape, or to a Known if it can tell the value too, or a list of either.
    Given constant inputs it must tell the whole output shape, so that the size is checked before the kernel
    allocates, unless the op is `bounded`."""
    moves: slice | None = None
    """The inputs whose elements the kernel only rearranges. It must then also work on object arrays, which
    is how partly known shape values pass through it."""
    bounded: bool = False
    """The output shape depends on the values, but is never much larger than the inputs (Where, Unique)."""
    is_elementwise: bool = False
    """The output's shape follows from the inputs' shapes alone, whatever the attrs and values."""
    work: Callable[..., int] | None = None
    """`(node, *arrays)` to a rough count of steps, where that far exceeds the input and output sizes."""


OPS: dict[str, Op] = {}
_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(
    *names: str,
    shape: Callable[..., Any] | None = None,
    moves: slice | None = None,
    bounded: bool = False,
    is_elementwise: bool = False,
    work: Callable[..., int] | None = None,
) -> Callable[[_Function], _Function]:
    """Register the numpy kernel of these pure ops, and with `shape` a shared or one-line shape rule."""
    if shape is not None:
        shape_rule(*names)(shape)

    def register(function: _Function) -> _Function:
        for name in names:
            op = OPS.setdefault(name, Op())
            op.kernel, op.moves, op.bounded, op.work = function, moves, bounded, work
            op.is_elementwise = is_elementwise
        return function

    return register


def shape_rule(*names: str) -> Callable[[_Function], _Function]:
    """Register the shape rule of these ops, which need not have a kernel."""

    def register(function: _Function) -> _Function:
        for name in names:
            OPS.setdefault(name, Op()).shape_rule = function
        return function

    return register
