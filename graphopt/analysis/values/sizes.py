"""Which unknown sizes are equal, such as the batch size in every layer of a model.

Each unknown size is named after the first tensor and axis that has it. To see which sizes an op passes on,
its shape rule is tried with numbers in their place: twice, so that no constant is taken for one by chance.
Nothing is followed through control flow, so a size's origin always lies in the same branch and iteration.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from graphopt.analysis.values.inference import Inference
from graphopt.ir import dtypes
from graphopt.ir.dtypes import Array
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node, TensorRef, per_definition
from graphopt.ops.evaluate import infer_outputs, op_table
from graphopt.ops.known import Known
from graphopt.ops.registry import Call, KernelError, Unsupported


class Symbol(NamedTuple):
    """The size of one axis of one tensor."""

    tensor: TensorRef
    axis: int


Size: TypeAlias = int | Symbol

_SAME_SHAPE = frozenset({
    "Identity", "StopGradient", "Cast", "BiasAdd", "Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus",
    "Softsign", "Softmax", "LogSoftmax", "ZerosLike", "OnesLike", "Cumsum", "FusedBatchNorm",
    "FusedBatchNormV2", "FusedBatchNormV3",
})  # fmt: skip
# Their output sizes are sums and products of input sizes. A slice, say, takes a minimum, which trials miss.
_LINEAR = frozenset({
    "MatMul", "BatchMatMul", "BatchMatMulV2", "Einsum", "Transpose", "Reshape", "ExpandDims", "Squeeze",
    "Pack", "Unpack", "ConcatV2", "GatherV2", "Fill", "Tile", "Pad", "SelectV2", "Equal", "NotEqual", "AddN",
    "OneHot", "Sum", "Mean", "Max", "Min", "Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool",
})  # fmt: skip
PICKS = frozenset({"StridedSlice", "Slice", "GatherV2", "Gather"})
"""These take some elements of their first input."""
_INDEX_TYPES = (dtypes.INT32, dtypes.INT64)
_TRIALS = ((1009, 6), (2003, 10))  # the first number, and the step to the next


class Sizes:
    """The shape of each tensor, and the integer values that are made of shapes."""

    def __init__(self, graph: Graph, found: Inference, opaque: Collection[str]) -> None:
        self._graph, self._found = graph, found
        self._shapes: dict[TensorRef, tuple[Size, ...]] = {}
        self._values: dict[TensorRef, Array] = {}  # object arrays of Sizes, and None where nothing is known
        self._first_alike: dict[TensorRef, TensorRef] = {}
        left_out = {*opaque, *found.conflicts, *found.dead}
        # A variable may be given another shape between two reads.
        refs = {TensorRef(node.name, port) for node in graph for port in _reference_ports(node)}
        for node in graph.execution_order():
            if node.inputs and node.name not in left_out and refs.isdisjoint(node.inputs):
                self._visit(node)

    def shape(self, tensor: TensorRef) -> tuple[Size, ...] | None:
        """The tensor's shape; None if its rank is unknown."""
        if tensor in self._shapes:
            return self._shapes[tensor]
        if (shape := self._found.known(tensor).shape) is None:
            return None
        return tuple(Symbol(tensor, axis) if size is None else size for axis, size in enumerate(shape))

    def elements(self, tensor: TensorRef) -> tuple[Size | None, ...] | None:
        """The elements of a short integer tensor, with None for each that is no known number or size."""
        values = self._values.get(tensor)
        return self._found.known(tensor).ints() if values is None else tuple(values.flat)

    def first_alike(self, tensor: TensorRef) -> TensorRef:
        """The earliest tensor on the way to this one that has the same shape, be the rank known or not."""
        return self._first_alike.get(tensor, tensor)

    def picked(self, node: Node, tensor: TensorRef) -> tuple[Size | None, ...] | None:
        """What one of `PICKS` would take from the shape of `tensor`."""
        shape = self.shape(tensor)
        results = None if shape is None else self._moved(node, {0: _as_array(shape, (len(shape),))})
        return None if results is None else tuple(results[0].flat)

    def _visit(self, node: Node) -> None:
        output, op = TensorRef(node.name), op_table().get(node.op)
        if op is None:
            return
        if node.op == "Shape" and (shape := self.shape(node.inputs[0])) is not None:
            self._values[output] = _as_array(shape, (len(shape),))
        elif op.moves is not None and any(ref in self._values for ref in node.inputs[op.moves]):
            self._follow_values(node, range(len(node.inputs))[op.moves])
        known = self._found.known
        varying = [ref for ref in node.inputs if known(ref).shape != ()] if op.is_elementwise else []
        if node.op in _SAME_SHAPE or (op.is_elementwise and len(varying) == 1):
            source = node.inputs[0] if node.op in _SAME_SHAPE else varying[0]
            self._first_alike[output] = self.first_alike(source)
            if (shape := self.shape(source)) is not None:
                self._shapes[output] = shape
        elif (op.is_elementwise or node.op in _LINEAR) and None in (known(output).shape or ()):
            self._try_shape_rule(node)
            shape = self.shape(output)
            if alike := [ref for ref in node.inputs if self.shape(ref) == shape]:
                self._first_alike[output] = self.first_alike(alike[0])

    def _follow_values(self, node: Node, moved: range) -> None:
        outputs = [TensorRef(node.name, port) for port in range(len(node.output_dtypes or ()))]
        given = {index: self._array(node.inputs[index]) for index in moved}
        arrays = {index: array for index, array in given.items() if array is not None}
        if len(arrays) == len(given) and all(self._found.known(ref).ints() is not None for ref in outputs):
            self._values.update(zip(outputs, self._moved(node, arrays) or (), strict=False))

    def _array(self, tensor: TensorRef) -> Array | None:
        elements = self.elements(tensor)
        return None if elements is None else _as_array(elements, self._found.known(tensor).shape or ())

    def _moved(self, node: Node, moved: dict[int, Array]) -> list[Array] | None:
        """Run a kernel that only rearranges elements on their positions, and look the positions up."""
        table: list[Size | None] = []
        inputs = []
        for index, ref in enumerate(node.inputs):
            if (array := moved.get(index)) is not None:
                inputs.append(np.arange(len(table), len(table) + array.size).reshape(array.shape))
                table += array.flat
            elif (value := self._found.known(ref).value) is not None:
                inputs.append(value)
            else:
                return None
        kernel = op_table()[node.op].kernel
        assert kernel is not None
        try:
            result = kernel(Call(node, True), *inputs)
        except (KernelError, Unsupported):
            return None
        results = map(np.asarray, result if isinstance(result, list) else [result])
        return [_as_array([table[position] for position in each.flat], each.shape) for each in results]

    def _try_shape_rule(self, node: Node) -> None:
        target = (self.elements(node.inputs[1]) or ()) if node.op == "Reshape" else ()
        if any(isinstance(size, Symbol) for size in target):  # a size is never -1, so it comes out as it is
            pairs = zip(target, self.shape(output := TensorRef(node.name)) or (), strict=True)
            self._shapes[output] = tuple(size if isinstance(size, Symbol) else other for size, other in pairs)
            return
        symbols: dict[Symbol, int] = {}
        case, tried = tuple([self._pattern(ref, symbols) for ref in node.inputs]), _cases_tried(node)
        if case not in tried:
            first, second = (self._trial(node, *numbers) for numbers in _TRIALS)
            tried[case] = [
                [symbols[a] if a is not None and a == b else None for a, b in zip(*pair, strict=True)]
                if len(pair[0]) == len(pair[1])
                else []
                for pair in zip(first, second, strict=False)
            ]
        listed = list(symbols)
        for port, places in enumerate(tried[case]):
            own = self.shape(output := TensorRef(node.name, port))
            if own is not None and len(own) == len(places):
                self._shapes[output] = tuple(
                    listed[place] if isinstance(size, Symbol) and place is not None else size
                    for size, place in zip(own, places, strict=True)
                )

    def _pattern(self, tensor: TensorRef, symbols: dict[Symbol, int]) -> Hashable:
        """All that a trial sees of an input, with each symbol as its place in `symbols`, which grows."""
        holds_sizes = tensor in self._values or self._graph.dtype(tensor) in _INDEX_TYPES
        shape, elements = self.shape(tensor), self.elements(tensor) if holds_sizes else None
        sizes = [
            (symbols.setdefault(size, len(symbols)),) if isinstance(size, Symbol) else size
            for size in (*(shape or ()), *(elements or ()))
        ]
        return None if shape is None else len(shape), *sizes

    def _trial(self, node: Node, start: int, step: int) -> list[list[Symbol | None]]:
        """For each output and axis, the symbol whose number comes out."""
        numbers: dict[Symbol, int] = {}

        def number(size: Size | None) -> int | None:
            return numbers.setdefault(size, start + step * len(numbers)) if isinstance(size, Symbol) else size

        inputs = []
        for ref in node.inputs:
            known, shape = self._found.known(ref), self.shape(ref)
            if (values := self._values.get(ref)) is not None:
                dtype = np.dtype(dtypes.name_of(self._graph.dtype(ref) or dtypes.INT64))
                known = Known.of_elements(_as_array(list(map(number, values.flat)), values.shape), dtype)
            elif shape is not None and shape != known.shape:
                known = Known(tuple(map(number, shape)))
            inputs.append(known)
        try:
            outputs = infer_outputs(node, inputs)
        except KernelError:  # two sizes must be equal, or one must be 1, and it is not known which
            return []
        symbols: dict[int | None, Symbol] = {value: symbol for symbol, value in numbers.items()}
        return [[symbols.get(size) for size in known.shape or ()] for known in outputs]


@per_definition
def _reference_ports(node: Node) -> list[int]:
    return [port for port, dtype in enumerate(node.output_dtypes or ()) if dtypes.is_ref(dtype)]


@per_definition
def _cases_tried(_: Node) -> dict[Hashable, list[list[int | None]]]:
    """By the patterns of the inputs, the symbol that each output axis takes. Layers repeat a few cases."""
    return {}


def _as_array(elements: Sequence[object], shape: Sequence[int | None]) -> Array:
    """An object array. numpy would take a Symbol for a row."""
    return np.fromiter(elements, object, len(elements)).reshape([size or 0 for size in shape])
