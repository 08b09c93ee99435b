"""What the op families share: shape arithmetic, and floating point as TensorFlow does it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import cache, reduce
from itertools import pairwise, zip_longest
from typing import Any

import numpy as np

from graphopt.ir.dtypes import Array
from graphopt.ir.node import Node
from graphopt.ir.shapes import Dim, Shape, format_shape
from graphopt.ir.tensors import MAX_RANK, distinct_part
from graphopt.ops.known import Known
from graphopt.ops.registry import Call, KernelError, ShapeError, Unsupported

MAX_TEXT_BYTES = 64 << 20
_STEPS_PER_TRANSCENDENTAL = 100
SMALL_SIZE = 1024  # up to here, the cost of a numpy call outweighs that of its elements


def same_shape(node: Node, x: Known, *others: Known) -> Shape:
    """The shape rule of an op whose output is shaped like its first input."""
    return x.shape


def scalar_shape(node: Node, *inputs: Known) -> Shape:
    """The shape rule of an op whose output is a scalar."""
    return ()


def merged_shape(node: Node, *inputs: Known) -> Shape:
    """The shape rule of an op whose inputs and output all have one shape."""
    return reduce(merge_shapes, [x.shape for x in inputs], None)


def merge_dims(a: Dim, b: Dim) -> Dim:
    """What is known of a dimension that is both `a` and `b`."""
    if a is None:
        return b
    if b is not None and a != b:
        raise ShapeError(f"dimensions {a} and {b} must be equal")
    return a


def merge_shapes(a: Shape, b: Shape) -> Shape:
    """What is known of a tensor that has both shapes."""
    if a is None:
        return b
    if b is None or a == b:
        return a
    if len(a) != len(b) or any(x != y and None not in (x, y) for x, y in zip(a, b, strict=True)):
        raise ShapeError(f"shapes {format_shape(a)} and {format_shape(b)} must be equal")
    return tuple([y if x is None else x for x, y in zip(a, b, strict=True)])


def with_rank(shape: Shape, rank: int, what: str = "the input") -> tuple[Dim, ...]:
    """`shape`, which must have this rank."""
    if shape is None:
        return (None,) * rank
    if len(shape) != rank:
        raise ShapeError(f"{what} must have rank {rank}, but has shape {format_shape(shape)}")
    return shape


def broadcast_shapes(a: Shape, b: Shape) -> Shape:
    """The shape of an elementwise result."""
    if a == b or b == ():
        return a
    if a is None or b is None:
        return None
    dims: list[Dim] = []
    for x, y in zip((1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b, strict=True):
        if x == 1 or (x is None and y != 1):
            dims.append(y)
        elif y is None or y == 1 or x == y:
            dims.append(x)
        else:
            raise ShapeError(f"shapes {format_shape(a)} and {format_shape(b)} cannot be broadcast together")
    return tuple(dims)


def check_broadcast(*arrays: Array, max_groups: int = 5) -> None:
    """Raise unless TensorFlow can broadcast these together.

    It joins neighbouring dimensions that broadcast alike, and has kernels for only so many such groups.
    """
    shape: Any = ()
    for array in arrays:
        shape = broadcast_shapes(array.shape, shape)
    if len(shape) > MAX_RANK:
        raise Unsupported(f"graphopt broadcasts at most {MAX_RANK} dimensions")
    if len(shape) > max_groups and 0 not in shape:
        padded = [(1,) * (len(shape) - array.ndim) + array.shape for array in arrays]
        patterns = [[size == 1 for size in sizes] for sizes in zip(*padded, strict=True) if max(sizes) > 1]
        if sum(a != b for a, b in pairwise(patterns)) >= max_groups:
            raise KernelError(f"broadcasting over more than {max_groups} dimensions is not implemented")


def normalize_axis(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for rank {rank}")
    return axis + rank if axis < 0 else axis


def scalar_of(array: Array, what: str) -> Any:
    """The Python value of a kernel's input that must be a scalar."""
    with_rank(array.shape, 0, what)
    return array.item()


def known_int(known: Known) -> int | None:
    """The value of an integer tensor with one element, if it is known."""
    if known.shape == () and (value := known.value) is not None:
        return value.item()  # type: ignore[no-any-return]
    elements = known.ints()
    return elements[0] if elements is not None and len(elements) == 1 else None


@cache
def is_float(dtype: np.dtype[Any]) -> bool:
    """Whether this is a real floating-point type; numpy does not count bfloat16 as one."""
    return "float" in dtype.name


def is_inexact(dtype: np.dtype[Any]) -> bool:
    """Whether this is a floating-point or complex type."""
    return dtype.kind == "c" or is_float(dtype)


@cache
def float_limits(dtype: np.dtype[Any]) -> tuple[int, float, float]:
    """The significant bits, smallest normal number and largest number of a float or complex type."""
    if dtype.name == "bfloat16":
        return 8, 2.0**-126, (2 - 2.0**-7) * 2.0**127
    info = np.finfo(dtype)
    return info.nmant + 1, float(info.tiny), float(info.max)


@cache
def _flushed_part_size(dtype: np.dtype[Any]) -> int:
    """The bytes in each real number of a type whose denormals TensorFlow flushes; else 0."""
    return {"bfloat16": 2, "float32": 4, "complex64": 4, "float64": 8, "complex128": 8}.get(dtype.name, 0)


def flush_denormals(x: Array) -> Array:
    """`x` with denormals as zeros of the same sign, as TensorFlow's arithmetic reads and writes them.

    float16 is computed in float32, where its denormals are normal numbers, so it keeps them.
    """
    step = _flushed_part_size(x.dtype)
    if not step:
        return x
    if x.size <= SMALL_SIZE:
        exponents = x.tobytes()[step - 1 :: step]  # the sign and the exponent's seven highest bits
        least = (0 in exponents or 0x80 in exponents) and exponents.count(0) + exponents.count(0x80)
        if not least or (step == x.itemsize and least == x.size - np.count_nonzero(x)):
            return x  # nothing is that small, or only zeros are
    elif (core := distinct_part(x)).size < x.size:
        return np.broadcast_to(flush_denormals(core), x.shape)
    if x.dtype.kind == "c":
        return make_complex(flush_denormals(x.real), flush_denormals(x.imag))
    denormal = np.abs(x) < float_limits(x.dtype)[1]
    if not np.count_nonzero(x[denormal]):
        return x
    return np.where(denormal, x * x.dtype.type(0), x)


def has_denormals(x: Array) -> bool:
    """Whether `flush_denormals` would change `x`."""
    core = distinct_part(x)
    if core.dtype.kind == "c":
        return has_denormals(core.real) or has_denormals(core.imag)
    return flush_denormals(core) is not core


def decline_denormals(call: Call, *arrays: Array) -> None:
    """When folding, raise Unsupported on a denormal. For ops that flush them only on some platforms."""
    if call.reproducible and any(map(has_denormals, arrays)):
        raise Unsupported("what becomes of a denormal here depends on the platform")


def flush_unless_hurried(call: Call, x: Array) -> Array:
    """`flush_denormals`, skipped for speed on a Session's large tensors. For ops that it hardly affects."""
    return flush_denormals(x) if call.reproducible or x.size <= SMALL_SIZE else x


def make_complex(real: Array, imag: Array) -> Array:
    """Complex numbers from float32 or float64 parts, without arithmetic that would disturb an infinity."""
    result = np.empty(np.broadcast(real, imag).shape, np.result_type(real.dtype, np.complex64))
    result.real, result.imag = real, imag
    return result


def widen(call: Call, x: Array) -> Array:
    """`x` in the type to accumulate in. Integers stay as they are; `narrow` is the way back.

    When folding that is a wider type, without denormals, and contiguous because numpy's order of summation
    follows the layout. In a Session only the 16-bit floats are widened, to float32.
    """
    if not is_inexact(x.dtype):
        return x
    if not call.reproducible:
        return flush_unless_hurried(call, x if x.itemsize > 2 else x.astype(np.float32))
    return flush_denormals(x).astype(_WIDER.get(x.dtype.char, np.float64), order="C")


_WIDER: dict[str, Any] = {"d": np.longdouble, "F": np.complex128, "D": np.clongdouble}


def narrow(call: Call, x: Array, dtype: np.dtype[Any]) -> Array:
    """A result computed from `widen`ed inputs, rounded to `dtype`."""
    if dtype.itemsize == 2 and is_float(dtype):
        x = x.astype(np.float32, copy=False)  # the one conversion that rounds alike everywhere
    return flush_unless_hurried(call, x.astype(dtype, copy=False))


def transcendental_work(node: Node, *arrays: Array) -> int:
    """The `work` of an op that calls `transcendental` on its broadcast inputs."""
    sizes = zip_longest(*(array.shape[::-1] for array in arrays), fillvalue=1)
    return _STEPS_PER_TRANSCENDENTAL * math.prod(map(max, sizes))


def transcendental(call: Call, function: Callable[..., Any], *arrays: Array) -> Array:
    """An inexact elementwise `function` of float or complex arrays of one type.

    When folding it runs in `long double`, for which neither numpy nor the C library picks code by CPU.
    """
    dtype = arrays[0].dtype
    if call.reproducible:
        wide = np.clongdouble if dtype.kind == "c" else np.longdouble
        inputs = [flush_denormals(x).astype(wide) for x in arrays]
    else:
        inputs = [widen(call, x) for x in arrays]
    return narrow(call, function(*inputs), dtype)


def check_text_size(parts: Iterable[Array], extra: int = 0) -> None:
    """Raise Unsupported if these strings and `extra` bytes are too much text. A shape cannot tell that."""
    for part in parts:
        core = distinct_part(part)
        extra += sum(map(len, core.flat)) * (part.size // max(core.size, 1))
    if extra > MAX_TEXT_BYTES:
        raise Unsupported(f"the result would hold more than {MAX_TEXT_BYTES >> 20} MiB of text")
