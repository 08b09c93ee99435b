"""Judge a frozen model by what TensorFlow computes from the original with its variables restored."""

from functools import partial

import graphopt
from graphopt.ir.function import count_ops
from graphopt.ops.traits import FILE_READERS, VARIABLES
from graphopt.targets.catalog import TARGETS
from tests.support import oracle

REWRITES = {
    "freeze": graphopt.freeze,
    "fold": lambda graph, **options: graphopt.fold(graph, freeze=True, **options),
    "optimize": lambda graph, **options: graphopt.optimize(graph, freeze=True, **options),
}
FOR_TARGETS = {f"--target {name}": partial(graphopt.optimize, target=name, freeze=True) for name in TARGETS}


# A loader's calls have a configuration of their own, under which TensorFlow fuses ops.
OPTIMISED_CALLS = "TensorFlow optimised the original's calls"


def new_session():
    import tensorflow as tf

    return tf.compat.v1.Session(graph=tf.Graph(), config=oracle.unoptimized_config())


def served(folder, spec, seeds=3):
    """For each seed, what a SavedModel fetches. One session serves them all, so state carries over."""
    from tensorflow.python.saved_model.loader_impl import SavedModelLoader

    tags = spec.get("tags", ["serve"])
    with new_session() as session:
        loader = SavedModelLoader(str(folder))
        saver, _ = loader.load_graph(session.graph, tags, clear_devices=True)
        if saver:
            saver.restore(session, str(folder / spec.get("checkpoint", "variables/variables")))
        loader.run_init_ops(session, tags)
        return [session.run(spec["fetches"], oracle.make_feeds(spec, seed)) for seed in range(seeds)]


def restored(prefix, spec, seeds=3):
    """The same for a .meta file, less its training half and its devices, which TensorFlow may refuse."""
    import tensorflow as tf

    v1 = tf.compat.v1
    meta = v1.MetaGraphDef.FromString(prefix.with_name(f"{prefix.name}.meta").read_bytes())
    saver, init = meta.saver_def, spec.get("init", [])
    names = [*spec["fetches"], *spec["feeds"], *init, saver.restore_op_name]
    graph_def = v1.graph_util.extract_sub_graph(meta.graph_def, [name.partition(":")[0] for name in names])
    for node in graph_def.node:
        node.ClearField("device")
    with oracle.open_session(graph_def) as session:
        session.run(saver.restore_op_name, {saver.filename_tensor_name: str(prefix)})
        session.run(init)
        return [session.run(spec["fetches"], oracle.make_feeds(spec, seed)) for seed in range(seeds)]


def assert_frozen(graph, report, spec, expected, rounding=None):
    """The graph stands alone, and gives the `expected` results."""
    assert (VARIABLES | FILE_READERS).isdisjoint(count_ops(graph))
    feeds = {name: feed for name, feed in spec["feeds"].items() if name.partition(":")[0] in graph}
    spec = {"fetches": spec["fetches"], "feeds": spec["feeds"], "init": report.frozen.initializer or []}
    unfed = spec["feeds"].keys() - feeds.keys()
    actual = oracle.run(oracle.to_tensorflow(graph), spec, len(expected), unfed=unfed)
    problem = oracle.first_difference(
        spec["fetches"], expected, actual, rounding or oracle.rounding_in(report)
    )
    assert not problem, problem
