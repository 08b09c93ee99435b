"""SavedModels with several signatures, judged through both of TensorFlow's loaders.

One kind wraps a generated graph. The other is traced from a tf.Module, and is also differentiated.
"""

import random
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from graphopt.ir.function import count_ops
from graphopt.ops.traits import FILE_READERS, VARIABLES
from tests.support import freezing, oracle
from tests.support.through_files import rewrite_file
from tests.tensor_programs import checks
from tests.tensor_programs.body import declared


def check_wrapped(program, rewrite, folder):
    """One signature gives every output, and another the last. Inputs that nothing reads are in both."""
    placeholders = {node.name for node in program.graph_def.node if node.op == "Placeholder"}
    if any(value.node not in placeholders for value in program.fed):
        return False  # a signature's inputs are placeholders
    model = SavedModel(saved_model_schema_version=1)
    graph_def = oracle.without_optimisers(program.graph_def)
    meta_graph = model.meta_graphs.add(graph_def=graph_def, meta_info_def={"tags": ["serve"]})
    for key, outputs in (("all", program.outputs), ("last", program.outputs[-1:])):
        signature = meta_graph.signature_def[key]
        for value in program.fed:
            _describe(signature.inputs[value.node], value)
        for i, value in enumerate(outputs):
            _describe(signature.outputs[f"out{i:02}"], value)
    (folder / "before").mkdir(parents=True, exist_ok=True)
    (folder / "before" / "saved_model.pb").write_bytes(model.SerializeToString())
    pins = program.options["pins"]
    if not checks.imports_with_options(program):
        return False
    report = _rewrite_model(rewrite, folder, pins=pins, input_shapes=program.options["input_shapes"])
    feeds = [{name[:-2]: array for name, array in each.items() if name not in pins} for each in program.feeds]
    with _graph_loader(folder / "after") as serve:
        served = [serve("all", each) for each in feeds]
    checks.compare(program, served, oracle.rounding_in(report))
    return True


def _describe(info, value):
    info.name, info.dtype = value.name, tf.as_dtype(value.dtype).as_datatype_enum
    info.tensor_shape.CopyFrom(tf.TensorShape(declared(value.shape)).as_proto())


class TracedModel:
    """Saves a random tf.Module in `folder`."""

    def __init__(self, seed, folder):
        rng = random.Random(seed)
        self.folder = folder
        self.x = np.float32([[rng.uniform(-2, 2), rng.uniform(-2, 2)] for _ in range(rng.randint(1, 3))])
        self.scale = np.float32(rng.choice([1, 2, -0.5]))
        self.options = rng.choice(
            [{}, {}, {"pins": {"scaled_scale": self.scale}}, {"input_shapes": {"scaled_x": self.x.shape}}]
        )
        module = tf.Module()
        module.weight = tf.Variable([rng.uniform(-2, 2), rng.uniform(-2, 2)])
        layers = [_random_layer(rng, module.weight) for _ in range(rng.randint(2, 3))]

        def apply(x):
            for layer in layers:
                x = layer(x)
            return x

        x, scale = tf.TensorSpec([None, 2], name="x"), tf.TensorSpec([], name="scale")
        module.apply = _function(apply, x)
        signatures = {
            "plain": _function(lambda x: {"y": module.apply(x), "first": layers[0](x)}, x),
            "scaled": _function(lambda x, scale: {"y": module.apply(x) * scale}, x, scale),
        }
        with _eager_optimisers_off():
            tf.saved_model.save(module, str(folder / "before"), signatures)
        self.freezings = rng.sample([*freezing.REWRITES.items(), *freezing.FOR_TARGETS.items()], 2)

    @cached_property
    def served(self):
        return self._served(self.folder / "before", is_pinned=False)

    @cached_property
    def differentiated(self):
        return self._differentiated(self.folder / "before")

    def check(self, rewrite):
        _rewrite_model(rewrite, self.folder, **self.options)
        _compare(self.served, self._served(self.folder / "after", "pins" in self.options))
        _compare(self.differentiated, self._differentiated(self.folder / "after"))
        return True

    def check_frozen(self):
        """Only the signatures are left to call. Returns the ways of freezing that were tried."""
        for _, rewrite in self.freezings:
            report, graph = rewrite_file(
                self.folder / "before", self.folder / "after", rewrite, **self.options
            )
            assert report.frozen and (VARIABLES | FILE_READERS).isdisjoint(count_ops(graph))
            actual = self._served(self.folder / "after", "pins" in self.options)
            _compare(self.served, actual, oracle.rounding_in(report))
        return [f"{name} with a checkpoint" for name, _ in self.freezings]

    def _differentiated(self, path):
        with _eager_optimisers_off():
            module, x = tf.saved_model.load(str(path)), tf.constant(self.x)
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = module.apply(x)
            # Adding zero turns -0.0 into 0.0. The sign depends on how many zero gradients were summed.
            gradients = [
                each if each is None else each + 0.0 for each in tape.gradient(y, [x, module.weight])
            ]
            return dict(zip(("y", "dy/dx", "dy/dw"), (y, *gradients), strict=True))

    def _served(self, path, is_pinned):
        feeds = {
            "plain": {"x": self.x},
            "scaled": {"x": self.x} | ({} if is_pinned else {"scale": self.scale}),
        }
        with _eager_optimisers_off():
            module, found = tf.saved_model.load(str(path)), {}
            for key, given in feeds.items():
                assert module.signatures[key].structured_input_signature[1].keys() == given.keys()
                results = module.signatures[key](**{name: tf.constant(v) for name, v in given.items()})
                found |= {f"{key}/{name} in Python": value for name, value in results.items()}
        with _graph_loader(path) as serve:
            return found | {f"{key} in a session": serve(key, given) for key, given in feeds.items()}


def _compare(expected, actual, rounding=None):
    for name, want in expected.items():
        got = actual[name]
        assert (want is None) == (got is None), f"{name}: {want} became {got}"
        problem = want is not None and oracle.difference(want, got, rounding)
        assert not problem, f"{name}: {problem}"


def _function(body, *specs):
    return tf.function(body, input_signature=specs or None, autograph=False)


def _random_layer(rng, weight):
    """A function that keeps the shape of a matrix with two columns. All its ops are exact."""
    c = rng.choice([1.0, 2.0, -0.5])

    def with_gradient(forward):
        return tf.custom_gradient(lambda x: (forward(x), lambda dy: dy * 3.0))

    def loop(x):
        return tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y * c + weight), (0, x))[1]

    layer = rng.choice(
        [
            lambda x: x * weight + c,
            lambda x: x * c - tf.stop_gradient(x * weight),
            with_gradient(tf.identity),
            with_gradient(lambda x: x * c),
            with_gradient(lambda x: tf.ones_like(x) * c),
            lambda x: x + with_gradient(tf.identity)(tf.constant(c)) * weight,
            lambda x: tf.where(tf.constant(c > 0), x, x * weight),  # the side not taken has a zero gradient
            lambda x: x + tf.unstack(tf.stack([tf.constant([c, c]), weight]))[0],
            lambda x: tf.reshape(tf.transpose(x), [2, tf.shape(x)[0]])[0][:, None] * weight,
            lambda x: tf.cond(tf.constant(c) > 0, lambda: x * c, lambda: x * weight),
            lambda x: tf.cond(x[0, 0] > 0, lambda: tf.stop_gradient(x) + weight, lambda: -x),
            loop,
        ]
    )
    return _function(lambda x: layer(x)) if rng.random() < 0.3 else layer


def _rewrite_model(rewrite, folder, **options):
    report, graph = rewrite_file(folder / "before", folder / "after", rewrite, **options)
    again = rewrite(graph)
    assert not again.modified, f"a second run changes {[(c.name, c.cause) for c in again.changes[:3]]}"
    return report


@contextmanager
def _graph_loader(path):
    """A function from a signature's key and feeds to its outputs in the order of their keys, or the error."""
    with tf.compat.v1.Session(graph=tf.Graph(), config=oracle.unoptimized_config()) as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], str(path)).signature_def

        def serve(key, given):
            inputs, outputs = signatures[key].inputs, signatures[key].outputs
            assert set(inputs) == set(given), f"the signature '{key}' takes {sorted(inputs)}"
            feeds = {inputs[name].name: array for name, array in given.items()}
            try:
                return session.run([outputs[name].name for name in sorted(outputs)], feeds)
            except tf.errors.OpError as error:
                return error

        yield serve


@contextmanager
def _eager_optimisers_off():
    was_off = tf.config.optimizer.get_experimental_options().get("disable_meta_optimizer", False)
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": was_off})
