"""What some nodes do, in the few words that a paper would use: `Conv2D`, `BatchNorm`, `Relu`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence

from graphopt.analysis.costs.computation import Computation
from graphopt.analysis.costs.products import PRODUCTS
from graphopt.ir.control_flow import CONTROL_FLOW
from graphopt.ir.node import Node, TensorRef, per_definition
from graphopt.ops.traits import COPIES, FUSED_BATCH_NORMS

RESHAPES = frozenset({"Reshape", "Squeeze", "ExpandDims", "Bitcast"})
_LOOKUPS = frozenset({"Gather", "GatherV2", "ResourceGather"})
_RESAMPLING = re.compile(
    r"Pool|^Resize|^DepthToSpace$|^SpaceToDepth$|Spectrogram|Mfcc|FFT|^Parse|^NonMax|RNN"
)
_NOTABLE = frozenset(
    """Relu Relu6 LeakyRelu Elu Selu Softplus Softsign Sigmoid Tanh Softmax LogSoftmax LRN ArgMax TopKV2
    LookupTableFindV2""".split()  # noqa: SIM905
)
_SPELLINGS = {
    "AddV2": "Add", "ConcatV2": "Concat", "GatherV2": "Gather", "ResourceGather": "Gather", "Erf": "Gelu",
    "Erfc": "Gelu", "BatchMatMulV2": "BatchMatMul", "DepthwiseConv2dNative": "DepthwiseConv2D",
    "Conv2DBackpropInput": "Conv2DTranspose", "BatchNormWithGlobalNormalization": "BatchNorm",
    **dict.fromkeys(FUSED_BATCH_NORMS, "BatchNorm"),
}  # fmt: skip
_MOVES = RESHAPES | {"Cast", "Transpose", "StridedSlice", "Slice", "Pack", "Unpack", "Split", "Tile"}
_ROOTS = ("Rsqrt", "Sqrt")
_MOST_MINOR_STEPS = 2


@per_definition
def is_main_op(node: Node) -> bool:
    """Whether a layer would be named after the node."""
    return (
        node.op in PRODUCTS
        or node.op in _LOOKUPS
        or node.signature is None
        or bool(_RESAMPLING.search(node.op))
    )


def spelled(op: str) -> str:
    """The op as people call it."""
    return _SPELLINGS.get(op, op)


def steps_of(run: Computation, nodes: Sequence[Node], *, minor: bool = True) -> list[str]:
    """The work that the active nodes of one layer do, in order and without repeats.

    With `minor`, a layer that only adds, joins or reshapes says that.
    """
    looped = Counter([node.op for node in nodes if run.regions.of(node.name).loop])
    if not looped.keys().isdisjoint(PRODUCTS) and any(node.op == "NextIteration" for node in nodes):
        return [_cell_name(looped, nodes)]
    norm = _norm_name(run, nodes)
    gated = {ref for node in nodes if node.op == "Mul" for ref in node.inputs}
    steps = [step for node in nodes if (step := _step(run, node, norm, gated))]
    if minor and not steps:
        work = [node for node in nodes if node.op not in COPIES and node.op not in CONTROL_FLOW] or nodes
        # An op that brings two paths together says most, and one that only moves elements least.
        ranks = [(len(run.active_inputs(node)) < 2, node.op in _MOVES) for node in work]
        best = min(ranks, default=None)
        chosen = (node.op for node, rank in zip(work, ranks, strict=True) if rank == best)
        steps = list(dict.fromkeys(chosen))[:_MOST_MINOR_STEPS]
    return list(dict.fromkeys(map(spelled, steps)))


def _step(run: Computation, node: Node, norm: str | None, gated: Collection[TensorRef]) -> str | None:
    op = node.op
    if op in _LOOKUPS:
        return op if node.name in run.weights else None
    if op == "Sigmoid" and all(ref in gated for ref in (TensorRef(node.name), *node.inputs)):
        return "Swish"
    if is_main_op(node) or op in _NOTABLE or spelled(op) in ("Gelu", "BatchNorm"):
        return op
    if norm and op in _ROOTS:
        return norm
    # A batch norm for inference scales by a factor that is worked out from its weights.
    if op == "Mul" and not norm and any(_is_inverse_deviation(run, name) for name in node.producers):
        return "BatchNorm"
    return "Dropout" if op in ("Mul", "SelectV2") and "dropout" in node.name.lower() else None


def _norm_name(run: Computation, nodes: Sequence[Node]) -> str | None:
    """If the nodes divide by a deviation that they measure: whether that is over the batch."""
    live = (node for node in nodes if node.name not in run.shapes.dead)
    means = [node for node in live if node.op == "Mean" and len(node.inputs) == 2]
    if not means or not any(node.op in _ROOTS for node in nodes):
        return None
    return "BatchNorm" if 0 in (run.shapes.known(means[0].inputs[1]).ints() or ()) else "LayerNorm"


def _is_inverse_deviation(run: Computation, name: str) -> bool:
    if name in run.active or (node := run.graph.nodes.get(name)) is None:
        return False
    ops = [run.graph[each].op for each in (name, *node.producers) if each in run.graph]
    return "Rsqrt" in ops or "/batchnorm/" in name  # folding leaves only the name


def _cell_name(looped: Counter[str], nodes: Sequence[Node]) -> str:
    names = " ".join(node.name.lower() for node in nodes if node.op in PRODUCTS)
    if looped["LSTMBlockCell"] or "lstm" in names or (looped["Sigmoid"], looped["Tanh"]) == (3, 2):
        return "LSTM"
    if looped["GRUBlockCell"] or "gru" in names or (looped["Sigmoid"], looped["Tanh"]) == (2, 1):
        return "GRU"
    return f"Loop of {next(spelled(op) for op in looped if op in PRODUCTS)}"
