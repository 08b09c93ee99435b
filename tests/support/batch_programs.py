"""Seeded random programs with a batch axis, and the check of `batch_size` on one. Imports TensorFlow.

    python -m tests.support.batch_programs SEED [LAST]

Each step takes a tensor of shape [batch, time, channels] on a detour, and ends with the same shape. The batch
size is baked in, read from a shape or left to a -1. Some programs have one step that mixes the examples.
"""

import random
import sys
from unittest import mock

import numpy as np
import tensorflow as tf
from tensorflow.python.ops import control_flow_util

import graphopt
from graphopt.schema import pb
from tests.support import freezing, oracle
from tests.support.per_example import Examples
from tests.support.thawing import Thawed

MAX_DEPTH = 2


class Program:
    """The random choices of one program. `mixes` is whether it has a step that mixes examples."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.batch = self.pick(1, 1, 1, 2, 4, None)
        self.time, self.channels = self.pick(1, 2, 4, 4, 6), self.pick(1, 2, 4, 4)
        self.is_functional, self.mixes = self.pick(True, False), self.rng.random() < 0.2
        self.depth, self.steps = 0, []
        with (
            mock.patch.object(control_flow_util, "ENABLE_CONTROL_FLOW_V2", self.is_functional),
            tf.Graph().as_default() as graph,
        ):
            x = tf.compat.v1.placeholder(tf.float32, (self.batch, self.time, self.channels), "x")
            self.ids = tf.compat.v1.placeholder(tf.int32, (self.batch, self.time), "ids")
            self.flag = tf.compat.v1.placeholder(tf.bool, (), "flag")
            x = self.several(x, 3)
            if self.mixes:
                x = self.step(x, self.pick(*MIXERS))
            tf.identity(self.several(x, 2), "y")
        self.graph_def = graph.as_graph_def(add_shapes=self.pick(True, False))
        self.feeds = {
            "x": {"dtype": "float32", "shape": [1, self.time, self.channels]},
            "ids": {"dtype": "int32", "shape": [1, self.time], "high": self.time},
            "flag": {"dtype": "bool", "shape": []},
        }

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def weights(self, *shape):
        return tf.constant(self.rng.normal(0, 0.7, shape), tf.float32)

    def size(self, x, axis=0):
        """The batch size, as a number or as a tensor."""
        is_baked = self.pick(True, True, False) and self.batch
        return self.batch if is_baked else tf.shape(x)[axis]

    def size_or_open(self, x, times=1):
        return -1 if self.pick(True, False, False) else self.size(x) * times

    def step(self, x, function):
        self.steps.append(function.__name__)
        y = function(self, x, self.time, self.channels)
        y.set_shape(x.shape)
        return y

    def several(self, x, most):
        for _ in range(self.rng.integers(1, most + 1)):
            x = self.step(x, self.pick(*STEPS, *(NESTING * 2 if self.depth < MAX_DEPTH else ())))
        return x

    def nested(self, x):
        self.depth += 1
        x = self.several(x, 2)
        self.depth -= 1
        return x


def dense(p, x, t, c):
    rows = tf.reshape(x, [p.size_or_open(x, t), c])
    rows = tf.tanh(tf.nn.bias_add(rows @ p.weights(c, c), p.weights(c)))
    return tf.reshape(rows, [p.size_or_open(x), t, c])


def flat(p, x, t, c):
    rows = tf.reshape(x, p.pick([p.size(x), -1], [p.size_or_open(x), t * c]))
    columns = tf.matmul(p.weights(t * c, t * c), rows, transpose_b=True)
    return tf.reshape(tf.transpose(tf.tanh(columns)), [p.size(x), t, p.pick(c, -1)])


def tensordot(p, x, t, c):
    return tf.tanh(tf.tensordot(x, p.weights(c, c), 1))


def time_major(p, x, t, c):
    rows = tf.reshape(tf.transpose(x, [1, 0, 2]), [p.size_or_open(x, t), c])
    y = tf.reshape(tf.sin(rows @ p.weights(c, c)), [t, p.size_or_open(x), c])
    return tf.transpose(tf.cumsum(y, 0), [1, 0, 2])


def heads(p, x, t, c):
    count = p.pick(1, 2) if c > 1 else 1
    split = tf.transpose(tf.reshape(x, [p.size_or_open(x), t, count, c // count]), [0, 2, 1, 3])
    q = tf.reshape(split, [p.size_or_open(x, count), t, c // count])
    y = tf.nn.softmax(tf.matmul(q, q, transpose_b=True) + p.weights(t, t)) @ q
    y = tf.transpose(tf.reshape(y, [p.size_or_open(x), count, t, c // count]), [0, 2, 1, 3])
    return tf.reshape(y, [p.size_or_open(x), t, c])


def einsum(p, x, t, c):
    y = tf.einsum("...tc,cd->d...t", x, p.weights(c, 3))
    return tf.einsum("dbt,bsc->btc", tf.tanh(y), x) / t


def class_token(p, x, t, c):
    token, size = p.weights(1, 1, c), p.size(x)
    copies = tf.tile(token, [size, 1, 1]) if p.pick(True, False) else tf.broadcast_to(token, [size, 1, c])
    y = tf.cumsum(tf.concat([copies, x], 1), 1)
    return tf.slice(y, [0, 1, 0], [p.size_or_open(x), t, c])


def filled(p, x, t, c):
    ones = tf.fill([p.size(x), t, c], 0.5)
    both = tf.stack([x, ones * 2], p.pick(0, 1, -1)) if p.pick(True, False) else tf.add_n([x, ones])
    return tf.where(x > 0.3, x, ones) + (both if both.shape.rank == 3 else ones)


def sliced(p, x, t, c):
    y = tf.pad(x, [[0, 0], [1, 1], [0, 0]])[: p.size(x), 1:-1]
    return y[None, ..., ::-1][0] + x[..., -1:, :] + x[:, 0, None]


def dilated(p, x, t, c):
    return tf.tanh(tf.nn.convolution(x, p.weights(2, c, c), padding="SAME", dilations=p.pick(1, 2, 3)))


def transposed_convolution(p, x, t, c):
    shape = [p.size(x), 2 * t, 2, c]
    y = tf.nn.conv2d_transpose(x[:, :, None], p.weights(2, 2, c, c), shape, 2)
    return tf.squeeze(tf.nn.avg_pool2d(y, 2, 2, "VALID"), 2)


def normalized(p, x, t, c):
    mean, variance = tf.nn.moments(x, p.pick([1], [2], [1, 2]), keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1) + x * p.weights(1, 1, c)


def fused_layer_norm(p, x, t, c):
    rows = p.size(x) * t
    y, *_ = tf.compat.v1.nn.fused_batch_norm(
        tf.reshape(x, [1, rows, c, 1]), tf.ones([rows]), tf.zeros([rows]), epsilon=1.0, data_format="NCHW"
    )
    return x + tf.reshape(y, tf.shape(x))


def looked_up(p, x, t, c):
    picked = tf.gather(x, p.ids, batch_dims=1) + tf.gather(p.weights(t, c), p.ids)
    return picked + tf.reduce_sum(tf.one_hot(p.ids, t) * p.weights(t), 2, True)


def twins(p, x, t, c):
    a, b = tf.split(tf.tanh(tf.concat([x, x * x], 0) @ p.weights(c, c)), 2)
    return a - b / 2


def unstacked(p, x, t, c):
    state, states = tf.zeros([p.size(x), c]), []
    for row in tf.unstack(x, axis=1):
        states.append(state := tf.tanh(tf.concat([row, state], 1) @ p.weights(2 * c, c)))
    return tf.transpose(tf.stack(states), [1, 0, 2])


def broadcast(p, x, t, c):
    return x + tf.broadcast_to(tf.reduce_max(x, 1, True), [p.size(x), t, c]) * tf.ones_like(x)


def call(p, x, t, c):
    if not p.is_functional:
        return p.nested(x)
    return tf.function(p.nested, autograph=False)(x)


def branch(p, x, t, c):
    size = p.size(x)
    other = p.pick(lambda: p.nested(x), lambda: tf.ones([size, t, c]), lambda: x)
    return x + tf.cond(p.flag, lambda: p.nested(x), other)


def repeated(p, x, t, c):
    def body(turn, total, last):
        return turn + 1, tf.tanh(total + p.nested(last)), last * 0.5

    start = tf.zeros([p.size(x), t, c])
    return tf.while_loop(lambda turn, *_: turn < 2, body, [0, start, x])[1]


def recurrent(p, x, t, c):
    shape, kernel = p.pick(None, (p.batch, c)), p.weights(2 * c, c)
    rows = tf.TensorArray(tf.float32, t, element_shape=shape).unstack(tf.transpose(x, [1, 0, 2]))

    def body(turn, state, states):
        new = tf.tanh(tf.concat([rows.read(turn), state], 1) @ kernel)
        new.set_shape(state.shape)
        return turn + 1, new, states.write(turn, state if is_late else new)

    is_late, states = p.pick(True, False), tf.TensorArray(tf.float32, t, element_shape=shape)
    *_, states = tf.while_loop(lambda turn, *_: turn < t, body, [0, tf.zeros([p.size(x), c]), states])
    return x + tf.transpose(states.stack(), [1, 0, 2])


def centred(p, x, t, c):
    return x - tf.reduce_mean(x, 0, p.pick(True, False)) / 2


def softmax_over_examples(p, x, t, c):
    return x + tf.transpose(tf.nn.softmax(tf.transpose(x)))


def reversed_examples(p, x, t, c):
    return x + tf.reverse(x, [0])


def first_example(p, x, t, c):
    return x + x[0]


def divided_by_count(p, x, t, c):
    return x / tf.cast(tf.shape(x)[0], tf.float32)


def pairs(p, x, t, c):
    rows = tf.reshape(x, [-1, t * c])
    return tf.reshape(tf.tanh(tf.matmul(rows, rows, transpose_b=True)) @ rows, [-1, t, c])


def scrambled(p, x, t, c):
    y = tf.transpose(tf.reshape(x, [t * c, -1]))
    return x + tf.reshape(tf.cumsum(y, 1), [-1, t, c])


STEPS = [
    dense, flat, tensordot, time_major, heads, einsum, class_token, filled, sliced, dilated, normalized,
    transposed_convolution, fused_layer_norm, looked_up, twins, unstacked, broadcast, recurrent,
]  # fmt: skip
NESTING = [call, branch, repeated]
MIXERS = [
    centred, softmax_over_examples, reversed_examples, first_example, divided_by_count, pairs, scrambled,
]  # fmt: skip


def check(seed):
    """A program that keeps its examples apart must be taken. Any other must be refused, or still be right."""
    p = Program(seed)
    graph = graphopt.Graph.from_proto(pb.GraphDef.FromString(p.graph_def.SerializeToString()))
    options = {"outputs": ["y"], "inputs": list(p.feeds)}
    if is_folded := p.pick(True, False):
        graphopt.optimize(graph, **options)
    rewrite, size = p.pick(graphopt.fold, graphopt.optimize), p.pick(3, 3, "dynamic", "dynamic", 1)
    story = f"{seed}: {p.batch} -> {size}, {p.time}x{p.channels}, {is_folded=}, {rewrite.__name__}, {p.steps}"
    return _judge(p, size, story, lambda: (rewrite(graph, batch_size=size, **options), graph), is_folded)


def check_frozen(seed, folder):
    """The same with the weights in a checkpoint, and perhaps for a target. Lists what was compared."""
    p = Program(seed)
    model = Thawed(p.graph_def, random.Random(seed), folder / "thawed", [tf.float32])
    name, rewrite = p.pick(*freezing.REWRITES.items(), *freezing.FOR_TARGETS.items())
    size = p.pick(3, 3, "dynamic", "dynamic", 1)
    options = {"outputs": ["y"], "inputs": list(p.feeds), "batch_size": size}
    story = f"{seed}: {p.batch} -> {size}, {p.time}x{p.channels}, {name}, {p.steps}"
    verdict = _judge(p, size, story, lambda: model.frozen(rewrite, **options))
    return [verdict] + [f"{name} with a checkpoint"] * verdict.startswith("right")


def _judge(p, size, story, rewrite, is_folded=False):
    has_other_ones = p.batch == 1 and 1 in (p.time, p.channels)
    is_ambiguous = is_folded and has_other_ones  # among these, `optimize` may have lost track of the batch
    try:
        report, graph = rewrite()
    except graphopt.InvalidArgumentError as error:
        assert p.mixes or is_ambiguous, f"{story}: {error}"
        assert "The batch size cannot be changed: node '" in str(error)
        return "refused" if p.mixes else "ambiguous"
    if axis := report.batch.outputs["y:0"]:
        # The graph then reads as that of another model, in which this axis of length one is the batch.
        assert is_ambiguous or (p.mixes and has_other_ones), story
        assert f"The output 'y:0' has the batch on axis {axis}." in report.notes, story
    assert axis is not None, story
    spec, result = {"feeds": p.feeds, "fetches": ["y"]}, oracle.to_tensorflow(graph)
    problem = Examples(p.graph_def, spec, p.batch or 1).difference(result, size, axis)
    assert problem is None, f"{story}: {problem}"
    return "right on another axis" if axis else "right although it mixes" if p.mixes else "right"


if __name__ == "__main__":
    for each in range(int(sys.argv[1]), int(sys.argv[-1]) + 1):
        print(each, check(each))
