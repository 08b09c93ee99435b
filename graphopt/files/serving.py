"""Give a graph what a SavedModel needs to be served: a tag, a signature and its tables' initialisation."""

from collections.abc import Sequence

from graphopt.errors import some_names
from graphopt.files.references import MAIN_OP_COLLECTION, tensor_ref
from graphopt.ir import dtypes
from graphopt.ir.builder import NodeBuilder
from graphopt.ir.control_flow import MERGES, PLACEHOLDERS, SWITCHES
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node, TensorRef
from graphopt.ir.op_sets import REGISTERED_VARIABLES, SAVES, TABLE_INITIALIZERS
from graphopt.ir.shapes import LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS
from graphopt.schema import pb

_CHECKPOINT_OPS = SAVES | {"RestoreV2"}
_HOUSEKEEPING_SOURCES = REGISTERED_VARIABLES | _CHECKPOINT_OPS | SWITCHES


def add_signature(
    meta_graph: pb.MetaGraphDef, graph: Graph, inputs: Sequence[str], outputs: Sequence[str]
) -> str:
    """Add `serving_default`, from `inputs` and the Placeholders still needed to `outputs`. Returns a note."""
    # Calling a signature must never write a checkpoint, even if a rewrite kept the saver as an output.
    named = [name for name in outputs if not _reads(graph, graph[tensor_ref(name).node], _CHECKPOINT_OPS)]
    fetched = [graph.tensor(name) for name in named if graph[tensor_ref(name).node].output_dtypes != ()]
    fetched = fetched or _ends(graph)
    if not fetched:
        return "The graph has no output to serve, so it got no signature."
    fed = {graph.tensor(name) for name in inputs}
    needed = graph.ancestors((tensor.node for tensor in fetched if tensor not in fed), fed)
    fed |= {TensorRef(name) for name in needed if graph[name].op in PLACEHOLDERS}
    signature = meta_graph.signature_def["serving_default"]
    signature.method_name = "tensorflow/serving/predict"
    for infos, tensors in ((signature.inputs, fed), (signature.outputs, fetched)):
        for tensor in tensors:
            info = infos[f"{tensor.node}:{tensor.port}" if tensor.port else tensor.node]
            info.name = str(tensor)
            info.dtype = pb.DataType.ValueType(dtypes.base(graph.dtype(tensor) or pb.DT_INVALID))
            info.tensor_shape.CopyFrom(_declared_shape(graph, tensor.node))
    return (
        f"Added the signature 'serving_default', from {some_names(sorted(signature.inputs)) or 'no input'} "
        f"to {some_names(sorted(signature.outputs))}."
    )


def add_main_op(meta_graph: pb.MetaGraphDef, graph: Graph) -> Graph:
    """Have the loader fill the lookup tables. Returns the graph, or a copy with a node for that."""
    initializers = sorted(node.name for node in graph if node.op in TABLE_INITIALIZERS)
    # A checkpoint's restore ops fill tables too, but those run only when there is one.
    restored = {
        reader.name for node in graph if node.op == "RestoreV2" for reader in graph.consumers(node.name)
    }
    initializers = [name for name in initializers if name not in restored]
    if not initializers or {MAIN_OP_COLLECTION, "legacy_init_op"} & set(meta_graph.collection_def):
        return graph
    name = "init_all_tables"
    if name not in graph or not set(initializers) <= set(graph[name].control_inputs):
        graph = graph.copy()
        name = graph.unique_name(name)
        NodeBuilder(name, "NoOp").control_input(*initializers).add_to(graph)
    meta_graph.collection_def[MAIN_OP_COLLECTION].node_list.value.append(name)
    return graph


def update_input_shapes(meta_graph: pb.MetaGraphDef, graph: Graph) -> None:
    """Where an edit has changed a Placeholder's shape, have the signatures say so."""
    reshaped = {
        change.name
        for change in graph.changes_since(0)
        if change.function is None
        and change.before is not None
        and change.after is not None
        and change.after.op == "Placeholder"
        and change.before.attr_bytes("shape") != change.after.attr_bytes("shape")
    }
    for signature in meta_graph.signature_def.values():
        for info in signature.inputs.values():
            if (name := tensor_ref(info.name).node) in reshaped and name in graph:
                info.tensor_shape.CopyFrom(_declared_shape(graph, name))


def _ends(graph: Graph) -> list[TensorRef]:
    """The tensors that a caller would want: the plain values of nodes that nothing reads."""
    ends = []
    for node in graph:
        if graph.consumers(node.name) or _is_housekeeping(graph, node):
            continue
        outputs = (pb.DT_INVALID,) if node.output_dtypes is None else node.output_dtypes
        for port, dtype in enumerate(outputs[:1] if node.op in MERGES else outputs):
            if not dtypes.is_ref(dtype) and dtype not in (pb.DT_RESOURCE, pb.DT_VARIANT):
                ends.append(TensorRef(node.name, port))
    return ends


def _is_housekeeping(graph: Graph, node: Node) -> bool:
    """An unused input, or what TensorFlow adds to each variable, checkpoint and branch."""
    if node.op in ("Identity", "ReadVariableOp"):
        return _reads(graph, node, _HOUSEKEEPING_SOURCES)
    return node.op.startswith("Placeholder") or node.op in ("IsVariableInitialized", "VarIsInitializedOp")


def _reads(graph: Graph, node: Node, ops: frozenset[str]) -> bool:
    return any(graph[name].op in ops for name in node.producers if name in graph)


def _declared_shape(graph: Graph, name: str) -> pb.TensorShapeProto:
    node = graph[name]
    stored = node.attr_bytes("shape") if node.op.startswith("Placeholder") else None
    declared = pb.AttrValue.FromString(stored or b"")
    is_old = graph.versions.producer <= LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS
    if not declared.HasField("shape") or (is_old and not declared.shape.dim):
        return pb.TensorShapeProto(unknown_rank=True)
    return declared.shape
