"""The container of a frozen graph: its tags and signatures, and nothing that needs the old checkpoint."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import replace

from graphopt.files.container import MetaGraph, Siblings
from graphopt.files.references import LOADER_SIGNATURES, MAIN_OP_COLLECTION, parsed
from graphopt.ir.serializing import serialize
from graphopt.ir.stored import Piece
from graphopt.schema import pb


def frozen_container(container: MetaGraph) -> MetaGraph:
    """The same without its saver, object graph, assets, collections and other MetaGraphs."""
    old, proto = container.proto, pb.MetaGraphDef()
    if old.HasField("meta_info_def"):
        proto.meta_info_def.CopyFrom(old.meta_info_def)
        proto.meta_info_def.ClearField("function_aliases")
    for name in sorted(old.signature_def.keys() - LOADER_SIGNATURES):
        proto.signature_def[name].CopyFrom(old.signature_def[name])
        for info in (*proto.signature_def[name].inputs.values(), *proto.signature_def[name].outputs.values()):
            if info.name and ":" not in info.name:  # Python's loader would take it for a node
                info.name += ":0"
    for key, collection in old.collection_def.items():  # where models older than SavedModel have signatures
        if any(each.TypeName() == pb.Signatures.DESCRIPTOR.full_name for each in collection.any_list.value):
            proto.collection_def[key].CopyFrom(collection)
    siblings = container.siblings
    if siblings:
        version = siblings.model.saved_model_schema_version
        siblings = Siblings(
            pb.SavedModel(saved_model_schema_version=version, meta_graphs=[pb.MetaGraphDef()]), 0
        )
    return replace(container, proto=proto, siblings=siblings, frozen_files={})


def with_main_op(container: MetaGraph, name: str) -> MetaGraph:
    """The same, with a node for the loader to run."""
    proto = copy.deepcopy(container.proto)
    proto.collection_def[MAIN_OP_COLLECTION].node_list.value.append(name)
    return replace(container, proto=proto)


def with_saver(
    container: MetaGraph,
    saver: pb.SaverDef,
    variables: Iterable[pb.VariableDef],
    checkpoint: Mapping[str, list[Piece]],
) -> MetaGraph:
    """The same, with variables. `checkpoint` has the content of each file by the ending of its name."""
    proto = copy.deepcopy(container.proto)
    proto.saver_def.CopyFrom(saver)
    proto.collection_def["variables"].bytes_list.value.extend(map(serialize, variables))
    files = {f"variables/variables{ending}": content for ending, content in checkpoint.items()}
    return replace(container, proto=proto, frozen_files=files)


def local_initializers(meta_graph: pb.MetaGraphDef) -> list[str]:
    """The nodes that give the variables which a training program does not save their values."""
    collection = meta_graph.collection_def.get("local_variables")
    return (
        [variable.initializer_name for variable in parsed(pb.VariableDef, collection)] if collection else []
    )
