"""Replace a loop whose number of trips is known by that many copies of its body.

before:  while i < 2: i, h = i + 1, Tanh(h)    (i starts at 0)
after:   Tanh(Tanh(h))
stays:   a loop that only a run can count, that is too long, or that changes state
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from graphopt.analysis.deadness.recurrences import exits_last
from graphopt.analysis.structure.frames import ROOT, back_edges
from graphopt.ir.control_flow import ENTERS, EXITS, MERGES, WHILES
from graphopt.ir.function import called_functions
from graphopt.ir.node import Node
from graphopt.passes.lower.unrolling.copying import Unrolling
from graphopt.passes.lower.unrolling.effects import why_not_copied
from graphopt.passes.lower.unrolling.forms import Loop, StaysError, switch_loop, while_loop
from graphopt.passes.lower.unrolling.trips import count_trips
from graphopt.rewrite.lowering.list_sweep import is_loop, sweep_lists, tell_functions
from graphopt.rewrite.rewriter import Rewriter
from graphopt.rewrite.stages import Pass

_MAX_NESTING = 32  # a frame lists the nodes of all frames inside it, so deeper ones would cost too much


def _run(rw: Rewriter) -> None:
    tell_functions(rw)
    if any(map(is_loop, rw.graph)):
        with np.errstate(all="ignore"):
            _Unroller(rw).run()
        if any(called_functions(node, rw.graph) for node in rw.commit()):
            rw.job.refresh_calls()  # a function that had one caller may now have many


class _Unroller:
    """One sweep, in which what an unrolled loop gives is known to the loops after it."""

    def __init__(self, rw: Rewriter) -> None:
        self.rw, self.frames, self.sweep = rw, rw.flow().frames, sweep_lists(rw)
        self.taken_frames = set(self.frames.parents)
        self.enters: dict[str, list[Node]] = {}
        self.members: dict[str, list[Node]] = {}
        self.exits: dict[str, list[Node]] = {}
        for node in rw.graph.execution_order():
            if node.op in EXITS:
                self.exits.setdefault(self.frames.frame_of(node.name), []).append(node)
        self.refined: set[str] = set()  # the nodes of which more is known than when the sweep began
        self.closed: set[str] = set()  # the frames that were tried, or that must wait for the next round

    def run(self) -> None:
        frames, sweep = self.frames, self.sweep
        for node, is_on_time in exits_last(self.rw.graph, frames):
            frame = frames.frame_of(node.name)
            if node.op in EXITS:
                if is_on_time and frame not in self.closed:
                    self.closed.add(frame)
                    self.try_frame(frame)
            elif node.op in WHILES:
                self.try_while(node)
            if node.name not in self.refined and not self.refined.isdisjoint(node.producers):
                is_variable = node.op in MERGES and back_edges(node, self.rw.graph)
                if not is_variable and node.name not in sweep.found.dead:
                    sweep.found.outputs[node.name] = sweep.visit(node)
                    self.refined.add(node.name)
            if node.op in ENTERS:
                self.enters.setdefault(frames.output_frame(node.name), []).append(node)
            for around in self.around(frame):
                self.members.setdefault(around, []).append(node)

    def around(self, frame: str) -> Iterator[str]:
        """The frame, and those around it."""
        for _ in range(_MAX_NESTING):
            if frame == ROOT:
                return
            yield frame
            frame = self.frames.parents[frame]

    def try_while(self, node: Node) -> None:
        rw = self.rw
        try:
            if node.name in rw.protected:
                raise StaysError(rw.protected[node.name])
            if not rw.job.calls.kept.isdisjoint(called_functions(node, rw.graph)):
                raise StaysError("its function has a node that is kept by name (--keep)")
            self.unroll(while_loop(rw, node), node)
        except StaysError as error:
            self.rw.skip(node, str(error))

    def try_frame(self, frame: str) -> None:
        """The reason for leaving a frame is given on its LoopCond."""
        rw, enters, exits = self.rw, self.enters[frame], self.exits[frame]
        members = self.members.get(frame, [])  # an Exit may read an Enter, with nothing between them
        try:
            for node in (*enters, *members, *exits):
                if node.name in rw.protected or (node.name in rw.interface.roots and node not in exits):
                    reason = rw.protected.get(node.name, "it is an output")
                    raise StaysError(f"one of its nodes must stay: {reason}")
            self.unroll(switch_loop(rw, frame, enters, [*members, *exits]), enters[0])
        except StaysError as error:
            for node in members:
                if node.op == "LoopCond" and self.frames.frame_of(node.name) == frame:
                    self.rw.skip(node, str(error))

    def unroll(self, loop: Loop, head: Node) -> None:
        rw, outputs = self.rw, self.sweep.found.outputs
        if head.name in self.sweep.found.dead:
            return
        if reason := why_not_copied(rw, [*loop.test.nodes, *loop.step.nodes]):
            raise StaysError(reason)
        if not all(map(rw.graph.dtype, loop.inputs)):
            raise StaysError("one of its inputs comes from an unknown op")
        trips = count_trips(rw, self.sweep, loop)
        Unrolling(rw, loop, head, self.taken_frames).put(trips)
        results = {name: [trips.variables[index]] for name, index in loop.exits.items()}
        outputs.update(results or {head.name: trips.variables})
        self.refined.update(results or [head.name])
        self.closed.update(self.around(self.frames.frame_of(head.name)))


PASS = Pass(
    "unrolling",
    "Replace a loop whose number of trips is known by that many copies of its body.",
    _run,
    reads_functions=True,
)
