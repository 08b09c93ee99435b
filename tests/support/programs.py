"""Seeded random programs with control flow, built with TensorFlow's own `cond` and `while_loop`.

Every value is an int32 pair, so results compare exactly. No Merge has a race.
"""

import itertools
import random
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

FLAGS = ("p", "q", "r")
_MAX_DEPTH = 3


@dataclass
class Program:
    graph_def: object
    fetches: list
    """Tensor names. Some are dead for some or all values of the flags."""
    pins: dict
    """Values for some of the flags."""
    x: np.ndarray

    def feeds(self):
        """One feed dict for each assignment of the flags."""
        for values in itertools.product([False, True], repeat=len(FLAGS)):
            yield {"x:0": self.x} | {f"{flag}:0": value for flag, value in zip(FLAGS, values, strict=True)}


@contextmanager
def v1_graph(tf):
    """A default graph in which `cond` and `while_loop` build Switch and Merge nodes."""
    was_v2 = tf.compat.v1.control_flow_v2_enabled()
    tf.compat.v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            yield graph
    finally:
        if was_v2:
            tf.compat.v1.enable_control_flow_v2()


def make_program(tf, seed):
    """The same program for the same seed."""
    rng = random.Random(seed)
    with v1_graph(tf) as graph:
        builder = _Builder(tf, rng)
        values = builder.block([tf.compat.v1.placeholder(tf.int32, [2], "x")], 0, rng.randint(3, 6))
        fetches = [values[-1] + rng.choice(values), rng.choice(values), *builder.odd_fetches(values)]
    pins = {flag: rng.random() < 0.5 for flag in FLAGS if rng.random() < 0.45}
    x = np.array([rng.randint(-5, 5), rng.randint(-5, 5)], np.int32)
    return Program(graph.as_graph_def(), list(dict.fromkeys(t.name for t in fetches)), pins, x)


class _Builder:
    def __init__(self, tf, rng):
        self.tf, self.raw, self.rng = tf, tf.raw_ops, rng
        self.flags = [tf.compat.v1.placeholder(tf.bool, [], name) for name in FLAGS]
        self.branchings_left = rng.randint(2, 7)

    def block(self, values, depth, length):
        """`values`, followed by new ones that are computed from them."""
        rng, values = self.rng, list(values)
        plain = [self.arithmetic, self.constant, self.several_outputs, self.shape, self.duplicate]
        branching = [self.cond, self.cond, self.loop, self.raw_cond, self.switch_n]
        for _ in range(length):
            if depth < _MAX_DEPTH and self.branchings_left and rng.random() < 0.6:
                self.branchings_left -= 1
                values += rng.choice(branching)(values, depth + 1)
                continue
            with ExitStack() as stack:
                if rng.random() < 0.25:
                    stack.enter_context(self.tf.control_dependencies([rng.choice(values).op]))
                if rng.random() < 0.15:
                    stack.enter_context(self.tf.compat.v1.colocate_with(rng.choice(values).op))
                values.append(rng.choice(plain)(values))
        return values

    def result(self, values, depth):
        return self.block(values, depth, self.rng.randint(0, 2))[-1]

    def pick(self, values):
        return self.rng.choice(values[-3:] if self.rng.random() < 0.7 else values)

    def arithmetic(self, values):
        tf = self.tf
        op = self.rng.choice([tf.add, tf.subtract, tf.multiply, tf.maximum])
        return op(self.pick(values), self.rng.choice([self.pick, self.constant])(values))

    def constant(self, _values=()):
        tf, rng = self.tf, self.rng
        value = tf.constant([rng.randint(-3, 3), rng.randint(-3, 3)])
        return rng.choice([lambda: value, lambda: -value + 1, lambda: tf.identity(value) * value])()

    def several_outputs(self, values):
        tf, value = self.tf, self.pick(values)
        if self.rng.random() < 0.5:
            return tf.stack(tf.unstack(tf.reshape(value, [2]))[::-1])
        return self.rng.choice(tf.identity_n([value, self.constant()]))

    def shape(self, values):
        size = self.rng.choice([self.raw.Shape, self.raw.Size])(input=self.pick(values))
        return size + self.constant()

    def duplicate(self, values):
        value = self.pick(values)
        return self.tf.negative(value) * self.tf.negative(value)

    def predicate(self, values, depth=0):
        tf, rng = self.tf, self.rng
        simple = [
            *[lambda: rng.choice(self.flags)] * 6,
            lambda: tf.constant(rng.random() < 0.5),
            lambda: tf.reduce_sum(self.pick(values)) > rng.randint(-2, 2),
            lambda: tf.equal(self.raw.Size(input=self.pick(values)), rng.choice([2, 3])),
        ]

        def inner():
            return self.predicate(values, depth + 1)

        compound = [
            lambda: tf.logical_not(inner()),
            lambda: tf.identity(inner()),
            lambda: tf.logical_and(inner(), inner()),
            lambda: tf.logical_or(inner(), inner()),
            lambda: tf.compat.v1.cond(inner(), inner, lambda: tf.constant(rng.random() < 0.5)),
        ]
        return rng.choice(compound if depth < 2 and rng.random() < 0.35 else simple)()

    def cond(self, values, depth):
        count = self.rng.randint(1, 2)

        def branch():
            return [self.result(values, depth), self.pick(values)][:count]

        return self.tf.compat.v1.cond(self.predicate(values), branch, branch, strict=True)

    def loop(self, values, depth):
        tf, rng = self.tf, self.rng
        trips = rng.choice([lambda: tf.constant(rng.randint(0, 3)), lambda: self.index(values)])()

        def condition(i, *variables):
            going = i < trips
            return going & self.predicate([*values, *variables]) if rng.random() < 0.4 else going

        def body(i, a, b):
            new = tf.reshape(self.result([*values, b + i, a], depth), [2])
            return i + 1, *rng.choice([(new, b), (b, new), (new, a)])

        start = [tf.constant(0), *[tf.reshape(self.pick(values), [2]) for _ in range(2)]]
        parallel = rng.choice([1, 10])
        return tf.compat.v1.while_loop(condition, body, start, parallel_iterations=parallel)[1:]

    def index(self, values):
        tf = self.tf
        return tf.cast(self.predicate(values), tf.int32) * 2 + tf.cast(self.predicate(values), tf.int32)

    def raw_cond(self, values, depth):
        source, predicate = self.pick(values), self.predicate(values)
        sides = list(self.raw.Switch(data=source, pred=predicate))
        if self.rng.random() < 0.3:  # the false side through a related predicate
            sides[0] = self.raw.Switch(data=source, pred=self.tf.logical_not(predicate))[1]
        return self.join(sides, values, depth)

    def switch_n(self, values, depth):
        tf, rng = self.tf, self.rng
        index = rng.choice([lambda: tf.constant(rng.randint(-1, 4)), lambda: self.index(values)])()
        switch = tf.compat.v1.get_default_graph().create_op(
            "_SwitchN",
            [self.pick(values), index],
            name="switch_n",
            attrs={"num_outs": tf.compat.v1.AttrValue(i=rng.randint(2, 4))},
        )
        return self.join(list(switch.outputs), values, depth)

    def join(self, sides, values, depth):
        """Branches on these exclusive tensors, and their Merge."""
        tf, rng = self.tf, self.rng
        branches = [self.raw_branch(side, values, depth) for side in sides]
        if rng.random() < 0.2:
            branches.append(sides[0] + sides[1])
        rng.shuffle(branches)
        waits = [tf.identity(rng.choice(sides)).op] if rng.random() < 0.2 else []
        with tf.control_dependencies(waits):
            merged, position = self.raw.Merge(inputs=branches)
        if rng.random() < 0.3:
            waiter = rng.choice([lambda: sides[0].op, lambda: merged.op, lambda: self.trigger(sides)])()
            with tf.control_dependencies([waiter]):
                merged = merged + self.constant()
        return [merged + position if rng.random() < 0.5 else merged]

    def raw_branch(self, side, values, depth):
        kind = self.rng.choice(["bare", "anchored", "mixed", "mixed"])
        if kind == "anchored":
            with self.tf.control_dependencies([self.tf.identity(side).op]):
                return self.constant()
        # Unlike `cond`, this leaves outside values ungated, so a loop here may start half dead.
        return side if kind == "bare" else side + self.result([*values, side], depth)

    def trigger(self, sides):
        with self.tf.control_dependencies([self.tf.identity(self.rng.choice(sides)).op]):
            return self.raw.ControlTrigger()

    def odd_fetches(self, values):
        """Outputs of a Switch, a Merge's index, and joins that are often dead."""
        rng = self.rng
        if rng.random() < 0.4:
            return []
        first = self.raw.Switch(data=self.pick(values), pred=self.predicate(values))
        second = self.raw.Switch(data=self.pick(values), pred=self.predicate(values))
        choices = [
            lambda: rng.choice(first),
            lambda: rng.choice(first) + rng.choice(second),
            lambda: rng.choice(self.raw.Merge(inputs=[first[1], -first[0]])),
        ]
        return [rng.choice(choices)() for _ in range(rng.randint(1, 2))]
