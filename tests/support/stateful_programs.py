"""Seeded random programs of calls, functional control flow and updates to one variable.

No two updates commute, and the program puts them all in one order, by edges of many kinds.
"""

import random

from tests.support.programs import FLAGS, v1_graph


def make_stateful_program(tf, seed):
    """A GraphDef with the inputs `x` and FLAGS, and the outputs `out` and `state`. A run resets the state."""
    rng = random.Random(seed)
    with v1_graph(tf) as graph:
        x = tf.compat.v1.placeholder(tf.int32, [], "x")
        flags = [tf.compat.v1.placeholder(tf.bool, [], name) for name in FLAGS]
        builder = _Builder(tf, rng)
        handle = tf.raw_ops.VarHandleOp(dtype=tf.int32, shape=[], shared_name="state")
        reset = tf.raw_ops.AssignVariableOp(resource=handle, value=1)
        value, last = builder.block(x, reset, (handle, *flags), 0, rng.randint(2, 4))
        tf.identity(value, "out")
        with tf.control_dependencies([last]):
            tf.identity(tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.int32), "state")
    return graph.as_graph_def()


class _Builder:
    """Each step takes a value and the op that it must follow, and returns the next two."""

    def __init__(self, tf, rng):
        self.tf, self.raw, self.rng = tf, tf.raw_ops, rng
        self.nestings_left = rng.randint(2, 5)

    def block(self, value, last, shared, depth, length):
        plain = [self.update, self.update, self.read, self.relay, self.arithmetic, self.check]
        nested = [self.call, self.call, self.choice, self.loop]
        if not self.tf.inside_function():
            nested += [self.lowered_choice, self.lowered_loop]
        for _ in range(length):
            if depth < 3 and self.nestings_left and self.rng.random() < 0.5:
                self.nestings_left -= 1
                with self.tf.control_dependencies([last]):
                    value, last = self.rng.choice(nested)(value, shared, depth + 1)
            else:
                value, last = self.rng.choice(plain)(value, last, shared[0])
        return value, last

    def inner(self, value, shared, depth):
        """The result of a block, once its effects are over."""
        value, last = self.block(value, self.tf.identity(value).op, shared, depth, self.rng.randint(0, 3))
        with self.tf.control_dependencies([last]):
            value = self.tf.identity(value)
        value.set_shape([])  # a call's result has none
        return value

    def update(self, value, last, handle):
        with self.tf.control_dependencies([last]):
            old = self.raw.ReadVariableOp(resource=handle, dtype=self.tf.int32)
        step = value if self.rng.random() < 0.5 else self.rng.randint(1, 9)
        return value, self.raw.AssignVariableOp(resource=handle, value=(old * 3 + step) % 10007)

    def read(self, value, last, handle):
        with self.tf.control_dependencies([last]):
            value = value + self.raw.ReadVariableOp(resource=handle, dtype=self.tf.int32)
        return value, value.op

    def relay(self, value, last, _handle):
        tf = self.tf
        with tf.control_dependencies([last]):
            relays = [lambda: tf.constant(4), lambda: -value, lambda: tf.identity_n([value, value])[1]]
            return value, self.rng.choice(relays)().op if self.rng.random() < 0.7 else tf.no_op()

    def arithmetic(self, value, last, _handle):
        return self.tf.stop_gradient(value * 2 + self.rng.randint(0, 3)) % 101, last

    def check(self, value, last, _handle):
        with self.tf.control_dependencies([last]):
            return value, self.raw.Assert(condition=value > -1, data=[value])

    def flag(self, shared):
        return (
            self.rng.choice(shared[1:])
            if self.rng.random() < 0.6
            else self.tf.constant(self.rng.random() < 0.5)
        )

    def function(self, body, arguments):
        concrete = self.tf.function(body, autograph=False).get_concrete_function(
            *[self.tf.TensorSpec([], argument.dtype) for argument in arguments]
        )
        concrete.add_to_graph(self.tf.compat.v1.get_default_graph())
        return concrete

    def call(self, value, shared, depth):
        def body(value, *shared):
            last = self.tf.no_op()
            return self.block(value, last, shared, depth, self.rng.randint(1, 3))[0], value + 1

        function, types = self.function(body, [value, *shared]), [self.tf.int32] * 2
        for _ in range(self.rng.randint(1, 2)):
            value = self.rng.choice(
                self.raw.StatefulPartitionedCall(args=[value, *shared], Tout=types, f=function)
            )
        return value, value.op

    def choice(self, value, shared, depth):
        arguments, types = [value, *shared], [self.tf.int32]
        branches = [self.function(lambda v, *s: self.inner(v, s, depth), arguments) for _ in range(2)]
        if self.rng.random() < 0.5:
            [value] = self.raw.If(
                cond=self.flag(shared),
                input=arguments,
                Tout=types,
                then_branch=branches[0],
                else_branch=branches[1],
            )
        else:
            index = self.tf.cast(self.flag(shared), self.tf.int32) * self.rng.choice([-1, 1, 5])
            [value] = self.raw.Case(branch_index=index, input=arguments, Tout=types, branches=branches)
        return value, value.op

    def loop(self, value, shared, depth):
        def body(i, other, fixed, value, *shared):
            step = other + (1 if is_twin else i)
            value += fixed * 2 + (other if is_read else 0)
            return i + 1, step, fixed, self.inner(value, shared, depth), *shared

        tf, trips = self.tf, self.rng.randint(0, 3)
        is_twin, is_read = self.rng.random() < 0.5, self.rng.random() < 0.5
        start = [tf.constant(0), tf.constant(0) if is_twin else value, tf.constant(5), value, *shared]
        cond = self.function(lambda i, *others: i < trips, start)
        results = self.raw.While(input=start, cond=cond, body=self.function(body, start))
        return results[3] + results[self.rng.randrange(4)], results[0].op

    def lowered_choice(self, value, shared, depth):
        def branch():
            return self.inner(value, shared, depth)

        value = self.tf.compat.v1.cond(self.flag(shared), branch, branch)
        return value, value.op

    def lowered_loop(self, value, shared, depth):
        def body(unused, i, j, fixed, value):
            return unused + 2, i + 1, j + 1, fixed, self.inner(value + fixed + j, shared, depth)

        zero, trips = self.tf.constant(0), self.rng.randint(0, 3)
        results = self.tf.compat.v1.while_loop(
            lambda _, i, *__: i < trips, body, [zero, zero, zero, value, value]
        )
        value = results[4] + self.rng.choice(results[2:])
        return value, value.op
