"""Judge a rewrite with real TensorFlow: both graphs run, unoptimised, on the same seeded feeds.

A `spec` is one entry of a CASES.json or RUN.json: `fetches`, and optionally `feeds` (name ->
dtype, shape, and a `value` or an upper bound `high`), `set` (pinned values) and an `init` node.
TensorFlow is imported on first use, so that this module imports without it.
"""

import copy
from pathlib import Path

import numpy as np
from google.protobuf import text_format

TOLERANCE = 1e-4  # largest error, relative to the tensor's largest finite magnitude


def load(path):
    """The (first) GraphDef in a file, read with TensorFlow's own schemas. The name tells the form."""
    from tensorflow.core.framework import graph_pb2
    from tensorflow.core.protobuf import meta_graph_pb2, saved_model_pb2

    path = Path(path)
    if path.is_dir():
        path = min(path.glob("saved_model.pb*"))
    if "saved_model" in path.name:
        message = saved_model_pb2.SavedModel()
    elif ".meta" in path.name or "metagraph" in path.name:
        message = meta_graph_pb2.MetaGraphDef()
    else:
        message = graph_pb2.GraphDef()
    if path.suffix in (".pbtxt", ".txt") or "text-" in path.name:  # the corpus labels its misnamed files
        text_format.Merge(path.read_text("utf-8"), message)
    else:
        message.ParseFromString(path.read_bytes())
    message = message.meta_graphs[0] if hasattr(message, "meta_graphs") else message
    return getattr(message, "graph_def", message)


def to_tensorflow(graph):
    """Our Graph as TensorFlow's GraphDef."""
    from tensorflow.core.framework import graph_pb2

    return graph_pb2.GraphDef.FromString(graph.to_proto().SerializeToString())


def needed_nodes(graph_def, spec):
    """How many nodes the fetches depend on, short of the feeds, function bodies included."""
    nodes = {node.name: node for node in graph_def.node}
    functions = {function.signature.name: function for function in graph_def.library.function}
    fed = {_node_name(name) for name in spec.get("feeds", {})}
    seen, todo = set(), [_node_name(name) for name in spec["fetches"]]
    while todo:
        name = todo.pop()
        if name not in seen:
            seen.add(name)
            todo += [] if name in fed else map(_node_name, nodes[name].input)
    counted, called = [nodes[name] for name in seen], set()
    for node in counted:  # grows as calls are found
        names = {node.op} | {f.name for attr in node.attr.values() for f in (attr.func, *attr.list.func)}
        for name in (names & functions.keys()) - called:
            called.add(name)
            counted += functions[name].node_def
    return len(counted)


def make_feeds(spec, seed):
    """Tensor name -> value. Booleans are all false for seed 0 and all true for 1, so both branches run."""
    import tensorflow as tf

    rng = np.random.default_rng(seed)
    feeds = {}
    for name, feed in spec.get("feeds", {}).items():
        dtype, shape = tf.as_dtype(feed["dtype"]), feed["shape"]
        if "value" in feed:
            value = np.broadcast_to(np.array(feed["value"], dtype.as_numpy_dtype), shape)
        elif dtype.is_bool:
            value = np.full(shape, seed) if seed < 2 else rng.integers(0, 2, shape)
        elif dtype.is_integer:
            value = rng.integers(0, feed.get("high", 2), shape)
        else:
            value = rng.uniform(0, feed.get("high", 1), shape)
        feeds[_tensor_name(name)] = np.array(value, dtype.as_numpy_dtype)
    return feeds | {_tensor_name(name): value for name, value in (spec.get("set") or {}).items()}


def unoptimized_config():
    """A session configuration under which TensorFlow runs a graph exactly as written."""
    import tensorflow as tf

    config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return config


def run(graph_def, spec, seeds, pinned=False):
    """Per seed, the fetched values or the error raised. `pinned` leaves the `set` tensors unfed."""
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        tf.import_graph_def(copy.deepcopy(graph_def), name="")  # importing adds default attrs in place
    skipped = {_node_name(name) for name in spec.get("set") or {}} if pinned else set()
    present = {node.name for node in graph_def.node} - skipped
    fetches = [_tensor_name(name) for name in spec["fetches"]]
    options = tf.compat.v1.RunOptions(timeout_in_ms=30_000)
    results = []
    with tf.compat.v1.Session(graph=graph, config=unoptimized_config()) as session:
        if "init" in spec:
            session.run(spec["init"])
        for seed in range(seeds):
            feeds = {name: v for name, v in make_feeds(spec, seed).items() if _node_name(name) in present}
            try:
                results.append(session.run(fetches, feeds, options=options))
            except tf.errors.OpError as error:
                results.append(error)
    return results


def difference(want, got):
    """None when two tensors agree, else how they differ."""
    want, got = np.asarray(want), np.asarray(got)
    if (want.dtype, want.shape) != (got.dtype, got.shape):
        return f"{want.dtype}{want.shape} became {got.dtype}{got.shape}"
    if want.dtype.kind not in "fc":
        return None if np.array_equal(want, got) else "values differ"
    scale = np.abs(want[np.isfinite(want)]).max(initial=0)
    tolerance = max(TOLERANCE, 4 * np.finfo(want.dtype).eps)
    if np.allclose(got, want, rtol=0, atol=tolerance * scale, equal_nan=True):
        return None
    return f"values differ by {np.nanmax(np.abs(want - got)):.3g} at scale {scale:.3g}"


def judge(before, after, spec, seeds=3):
    """None when the GraphDef `after` behaves as `before` does, else the first difference."""
    import tensorflow as tf

    expected = run(before, spec, seeds)
    if all(isinstance(want, Exception) for want in expected):
        raise ValueError(f"nothing to compare, the original never runs: {expected[0].message[:160]}")
    try:
        actual = run(after, spec, seeds, pinned=True)
    except (ValueError, KeyError, tf.errors.OpError) as error:
        return f"TensorFlow rejects the result: {str(error)[:160]}"
    for want, got in zip(expected, actual, strict=True):
        if isinstance(want, Exception) != isinstance(got, Exception):
            side, error = ("result", got) if isinstance(got, Exception) else ("original", want)
            return f"only the {side} fails: {error.message[:160]}"
        if not isinstance(want, Exception):
            for name, a, b in zip(spec["fetches"], want, got, strict=True):
                if problem := difference(a, b):
                    return f"{name}: {problem}"
    return None


def _node_name(name):
    return name.lstrip("^").split(":")[0]


def _tensor_name(name):
    return name if ":" in name else f"{name}:0"
