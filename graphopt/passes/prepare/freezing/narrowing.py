"""Let go of all that only saves, restores, trains or feeds the model. This comes before any other pass.

before:  the saver, the collections, the object graph and the signatures all keep nodes
after:   only the outputs and the signatures do, and each signature is cut at its inputs
stays:   what --keep names, unless it would write a variable or a checkpoint
"""

from __future__ import annotations

from graphopt.analysis.calls import CallGraph
from graphopt.analysis.interface import find_interface
from graphopt.analysis.likely_outputs import Rank, rank_outputs
from graphopt.analysis.model_outputs import guess_outputs
from graphopt.errors import InvalidArgumentError, some_names
from graphopt.files.container import MetaGraph
from graphopt.files.frozen import frozen_container
from graphopt.ir.graph import Graph, snapshots
from graphopt.ops.traits import RESTORES, SAVES, VARIABLES, is_update
from graphopt.passes.prepare.freezing.start import Start
from graphopt.rewrite.outcome import Frozen
from graphopt.rewrite.rewriter import Rewriter
from graphopt.rewrite.stages import Pass


def _run(rw: Rewriter) -> None:
    graph, job, options = rw.graph, rw.job, rw.options
    job.shared(Start)
    job.frozen, container = Frozen(), graph.container
    outputs = options.outputs or (_guess_outputs(graph) if job.interface.outputs.are_inferred else ())
    if isinstance(container, MetaGraph):
        rw.set_container(frozen_container(container))
        rw.commit()
        if job.container and container.siblings and (others := len(container.siblings.model.meta_graphs) - 1):
            rw.note(f"Left out the SavedModel's other MetaGraphs ({others}), which need its variables.")
    job.container = graph.container if job.container else None

    interface = find_interface(graph, outputs, options.inputs, options.pins, (), job.container)
    kept = job.kept_in(graph)
    if kept:
        needed = graph.ancestors(interface.roots)
        writers = [node.name for node in graph if is_update(node) or node.op in SAVES or node.op in RESTORES]
        if lost := kept & graph.descendants(name for name in writers if name not in needed):
            names = some_names(sorted(lost), quote=repr)
            rw.note(f"--keep matches {names}, but a frozen graph cannot have what writes or follows a write.")
        kept -= lost
    interface = find_interface(graph, outputs, options.inputs, options.pins, kept, job.container)
    if outputs and not options.outputs:
        interface = interface._replace(
            outputs=interface.outputs._replace(source=job.interface.outputs.source)
        )
    rw.interface = job.interface = interface

    calls = CallGraph(graph)  # only the functions that it reaches are ever parsed
    called = calls.named_by(graph[name] for name in graph.ancestors(interface.roots))
    job.original = snapshots(graph, calls.reachable(called, gradients=True, twins=True))


def _guess_outputs(graph: Graph) -> list[str]:
    """Of the nodes that nothing reads, those that are results. Empty if all of them can stay."""
    container = graph.container
    if not any(node.op in VARIABLES or node.op in SAVES for node in graph) and not (
        container and container.restore_op
    ):
        return []
    savers = [node.name for node in graph if node.op in SAVES or node.op in RESTORES]
    files = [tensor.node for tensor in container.fed_tensors if tensor.node in graph] if container else []
    saving = graph.descendants([*savers, *files])
    ranks = {name: rank for name, rank in rank_outputs(graph).items() if name not in saving}
    likely = [name for name, rank in ranks.items() if rank is Rank.RESULT]
    if not likely and not (container and container.referenced_functions):  # a model without inputs
        likely = [name for name, rank in ranks.items() if rank is Rank.SIDE_VALUE]
    # In a graph for training, the loss reads the outputs, so they are not among the loose ends.
    if not likely or any("Apply" in node.op and is_update(node) for node in graph):
        guessed = guess_outputs(graph).likely
        hint = f" The likeliest are {some_names(guessed)}." if guessed else ""
        raise InvalidArgumentError(
            f"The model has no signature that tells its outputs. Name them with --outputs.{hint}"
        )
    return [f"{name}:{port}" for name in likely for port in range(len(graph[name].output_dtypes or [0]))]


PASS = Pass("freeze", "Keep only what the outputs need.", _run, when=lambda options: options.freeze)
