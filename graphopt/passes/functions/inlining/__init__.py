"""Replace each call by a copy of its function's body, and an If or Case on a constant by its branch.

before:  y = PartitionedCall(x, f=negate)
after:   y = Neg(x), once other passes have removed the copy's Identities
stays:   a call that is recursive, is marked for a compiler, or would make the file much larger
"""

from collections.abc import Iterable

from graphopt.analysis.values.constants import Evaluator
from graphopt.analysis.values.inference import Sweep
from graphopt.ir.control_flow import ENTERS
from graphopt.ir.function import callee, plain_calls
from graphopt.ir.node import Node
from graphopt.passes.functions.inlining.copy_sizes import bytes_of_copies
from graphopt.passes.functions.inlining.copying import BodyCopy
from graphopt.passes.functions.inlining.obstacles import why_not_inlined
from graphopt.passes.functions.inlining.taken_branches import CHOICES, call_taken_branch
from graphopt.rewrite.rewriter import Rewriter
from graphopt.rewrite.stages import Pass


def _run(rw: Rewriter) -> None:
    if rw.graph.functions:
        frames = {str(node.attr("frame_name", "")) for node in rw.graph if node.op in ENTERS}
        _inline_calls(rw, frames)
        if any(node.op in CHOICES for node in rw.graph):
            _take_branches(rw, frames)


def _inline_calls(rw: Rewriter, frames: set[str]) -> None:
    """Commit once for each level of nesting. Each level looks only at the nodes that the last one added."""
    added: Iterable[Node] = rw.graph
    while calls := sorted(node.name for node in plain_calls(added, rw.graph)):
        for name in calls:
            _inline(rw, rw.graph[name], frames)
        added = rw.commit()


def _take_branches(rw: Rewriter, frames: set[str]) -> None:
    """Commit after each node, in execution order, because what a branch computes may decide the next If."""
    graph, evaluator = rw.graph, Evaluator(rw.options.limits, rw.job.work)
    look_up = Sweep(graph, rw.interface.fed, rw.protected.malformed, rw.protected, evaluator).look_up
    pending = [node.name for node in reversed(graph.execution_order()) if node.op in CHOICES]
    while pending:
        if callee(node := graph[pending.pop()], graph):
            _inline(rw, node, frames)
        else:
            call_taken_branch(rw, node, look_up)
        pending += [each.name for each in reversed(rw.commit()) if each.op in CHOICES or callee(each, graph)]


def _inline(rw: Rewriter, call: Node, frames: set[str]) -> None:
    target = callee(call, rw.graph)
    assert target is not None
    if reason := why_not_inlined(rw, call, target):
        rw.skip(call, reason)
    else:
        BodyCopy(rw, call, frames).put(rw.graph.functions[target.name])


PASS = Pass(
    "inlining",
    "Inline calls, and replace an If or Case on a constant by its branch.",
    _run,
    reads_functions=True,
    tolerates_faults=True,
    bytes_withheld=bytes_of_copies,
)
