"""Real SavedModels and MetaGraphs load in TensorFlow, and serve the same values, after a rewrite."""

import numpy as np
import pytest

import graphopt
from graphopt.files.reading import load
from graphopt.files.writing import save
from tests.support import oracle

TF1_MODELS = [
    "bigdl-keras-resource-vars",
    "guesslang-estimator",
    "serving-counter",
    "serving-half-plus-two-gpu",
    "serving-matrix-half-plus-two",
    "vespa-batch-norm-pbtxt",
]
TF2_MODELS = ["serving-half-plus-two-tf2", "tf-stateless-while-tf2", "tfjs-multi-output"]
META_GRAPHS = [
    "catamount-dynamic-rnn-backprop.meta",
    "catamount-simple-while.meta",
    "serving-2016-half-plus-two.meta",
    "tf-metrics-text-metagraph-named-pb.pb",
]


@pytest.fixture(params=["fold", "optimize"])
def rewrite(request):
    def run(source, target):
        graph = load(source)
        getattr(graphopt, request.param)(graph)
        save(graph, target)
        return target

    return run


def example(tf, dtype, shape):
    shape = [2] if shape.rank is None else [2 if size is None else size for size in shape]
    if dtype == tf.string:
        return np.full(shape, b"", object)
    return np.random.default_rng(0).uniform(0, 2, shape).astype(dtype.as_numpy_dtype)


def served_by_session(tf, folder):
    """What each signature returns, or the kind of its error, when loaded as TensorFlow Serving does."""
    results = {}
    with tf.Graph().as_default(), tf.compat.v1.Session(config=oracle.unoptimized_config()) as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], str(folder)).signature_def
        for name in sorted(set(signatures) - {"__saved_model_init_op"}):
            feeds = {
                info.name: example(tf, tf.as_dtype(info.dtype), tf.TensorShape(info.tensor_shape))
                for info in signatures[name].inputs.values()
            }
            for key, info in sorted(signatures[name].outputs.items()):
                try:
                    results[name, key] = session.run(info.name, feeds)
                except tf.errors.OpError as error:
                    results[name, key] = type(error).__name__
    return results


def served_eagerly(tf, folder):
    model = tf.saved_model.load(str(folder))
    serve = model.signatures["serving_default"]
    specs = serve.structured_input_signature[1]
    return serve(**{key: tf.constant(example(tf, spec.dtype, spec.shape)) for key, spec in specs.items()})


@pytest.mark.parametrize(
    ("name", "serve"),
    [(name, served_by_session) for name in TF1_MODELS + TF2_MODELS]
    + [(name, served_eagerly) for name in TF2_MODELS],
)
def test_a_saved_model_serves(tf, corpus, tmp_path, rewrite, name, serve):
    expected = serve(tf, corpus / name)
    assert not all(isinstance(value, str) for value in expected.values())
    served = serve(tf, rewrite(corpus / name, tmp_path / "out"))
    assert {key: oracle.difference(expected[key], served[key]) for key in served} == dict.fromkeys(expected)


@pytest.mark.parametrize("name", META_GRAPHS)
def test_a_meta_graph_imports_with_its_collections(tf, corpus, tmp_path, rewrite, name):
    def collections(path):
        with tf.Graph().as_default() as graph:
            tf.compat.v1.train.import_meta_graph(str(path))
        keys = [key for key in graph.collections if not str(key).endswith("_context")]
        return {key: len(graph.get_collection(key)) for key in keys}

    assert collections(rewrite(corpus / name, tmp_path / "out.meta")) == collections(corpus / name)
