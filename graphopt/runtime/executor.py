"""Running plans: kernels, handlers and function calls, with errors that name the node."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphopt import progress
from graphopt.errors import FileError
from graphopt.ir import dtypes
from graphopt.ir.dtypes import Array
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node, TensorRef
from graphopt.ir.shapes import Shape, format_shape
from graphopt.ir.tensors import MAX_RANK, TensorError
from graphopt.ops.common import scalar_of
from graphopt.ops.evaluate import infer_outputs, run_kernel
from graphopt.ops.known import Known
from graphopt.ops.noise import SEED_OPS, UNIFORMS, Noise, carry, draw
from graphopt.ops.registry import KernelError, Unsupported
from graphopt.runtime.calls import RAISE_THE_LIMIT, Task, call
from graphopt.runtime.dataflow import Dataflow, Dead
from graphopt.runtime.errors import (
    DeadTensorError,
    IterationLimitError,
    RunError,
    UninitializedError,
    UnsupportedOpError,
    describe_node,
)
from graphopt.runtime.handlers import HANDLERS, MAX_ELEMENTS, Resources
from graphopt.runtime.plan import Callee, Kind, Plan, Step
from graphopt.runtime.planner import Planner
from graphopt.runtime.saved_values import SavedValues
from graphopt.runtime.tensor_lists import LIST_ARITHMETIC
from graphopt.runtime.variables import dereference

Observer: TypeAlias = Callable[[Node, Sequence[Any]], None]
"""Told the outputs of each node that runs outside functions. An untaken output of a Switch is Dead."""

_LARGEST_KEPT_CONSTANT = 1 << 20  # in bytes: outside loops, a larger one is decoded anew so as to be freed
# What loops count with: no value decides the size of their results, so they are spared the check.
_SAME_SIZE = frozenset({"Add", "AddV2", "Sub", "Mul", "Less", "Cast", "Reshape", "StridedSlice"})
_SIZE_TYPES = (np.dtype(np.int32), np.dtype(np.int64))


class Executor:
    """Runs a graph, which may grow but must not otherwise change, and holds its variables and tables."""

    def __init__(
        self,
        graph: Graph,
        max_iterations: int,
        tolerated: Collection[str] = (),
        saved: SavedValues | None = None,
    ) -> None:
        """A fault whose code is in `tolerated` stops a run only if its node is reached."""
        self.planner = Planner(graph, tolerated)
        self.max_iterations = max_iterations
        self.resources = Resources(saved or SavedValues(graph))
        self._constants: dict[Step, Array] = {}

    def run(
        self, plan: Plan, feeds: Mapping[TensorRef, Array], observer: Observer | None = None
    ) -> list[Array | DeadTensorError]:
        """Each fetch's value, or why it has none. The arrays may share memory with feeds and constants."""
        tasks = [self._execute(plan, [feeds[ref] for ref in plan.fed], observer)]
        results: Any = None
        with np.errstate(all="ignore"):
            while tasks:
                try:
                    callee, arguments = tasks[-1].send(results)
                except StopIteration as stop:
                    tasks.pop()
                    results = stop.value
                    continue
                if len(tasks) > self.max_iterations + len(plan.graph.functions):
                    message = f"Calls of '{callee.name}' are nested {len(tasks):,} deep. {RAISE_THE_LIMIT}"
                    raise IterationLimitError(message, None, callee.name)
                tasks.append(self._call(callee, arguments))
                results = None
        return [dereference(value) for value in results]

    def _call(self, callee: Callee, arguments: list[Any]) -> Task:
        """The function's results, with None for each that was pruned."""
        results = yield from self._execute(self.planner.function(callee), arguments, None)
        if (part := callee.part) is None or part.function is None:
            return results
        kept = dict(zip(sorted(part.results), results, strict=True))
        return [kept.get(index) for index in range(len(part.function.signature.outputs))]

    def _execute(self, plan: Plan, feeds: list[Any], observer: Observer | None) -> Task:
        flow = Dataflow(plan, feeds, self.max_iterations)
        feeds.clear()  # so that an argument is freed after its last use
        function = plan.graph.function_name
        fetched: dict[int, Any] = {}
        has_noise, place = False, 0
        if function is None:
            progress.measure(len(plan.steps), "nodes", lambda: place)
        for place, inputs in flow.ready_steps():
            step = plan.steps[place]
            outputs: Sequence[Any] | Dead
            try:
                if not isinstance(inputs, Dead) and (
                    step.kind is Kind.RANDOM or (has_noise and any(isinstance(x, Noise) for x in inputs))
                ):
                    has_noise, outputs = True, _without_drawing(step, inputs, function)
                elif step.kind is Kind.FETCH:
                    _record(fetched, place - plan.first_fetch, inputs)
                    continue
                elif isinstance(inputs, Dead):
                    outputs = () if step.kind is Kind.TRIGGER else inputs
                elif step.kind is Kind.CALL:
                    arguments = [dereference(value) for value in inputs]
                    inputs.clear()
                    outputs = yield from call(
                        step.node, plan.graph, step.callees, arguments, self.max_iterations
                    )
                elif step.kind is Kind.CONST:
                    outputs = [self._constant(step, keep=flow.in_loop or function is not None)]
                else:
                    outputs = self._compute(step, inputs)
            except (KernelError, Unsupported, TensorError, FileError, MemoryError) as error:
                raise _failure(step.node, function, error) from None
            if observer is not None and not isinstance(outputs, Dead):
                observer(step.node, outputs)
            flow.finish(step, outputs)
        return [
            _result(plan, ref, fetched[position] if position in fetched else _stall(plan, ref, flow))
            for position, ref in enumerate(plan.fetches)
        ]

    def _constant(self, step: Step, keep: bool) -> Array:
        value = self._constants.get(step)
        if value is None:
            value = step.node.attr("value").array()
            if keep or value.nbytes <= _LARGEST_KEPT_CONSTANT:
                self._constants[step] = value
        return value

    def _compute(self, step: Step, inputs: list[Any]) -> Sequence[Any]:
        node, kind = step.node, step.kind
        if kind is Kind.KERNEL:
            arrays = [dereference(value) for value in inputs]
            _check_size(node, arrays)
            return run_kernel(node, arrays, reproducible=False)
        if kind is Kind.HANDLER:
            refs = map(dtypes.is_ref, node.input_dtypes or ())
            values = [
                value if is_ref else dereference(value) for value, is_ref in zip(inputs, refs, strict=True)
            ]
            return (HANDLERS.get(node.op) or LIST_ARITHMETIC[node.op])(self.resources, node, *values)
        if kind is Kind.SWITCH:
            choice = scalar_of(dereference(inputs[1]), "the predicate")
            outputs: list[Any] = [Dead(node, choice)] * len(node.output_dtypes or ())
            outputs[choice if 0 <= choice < len(outputs) else -1] = inputs[0]
            return outputs
        if kind is Kind.MERGE:
            return [inputs[0], np.array(inputs[1], np.int32)]
        return inputs


def _without_drawing(step: Step, inputs: list[Any], function: str | None) -> list[Array | Noise]:
    """The outputs of a random op or of a reader of one. Refuses as soon as the numbers would matter."""
    node, values = step.node, [dereference(value) for value in inputs]
    if step.kind is Kind.RANDOM and node.op in SEED_OPS:
        return [Noise(node)] * len(node.output_dtypes or ())
    if step.kind is Kind.RANDOM and node.op in UNIFORMS and isinstance(sizes := values[0], np.ndarray):
        if sizes.ndim != 1 or sizes.size > MAX_RANK or (sizes < 0).any():
            raise KernelError("its first input is not a shape")
        if math.prod(filter(None, shape := tuple(sizes.tolist()))) > MAX_ELEMENTS:
            raise _too_large(shape)
        return [draw(node, shape)]
    noise = next((value for value in values if isinstance(value, Noise)), None)
    if noise and step.kind is not Kind.FETCH and (result := carry(node, values)) is not None:
        return [result]
    refusal = Unsupported("it is random, so its result cannot be repeated or compared")
    raise _failure(noise.source if noise else node, function, refusal)


def _check_size(node: Node, inputs: list[Array]) -> None:
    """Refuse to run a kernel that would build or walk over an absurdly large tensor."""
    may_grow = node.op == "Range" or any(
        x.size > MAX_ELEMENTS or (x.dtype in _SIZE_TYPES and node.op not in _SAME_SIZE) for x in inputs
    )
    if not may_grow:
        return
    shapes = [known.shape for known in infer_outputs(node, [Known.of(x) for x in inputs])]
    for shape in [*shapes, *[x.shape for x in inputs]]:
        if math.prod(filter(None, shape or ())) > MAX_ELEMENTS:
            raise _too_large(shape)


def _too_large(shape: Shape) -> Unsupported:
    return Unsupported(f"a tensor of {format_shape(shape)} has more than {MAX_ELEMENTS:,} elements")


def _record(fetched: dict[int, Any], position: int, inputs: list[Any] | Dead) -> None:
    is_empty = isinstance(fetched.get(position), Dead | None)
    if is_empty:
        fetched[position] = inputs if isinstance(inputs, Dead) else inputs[0]
    elif not isinstance(inputs, Dead):
        raise KernelError(
            "it is in a loop and has a value in several iterations; fetch the loop's Exit instead"
        )


def _stall(plan: Plan, tensor: TensorRef, flow: Dataflow) -> Dead:
    """The dead value that kept a loop from ever producing `tensor`, alive or dead."""
    for name in sorted(plan.graph.ancestors([tensor.node]) & flow.dead_enters.keys()):
        return flow.dead_enters[name]
    function = plan.graph.function_name
    raise RunError(
        f"{describe_node(str(tensor), function)} was never computed: a loop on the way to it stalled. "
        "`graphopt check-deadness` can tell why.",
        tensor.node,
        function,
    )


def _result(plan: Plan, tensor: TensorRef, value: Any) -> Any:
    function = plan.graph.function_name
    if isinstance(value, np.ndarray) and value.size > MAX_ELEMENTS:  # one value, repeated in no memory so far
        raise _failure(plan.graph[tensor.node], function, _too_large(value.shape))
    if not isinstance(value, Dead):
        return value
    switch, seen = value
    error = DeadTensorError(
        f"{describe_node(str(tensor), function)} has no value: it is on a branch that Switch "
        f"'{switch.name}' did not take, because '{switch.inputs[1]}' was {str(seen).lower()}. "
        "Feed another value, or fetch a Merge of both branches.",
        tensor.node,
        function,
    )
    error.tensor, error.switch, error.value = str(tensor), switch.name, seen
    if function is not None:
        raise error
    return error


def _failure(node: Node, function: str | None, error: Exception) -> RunError:
    subject = f"{describe_node(node.name, function)} ({node.op})"
    if isinstance(error, Unsupported):
        refusal = UnsupportedOpError(f"graphopt cannot run node {subject}: {error}.", node.name, function)
        refusal.ops = {node.op: node.name}
        return refusal
    reason = "there is not enough memory" if isinstance(error, MemoryError) else str(error)
    if isinstance(error, FileError):  # no fault of the graph's
        return UninitializedError(f"Node {subject} failed: {error}", node.name, function)
    if isinstance(error, TensorError):
        reason = f"its tensor {reason}"
    return RunError(f"Node {subject} failed: {reason}.", node.name, function)
