"""Random stateless programs that read variables through calls, conditionals and loops, to be frozen."""

import random
from contextlib import contextmanager

import numpy as np
import tensorflow as tf

from tests.support import freezing
from tests.support.through_files import rewrite_file

v1 = tf.compat.v1
SPEC = {
    "feeds": {
        "x:0": {"dtype": "float32", "shape": [2, 3]},
        "ids:0": {"dtype": "int32", "shape": [2], "high": 4},
        "p:0": {"dtype": "bool", "shape": []},
    },
    "fetches": ["y:0"],
}


def check_frozen(seed, folder):
    """Every way of freezing, and one target, gives what TensorFlow gives with the checkpoint restored."""
    _save(rng := random.Random(seed), folder / "model")
    expected = freezing.restored(folder / "model", SPEC, seeds=4)
    rewrites = [*freezing.REWRITES.items(), rng.choice(list(freezing.FOR_TARGETS.items()))]
    options = {"outputs": SPEC["fetches"], "keep_container": False}
    for _, rewrite in rewrites:
        report, graph = rewrite_file(folder / "model.meta", folder / "frozen.pb", rewrite, **options)
        freezing.assert_frozen(graph, report, SPEC, expected)
    return [f"{name} with a checkpoint" for name, _ in rewrites]


@contextmanager
def _control_flow(is_functional):
    was_functional = v1.control_flow_v2_enabled()
    (v1.enable_control_flow_v2 if is_functional else v1.disable_control_flow_v2)()
    try:
        yield
    finally:
        (v1.enable_control_flow_v2 if was_functional else v1.disable_control_flow_v2)()


def _save(rng, prefix):
    is_functional = rng.random() < 0.6
    with _control_flow(is_functional), freezing.new_session() as session:
        program = _Program(rng, is_functional)
        y = tf.identity(program.block(v1.placeholder(tf.float32, [2, 3], "x"), 0), "y")
        if rng.random() < 0.5:  # a training half
            tf.group([variable.assign_add(tf.ones_like(variable)) for variable in v1.global_variables()], y)
        session.run(v1.global_variables_initializer())
        v1.train.Saver(sharded=rng.random() < 0.3).save(session, str(prefix), write_state=False)


class _Program:
    """Each step keeps the shape [2, 3], and each variable has the shape [4, 3]."""

    def __init__(self, rng, is_functional):
        self.rng, self.is_functional = rng, is_functional
        self.ids, self.p = v1.placeholder(tf.int32, [2], "ids"), v1.placeholder(tf.bool, [], "p")
        self.resources = [self.variable(f"r{i}", use_resource=True) for i in range(rng.randint(2, 3))]
        self.all = [*self.resources, self.variable("ref", use_resource=False)]
        parts = v1.fixed_size_partitioner(rng.randint(1, 3))
        self.partitioned = self.variable("parts", use_resource=rng.random() < 0.5, partitioner=parts)
        self.shared = tf.function(lambda x, handle: x * _read(handle)[:2], autograph=False)

    def variable(self, name, **options):
        values = np.float32([self.rng.uniform(-1, 1) for _ in range(12)]).reshape(4, 3)

        def initializer(shape, dtype, partition_info=None):
            start = partition_info.var_offset[0] if partition_info else 0
            return values[start : start + shape[0]]

        return v1.get_variable(name, [4, 3], initializer=initializer, **options)

    def block(self, x, depth):
        for _ in range(self.rng.randint(1, 3) if depth else self.rng.randint(2, 4)):
            x = self.nest(x, depth + 1) if depth < 3 and self.rng.random() < 0.55 else self.read(x, depth)
        return x

    def read(self, x, depth):
        rng, ids, raw = self.rng, self.ids, tf.raw_ops
        in_function = depth and self.is_functional
        any_, (a, b) = rng.choice(self.resources if in_function else self.all), rng.sample(self.resources, 2)
        steps = [
            lambda: x * any_[:2],
            lambda: x + tf.gather(any_, ids),
            lambda: x - a.gather_nd(ids[:, None]),
            lambda: x * tf.cast(raw.VariableShape(input=a.handle)[0], tf.float32),
            lambda: tf.where(raw.VarIsInitializedOp(resource=a.handle), x, -x),
            lambda: x + _read(tf.identity_n([x, a.handle])[1])[2:],
            lambda: x + _gather_columns(a.handle)[:2],
            lambda: self.shared(self.shared(x, a.handle), b.handle),
            lambda: x + _read(_either(self.p, a.handle, b.handle))[:2],
        ]
        if not in_function:
            steps.append(lambda: x + tf.nn.embedding_lookup(list(self.partitioned), ids))
        return rng.choice(steps)()

    def nest(self, x, depth):
        def inner(x=x):
            return self.block(x, depth)

        def loop():
            body = lambda i, y: (i + 1, tf.ensure_shape(inner(y), [2, 3]))  # noqa: E731
            return tf.while_loop(lambda i, _: i < 2, body, (0, tf.ensure_shape(x, [2, 3])))[1]

        steps = [
            lambda: tf.cond(self.p, inner, inner),
            lambda: tf.cond(x[0, 0] > 0.5, inner, lambda: -x),
            loop,
        ]
        if self.is_functional:
            steps += [
                lambda: tf.switch_case(self.ids[0], [inner, inner, lambda: x]),
                lambda: tf.function(inner, autograph=False)(x),
                lambda: tf.function(inner, autograph=False, experimental_attributes={"_noinline": True})(x),
            ]
        return self.rng.choice(steps)()


def _read(handle):
    return tf.ensure_shape(tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32), [4, 3])


def _gather_columns(handle):
    return tf.raw_ops.ResourceGather(resource=handle, indices=[[2, 0, 1]] * 4, dtype=tf.float32, batch_dims=1)


def _either(flag, first, second):
    return tf.cond(flag, lambda: tf.identity(first), lambda: tf.identity(second))
