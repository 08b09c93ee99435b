"""Faults and orderings that only a rewrite brings to light."""

import numpy as np
import pytest

import graphopt
from graphopt.schema import pb
from tests.support.programs import v1_graph
from tests.support.rewrites import assert_same_bits, optimized, results
from tests.support.sketch import Sketch, ops

X = np.float32([1, 2])


def test_inlining_a_call_that_would_fail_leaves_the_graph_importable(tf):
    with v1_graph(tf):
        x, p = tf.compat.v1.placeholder(tf.float32, [2], "x"), tf.compat.v1.placeholder(tf.bool, [], "p")
        add = tf.function(lambda a: a + tf.ones([3]), autograph=False)
        branch = add.get_concrete_function(tf.TensorSpec([None]))

        def failing():
            branch.add_to_graph()
            return tf.raw_ops.If(
                cond=True, input=[x], Tout=[x.dtype], then_branch=branch, else_branch=branch
            )[0]

        out = tf.identity(tf.cond(p, failing, lambda: -x), "out")
    before = graphopt.Graph.from_proto(pb.GraphDef.FromString(out.graph.as_graph_def().SerializeToString()))
    after, report = optimized(before)
    assert_same_bits(before, after, {"x": X, "p": False}, {"x": X, "p": True})
    assert any("fails whenever it runs" in note for note in report.notes)
    assert graphopt.verify(before, after, outputs=["out"], feeds={"x": X, "p": False})


def test_removing_a_merge_that_hid_a_shape_leaves_the_graph_importable(tf):
    g = Sketch()
    g.op("fixed", "Switch", g.input("x", [2]), g.const("no", False))
    g.op("either", "Merge", ["fixed:0", g.op("longer", "Tile", "fixed:1", g.const("twice", [2]))])
    g.op("gate", "Switch", "either", g.input("p", [], "bool"))
    g.op("out", "Merge", ["gate:0", g.op("sum", "AddV2", "gate:1", g.const("four", [1.0, 2, 3, 4]))])
    after = g.graph.copy()
    graphopt.fold(after, outputs=["out"])
    assert_same_bits(g.graph, after, {"x": X, "p": False}, {"x": X, "p": True})
    assert "longer" not in after
    assert not graphopt.fold(after, outputs=["out"]).modified


def test_a_frame_fault_stops_the_rewrite_only_in_a_branch_that_may_run(tf):
    g = Sketch()
    g.op("gate", "Switch", g.input("x", [2]), g.input("training", [], "bool"))
    looped = g.loop("loop", "gate:1", 2, lambda value, _: g.op("bad", "Mul", value, g.const("lost", 2.0)))
    g.op("out", "Merge", [looped, g.op("neg", "Neg", "gate:0")])
    for pins in ({}, {"training": True}):
        with pytest.raises(graphopt.InvalidGraphError, match="'lost'"):
            graphopt.fold(g.graph, outputs=["out"], pins=pins)
    graphopt.fold(g.graph, outputs=["out:0", "out:1"], pins={"training": False})
    [[value, index]] = results(g.graph, [{"x": X}], ["out:0", "out:1"])
    assert (value.tolist(), index) == ([-1, -2], 1)
    assert not {"Switch", "Merge", "Enter"} & set(ops(g.graph).values())


@pytest.mark.parametrize("rewrite", [graphopt.fold, graphopt.optimize])
@pytest.mark.parametrize("is_resource", [True, False])
def test_a_write_stays_after_the_read_whose_shape_it_used(rewrite, is_resource):
    g = Sketch()
    g.op("v", "VarHandleOp" if is_resource else "VariableV2", dtype="float32", shape=[2], shared_name="v")
    read = g.op("read", "ReadVariableOp", "v", dtype="float32") if is_resource else g.op("read", "Neg", "v")
    shape = g.op("shape", "Shape", g.op("out", "Reshape", read, g.const("two", [2])))
    zeros = g.op("zeros", "Fill", shape, g.const("zero", 0.0))
    g.op("reset", "AssignVariableOp" if is_resource else "Assign", "v", zeros)
    rewrite(g.graph, outputs=["out", "reset"])
    assert ops(g.graph)["zeros"] == "Const"
    assert "read" in g.graph.ancestors(["reset"])


def test_a_fed_node_is_cut_off_once_nothing_waits_for_it():
    g = Sketch()
    fed = g.op("fed", "Neg", g.input("x", [2]))
    g.op("gate", "Switch", fed, g.const("no", False))
    g.op("out", "Merge", ["gate:0", g.op("dead", "Neg", "gate:1", after=[fed])])
    report = graphopt.fold(g.graph, inputs=["fed"])
    assert ops(g.graph) == {"fed": "Placeholder", "out": "Identity"}
    assert not any("Left what computes" in note for note in report.notes)


def test_a_reshape_keeps_a_target_that_is_not_to_be_touched():
    g = Sketch()
    g.op("out", "Reshape", g.input("x"), g.const("target", [-1]))
    assert not graphopt.optimize(g.graph, skip_ops=["Const"]).modified


def test_what_an_in_place_op_writes_into_is_made_afresh_in_each_run(tf):
    g = Sketch()
    ones = g.op("ones", "Fill", g.op("dims", "Abs", g.const("signed", [-2])), g.const("one", 1.0))
    g.op("out", "Neg", g.op("add", "InplaceAdd", ones, g.const("rows", [0, 1]), g.input("x", [2])))
    after, _ = optimized(g.graph)
    assert_same_bits(g.graph, after, {"x": X}, {"x": X})
    assert ops(after)["dims"] == "Const"


def test_an_argument_or_result_does_not_stand_for_a_control_edge_of_a_call(tf):
    """TensorFlow inlines calls as it runs them, and then each node waits only for what it reads."""
    with v1_graph(tf) as graph:
        x = tf.compat.v1.placeholder(tf.float32, [2], "x")
        v = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[2], shared_name="v")

        def read(handle=v):
            return tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)

        scale = tf.function(lambda a, handle: a * read(handle), autograph=False)
        write = tf.raw_ops.AssignVariableOp(resource=v, value=x, name="write")
        with tf.control_dependencies([write]):
            called = scale(read(), v)
        reset = tf.raw_ops.AssignVariableOp(resource=v, value=called, name="reset")
        with tf.control_dependencies([reset]):
            tf.identity(read(), "out")
    graph_def = pb.GraphDef.FromString(graph.as_graph_def().SerializeToString())
    # As `tf.function` orders them. `tf.control_dependencies` would leave these out.
    edges = {called.op.name: ["^write"], "reset": [f"^{called.op.name}"]}
    for node in graph_def.node:
        node.input.extend(edges.get(node.name, ()))
    before = graphopt.Graph.from_proto(graph_def)
    after, _ = optimized(before, skip_passes=["inlining"])
    assert after[called.op.name].control_inputs == ("write",)
    assert after["reset"].control_inputs == (called.op.name,)
    assert_same_bits(before, after, {"x": X}, {"x": -X})
