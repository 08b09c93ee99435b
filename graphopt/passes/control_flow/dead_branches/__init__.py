"""Remove what can never run, and the Switches and Merges that chose it.

before:  s = Switch(x, true); y = Abs(Merge(Neg(s:0), Square(s:1)))
after:   y = Abs(Square(x))
stays:   a dead node that something outside the graph refers to, and a loop that never ends
"""

from __future__ import annotations

from dataclasses import replace

from graphopt.analysis.deadness.causes import DeadCauses
from graphopt.analysis.deadness.checks import never_live
from graphopt.analysis.deadness.liveness import Liveness
from graphopt.analysis.deadness.predicates import FALSE, UNKNOWN
from graphopt.analysis.structure.cycles import find_cycles
from graphopt.analysis.structure.frames import ROOT
from graphopt.analysis.structure.frames import back_edges as back_edges
from graphopt.errors import InvalidGraphError
from graphopt.ir.control_flow import ENTERS as ENTERS
from graphopt.ir.control_flow import EXITS as EXITS
from graphopt.ir.control_flow import MERGES, SWITCHES
from graphopt.ir.control_flow import RECVS as RECVS
from graphopt.ir.node import TensorRef as TensorRef
from graphopt.ops.traits import is_update
from graphopt.passes.control_flow.dead_branches.bypass import Bypass as Bypass
from graphopt.passes.control_flow.dead_branches.controls import BranchControls as BranchControls
from graphopt.passes.control_flow.dead_branches.detaching import detach_dead_branches
from graphopt.passes.control_flow.dead_branches.removal import Removal
from graphopt.rewrite.outcome import listed
from graphopt.rewrite.rewriter import Rewriter
from graphopt.rewrite.stages import Pass


def _run(rw: Rewriter) -> None:
    graph = rw.graph
    if (SWITCHES | MERGES).isdisjoint([node.op for node in graph]) or find_cycles(graph):
        return
    liveness = rw.flow().liveness
    if dead_outputs := [ref for ref in sorted(rw.interface.named) if liveness.tensor(ref) == FALSE]:
        if any(name in graph for name in rw.protected.malformed):
            return  # that fault may be the cause, and the driver will report it
        causes = DeadCauses(liveness)
        raise InvalidGraphError(
            replace(never_live(ref, causes), function=graph.function_name) for ref in dead_outputs
        )
    has_work = liveness.has_dead_edges() or _has_trivial_control_flow(liveness)
    removed = Removal(rw, liveness).run() if has_work else set()
    updates = (
        [node.name for node in graph if is_update(node) and node.name not in removed] if has_work else []
    )
    revision = graph.revision
    rw.commit()
    if graph.revision == revision:
        _note_what_was_declined(rw, liveness)  # only now, since a removal may mend a loop
        return
    if gone := sorted(rw.interface.guessed.intersection(removed)):
        rw.note(f"Removed what can never run and nothing reads: {listed(gone)}.")
    if updates and (lost := sorted(set(updates) - graph.ancestors(rw.sinks()))):
        rw.note(
            "Removed side effects that ran on every branch, but that only a dead branch asked for: "
            f"{listed(lost)}. Name them in --outputs to keep them."
        )


def _has_trivial_control_flow(liveness: Liveness) -> bool:
    """Whether a Merge has one input, a _SwitchN one output, or a loop no second iteration."""
    if any(loop.onward == FALSE and frame != ROOT for frame, loop in liveness.loops.items()):
        return True
    return any(
        node.name in liveness.conditional
        for node in liveness.graph
        if (node.op in MERGES and len(node.inputs) == 1)
        or (node.op == "_SwitchN" and node.attr("num_outs", 0) == 1)
    )


def _note_what_was_declined(rw: Rewriter, liveness: Liveness) -> None:
    for finding in liveness.frames.oddities:
        if liveness.node(finding.node or "") != FALSE:
            subject = replace(finding, remedy=None)
            rw.note(f"A loop was left as it is, but for branches proven dead: {subject}.")
    if UNKNOWN in liveness.conditional.values():
        rw.note("The deadness analysis reached its limits, so some dead branches may remain.")


PASS = Pass(
    "dead-branches",
    "Remove branches that are never taken, with their Switches and Merges.",
    _run,
    tolerates_faults=True,
    mend=detach_dead_branches,
)
