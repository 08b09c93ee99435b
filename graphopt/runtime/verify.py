"""Running two graphs on the same inputs, and comparing their outputs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Literal

from graphopt.analysis.validation import VALUE_INTO_REF
from graphopt.errors import InvalidArgumentError, InvalidGraphError, some_names
from graphopt.ir.dtypes import Array
from graphopt.ir.graph import Graph
from graphopt.ir.node import TensorRef
from graphopt.ops.effects import RANDOM
from graphopt.runtime.comparison import Comparison, compare
from graphopt.runtime.engines import Engine, Feeds, NumpyEngine
from graphopt.runtime.errors import IterationLimitError, RunError, UninitializedError, UnsupportedOpError
from graphopt.runtime.feeding import Feeding, InputsDifferError, plan_feeding, select_outputs
from graphopt.runtime.parting import find_parting, shared_tensors, varying_nodes
from graphopt.runtime.samples import STYLES, choices_to_try
from graphopt.runtime.session import MAX_ITERATIONS
from graphopt.runtime.verification import OutputCheck, Verification

_SIDES = ("first", "second")
_FEW_COMBINATIONS = (
    4  # each of so few gets every style of input; each of more, the first that shows something
)
_NOT_THE_GRAPHS_FAULT = (UnsupportedOpError, UninitializedError, IterationLimitError)


def verify(
    a: Graph,
    b: Graph,
    *,
    outputs: Iterable[str] | None = None,
    inputs: Iterable[str] | None = None,
    pins: Mapping[str, Any] | None = None,
    input_shapes: Mapping[str, Sequence[int | None]] | None = None,
    feeds: Mapping[str, Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    engine: Literal["numpy", "tensorflow"] = "numpy",
    max_iterations: int = MAX_ITERATIONS,
    only_where_a_runs: bool = False,
) -> Verification:
    """Whether `b` computes what `a` does, on seeded inputs and every combination of flags.

    `pins` and `feeds` give inputs a fixed value. `only_where_a_runs` lets `b` succeed where `a` fails,
    as after its assertions were stripped. Raises InvalidArgumentError for what fits neither graph.
    """
    if engine not in ("numpy", "tensorflow"):
        raise InvalidArgumentError(f"There is no engine '{engine}'. Choose numpy or tensorflow.")
    if not all(0 <= number < math.inf for number in (rtol or 0, atol or 0, seed, max_iterations - 1)):
        raise InvalidArgumentError(
            "rtol, atol and seed must be finite and not negative, and max_iterations positive."
        )
    tensors, skipped = select_outputs(a, outputs)
    result = Verification("unverified", engine=engine, skipped=skipped)
    if not tensors:
        return replace(result, reason="No output has a value to compare. Name some with --outputs.")
    try:
        feeding = plan_feeding(
            [a, b], tensors, inputs, [*(pins or {}).items(), *(feeds or {}).items()], input_shapes
        )
    except InputsDifferError as error:
        return replace(result, verdict="different", reason=str(error))
    trials = _Trials((a, b), tensors, feeding, result, rtol, atol, only_where_a_runs)
    with ExitStack() as stack:
        for side, graph in enumerate((a, b)):
            try:
                started = _start(
                    engine, graph, trials.fetches[side], feeding.fed[side], max_iterations, side == 0
                )
            except (RunError, InvalidGraphError) as error:
                return replace(result, reason=trials.obstacle(side, error))
            stack.callback(started.close)
            trials.engines.append(started)
        return trials.run(seed)


def _start(
    engine: str,
    graph: Graph,
    outputs: list[TensorRef],
    fed: frozenset[TensorRef],
    limit: int,
    is_original: bool,
) -> Engine:
    if engine == "tensorflow":
        from graphopt.runtime.tensorflow_engine import TensorFlowEngine

        return TensorFlowEngine(graph, outputs, fed)
    # A frozen graph may still update its constants behind a training flag. Folding that away is a repair.
    return NumpyEngine(graph, outputs, fed, limit, tolerated=[VALUE_INTO_REF.code] if is_original else [])


class _Trials:
    """The runs of one verification, and what they have shown so far."""

    def __init__(
        self,
        graphs: tuple[Graph, Graph],
        tensors: list[TensorRef],
        feeding: Feeding,
        result: Verification,
        rtol: float | None,
        atol: float | None,
        only_where_a_runs: bool,
    ) -> None:
        self.graphs, self.feeding, self.result = graphs, feeding, result
        self.rtol, self.atol, self.only_where_a_runs = rtol, atol, only_where_a_runs
        b = graphs[1]
        kept = [
            ref for ref in tensors if b.dtype(ref) or (ref.node in b and b[ref.node].output_dtypes is None)
        ]
        self.fetches = tensors, kept
        self.engines: list[Engine] = []
        self.checks = {tensor: OutputCheck(str(tensor)) for tensor in tensors}
        self.runs = 0
        # Other inputs may cure a NaN in these. A constant one is all there is to compare.
        self.varying = varying_nodes(graphs[0], feeding.fed[0])

    def run(self, seed: int) -> Verification:
        """Stop at the first difference. Anything else passes only if every combination was compared."""
        combinations = choices_to_try(self.feeding.drawn, seed)
        varying = [item for item in self.feeding.drawn if not item.choices]
        doubt = None
        for turn, flags in enumerate(combinations):
            unseen, obstacle = list(self.checks), None
            for style in range(turn, turn + (STYLES if varying else 1)):
                feeds = self.feeding.given | flags | {i.tensor: i.draw(seed, style % STYLES) for i in varying}
                outcome = self._try(feeds, _when(flags))
                if isinstance(outcome, Verification):
                    return outcome
                if isinstance(outcome, RunError):
                    obstacle = obstacle or outcome
                    if isinstance(outcome, _NOT_THE_GRAPHS_FAULT):
                        obstacle, unseen = outcome, list(self.checks)
                        break
                else:
                    unseen = [tensor for tensor in unseen if tensor in outcome]
                if not unseen and len(combinations) > _FEW_COMBINATIONS:
                    break
            if unseen and doubt is None:
                doubt = self._doubt(unseen[0], obstacle, flags)
        if doubt is None and not any(check.runs for check in self.checks.values()):
            doubt = "No output had a value in any run. Give inputs that reach them with --feeds."
        return self._conclude("unverified" if doubt else "same", doubt)

    def _try(self, feeds: Feeds, when: str) -> Verification | RunError | set[TensorRef]:
        """A difference; or what kept the graphs from running; or the outputs that were all NaN."""
        values: list[dict[TensorRef, Array | None]] = []
        failures: dict[int, RunError] = {}
        for side, engine in enumerate(self.engines):
            try:
                values.append(dict(zip(self.fetches[side], engine.run(feeds), strict=True)))
            except _NOT_THE_GRAPHS_FAULT as error:
                return type(error)(self.obstacle(side, error))
            except RunError as error:
                failures[side] = error
        if 0 in failures and (1 in failures or self.only_where_a_runs):
            subject = "Both graphs fail" if 1 in failures else "The first graph fails"
            return RunError(f"{subject}. {failures[0]} {self.feeding.advice()}")
        for side, failure in failures.items():
            return self._conclude("different", f"Only the {_SIDES[side]} graph fails{when}. {failure}", feeds)
        self.runs += 1
        found = {
            ref: compare(want, values[1].get(ref), self.rtol, self.atol) for ref, want in values[0].items()
        }
        for tensor, comparison in found.items():
            self._record(tensor, comparison, values[0][tensor] is not None, tensor in values[1])
        wrong = [tensor for tensor, comparison in found.items() if not comparison.agrees]
        if lost := [tensor for tensor in wrong if tensor not in values[1]]:
            reason = f"The second graph has no '{lost[0]}'. If it is not needed, use --outputs."
            return self._conclude("different", reason, feeds)
        if wrong:
            return self._locate(wrong[0], feeds, f"'{wrong[0]}' differs{when}.")
        return {
            tensor
            for tensor, comparison in found.items()
            if comparison.all_nan and tensor.node in self.varying
        }

    def _record(self, tensor: TensorRef, comparison: Comparison, is_live: bool, is_in_b: bool) -> None:
        old = self.checks[tensor]
        self.checks[tensor] = OutputCheck(
            old.tensor,
            comparison.agrees,
            old.runs + (is_live and is_in_b and not (comparison.all_nan and tensor.node in self.varying)),
            max(old.absolute_error, comparison.absolute),
            max(old.relative_error, comparison.relative),
            comparison.problem,
        )

    def _locate(self, output: TensorRef, feeds: Feeds, reason: str) -> Verification:
        a, b = self.graphs
        fed = self.feeding.fed[0] & self.feeding.fed[1]
        tensors = shared_tensors(a, b, output, fed)
        traces = self.engines[0].trace(feeds, tensors), self.engines[1].trace(feeds, tensors)
        parting = find_parting(
            b, output, fed, traces, lambda x, y: compare(x, y, self.rtol, self.atol).agrees
        )
        reader = f", which '{parting.reader}' reads" if parting.reader else ""
        reason += f" The graphs first part at '{parting.tensor}' ({parting.op}){reader}."
        drawn = {item.tensor for item in self.feeding.drawn}
        for side, tensors_fed in enumerate(self.feeding.fed):
            if extra := sorted(drawn & tensors_fed - fed):
                reason += f" Only the {_SIDES[side]} graph takes '{extra[0]}'; is a --set missing?"
        return replace(self._conclude("different", reason, feeds), parting=parting)

    def obstacle(self, side: int, error: RunError | InvalidGraphError) -> str:
        """Why one of the graphs could not be run, and what may help."""
        text = f"In the {_SIDES[side]} graph: {error}"
        lacks_ops = isinstance(error, UnsupportedOpError) and RANDOM.isdisjoint(error.ops)
        if self.result.engine == "numpy" and (lacks_ops or isinstance(error, UninitializedError)):
            return f"{text} Or use --engine tensorflow, which has every op and restores variables."
        return text

    def _doubt(self, tensor: TensorRef, obstacle: RunError | None, flags: Feeds) -> str:
        text = str(obstacle or f"'{tensor}' had no finite value in either graph. {self.feeding.advice()}")
        return f"{text} This happens{_when(flags)}; --set or --feeds leaves that case out." if flags else text

    def _conclude(
        self,
        verdict: Literal["same", "different", "unverified"],
        reason: str | None,
        feeds: Feeds | None = None,
    ) -> Verification:
        return replace(
            self.result,
            verdict=verdict,
            reason=reason,
            runs=self.runs,
            outputs=tuple(self.checks.values()),
            feeds={str(tensor): value for tensor, value in sorted((feeds or {}).items())},
        )


def _when(flags: Feeds) -> str:
    settings = [f"{tensor.node}={str(value.item()).lower()}" for tensor, value in flags.items()]
    return f" with {some_names(settings, 10)}" if settings else ""
