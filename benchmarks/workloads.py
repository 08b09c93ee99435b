"""Write the workloads: full-size frozen Keras models and large synthetic graphs. Needs TensorFlow.

    python -m benchmarks.workloads FOLDER

FOLDER/RUN.json, written last, gives each graph's feeds and fetches. Weights are seeded random numbers:
the structure is real, the predictions are not.
"""

import json
import os
import sys
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from benchmarks import shapes


def seed_weights(model, gain=2.0):
    """Default weights hide errors: batch norms are ones and zeros, and the input fades to nothing."""
    rng = np.random.default_rng(0)
    for layer in model.layers:
        for weight in layer.weights:
            if weight.name in ("gamma", "moving_variance"):
                weight.assign(rng.uniform(0.8, 1.2, weight.shape))
            elif weight.name in ("beta", "moving_mean", "bias"):
                weight.assign(rng.normal(0, 0.05, weight.shape))
            elif len(weight.shape) == 4:
                depthwise = isinstance(layer, keras.layers.DepthwiseConv2D)
                fan_in = np.prod(weight.shape[: 2 if depthwise else 3])
                weight.assign(rng.normal(0, np.sqrt(gain / fan_in), weight.shape))


def freeze(model, shape, dtype="float32", lower_control_flow=True, gain=2.0):
    """The GraphDef of a Keras model with seeded weights, and its feeds and fetches."""
    seed_weights(model, gain)
    traced = tf.function(lambda x: model(x, training=False))
    concrete = traced.get_concrete_function(tf.TensorSpec(shape, dtype, name="x"))
    frozen = convert_variables_to_constants_v2(concrete, lower_control_flow=lower_control_flow)
    feed = {"dtype": dtype, "shape": [d or 2 for d in shape]}
    if dtype == "int32":
        feed["high"] = 100
    return frozen.graph.as_graph_def(), {"feeds": {"x:0": feed}, "fetches": [t.name for t in frozen.outputs]}


def application(name, gain=2.0):
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    return freeze(model, (1, *(d or 224 for d in model.input_shape[1:])), gain=gain)


def export_resnet50(folder):
    """A SavedModel with its variables, as Keras exports it."""
    keras.utils.set_random_seed(0)
    model = keras.applications.ResNet50(weights=None, classifier_activation=None)
    seed_weights(model)
    model.export(folder, verbose=False)


def transformer():
    tokens = keras.Input((64,), dtype="int32")
    x = keras.layers.Embedding(8000, 256)(tokens)
    for _ in range(12):
        x = keras.layers.LayerNormalization()(x + keras.layers.MultiHeadAttention(4, 64)(x, x))
        hidden = keras.layers.Dense(1024, activation="gelu")(x)
        x = keras.layers.LayerNormalization()(x + keras.layers.Dense(256)(hidden))
    return freeze(keras.Model(tokens, x), (1, 64), "int32")


def recurrent(lower_control_flow):
    model = keras.Sequential(
        [
            keras.Input((20, 32)),
            keras.layers.Bidirectional(keras.layers.LSTM(64, return_sequences=True)),
            keras.layers.GRU(64),
            keras.layers.Dense(10),
        ]
    )
    return freeze(model, (None, 20, 32), lower_control_flow=lower_control_flow)


def export_gigabyte(path):
    """A SavedModel with 1 GB of variables: an embedding of 200 MB, and 24 pairs of dense layers."""
    model, seeded = tf.Module(), tf.random.Generator.from_seed(0)

    def weight(*shape):
        return tf.Variable(seeded.normal(shape, stddev=0.02))

    def serve(tokens):
        x = tf.gather(model.embedding, tokens)
        for widen, bias, narrow in model.blocks:
            x += tf.nn.relu(x @ widen + bias) @ narrow
        return x

    model.embedding = weight(48_000, 1024)
    model.blocks = [(weight(1024, 4096), weight(4096), weight(4096, 1024)) for _ in range(24)]
    model.serve = tf.function(serve, input_signature=[tf.TensorSpec([None], tf.int32)])
    tf.saved_model.save(model, path, signatures=model.serve)


def synthetic(blocks):
    graph = shapes.synthetic(blocks)
    feeds = {"x:0": {"dtype": "float32", "shape": [4]}}
    feeds |= {f"flag{i}:0": {"dtype": "bool", "shape": []} for i in range(8)}
    return graph, {"feeds": feeds, "fetches": [graph.node[-1].name + ":0"]}


WORKLOADS = {
    "mobilenet_v2": lambda: application("MobileNetV2"),
    "resnet50": lambda: application("ResNet50"),
    "efficientnet_b0": lambda: application("EfficientNetB0", gain=2.6),
    "vgg16": lambda: application("VGG16"),
    "transformer": transformer,
    "rnn_lowered": lambda: recurrent(True),
    "rnn_functional": lambda: recurrent(False),
    "synthetic_20k": lambda: synthetic(1_000),
    "synthetic_200k": lambda: synthetic(10_000),
}


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    specs = {}
    for name, build in WORKLOADS.items():
        keras.backend.clear_session()
        keras.utils.set_random_seed(0)
        graph, specs[f"{name}.pb"] = build()
        size = (folder / f"{name}.pb").write_bytes(graph.SerializeToString())
        print(f"{name}: {len(graph.node):,} nodes, {size / 1e6:.1f} MB", flush=True)
    (folder / "RUN.json").write_text(json.dumps(specs, indent=1))


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
