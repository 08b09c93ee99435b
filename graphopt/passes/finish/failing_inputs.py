"""Refuse pinned values and fixed shapes with which a node fails. This pass edits nothing.

before:  y = AddV2(x, Const([1.0, 2.0])), with --input-shape x=3
after:   an error that names y
stays:   a node that failed without these options too, or in a branch that TensorFlow would still import
"""

from graphopt.analysis.deadness.predicates import TRUE
from graphopt.analysis.importing.view import Importer, ImportView
from graphopt.analysis.structure.frames import ROOT
from graphopt.analysis.values.inference import infer_unchecked
from graphopt.errors import InvalidArgumentError
from graphopt.ir.control_flow import SWITCHES
from graphopt.rewrite.rewriter import Rewriter
from graphopt.rewrite.stages import Pass


def _run(rw: Rewriter) -> None:
    if not rw.is_top_level or not (conflicts := rw.inference().conflicts):
        return
    graph, interface = rw.graph, rw.interface
    blamed = conflicts.keys() & infer_unchecked(rw.job.prepared).conflicts.keys()
    blamed -= _avoidable(rw, blamed)
    # A conflict that only a later pass revealed, such as inlining, may not be the fault of the options.
    # Fixed shapes are blamed only if it is outside every branch and all outputs depend on it.
    if rw.options.input_shapes and SWITCHES.isdisjoint(graph[name].op for name in graph.ancestors(conflicts)):
        outputs = {tensor.node for tensor in interface.named} or interface.guessed
        blamed |= conflicts.keys() if outputs <= graph.descendants(conflicts) else set()
    if new := blamed - infer_unchecked(rw.job.original[0]).conflicts.keys():
        name = min(new)
        raise InvalidArgumentError(
            f"With these values and shapes for the inputs, node '{name}' fails: {conflicts[name]}."
        )


def _avoidable(rw: Rewriter, failing: set[str]) -> set[str]:
    """The failing nodes that a run can go around, and that TensorFlow's import would not refuse either."""
    flow = rw.flow()
    in_branches = {
        name for name in failing if flow.frames.frame_of(name) == ROOT and flow.liveness.node(name) != TRUE
    }
    if not in_branches:
        return set()
    importer = Importer([rw.job.prepared, *rw.job.original[1:]])
    judged = importer.judged(ImportView(importer, rw.job.prepared))
    return in_branches.difference(node.name for node, _, verdict in judged if verdict.conflict)


PASS = Pass(
    "inputs",
    "Refuse inputs with which a node fails.",
    _run,
    when=lambda options: options.pins or options.input_shapes,
    tolerates_faults=True,
)
