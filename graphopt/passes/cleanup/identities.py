"""Remove nodes that only pass a tensor on.

before:  y = Neg(Identity(x))
after:   y = Neg(x)
stays:   an Identity that marks a branch, a device or a variable read
"""

from __future__ import annotations

from graphopt.analysis.colocation import colocation_links, colocation_targets
from graphopt.analysis.interface import INPUT_OPS
from graphopt.analysis.placement import crosses_devices, is_same_device, placement
from graphopt.ir import dtypes
from graphopt.ir.builder import NodeBuilder
from graphopt.ir.control_flow import ENTERS, EXITS, MERGES, NEXT_ITERATIONS
from graphopt.ir.function import RETVAL
from graphopt.ir.node import Node, TensorRef
from graphopt.ops.traits import GRADIENT_STOPS, NEW_BUFFERS, PLAIN_COPIES, why_impure
from graphopt.progress import counted
from graphopt.rewrite.converter_forms import loses_its_name
from graphopt.rewrite.growth import is_cheap_to_bypass
from graphopt.rewrite.marks import is_marked
from graphopt.rewrite.rewriter import Rewriter
from graphopt.rewrite.stages import Pass

_COPIES = (PLAIN_COPIES - NEW_BUFFERS) | {"IdentityN"}
_TAKE_NO_CONTROLS = MERGES | EXITS | {RETVAL, "LoopCond"}  # a dead control input does not stop a Merge


def _run(rw: Rewriter) -> None:
    _split_bundles(rw)
    rw.commit()
    if any(_is_copy(node) and rw.is_removable(node.name) for node in rw.graph):
        _bypass_copies(rw)
        rw.commit()
    _hand_over_names(rw)


def _is_copy(node: Node) -> bool:
    return node.op in _COPIES and len(node.inputs) == 1


def _why_meaningful(rw: Rewriter, node: Node, source: TensorRef) -> str | None:
    """Why a copy of `source` is more than a copy, whoever reads it."""
    if dtypes.is_ref(rw.graph.dtype(source) or 0):
        return "it reads a variable"
    if node.op in GRADIENT_STOPS and rw.is_differentiable:
        return "gradients may still be taken through it"
    if is_marked(rw, node):
        return "it has an attr that another tool may read"
    return None


def _bypass_copies(rw: Rewriter) -> None:
    """One sweep, in which each copy that goes leaves its source and its control inputs to its readers."""
    gone: dict[str, Node] = {}
    for original in counted(rw.graph.execution_order()):
        node = _without(gone, original)
        if _is_copy(node) and rw.is_removable(node.name):
            if (reason := _why_needed(rw, node)) is None:
                gone[node.name] = node
                rw.remove(node.name)
                continue
            rw.skip(node, reason)
        if node is not original:
            rw.put(node)


def _without(gone: dict[str, Node], node: Node) -> Node:
    if gone.keys().isdisjoint(node.producers):
        return node
    inputs = [gone[ref.node].inputs[0] if ref.node in gone else ref for ref in node.inputs]
    controls = [gone[name].inputs[0].node if name in gone else name for name in node.control_inputs]
    for name in dict.fromkeys(node.producers):
        if name in gone:
            controls += gone[name].control_inputs
    return node.rewired(inputs=inputs, control_inputs=controls)


def _why_needed(rw: Rewriter, node: Node) -> str | None:
    source = node.inputs[0]
    if reason := _why_meaningful(rw, node, source):
        return reason
    if crosses_devices(rw.graph, node, [source.node]):
        return "it moves a tensor to another device"
    source_op = rw.graph[source.node].op
    if rw.can_await(source) and not (node.control_inputs or source_op in ENTERS or rw.is_differentiable):
        return None  # whoever reads it. Asking that would build the index of edges
    reading, awaiting = rw.graph.readers(node.name), rw.graph.waiters(node.name)
    reader_ops = {reader.op for reader in reading}
    if source_op in NEXT_ITERATIONS or (source_op in ENTERS and reader_ops & MERGES):
        return "it keeps a Merge from reading a loop's input directly"
    if RETVAL in reader_ops and rw.is_differentiable:
        return "gradients may still be taken through it"
    if awaiting and not rw.can_await(source):
        return "other nodes wait for this one tensor"
    if node.control_inputs and (
        reader_ops & _TAKE_NO_CONTROLS
        or not is_cheap_to_bypass(len(node.control_inputs), len(reading) + len(awaiting))
    ):
        return "it holds control inputs for its readers"
    return None


def _split_bundles(rw: Rewriter) -> None:
    """Turn an IdentityN into a NoOp and Identities, if no tensor gains by waiting for the others."""
    graph = rw.graph
    bundles = [
        node
        for node in graph
        if node.op == "IdentityN" and len(node.inputs) > 1 and rw.is_removable(node.name)
    ]
    if not bundles:
        return
    flow = rw.flow()
    for node in sorted(bundles, key=lambda node: node.name):
        first = flow.given(node, node.inputs[:1], node.control_inputs)
        reason = next(filter(None, (_why_meaningful(rw, node, ref) for ref in node.inputs)), None)
        if reason is None and crosses_devices(graph, node, [ref.node for ref in node.inputs]):
            reason = "it moves a tensor to another device"
        if reason is None and not all(
            flow.implies(first, ref)
            and flow.implies(flow.given(node, [ref], node.control_inputs), node.inputs[0])
            for ref in node.inputs
        ):
            reason = "it makes each of its tensors wait for the others"
        if reason is not None:
            rw.skip(node, reason)
            continue
        arrivals = []
        for port, ref in enumerate(node.inputs):
            arrivals.append(rw.identity(f"{node.name}/input_{port}", ref))
            output = rw.identity(f"{node.name}/output_{port}", ref, [node.name])
            rw.forward(TensorRef(node.name, port), TensorRef(output))
        rw.put(NodeBuilder(node.name, "NoOp").control_input(*arrivals, *node.control_inputs).build())


def _hand_over_names(rw: Rewriter) -> None:
    """An output must keep its name, but the node that computes it can take that name."""
    graph = rw.graph
    outputs = [
        node
        for name in sorted(rw.interface.roots - rw.protected.keys())
        if name in graph and _is_copy(node := graph[name]) and not node.control_inputs
    ]
    if not outputs:
        return
    colocated = {target for _, target in colocation_links(graph)}
    renamed: set[str] = set()
    for output in outputs:
        producer = graph[output.inputs[0].node]
        if (
            rw.is_removable(producer.name)
            and producer.name not in renamed
            and (producer.name not in colocated or producer.name in colocation_targets(output))
            and _can_be_renamed(producer)
            and not loses_its_name(rw, producer)
            and _why_meaningful(rw, output, output.inputs[0]) is None
            and (not output.device or is_same_device(output.device, placement(graph, producer)))
            # An output without readers must gain none, or the next tool would not take it for an output.
            and (graph.consumer_count(output.name) or graph.consumer_count(producer.name) == 1)
        ):
            rw.rename(producer, output.name)
            renamed.add(producer.name)


def _can_be_renamed(node: Node) -> bool:
    """Whether the node has one plain output, and nothing depends on what it is called."""
    return len(node.output_dtypes or ()) == 1 and node.op not in INPUT_OPS and why_impure(node) is None


PASS = Pass(
    "identities",
    "Remove Identity, IdentityN and StopGradient where they mark no branch, device or variable read.",
    _run,
)
