"""Small models whose one weight is large enough to stay in its file, and spans several blocks."""

import numpy as np

from graphopt import Graph, NodeBuilder, freeze, load, save
from tests.support.checkpoints import BundleWriter

WEIGHT = np.random.default_rng(0).normal(size=(600, 500)).astype(np.float32)


def dense_layer(weight=WEIGHT, *, is_variable=False):
    graph = Graph()
    NodeBuilder("x", "Placeholder").attr("dtype", weight.dtype).attr("shape", (1, len(weight))).add_to(graph)
    if is_variable:
        NodeBuilder("w", "VariableV2").attr("dtype", weight.dtype).attr("shape", weight.shape).add_to(graph)
    else:
        NodeBuilder("w", "Const").attr("value", weight).add_to(graph)
    NodeBuilder("read", "Identity").input("w").add_to(graph)
    NodeBuilder("y", "MatMul").input("x", "read").add_to(graph)
    return graph


def write_saved_model(folder, weight=WEIGHT):
    """The layer with its weight in a checkpoint. The files that it is made from go beside the folder."""
    save(dense_layer(weight, is_variable=True), source := folder.with_name("with_variable.pb"))
    prefix = BundleWriter({"w": weight}).write(folder.with_name("trained"))
    freeze(graph := load(source), outputs=["y"], keep=["w"], checkpoint=prefix, keep_container=True)
    save(graph, folder, outputs=["y"])
    return folder
