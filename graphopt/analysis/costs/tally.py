"""Where the parameters, the multiply-adds and the activation memory of one run go."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from graphopt.analysis.costs.computation import Computation
from graphopt.analysis.costs.products import PRODUCTS, multiply_adds, why_no_rule
from graphopt.analysis.costs.regions import Region
from graphopt.analysis.costs.steps import RESHAPES
from graphopt.analysis.structure.validation import check_nodes
from graphopt.analysis.values.constants import dense_bytes
from graphopt.analysis.variables import resource_of
from graphopt.ir import dtypes
from graphopt.ir.control_flow import CONTROL_FLOW
from graphopt.ir.formatting import MOST_ELEMENTS
from graphopt.ir.node import Node, TensorRef
from graphopt.ir.shapes import Shape
from graphopt.ops.traits import COPIES, FUSED_BATCH_NORMS, VARIABLES

_VIEWS = COPIES | CONTROL_FLOW | RESHAPES  # these take no memory of their own
_LIST_WRITERS = ("TensorArrayScatterV3", "TensorArrayWriteV3")


class Cost(NamedTuple):
    """Of a node, or of several."""

    parameters: int = 0
    parameter_bytes: int = 0
    multiply_adds: int = 0
    activation_bytes: int = 0
    """Of the results, for one iteration of a loop."""


class Gap(NamedTuple):
    """Something that could not be counted in full."""

    node: str
    op: str
    reason: str
    """`unknown shape`, `unknown op`, `closed call`, `no formula`, `unknown trip count` or `unknown size`."""


def total(costs: Iterable[Cost]) -> Cost:
    """The sum."""
    return Cost(*map(sum, zip(*costs, strict=True)))


def elements(shape: Shape) -> int:
    """How many a tensor has, or 0 if that is unknown or impossible."""
    number = 0 if shape is None else math.prod(size or 0 for size in shape)
    return number if number <= MOST_ELEMENTS else 0


class Tally:
    """The cost of each active node, with that of the weights which it is the first to need."""

    def __init__(self, run: Computation) -> None:
        self._run = run
        self.gaps: list[Gap] = []
        nodes = [node for node in run.order if node.name not in run.shapes.dead]
        once = {node.name: count for node in nodes if (count := self._multiply_adds(node))}
        repeats = self._repeats(once)
        work = Counter[str]()
        for name, count in once.items():
            work[run.owners.get(name, name)] += count * repeats[run.regions.of(name)]
        sizes = {node.name: self._result_bytes(node) for node in nodes if node.name in run.active}
        seen: set[object] = set()
        self.costs = {
            name: Cost(*self._weights(name, seen), work.get(name, 0), sizes.get(name, 0))
            for node in run.order
            if (name := node.name) in run.active
        }
        self.peak_bytes = self._peak([node for node in nodes if node.name in sizes], sizes)
        """The most that activations take at once, if nodes run one by one and none works in place."""

    def _multiply_adds(self, node: Node) -> int:
        run, count = self._run, None
        if node.op not in PRODUCTS or node.signature is None:
            reason = why_no_rule(node, run.graph) if node.inputs else None
        elif node.name in run.sources:
            reason = None  # its result is fed
        else:
            if not check_nodes(run.graph, [node]):
                count = multiply_adds(
                    node, list(map(run.shape, node.inputs)), run.shape(TensorRef(node.name))
                )
            reason = "unknown shape" if count is None else None
        if reason:
            self.gaps.append(Gap(node.name, node.op, reason))
        return count or 0

    def _repeats(self, once: dict[str, int]) -> dict[Region, int]:
        """How often each region runs. Of a conditional, the costliest side is taken to run."""
        regions = self._run.regions
        work = Counter[Region]()
        for name, count in once.items():
            work[regions.of(name)] += count
        taken: dict[object, Region] = {}
        for region in reversed(regions.all):  # inner ones first
            if region.parent is None:
                continue
            if region.choice is None:
                if work[region] and region.trips.number is None:
                    self.gaps.append(Gap(region.frame or "", "While", "unknown trip count"))
                work[region.parent] += min(work[region] * _trips(region), MOST_ELEMENTS)
            elif (rival := taken.get(key := (region.parent, region.choice))) is None or work[region] > work[
                rival
            ]:
                work[region.parent] += work[region] - (work[rival] if rival else 0)
                taken[key] = region
        repeats = {regions.root: 1}
        for region in regions.all:
            if region.parent is not None:
                runs = region.choice is None or taken[region.parent, region.choice] is region
                repeats[region] = min(repeats[region.parent] * _trips(region), MOST_ELEMENTS) if runs else 0
        return repeats

    def _weights(self, name: str, seen: set[object]) -> tuple[int, int]:
        count = size = 0
        for weight in self._run.weights.get(name, ()):
            if (key := resource_of(weight) if weight.op in VARIABLES else weight.name) not in seen:
                seen.add(key)
                known = self._run.shapes.known(TensorRef(weight.name))
                count += (number := elements(known.shape))
                size += (number and dense_bytes(known, dtypes.base(weight.attr("dtype")))) or 0
        return count, size

    def _result_bytes(self, node: Node) -> int:
        if node.op in _LIST_WRITERS or (node.op in _VIEWS and node.name not in self._run.sources):
            return 0
        found = 0
        # The further results of a batch norm are statistics, which only training uses.
        for port, dtype in enumerate(
            (node.output_dtypes or ())[: 1 if node.op in FUSED_BATCH_NORMS else None]
        ):
            if dtype in (dtypes.STRING, dtypes.RESOURCE, dtypes.VARIANT) or dtypes.is_ref(dtype):
                continue
            if (size := dense_bytes(self._run.shapes.known(TensorRef(node.name, port)), dtype)) is None:
                self.gaps.append(Gap(node.name, node.op, "unknown size"))
                break
            found += min(size, MOST_ELEMENTS)
        return found

    def _peak(self, nodes: Sequence[Node], sizes: dict[str, int]) -> int:
        buffers: dict[str, str] = {}  # a view keeps alive what it was made from
        last_use: dict[str, int] = {}
        for position, node in enumerate(nodes):
            own = None if node.op in _VIEWS else node.name
            for ref in node.inputs:
                if (read := buffers.get(ref.node)) is not None:
                    own, last_use[read] = own or read, position
            buffers[node.name] = own = own or node.name
            last_use[own] = position
        for ref in self._run.outputs.values():
            last_use.pop(buffers.get(ref.node, ""), None)
        freed = [0] * len(nodes)
        for name, position in last_use.items():
            freed[position] += sizes[name]
        peak = held = sum(sizes.get(name, 0) for name in self._run.sources)
        for position, node in enumerate(nodes):
            held += 0 if node.name in self._run.sources else sizes[node.name]
            peak, held = max(peak, held), held - freed[position]
        return peak


def _trips(region: Region) -> int:
    return 1 if region.trips.number is None else region.trips.number
