"""Inline the calls that are kept whole for XLA, which no converter has.

before:  y = PartitionedCall(x, f=negate, _XlaMustCompile=True)
after:   y = Neg(x), once other passes have removed the copy's Identities
stays:   a call of a function with an op that only XLA runs, and any that `inlining` leaves for another reason
"""

from graphopt.analysis.calls import CallGraph
from graphopt.ir.control_flow import ENTERS
from graphopt.ir.function import callee
from graphopt.passes.functions.inlining.copying import BodyCopy
from graphopt.passes.functions.inlining.obstacles import unit_attr, why_not_inlined
from graphopt.rewrite.rewriter import Rewriter
from graphopt.rewrite.stages import Pass

_MARKS = ("_XlaMustCompile", "_XlaCompile", "_noinline")


def _run(rw: Rewriter) -> None:
    graph = rw.graph
    if not graph.functions:
        return
    frames = {str(node.attr("frame_name", "")) for node in graph if node.op in ENTERS}
    for call in graph.execution_order():
        if not (target := callee(call, graph)) or not (function := graph.functions.get(target.name)):
            continue
        if not unit_attr(call.attr, target.attrs.get, function.attr):
            continue
        if target.name in rw.job.calls.cached(_needing_xla):
            rw.skip(call, "its function has an op that only XLA runs")
        elif reason := why_not_inlined(rw, call, target, despite=_MARKS):
            rw.skip(call, reason)
        else:
            BodyCopy(rw, call, frames).put(function)
            rw.declare_rounding()  # XLA has kernels of its own


def _needing_xla(calls: CallGraph) -> set[str]:
    return calls.containing(lambda node: node.op.startswith("Xla"))


PASS = Pass("marked-calls", "Inline the calls that are kept whole for XLA.", _run, reads_functions=True)
