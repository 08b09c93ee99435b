"""A predicate for every node and edge, by the rules of TensorFlow's executor."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from itertools import repeat
from typing import Literal

from graphopt.analysis.deadness.conditions import Conditions
from graphopt.analysis.deadness.predicates import FALSE, MAX_VARIABLES, TRUE, UNKNOWN, Predicates, Variable
from graphopt.analysis.deadness.recurrences import Doubt, Loop, exits_last
from graphopt.analysis.structure.frames import ROOT, Frames, back_edges, is_constant_enter
from graphopt.ir.control_flow import (
    CONTROL_FLOW,
    ENTERS,
    EXITS,
    MERGES,
    NEXT_ITERATIONS,
    PLACEHOLDERS,
    RECVS,
    SWITCHES,
)
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node, TensorRef

Verdict = Literal["always", "sometimes", "never", "undecided"]
_SPECIAL = CONTROL_FLOW | RECVS
_CAREFUL_SWEEPS = 3  # after these, every loop is doubted at once rather than one after another


def find_liveness(
    graph: Graph,
    frames: Frames,
    *,
    fed: Collection[TensorRef] = (),
    feeds_optional: bool = False,
    opaque: Collection[str] = (),
    missing: Collection[str] = (),
) -> Liveness:
    """Sweep a graph that has no cycles and whose frames TensorFlow accepts.

    `fed` tensors and Placeholders are live, or with `feeds_optional` may be. The values of fed
    tensors and of `opaque` nodes are never looked into. Nothing is known of `missing` nodes.
    """
    predicates = Predicates(len(graph))
    doubts: dict[str, Doubt] = {}
    iterating: set[str] = set()
    sweeps = 0
    while True:
        liveness = Liveness(graph, frames, predicates, frozenset(fed), feeds_optional, missing)
        idle = liveness.sweep(opaque, doubts, iterating)
        raised = {name: doubt for name, doubt in liveness.doubts() if doubt > doubts.get(name, Doubt.NONE)}
        busy = {frame for frame in idle if liveness.loops[frame].onward != FALSE}
        if not raised and not busy:
            return liveness
        doubts.update(raised)
        iterating.update(busy)
        sweeps += 1
        if sweeps >= _CAREFUL_SWEEPS:
            least = Doubt.MAY_DROP_OUT if sweeps < 2 * _CAREFUL_SWEEPS else Doubt.MAY_REVIVE
            doubts = {name: max(least, doubts.get(name, least)) for name, _ in liveness.doubts()}
            iterating.update(frames.parents)


class Liveness:
    """The predicates of one graph. Each is about one iteration of the frame that its node or edge is in."""

    def __init__(
        self,
        graph: Graph,
        frames: Frames,
        predicates: Predicates,
        fed: frozenset[TensorRef],
        feeds_optional: bool,
        missing: Collection[str],
    ) -> None:
        self.graph, self.frames, self.predicates = graph, frames, predicates
        self._fed, self._feeds_optional = fed, feeds_optional
        self.loops = {frame: Loop(frame, predicates) for frame in (ROOT, *frames.parents)}
        self.stalling: set[str] = set()
        """Nodes that may be neither run nor marked dead, so that their readers wait for ever."""
        self.conditional: dict[str, int] = {}
        """When each node runs, in execution order. Those left out always do, and have only live outputs."""
        self._edges = dict.fromkeys(missing, UNKNOWN)  # where a node's edges differ from the node
        self._outputs: dict[tuple[str, int], int] = {}  # where one output differs from the other edges
        self._entries: dict[str, int] = {}
        self._sure: dict[tuple[int, str], bool] = {}
        self._exits: dict[tuple[int, str], int] = {}

    def node(self, name: str) -> int:
        """When the node runs."""
        return self.conditional.get(name, TRUE)

    def control(self, name: str) -> int:
        """When a control edge from the node is live."""
        return self._edges[name] if name in self._edges else self.conditional.get(name, TRUE)

    def tensor(self, tensor: TensorRef) -> int:
        """When the tensor has a value."""
        live = self._outputs.get(tensor)
        return self.control(tensor.node) if live is None else live

    def inputs(self, node: Node) -> list[int]:
        """When each data input is live, and then each control input."""
        return [*map(self.tensor, node.inputs), *map(self.control, node.control_inputs)]

    def has_dead_edges(self) -> bool:
        """Whether any node never runs, or any output never has a value."""
        return FALSE in self.conditional.values() or FALSE in self._outputs.values()

    def verdict(self, predicate: int, frame: str) -> Verdict:
        """Whether a predicate of `frame` holds at least once in a run."""
        if predicate == FALSE:
            return "never"
        if self._holds_once(predicate, frame):
            return "always"
        return "sometimes" if self.predicates.is_decided(predicate) else "undecided"

    def _holds_once(self, predicate: int, frame: str) -> bool:
        asked = []
        while predicate > TRUE and frame != ROOT and (predicate, frame) not in self._sure:
            asked.append((predicate, frame))
            predicate, frame = self.loops[frame].surely_once(predicate), self.frames.parents[frame]
        answer = self._sure.get((predicate, frame), predicate == TRUE)
        self._sure.update(dict.fromkeys(asked, answer))
        return answer

    def sweep(self, opaque: Collection[str], doubts: dict[str, Doubt], iterating: set[str]) -> set[str]:
        """Work out every predicate. Returns the loops that were assumed not to iterate."""
        graph, frames, conditional = self.graph, self.frames, self.conditional
        self._doubts = doubts
        self._conditions = Conditions(
            graph,
            frames,
            self.predicates,
            liveness=self.tensor,
            is_opaque=lambda ref: ref in self._fed or ref.node in opaque,
            iterating=iterating,
        )
        looping = {frames.frame_of(node.name) for node in graph if node.op in NEXT_ITERATIONS}
        self._has_loops = bool(looping) or not ENTERS.isdisjoint([node.op for node in graph])
        for frame in filter(looping.__contains__, frames.parents):
            self.loops[frame].first = self.predicates.variable(Variable(f"first<{frame}>", frame))
        fed_ports: dict[str, list[TensorRef]] = {}
        for ref in sorted(self._fed):
            fed_ports.setdefault(ref.node, []).append(ref)
        # Only control flow, and what reads a node that is not plainly live, takes any work.
        affected = set(self._edges)
        steps: Iterable[tuple[Node, bool]] = zip(graph.execution_order(), repeat(True))
        for node, is_on_time in exits_last(graph, frames) if frames.parents else steps:
            name, op = node.name, node.op
            if op not in _SPECIAL and affected.isdisjoint(node.producers):
                continue
            if not is_on_time and op in EXITS:
                self._may_stall(frames.frame_of(name))
                self.loops[frames.frame_of(name)].onward = UNKNOWN
            self._visit(node)
            for ref in fed_ports.get(name, ()):
                self._outputs[ref] = self._when_fed(ref, self.tensor(ref))
            if conditional[name] != TRUE or name in self.stalling or (op in _SPECIAL and op not in MERGES):
                affected.add(name)
            elif op not in MERGES:
                del conditional[name]
        idle = self._conditions.assumed_idle
        del self._conditions  # it refers back to this object, which would keep the diagrams in memory
        return idle

    def doubts(self) -> list[tuple[str, Doubt]]:
        """What may be assumed of each loop variable, in the light of this sweep."""
        found = []
        for loop in self.loops.values():
            for name in loop.starts:
                sources = back_edges(self.graph[name], self.graph)
                back = self.predicates.any_of(self.node(ref.node) for ref in sources)
                found.append((name, loop.doubt_about(name, self._entries[name], back)))
        return found

    def _visit(self, node: Node) -> None:
        name, op, predicates = node.name, node.op, self.predicates
        if op in MERGES:
            self.conditional[name] = self._merge(node)
            return
        if self.stalling and not self.stalling.isdisjoint(node.producers):
            self.stalling.add(name)
        has_one_input = len(node.inputs) == len(node.producers) == 1
        runs = self.tensor(node.inputs[0]) if has_one_input else predicates.all_of(self.inputs(node))
        if op == "ControlTrigger":
            runs = self._opaque("fires", name) if name in self.stalling else TRUE
        elif op in PLACEHOLDERS and self.frames.frame_of(name) == ROOT:
            runs = self._when_fed(TensorRef(name), runs)
        self.conditional[name] = runs
        if op in SWITCHES:
            self._switch(node, runs)
        elif op in RECVS and runs != FALSE:
            arrives = predicates.variable(Variable(f"arrives({name})", self.frames.frame_of(name)))
            self._outputs[TensorRef(name)] = predicates.both(runs, arrives)
        elif op in ENTERS:
            self._enter(node, runs)
        elif op in EXITS:
            self._exit(name, runs)
        elif op in NEXT_ITERATIONS:
            loop = self.loops[self.frames.frame_of(name)]
            loop.onward = predicates.either(loop.onward, runs)
            if loop.frame in self.frames.irregular:  # else only the loop's Merges read it
                self._edges[name] = FALSE if runs == FALSE else self._opaque("came_round", name)
                self.stalling.add(name)

    def _opaque(self, what: str, name: str) -> int:
        variable = Variable(f"{what}({name})", self.frames.frame_of(name), is_opaque=True)
        return self.predicates.variable(variable)

    def _when_fed(self, tensor: TensorRef, computed: int) -> int:
        if computed == TRUE or not self._feeds_optional:
            return TRUE
        return self.predicates.either(computed, self.predicates.variable(Variable(f"fed({tensor})", ROOT)))

    def _switch(self, node: Node, runs: int) -> None:
        count = len(node.output_dtypes or ())
        if runs == FALSE:
            return
        if len(node.inputs) != 2 or not 0 < count <= MAX_VARIABLES:
            self._edges[node.name] = UNKNOWN
            return
        for port, chosen in enumerate(self._conditions.choices(node, count)):
            self._outputs[node.name, port] = self.predicates.both(runs, chosen)

    def _merge(self, node: Node) -> int:
        name, nodes, predicates, stalling = node.name, self.graph.nodes, self.predicates, self.stalling
        if not (self._has_loops or stalling):
            return predicates.any_of(map(self.tensor, node.inputs))
        back = set(back_edges(node, self.graph))
        entries = [ref for ref in node.inputs if ref not in back]
        runs = predicates.any_of(map(self.tensor, entries))
        enters = [ref for ref in entries if ref.node in nodes and nodes[ref.node].op in ENTERS]
        if enters and len(set(entries)) > 1:
            # A dead Enter kills the Merge if it gets there before a live input.
            entered = predicates.all_of(map(self.tensor, enters))
            if not predicates.implies(runs, entered):
                runs = predicates.both(runs, predicates.either(entered, self._opaque("wins", name)))
        if not stalling.isdisjoint([ref.node for ref in entries]):
            stalling.add(name)
        if back:
            runs = self._loop_variable(name, runs, is_declined=len(back) > 1)
        if not stalling.isdisjoint(node.control_inputs):
            stalling.add(name)
            runs = predicates.both(runs, self._opaque("fires", name))
        return runs

    def _loop_variable(self, name: str, entry: int, is_declined: bool) -> int:
        loop = self.loops[self.frames.frame_of(name)]
        if loop.frame == ROOT:
            self.stalling.add(name)
            return self._opaque("came_round", name)
        doubt = max(self._doubts.get(name, Doubt.NONE), Doubt(is_declined))
        if doubt != Doubt.NONE:
            self.stalling.add(name)
            self._may_stall(loop.frame)
        self._entries[name] = entry
        return loop.variable(name, entry, doubt)

    def _enter(self, node: Node, runs: int) -> None:
        frame = self.frames.output_frame(node.name)
        if node.name in self.stalling or frame in self.frames.irregular:
            self.stalling.add(node.name)
            self._may_stall(frame)
        if not is_constant_enter(node):
            self._edges[node.name] = self.predicates.both(runs, self.loops[frame].first)

    def _may_stall(self, frame: str) -> None:
        """An iteration ends only when the loops inside it have."""
        while frame != ROOT and not self.loops[frame].may_stall:
            self.loops[frame].may_stall = True
            frame = self.frames.parents[frame]

    def _exit(self, name: str, runs: int) -> None:
        predicates, loop = self.predicates, self.loops[self.frames.frame_of(name)]
        fires_once = predicates.both(runs, loop.onward) == FALSE
        if loop.may_stall or not fires_once:
            self.stalling.add(name)
        if (runs, loop.frame) not in self._exits:
            possible = predicates.for_some(loop.frame, runs)
            sure = loop.surely_once(runs) if fires_once else FALSE
            if sure != possible and possible != UNKNOWN:
                is_opaque = not fires_once or not predicates.is_decided(runs)
                fires = Variable(f"fires({name})", self.frames.output_frame(name), is_opaque=is_opaque)
                possible = predicates.either(sure, predicates.both(possible, predicates.variable(fires)))
            self._exits[runs, loop.frame] = possible
        self._edges[name] = self._exits[runs, loop.frame]
