"""Elementwise arithmetic on two or more tensors."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.dtypes import Array
from graphopt.ir.node import Node
from graphopt.ir.shapes import Shape
from graphopt.ops import common
from graphopt.ops.common import flush_denormals, flush_unless_hurried, is_float
from graphopt.ops.known import MAX_PARTIAL_SIZE, Known
from graphopt.ops.math.accumulate import total
from graphopt.ops.math.complex_numbers import complex_function
from graphopt.ops.registry import Call, KernelError, Unsupported, kernel, shape_rule

Binary = Callable[[Call, Array, Array], Any]
_Kernel = TypeVar("_Kernel", bound=Binary)

# How ops act on the known elements of shape values; None where TensorFlow would raise.
_ON_INTEGERS: dict[str, Callable[[int, int], int | None]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Maximum": max,
    "Minimum": min,
    "FloorDiv": lambda x, y: x // y if y else None,
    "FloorMod": lambda x, y: x % y if y else None,
    "Div": lambda x, y: x // y if x >= 0 and y > 0 else None,
}


def _broadcast_rule(node: Node, x: Known, y: Known) -> Shape | Known:
    """The shape rule of elementwise ops. Shape values that are partly known stay so."""
    shape = x.shape if x.shape == y.shape else common.broadcast_shapes(x.shape, y.shape)
    if (x.partial is None and y.partial is None) or node.op not in _ON_INTEGERS:
        return shape
    dtype = dtypes.to_numpy(node.attr("T"))
    left, right = x.ints(), y.ints()
    if dtype is None or left is None or right is None or len(left) * len(right) > MAX_PARTIAL_SIZE**1.5:
        return shape
    function, limits = _ON_INTEGERS[node.op], np.iinfo(dtype)

    def apply(a: int | None, b: int | None) -> int | None:
        result = None if a is None or b is None else function(a, b)
        return result if result is not None and limits.min <= result <= limits.max else None

    operands = [np.array(ints, object).reshape(known.shape) for ints, known in ((left, x), (right, y))]  # type: ignore[arg-type]
    elements = np.asarray(np.frompyfunc(apply, 2, 1)(*operands), object)
    return Known.of_elements(elements, dtype) if elements.size <= MAX_PARTIAL_SIZE else shape


def broadcasting(*names: str, work: Callable[..., int] | None = None) -> Callable[[_Kernel], _Kernel]:
    """Register the kernel of elementwise ops. It is called only with shapes that broadcast."""

    def register(function: _Kernel) -> _Kernel:
        def checked(call: Call, x: Array, y: Array) -> Any:
            if x.shape != y.shape and x.ndim and y.ndim:
                common.check_broadcast(x, y)
            return function(call, x, y)

        kernel(*names, shape=_broadcast_rule, is_elementwise=True, work=work)(checked)
        return function

    return register


def _exactly(call: Call, function: Callable[..., Any], x: Array, y: Array) -> Array:
    """An operation that IEEE 754 rounds in just one way."""
    flush = common.flush_denormals if call.reproducible else partial(flush_unless_hurried, call)
    return flush(function(flush(x), flush(y)))


@broadcasting("Add", "AddV2")
def _add(call: Call, x: Array, y: Array) -> Array:
    if x.dtype.kind == "O":
        common.check_text_size(np.broadcast_arrays(x, y))
        return np.asarray(np.add(x, y), object)
    return _exactly(call, np.add, x, y)


@broadcasting("Sub")
def subtract(call: Call, x: Array, y: Array) -> Array:
    """`x - y`."""
    return _exactly(call, np.subtract, x, y)


@broadcasting("Mul")
def multiply(call: Call, x: Array, y: Array) -> Array:
    """`x * y`."""
    if x.dtype.kind == "c":
        return complex_function(call, np.multiply, x, y)
    return _exactly(call, np.multiply, x, y)


@broadcasting("SquaredDifference")
def _squared_difference(call: Call, x: Array, y: Array) -> Array:
    difference = subtract(call, x, y)
    return multiply(call, np.conj(difference) if x.dtype.kind == "c" else difference, difference)


def _check_divisor(x: Array, y: Array) -> None:
    if x.size and not y.all():
        raise KernelError("integer division by zero")


@broadcasting("Div", "RealDiv")
def divide(call: Call, x: Array, y: Array) -> Any:
    """`x / y`, towards zero for integers."""
    if x.dtype.kind == "c":
        return complex_function(call, np.divide, x, y)
    if is_float(x.dtype):
        return flush_unless_hurried(call, flush_unless_hurried(call, x) / flush_denormals(y))
    _check_divisor(x, y)
    return (x - np.fmod(x, y)) // y


@broadcasting("TruncateDiv")
def _truncate_div(call: Call, x: Array, y: Array) -> Any:
    quotient = divide(call, x, y)
    return np.trunc(quotient) if is_float(x.dtype) else quotient


@broadcasting("FloorDiv")
def _floor_div(call: Call, x: Array, y: Array) -> Any:
    if is_float(x.dtype):
        return np.floor(flush_denormals(divide(call, flush_denormals(x), y)))
    _check_divisor(x, y)
    return x // y


@broadcasting("Mod", "TruncateMod")
def _truncate_mod(call: Call, x: Array, y: Array) -> Any:
    if not is_float(x.dtype):
        _check_divisor(x, y)
        return np.fmod(x, y)
    remainder = np.fmod(x, y)
    common.decline_denormals(call, x, y, remainder)
    return remainder


@broadcasting("FloorMod")
def _floor_mod(call: Call, x: Array, y: Array) -> Any:
    if not is_float(x.dtype):
        _check_divisor(x, y)
        return x % y
    remainder = _truncate_mod(call, x, y)  # numpy's own `mod` gives a zero the divisor's sign
    return np.where(
        (remainder != 0) & ((y < 0) != (remainder < 0)), flush_denormals(remainder + y), remainder
    )


def _extremum(function: np.ufunc, call: Call, x: Array, y: Array) -> Any:
    if call.reproducible and is_float(x.dtype):
        common.decline_denormals(call, x, y)
        if not (x.all() or y.all()) and ((x == y) & (np.signbit(x) != np.signbit(y))).any():
            raise Unsupported("the choice between 0 and -0 depends on the tensor's length")
    return function(x, y)


broadcasting("Maximum")(partial(_extremum, np.maximum))
broadcasting("Minimum")(partial(_extremum, np.minimum))


@kernel("ClipByValue", shape=common.same_shape)
def _clip_by_value(call: Call, x: Array, low: Array, high: Array) -> Any:
    if low.shape not in ((), x.shape) or high.shape not in ((), x.shape):
        raise KernelError("each bound must be a scalar or have the input's shape")
    if x.dtype.kind == "c":
        raise Unsupported("graphopt does not clip complex numbers")
    if call.reproducible and not ((low <= high).all() and (x == x).all()):
        raise Unsupported("clipping a NaN, or between crossed bounds, depends on the tensor's length")
    return _extremum(np.maximum, call, _extremum(np.minimum, call, x, high), low)


def _zero_where(condition: Array, result: Array) -> Array:
    return np.where(condition, np.zeros((), result.dtype), result)


@broadcasting("DivNoNan", "MulNoNan")
def _unless_zero(call: Call, x: Array, y: Array) -> Array:
    """The quotient or the product, but zero where `y` is."""
    function = divide if call.node.op == "DivNoNan" else multiply
    is_zero = flush_denormals(y) == 0
    return _zero_where(is_zero, function(call, x, np.where(is_zero, np.ones((), y.dtype), y)))


def _inexactly(call: Call, function: Callable[..., Any], x: Array, y: Array) -> Array:
    compute = complex_function if x.dtype.kind == "c" else common.transcendental
    return compute(call, function, x, y)


@broadcasting("Xdivy", "Xlogy", "Xlog1py", work=common.transcendental_work)
def _x_times(call: Call, x: Array, y: Array) -> Array:
    is_zero = flush_denormals(x) == 0
    common.decline_denormals(call, x, y)
    if call.reproducible and np.signbit(np.asarray(x.real)[is_zero]).any():
        raise Unsupported("the sign of the zero depends on the tensor's length")
    if call.node.op == "Xdivy":
        return _zero_where(is_zero, divide(call, x, y))
    logarithm = np.log if call.node.op == "Xlogy" else np.log1p
    return _zero_where(is_zero, _inexactly(call, lambda a, b: a * logarithm(b), x, y))


@broadcasting("Pow", work=common.transcendental_work)
def _pow(call: Call, x: Array, y: Array) -> Any:
    if not common.is_inexact(x.dtype):
        if x.size and (y < 0).any():
            raise KernelError("integers to negative integer powers are not allowed")
        return np.power(x, np.maximum(y, 0))
    if not call.reproducible and y.ndim == 0 and y in (2, 3):  # `pow` is slow, above all for negative bases
        square = multiply(call, x, x)
        return square if y == 2 else multiply(call, square, x)
    if not call.reproducible and x.dtype.kind == "f" and y.size == 1 and y == 0.5:
        x = np.where(x == -np.inf, np.inf, x)  # numpy takes the square root, which differs just there
    common.decline_denormals(call, x, y)
    if x.dtype.kind == "c" and call.reproducible and not x.all():
        raise Unsupported("powers of a complex zero depend on the platform")
    return _inexactly(call, np.power, x, y)


@broadcasting("Atan2", work=common.transcendental_work)
def _atan2(call: Call, y: Array, x: Array) -> Array:
    common.decline_denormals(call, x, y)
    return common.transcendental(call, np.arctan2, y, x)


@broadcasting("NextAfter")
def _next_after(call: Call, x: Array, y: Array) -> Any:
    result = np.nextafter(x, y)
    common.decline_denormals(call, x, y, result)
    return result


shape_rule("AddN", "AccumulateNV2")(common.merged_shape)


@kernel("AddN")
def _add_n(call: Call, *terms: Array) -> Array:
    for term in terms:
        common.merge_shapes(terms[0].shape, term.shape)
    if len(terms) > 2 and call.reproducible and common.is_inexact(terms[0].dtype):
        # TensorFlow starts from whichever input it may overwrite, so it has no fixed order.
        result = common.narrow(call, total(call, np.stack(terms), (0,)), terms[0].dtype)
        if result.dtype.kind == "c" or result.all():
            return result
        all_negative = reduce(np.logical_and, map(np.signbit, terms))
        return np.where(all_negative, -np.abs(result), result)  # a sum from +0 loses -0
    return reduce(partial(_add, call), terms)


def _sqrt_gradient(call: Call, y: Array, dy: Array) -> Any:
    half = np.array(0.5, y.dtype)
    result = divide(call, multiply(call, half, dy), y)
    if call.reproducible:  # TensorFlow's vector code divides first, which matters at the limits of the type
        other = multiply(call, divide(call, half, y), dy)
        if any((test(result) != test(other))[dy != 0].any() for test in (np.isnan, np.isinf, np.logical_not)):
            raise Unsupported("whether this overflows or underflows depends on the tensor's length")
    return result


def _rsqrt_gradient(call: Call, y: Array, dy: Array) -> Array:
    factor = multiply(call, np.array(-0.5, y.dtype), multiply(call, y, y))
    return multiply(call, factor, multiply(call, dy, y))


def _one_minus(x: Array) -> Array:
    return np.asarray(np.ones((), x.dtype) - x)


# Each takes the forward op's result and the incoming gradient, and multiplies in TensorFlow's order.
_GRADIENTS: dict[str, Binary] = {
    "SigmoidGrad": lambda call, y, dy: multiply(call, multiply(call, _one_minus(y), y), dy),
    "TanhGrad": lambda call, y, dy: multiply(call, dy, _one_minus(multiply(call, y, y))),
    "SqrtGrad": _sqrt_gradient,
    "RsqrtGrad": _rsqrt_gradient,
    "ReciprocalGrad": lambda call, y, dy: -multiply(call, dy, multiply(call, y, y)),
}
_GRADIENTS["InvGrad"] = _GRADIENTS["ReciprocalGrad"]


@kernel(*_GRADIENTS, shape=common.same_shape)
def _gradient(call: Call, y: Array, dy: Array) -> Any:
    if y.size != dy.size:
        raise KernelError("both inputs must have the same number of elements")
    if y.shape != dy.shape:
        raise Unsupported("the inputs differ in shape")
    gradient = _GRADIENTS[call.node.op]
    if call.node.op in ("SigmoidGrad", "TanhGrad"):
        return gradient(call, y, dy)
    return _zero_where(flush_denormals(dy) == 0, gradient(call, np.conj(y) if y.dtype.kind == "c" else y, dy))
