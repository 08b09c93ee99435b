"""Merging equal constants and computations, and all that makes two nodes differ."""

import numpy as np
import pytest

import graphopt
from graphopt.ir.tensors import StoredTensor
from graphopt.schema import pb
from tests.support import oracle
from tests.support.rewrites import assert_same_bits, awkward_values, computing_ops, optimized
from tests.support.sketch import Sketch


def are_merged(s, outputs=(), **options):
    """Whether the readers of `a` and `b` end up reading one node."""
    readers = [s.op(f"read_{name}", "Identity", name) for name in "ab"]
    graph, _ = optimized(s.graph, [*readers, *outputs], passes=["duplicates"], **options)
    return graph["read_a"].inputs == graph["read_b"].inputs


def stored(shape, dtype=pb.DT_FLOAT, **fields):
    dims = [{"size": size} for size in shape]
    return StoredTensor(pb.TensorProto(dtype=dtype, tensor_shape={"dim": dims}, **fields))


def dense(values):
    array = np.array(values, np.float32)
    return stored(array.shape, tensor_content=array.tobytes())


@pytest.mark.parametrize(
    ("a", "b", "equal"),
    [
        (dense([1, 2]), stored([2], float_val=[1, 2]), True),
        (dense([1] + [2] * 99), stored([100], float_val=[1, 2]), True),
        (dense([0] * 100), stored([100]), True),
        (dense([np.nan]), dense([np.nan]), True),
        (stored([2**40], float_val=[3]), stored([2**40], float_val=[3, 3]), True),
        (stored([2**40], float_val=[1, 3]), stored([2**40], float_val=[1, 1, 3]), False),
        (dense([0.0]), dense([-0.0]), False),
        (dense([1, 2]), dense([[1, 2]]), False),
        (dense([0] * 100), dense([0, 1] + [0] * 98), False),
        (dense([0] * 100), dense([0] * 99 + [1]), False),
        (stored([2]), stored([2], pb.DT_INT32), False),
        (stored([0]), stored([0]), True),
        (
            stored([40], pb.DT_STRING, string_val=[b"a"]),
            stored([40], pb.DT_STRING, string_val=[b"a"] * 9),
            True,
        ),
        (
            stored([2], pb.DT_STRING, string_val=[b"a", b"bc"]),
            stored([2], pb.DT_STRING, string_val=[b"ab", b"c"]),
            False,
        ),
        (stored([2], tensor_content=b"bad"), stored([2], tensor_content=b"worse"), False),
    ],
)
def test_constants_are_compared_by_dtype_shape_and_bits(a, b, equal):
    s = Sketch()
    for name, tensor in (("a", a), ("b", b)):
        s.op(name, "Const", dtype=tensor.dtype, value=tensor)
    assert are_merged(s) == equal


def test_a_weight_is_read_only_if_it_has_a_rival_and_then_once(monkeypatch):
    s, rng, reads = Sketch(), np.random.default_rng(0), []
    x = s.input("x")
    for index, size in enumerate((100, 100, 200)):
        x = s.op(f"add{index}", "AddV2", x, s.const(f"w{index}", rng.normal(size=size).tolist()))
    s.op("out", "AddV2", s.op("a", "Abs", x), s.op("b", "Abs", x))
    elements = StoredTensor.elements
    monkeypatch.setattr(StoredTensor, "elements", lambda self: reads.append(self.shape) or elements(self))
    for _ in range(2):
        graphopt.optimize(s.graph, passes=["duplicates"])
    assert reads == [(100,), (100,)]


@pytest.mark.parametrize(
    ("op", "dtype", "commutes"),
    [
        ("AddV2", "float32", True),
        ("Mul", "int32", True),
        ("Equal", "float32", True),
        ("LogicalOr", "bool", True),
        ("Maximum", "int32", True),
        ("Maximum", "float32", False),
        ("Add", "string", False),
        ("Mul", "complex64", False),
        ("Sub", "float32", False),
    ],
)
def test_swapped_operands(op, dtype, commutes):
    s = Sketch()
    x, y = s.input("x", dtype=dtype), s.input("y", dtype=dtype)
    s.op("a", op, x, y)
    s.op("b", op, y, x)
    assert are_merged(s) == commutes


@pytest.mark.parametrize(
    ("a", "b", "equal"),
    [
        ({}, {"transpose_a": False}, True),
        ({}, {"transpose_a": True}, False),
        ({}, {"_kernel": "special"}, False),
        ({"after": ["x", "y"]}, {"after": ["y", "x"]}, True),
        ({"after": ["y"]}, {}, False),
        ({"device": "/cpu:0"}, {"device": "/cpu:1"}, False),
        ({"_class": ["loc:@x"]}, {"_class": ["loc:@x"]}, True),
        ({"_class": ["loc:@x"]}, {"_class": ["loc:@y"]}, False),
        ({"_class": ["loc:@gone"]}, {}, True),
    ],
)
def test_attrs_control_inputs_and_placement(a, b, equal):
    s = Sketch()
    x, y = s.input("x"), s.input("y")
    s.op("a", "MatMul", x, x, **a)
    s.op("b", "MatMul", x, x, **b)
    assert are_merged(s, [y]) == equal


def variable(s):
    return "v" if "v" in s.graph else s.op("v", "VariableV2", dtype="float32", shape=(2,))


def handle(s):
    return "v" if "v" in s.graph else s.op("v", "VarHandleOp", dtype="float32", shape=(2,))


@pytest.mark.parametrize(
    "make",
    [
        lambda s, name: s.input(name),
        lambda s, name: s.op(name, "PlaceholderWithDefault", "x", shape=None),
        lambda s, name: s.op(name, "RandomShuffle", "x"),
        lambda s, name: s.op(name, "FractionalMaxPool", "x", pooling_ratio=[1.0, 1.5, 1.5, 1.0]),
        lambda s, name: s.op(name, "SomeCustomOp", "x", T="float32") and s.op(name + "2", "NoOp"),
        lambda s, name: s.op(name, "Identity", variable(s)),
        lambda s, name: s.op(name, "Abs", variable(s)),
        lambda s, name: s.op(name, "ReadVariableOp", handle(s), dtype="float32"),
    ],
)
def test_nodes_that_each_count(make):
    s = Sketch()
    s.input("x")
    for name in "ab":
        make(s, name)
    s.op("out", "AddV2", "a", "b", T="float32") if s.graph["a"].signature else s.op("out", "NoOp", after="ab")
    assert {"a", "b"} <= optimized(s.graph, passes=["duplicates"])[0].nodes.keys()


@pytest.mark.parametrize(
    "options", [{"inputs": ["a"]}, {"inputs": ["b"]}, {"keep": ["b"]}, {"outputs": ["b"]}]
)
def test_a_named_node_stays_its_own(options):
    s = Sketch()
    s.const("a", 1.0)
    s.const("b", 1.0)
    assert not are_merged(s, **options)


def test_the_target_of_an_in_place_op_stays_its_own():
    s = Sketch()
    x = s.input("x")
    s.op("a", "Abs", x)
    s.op("write", "InplaceAdd", s.op("b", "Abs", x), s.const("rows", [0]), s.const("step", [1.0]))
    assert not are_merged(s, ["write"])


def test_calls_stay_apart(tf):
    noise = tf.function(lambda x: x + tf.random.uniform(())).get_concrete_function(tf.TensorSpec(()))
    with tf.Graph().as_default() as built:
        x = tf.compat.v1.placeholder(tf.float32, ())
        tf.subtract(noise(x), noise(x), name="out")
    graph_def = pb.GraphDef.FromString(built.as_graph_def().SerializeToString())
    graph_def.library.function[0].signature.is_stateful = False  # as old files have it
    for node in graph_def.node:
        node.op = node.op.removeprefix("Stateful")
    graph, _ = optimized(graphopt.Graph.from_proto(graph_def), passes=["duplicates"])
    assert computing_ops(graph) == ["PartitionedCall", "PartitionedCall", "Sub"]


def test_twin_chains_of_any_depth_go_in_one_sweep():
    s, steps = Sketch(), []
    ends = [s.input("x")] * 2
    for depth in range(200):
        ends = [
            s.op(f"{side}{depth}", "Mul", end, s.const(f"c{side}{depth}", 2.0))
            for side, end in zip("ab", ends, strict=True)
        ]
    s.op("out", "Sub", *ends)
    graphopt.optimize(s.graph, passes=["duplicates"], progress=steps.append)
    assert len(s.graph) == 203
    assert steps.count("duplicates") == 2


def test_twin_conditionals(tf):
    s = Sketch()
    x, flag = s.input("x"), s.input("flag", (), "bool")
    for side in "ab":
        switch = s.op(f"{side}/switch", "Switch", x, flag)
        s.op(side, "Merge", [s.op(f"{side}/no", "Abs", switch), s.op(f"{side}/yes", "Abs", switch + ":1")])
    s.op("out", "Pack", ["a", "b"])
    result, _ = optimized(s.graph, ["out", "x"], passes=["duplicates"])
    assert computing_ops(result) == ["Switch", "Abs", "Abs", "Merge", "Pack"]
    assert_same_bits(s.graph, result, *({"x": awkward_values((8,)), "flag": f} for f in (False, True)))


def test_only_constant_enters_of_one_frame(tf):
    s = Sketch()
    x = s.input("x", ())

    def body(frame):
        enters = [s.op(f"{frame}/{side}", "Enter", x, frame_name=frame, is_constant=True) for side in "ab"]
        return lambda value, _pivot: s.op(f"{frame}/sum", "AddN", [value, *enters])

    s.op("out", "Sub", s.loop("one", x, 2, body("one")), s.loop("two", x, 5, body("two")))
    result, _ = optimized(s.graph, passes=["duplicates"])
    assert sorted(s.graph.nodes.keys() - result.nodes.keys()) == ["one/b", "two/b", "two/zero"]
    spec = {"feeds": {"x:0": {"dtype": "float32", "shape": []}}, "fetches": ["out"]}
    assert oracle.judge(oracle.to_tensorflow(s.graph), oracle.to_tensorflow(result), spec) is None
