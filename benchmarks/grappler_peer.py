"""The peer: TensorFlow's Grappler as a file-to-file command.

    python -m benchmarks.grappler_peer fold|optimize IN.pb OUT.pb FETCH [FETCH ...]

`fold` runs its constant folder and dead-branch remover; `optimize` adds its other portable passes.
Prints JSON: node counts, and `work_s`, the time to read, optimise and write with the import left out.
"""

import json
import os
import sys
import time
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import tensorflow as tf
from tensorflow.python.grappler import tf_optimizer

PASSES = {
    "fold": ["constfold", "loop"],
    "optimize": [
        "pruning", "function", "common_subgraph_elimination", "debug_stripper", "constfold", "shape",
        "arithmetic", "loop", "dependency",
    ],
}  # fmt: skip


def read(path):
    """The binary GraphDef in a file."""
    return tf.compat.v1.GraphDef.FromString(Path(path).read_bytes())


def run_grappler(graph_def, fetches, mode):
    """The GraphDef that Grappler's passes for `mode` leave."""
    meta_graph = tf.compat.v1.MetaGraphDef(graph_def=graph_def)
    meta_graph.collection_def["train_op"].node_list.value.extend(fetches)  # where Grappler looks for them
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.optimizers.extend(PASSES[mode])
    config.graph_options.rewrite_options.min_graph_nodes = -1
    return tf_optimizer.OptimizeGraph(config, meta_graph)


def main(mode, source, target, *fetches):
    """Rewrite one file."""
    start = time.perf_counter()
    before = read(source)
    after = run_grappler(before, fetches, mode)
    Path(target).write_bytes(after.SerializeToString())
    work = round(time.perf_counter() - start, 3)
    print(json.dumps({"before": len(before.node), "after": len(after.node), "work_s": work}))


if __name__ == "__main__":
    if len(sys.argv) < 5 or sys.argv[1] not in PASSES:
        sys.exit(__doc__)
    main(*sys.argv[1:])
