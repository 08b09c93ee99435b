"""Computing one node from constant inputs, or saying why not."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from graphopt.analysis.values.limits import Limits, Work
from graphopt.ir import dtypes
from graphopt.ir.dtypes import Array
from graphopt.ir.node import Node, per_definition
from graphopt.ops.evaluate import run_kernel
from graphopt.ops.known import Known, shape_of
from graphopt.ops.registry import KernelError, Op, Unsupported

WORK_LIMIT_REACHED = "the limit on total folding work was reached"
_QUANTIZED = "it marks or expands quantised values (see --fold-quantized)"
MIN_WEIGHT_ELEMENTS = 1024
_STRING_SLOWDOWN = 16  # numpy leaves strings to Python, one at a time
_FREE_STEPS = 1024  # so little work is always allowed, so that shapes and flags fold past the limits
_FEW_ELEMENTS = 32  # Python goes through so few in less time than a numpy call takes


class _Cost(NamedTuple):
    steps: int
    output_size: int


class Evaluator:
    """Runs kernels within the limits, which it checks before anything is allocated."""

    def __init__(self, limits: Limits, work: Work | None = None) -> None:
        self._limits, self._work = limits, work or Work()
        self._bytes_left = limits.max_total_bytes
        self._routines: dict[Hashable, _Cost] = {}

    def evaluate_routine(self, node: Node, op: Op, inputs: Sequence[Known]) -> list[Known] | None:
        """The values of a small node, if one of the same kind has passed every check.

        The checks take longer than such a kernel, and a large graph repeats a few kinds of node.
        """
        if (cost := self._routines.get(_kind(node, op, inputs))) is None:
            return None
        arrays = []
        for known in inputs:
            if (value := known.value) is None:
                return None
            arrays.append(value)
        result = self._run(node, op, arrays, cost)
        return None if isinstance(result, str) else result

    def evaluate(
        self, node: Node, op: Op, inputs: Sequence[Known], outputs: Sequence[Known]
    ) -> list[Known] | str:
        """The values of a pure node whose `outputs` have been given shapes, or the reason to leave it."""
        if not self._limits.fold_quantized and _is_quantization(node, inputs):
            return _QUANTIZED
        if op.kernel is None:
            return f"graphopt has no kernel for {node.op}"
        input_dtypes, output_dtypes = node.input_dtypes or (), node.output_dtypes or ()
        sizes = list(map(dense_bytes, inputs, input_dtypes))
        input_size, limit = sum(filter(None, sizes)), self._limits.max_constant_bytes
        # A stored integer can take an eighth of its size in memory. More than that means a repeated value.
        if input_size > limit and any(
            size and size > limit and size > 8 * known.held_bytes
            for known, size in zip(inputs, sizes, strict=True)
        ):
            return "an input is a repeated value that would expand past --max-constant-bytes"
        output_sizes = list(map(dense_bytes, outputs, output_dtypes))
        if None in output_sizes and not op.bounded:
            return "the size of its result cannot be told in advance"
        output_size = sum(filter(None, output_sizes))
        if not self._can_afford(input_size + output_size, output_size):
            return self.why_too_large(output_size, input_size) or WORK_LIMIT_REACHED
        arrays = [value for known in inputs if (value := known.expanded()) is not None]
        if len(arrays) < len(inputs):
            return "an input tensor cannot be decoded"
        if dtypes.STRING in output_dtypes:
            lengths = [list(map(len, array.flat)) for array in arrays if array.dtype.kind == "O"]
            input_size += sum(map(sum, lengths))
            output_size += output_size // 8 * sum(max(each, default=0) for each in lengths)
        if reason := self.why_too_large(output_size, input_size):
            return reason
        size, has_strings = input_size + output_size, dtypes.STRING in (*input_dtypes, *output_dtypes)
        try:
            steps = size + (op.work(node, *arrays) if op.work else 0)
        except (KernelError, Unsupported) as error:
            return _why_not(error)
        cost = _Cost(steps * _STRING_SLOWDOWN if has_strings else steps, output_size)
        if size <= min(limit, _FREE_STEPS) and not has_strings and (kind := _kind(node, op, inputs)):
            self._routines[kind] = cost
        return self._run(node, op, arrays, cost)

    def _run(self, node: Node, op: Op, arrays: list[Array], cost: _Cost) -> list[Known] | str:
        if cost.steps > _FREE_STEPS and not self._can_afford(*cost):
            return WORK_LIMIT_REACHED
        self._work.steps += cost.steps
        try:
            results = run_kernel(node, arrays, reproducible=True)
        except (KernelError, Unsupported) as error:
            return _why_not(error)
        self._bytes_left -= cost.output_size or sum(result.nbytes for result in results)
        keeps_bits = op.moves is not None or node.op == "Bitcast"
        return [Known(each.shape, each if keeps_bits else _with_canonical_nans(each)) for each in results]

    def _can_afford(self, steps: int, output_size: int) -> bool:
        steps_left = self._limits.max_total_steps - self._work.steps
        return steps <= _FREE_STEPS or (steps <= steps_left and output_size <= self._bytes_left)

    def why_too_large(self, output_size: int, input_size: int) -> str | None:
        """The reason not to compute a result of this size, if there is one."""
        if output_size > self._limits.max_constant_bytes and output_size > input_size:
            return "its result would be larger than --max-constant-bytes"
        return None


def dense_bytes(known: Known, dtype: int) -> int | None:
    """The size of a tensor in memory, if its shape is fully known."""
    shape, numpy_dtype = known.shape, dtypes.to_numpy(dtype)
    if shape is None or numpy_dtype is None or None in shape:
        return None
    return math.prod(shape) * numpy_dtype.itemsize  # type: ignore[arg-type]


def _why_not(error: KernelError | Unsupported) -> str:
    return f"TensorFlow would fail here: {error}" if isinstance(error, KernelError) else str(error)


def _kind(node: Node, op: Op, inputs: Sequence[Known]) -> Hashable:
    """All that decides the size and cost of the node's result; None if that may take the inputs' values."""
    if op.is_elementwise:
        return _types(node), *map(shape_of, inputs)
    if op.moves is None or op.work:
        return None
    steering = list(inputs)  # axes, indices and sizes
    del steering[op.moves]
    values = [known.ints() for known in steering]
    return None if None in values else (_identity(node), *map(shape_of, inputs), *values)


@per_definition
def _types(node: Node) -> Hashable:
    return node.op, node.input_dtypes, node.output_dtypes


@per_definition
def _identity(node: Node) -> Hashable:
    """Equal only for nodes that share their op and attrs."""
    return object()


def _is_quantization(node: Node, inputs: Sequence[Known]) -> bool:
    if node.op != "Cast":
        return "Quant" in node.op or "quant" in node.op
    # Some exporters spell dequantisation as a Cast of 8-bit or half-precision weights.
    shape = inputs[0].shape or ()
    return (
        node.attr("SrcT") in (dtypes.INT8, dtypes.UINT8, dtypes.FLOAT16, dtypes.BFLOAT16)
        and node.attr("DstT") in (dtypes.FLOAT32, dtypes.FLOAT64)
        and len(shape) > 1
        and math.prod(filter(None, shape)) >= MIN_WEIGHT_ELEMENTS
    )


def _with_canonical_nans(array: Array) -> Array:
    """CPUs disagree on the sign and payload of the NaNs that they produce."""
    kind = array.dtype.kind
    if kind == "f" and array.size <= _FEW_ELEMENTS and not math.isnan(sum(array.ravel().tolist())):
        return array
    if kind in "biuO" or not np.count_nonzero(nans := array != array):
        return array
    array = array.copy()
    if kind == "c":
        array.real[np.isnan(array.real)] = array.imag[np.isnan(array.imag)] = np.nan
    else:
        array[nans] = np.nan
    return array
