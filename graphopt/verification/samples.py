"""Seeded inputs that mean something: indices in range, both signs, and every way through the branches."""

from __future__ import annotations

import itertools
import math
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from graphopt.analysis.costs.opening import open_calls
from graphopt.analysis.costs.shapes import run_shapes
from graphopt.analysis.interface import INPUT_OPS, declared_shape
from graphopt.analysis.structure.validation import check_nodes
from graphopt.analysis.values.inference import Inference, infer
from graphopt.errors import InvalidArgumentError
from graphopt.ir import dtypes
from graphopt.ir.control_flow import ENTERS, SWITCHES
from graphopt.ir.dtypes import Array
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node, TensorRef
from graphopt.ir.shapes import Shape, are_compatible, format_shape
from graphopt.ir.tensors import MAX_RANK
from graphopt.ops.common import is_inexact, known_int, merge_shapes
from graphopt.ops.traits import VARIABLES
from graphopt.verification.open_shapes import fitting_shapes, with_usual_sizes
from graphopt.verification.strings import Writer, writer_for

STYLES = 3
"""Floats are uniform in [0, 1), then normal, then those normals negated: a test of a sign goes both ways."""
_MAX_COMBINATIONS = 32
_MAX_ELEMENTS = 1 << 28
_MAX_STRINGS = 1024  # each is slow to make, so a larger input picks its elements among so many
_INTEGER_RANGES = ((1, 3), (0, 2), (0, 10))  # fit for a length or a divisor, for a mask, and for anything
_KEEPS_VALUES = SWITCHES | ENTERS | {
    "Identity", "Cast", "Reshape", "ExpandDims", "Squeeze", "StridedSlice", "Slice", "Transpose", "Unpack",
}  # fmt: skip


class Input(NamedTuple):
    """A tensor to draw values for."""

    tensor: TensorRef
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_guessed: bool
    """Whether the graph left part of the shape open."""
    bound: int | None
    """An integer that is used as an index stays below this."""
    choices: int
    """How many ways a flag or a branch index can send the graph; 0 for any other input."""
    writer: Writer | None = None
    """What makes the elements of a string input."""

    def draw(self, seed: int, style: int) -> Array:
        """A value that depends on nothing but the tensor's name, the seed and the style."""
        rng = np.random.default_rng([seed, zlib.crc32(str(self.tensor).encode()), min(style, 1)])
        if is_inexact(self.dtype):
            draw = rng.standard_normal if style else rng.random
            values = draw(self.shape) + 1j * draw(self.shape) if self.dtype.kind == "c" else draw(self.shape)
            return np.asarray(-values if style == 2 else values).astype(self.dtype)
        if self.dtype.kind == "b":
            return np.asarray(rng.random(self.shape) < (1, 0.5, 0)[style])
        if self.writer:
            count = math.prod(self.shape)
            strings = np.array([self.writer(rng, style) for _ in range(min(count, _MAX_STRINGS))], object)
            return (strings if len(strings) == count else rng.choice(strings, count)).reshape(self.shape)
        low, high = (0, self.bound) if self.bound else _INTEGER_RANGES[style]
        if self.dtype == np.uint8 and style < 2 and not self.bound:
            low, high = 0, 256
        high = min(high, int(np.iinfo(self.dtype).max) + 1) if self.dtype.kind in "iu" else 2
        return np.asarray(rng.integers(low, high, (2, *self.shape))[style // 2]).astype(self.dtype)


def choices_to_try(inputs: Iterable[Input], seed: int) -> list[dict[TensorRef, Array]]:
    """Every combination of the flags' values; if those are too many, all false, all true and a sample."""
    flags = [item for item in inputs if item.choices]
    counts = [flag.choices for flag in flags]
    combinations: Iterable[Sequence[int]]
    if math.prod(counts[:_MAX_COMBINATIONS]) <= _MAX_COMBINATIONS:
        combinations = itertools.product(*map(range, counts))
    else:
        rng = np.random.default_rng(seed)
        combinations = [
            [turn % count for count in counts] for turn in range(min(max(counts), _MAX_COMBINATIONS))
        ]
        combinations += [
            rng.integers(0, counts).tolist() for _ in range(_MAX_COMBINATIONS - len(combinations))
        ]
    return [
        {
            flag.tensor: np.full(flag.shape, value, flag.dtype)
            for flag, value in zip(flags, values, strict=True)
        }
        for values in combinations
    ]


class InputFinder:
    """Works out what the tensors of one graph should be fed."""

    def __init__(self, graph: Graph, outputs: Iterable[TensorRef], fed: Collection[TensorRef]) -> None:
        self._graph, self._outputs, self._fed = graph, outputs, fed

    @cached_property
    def _flat(self) -> Graph:
        return open_calls(self._graph, {str(tensor): tensor for tensor in self._outputs}, self._fed).graph

    @cached_property
    def _inference(self) -> Inference:
        return infer(self._graph, opaque={finding.node or "" for finding in check_nodes(self._graph)})

    @cached_property
    def _flat_inference(self) -> Inference:
        return run_shapes(self._flat, {}, is_one_example=False)

    def describe(
        self,
        wanted: Mapping[TensorRef, Shape],
        given: Mapping[TensorRef, Shape],
        words: Callable[[], Sequence[bytes]],
    ) -> Iterator[Input]:
        """What to draw for the `wanted` tensors, each with what the user says of its shape."""
        shapes = {tensor: self._shape(tensor, shape) for tensor, shape in wanted.items()}
        is_open = any(shape is None or None in shape for shape in shapes.values())
        fitting = fitting_shapes(self._flat, {**given, **shapes}) if is_open else {}
        for tensor, shape in shapes.items():
            dtype, sizes = (
                dtypes.to_numpy(self._graph.dtype(tensor) or 0),
                fitting.get(tensor) or with_usual_sizes(shape),
            )
            if dtype is None:
                raise InvalidArgumentError(
                    f"'{tensor}' cannot be fed: it is not a plain tensor of a known type."
                )
            if len(sizes) >= MAX_RANK or math.prod(filter(None, sizes)) > _MAX_ELEMENTS:
                raise InvalidArgumentError(
                    f"'{tensor}' is too large to draw, at {format_shape(sizes)}. Use --feeds."
                )
            bound, branches = self._integer_uses(tensor) if dtype.kind in "iu" else (None, 0)
            choices = (2 if dtype.kind == "b" else branches) if math.prod(sizes) == 1 else 0
            writer = None
            if dtype.kind == "O":
                readers = (node for node, slot in _uses(self._flat, tensor) if slot == 0)
                writer = writer_for(readers, self._flat_inference, words())
            yield Input(tensor, dtype, sizes, sizes != shape, bound, choices, writer)

    def _shape(self, tensor: TensorRef, wanted: Shape) -> Shape:
        node = self._graph[tensor.node]
        is_declared = node.op in INPUT_OPS or node.op in VARIABLES
        known = declared_shape(self._graph, node) if is_declared else self._inference.known(tensor).shape
        if are_compatible(known, wanted):
            wanted = merge_shapes(known, wanted)
        elif node.op in INPUT_OPS:
            raise InvalidArgumentError(
                f"'{tensor}' is declared as {format_shape(known)}, which {format_shape(wanted)} does not fit."
            )
        recorded = node.attr("_output_shapes", ())
        if wanted is None and isinstance(recorded, tuple) and tensor.port < len(recorded):
            return recorded[tensor.port] if isinstance(recorded[tensor.port], tuple) else None
        return wanted

    def _integer_uses(self, tensor: TensorRef) -> tuple[int | None, int]:
        """The smallest table that the tensor indexes, and the most branches that it picks among."""
        bounds, branches = [], 0
        for node, slot in _uses(self._graph, tensor):
            if slot == 0 and isinstance(functions := node.attr("branches", None), tuple):
                branches = max(branches, len(functions))
            elif slot == 1 and node.op == "_SwitchN":
                branches = max(branches, len(node.output_dtypes or ()))
            bounds.append(self._table_size(node, slot))
        return min((bound for bound in bounds if bound and bound > 0), default=None), branches

    def _table_size(self, node: Node, slot: int) -> int | None:
        if (node.op, slot) == ("OneHot", 0) and len(node.inputs) > 1:
            return known_int(self._inference.known(node.inputs[1]))
        axes = {"Gather": 0, "GatherV2": 0, "ResourceGather": 0, "SparseSoftmaxCrossEntropyWithLogits": 1}
        if slot != 1 or node.op not in axes:
            return None
        axis: int | None = axes[node.op]
        if node.op == "GatherV2":
            axis = known_int(self._inference.known(node.inputs[-1]))
        shape = self._inference.known(node.inputs[0]).shape
        if (table := self._graph.nodes.get(node.inputs[0].node)) is not None and table.op == "VarHandleOp":
            shape = declared_shape(self._graph, table)
        return shape[axis] if shape and axis is not None and -len(shape) <= axis < len(shape) else None


def _uses(graph: Graph, tensor: TensorRef) -> Iterator[tuple[Node, int]]:
    """The nodes whose first or second input holds the tensor's values, each with that position."""
    seen, pending = {tensor.node}, [tensor.node] * (tensor.node in graph)
    while pending:
        source = pending.pop()
        for node in graph.consumers(source):
            slots = [slot for slot, ref in enumerate(node.inputs[:2]) if ref.node == source]
            if 0 in slots and node.op in _KEEPS_VALUES and node.name not in seen:
                seen.add(node.name)
                pending.append(node.name)
            yield from ((node, slot) for slot in slots)
