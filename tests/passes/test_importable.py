"""TensorFlow imports the result of a rewrite, whatever its shape functions now see."""

import numpy as np
import pytest

import graphopt
from graphopt.analysis.values.shape_notes import shape_note
from graphopt.schema import pb
from tests.support.programs import v1_graph
from tests.support.rewrites import assert_same_bits, optimized
from tests.support.sketch import Sketch, ops

X = np.float32([1, 2])
REWRITES = [graphopt.fold, graphopt.optimize]


def rewritten(rewrite, graph, **options):
    after = graph.copy()
    report = rewrite(after, outputs=["out"], **options)
    assert not rewrite(after.copy(), outputs=["out"]).modified
    return after, report


def behind_a_merge(g, tensor):
    """`tensor`, with its shape hidden by a conditional that always gives it."""
    g.op("fixed", "Switch", tensor, g.const("no", False))
    return g.op("either", "Merge", ["fixed:0", g.op("other", "ExpandDims", "fixed:1", g.const("zero", 0))])


def in_a_branch(g, tensor, compute):
    g.op("gate", "Switch", tensor, g.input("p", [], "bool"))
    g.op("out", "Merge", ["gate:0", compute("gate:1")])


def slice_of(g, name, vector, begin, end, stride, **masks):
    bounds = [g.const(f"{name}/{index}", [value]) for index, value in enumerate((begin, end, stride))]
    return g.op(name, "StridedSlice", vector, *bounds, **masks)


@pytest.mark.parametrize(
    ("bounds", "masks"),
    [((0, 0, -1), {"begin_mask": 1, "end_mask": 1}), ((2, 1, 1), {}), ((-5, 2, 1), {}), ((0, -7, 1), {})],
)
def test_a_slice_of_a_shape_that_the_import_cannot_follow_stays_hidden(tf, bounds, masks):
    g = Sketch()
    sliced = slice_of(g, "slice", g.op("shape", "Shape", g.input("x", [None, None])), *bounds, **masks)
    joined = g.op(
        "joined", "ConcatV2", [g.op("copy", "Identity", sliced), g.const("more", [2])], g.const("0", 0)
    )
    g.op("out", "Fill", joined, g.const("one", 1.0))
    after, _ = optimized(g.graph)
    assert_same_bits(g.graph, after, {"x": np.ones((2, 3), np.float32)})
    assert "PlaceholderWithDefault" not in ops(after).values()  # which tf2onnx would refuse


@pytest.mark.parametrize("rewrite", REWRITES)
def test_folding_a_shape_does_not_expose_a_failing_branch(tf, rewrite):
    g = Sketch()
    shape = g.op("same", "AddV2", g.op("shape", "Shape", g.input("x", [None, 3])), g.const("zero", 0))
    filled = g.op("filled", "Fill", slice_of(g, "tail", shape, 1, 0, 1, end_mask=1), g.const("one", 1.0))
    in_a_branch(g, filled, lambda value: g.op("sum", "AddV2", value, g.const("two", [1.0, 2.0])))
    after, report = rewritten(rewrite, g.graph)
    assert_same_bits(g.graph, after, *[{"x": np.ones((2, 3), np.float32), "p": p} for p in (False, True)])
    assert report.inputs == ("p:0", "x:0")


@pytest.mark.parametrize("rewrite", REWRITES)
@pytest.mark.parametrize(
    "op", ["MatrixInverse", "Cholesky", "RGBToHSV", "MatrixExponential", "NthElement", "Qr"]
)
def test_an_op_without_a_shape_rule_sees_no_shape_that_it_might_refuse(tf, rewrite, op):
    g = Sketch(producer=20)
    x = g.input("x", [2]) if op != "NthElement" else g.op("sum", "Sum", g.input("x", [2]), g.const("axis", 0))
    extra = [g.const("n", 0)] if op == "NthElement" else []
    in_a_branch(g, behind_a_merge(g, x), lambda value: g.op("unknown", op, value, *extra))
    after, report = rewritten(rewrite, g.graph)
    assert_same_bits(g.graph, after, {"x": X, "p": False})
    assert any("might refuse 'unknown'" in note for note in report.notes)


def test_the_readers_of_a_screened_node_are_still_in_its_branch():
    g = Sketch()
    vector = behind_a_merge(g, g.input("x", [2]))

    def branch(value):
        g.op("custom", "Custom", g.op("inverse", "MatrixInverse", value), vector)
        return g.op("copy", "Identity", value, after=["custom"])

    in_a_branch(g, vector, branch)
    _, report = rewritten(graphopt.fold, g.graph)
    assert [note.split("'")[2] for note in report.notes if "might refuse" in note] == ["inverse", "custom"]


def test_an_op_without_a_shape_rule_needs_no_screen_for_shapes_that_fit(tf):
    g = Sketch()
    in_a_branch(
        g, behind_a_merge(g, g.input("x", [2, 2])), lambda value: g.op("inverse", "MatrixInverse", value)
    )
    after, report = rewritten(graphopt.optimize, g.graph)
    assert "PlaceholderWithDefault" not in ops(after).values()
    assert not report.notes


@pytest.mark.parametrize("source", ["variable", "note", "pattern", "list", "unknown op"])
def test_a_shape_that_only_the_import_knows_stays_hidden(tf, source):
    g = Sketch()
    x = g.input("x", [2] if source == "unknown op" else None)
    if source == "variable":
        handle = g.op("v", "VarHandleOp", dtype="float32", shape=[2], shared_name="v")
        write = g.op("write", "AssignVariableOp", handle, x)
        x = g.op("read", "ReadVariableOp", handle, dtype="float32", after=[write])
    elif source == "note":
        x = g.op("noted", "Neg", x, _output_shapes=shape_note((2,)))
    elif source == "pattern":
        x = g.op("digamma", "Digamma", g.op("pair", "Reshape", x, g.const("two", [2])))
    elif source == "list":
        unknown = g.const("any", -1)
        rows = g.op(
            "list", "TensorListFromTensor", g.op("row", "Reshape", x, g.const("one", [1, 2])), unknown
        )
        x = g.op("item", "TensorListGetItem", rows, g.const("first", 0), unknown, element_dtype="float32")
    else:
        x = g.op("bessel", "BesselJ0", x)
    in_a_branch(g, behind_a_merge(g, x), lambda value: g.op("sum", "AddV2", value, g.const("c", [1.0, 2, 3])))
    after, _ = rewritten(graphopt.fold, g.graph)
    assert_same_bits(g.graph, after, {"x": X, "p": False})


def test_a_size_that_only_a_removed_note_gave_is_still_shown(tf):
    g = Sketch()
    copy = g.op("copy", "Identity", g.input("x", [None]), _output_shapes=shape_note((1,)))
    sizes = [g.const(name, value) for name, value in {"k": 0, "rows": 1, "columns": 2}.items()]
    g.op("out", "MatrixDiagV3", copy, *sizes, g.const("padding", 0.0))
    after, _ = optimized(g.graph)
    assert_same_bits(g.graph, after, {"x": X[:1]})
    assert "PlaceholderWithDefault" not in ops(after).values()


@pytest.mark.parametrize("rewrite", REWRITES)
@pytest.mark.parametrize("op", ["MaxPool", "AvgPool", "Conv2D"])
def test_an_image_smaller_than_the_window_still_imports(tf, rewrite, op):
    g = Sketch()
    x = g.input("x", [1, None, None, 1])
    window = {"ksize": [1, 2, 2, 1]} if op != "Conv2D" else {}
    weights = [] if window else [g.const("filter", np.ones((2, 2, 1, 1), np.float32))]
    g.op("out", op, x, *weights, strides=[1, 2, 2, 1], padding="VALID", **window)
    after, _ = rewritten(rewrite, g.graph, input_shapes={"x": [1, 1, 1, 1]})
    assert_same_bits(g.graph, after, {"x": np.ones((1, 1, 1, 1), np.float32)})


@pytest.mark.parametrize("rewrite", REWRITES)
def test_a_fixed_shape_may_fail_in_a_branch_only_if_the_import_cannot_tell(tf, rewrite):
    def graph(hide):
        g = Sketch()
        x = hide(g, g.input("x", [None]))
        in_a_branch(g, x, lambda value: g.op("sum", "AddV2", value, g.const("three", [1.0, 2.0, 3.0])))
        return g.graph

    shapes = {"input_shapes": {"x": [2]}}
    after, report = rewritten(rewrite, hidden := graph(behind_a_merge), **shapes)
    assert_same_bits(hidden, after, {"x": X, "p": False})
    assert any("'sum' fails whenever it runs" in note for note in report.notes)
    for refused, pins in [(hidden, {"p": True}), (graph(lambda _, x: x), {})]:
        with pytest.raises(graphopt.InvalidArgumentError, match=r"fails: shapes \[2\] and \[3\]"):
            rewritten(rewrite, refused, pins=pins, **shapes)


@pytest.mark.parametrize("fails", ["inside", "after"])
def test_the_import_follows_shapes_through_a_call(tf, fails):
    with v1_graph(tf):
        x, p = tf.compat.v1.placeholder(tf.float32, [2], "x"), tf.compat.v1.placeholder(tf.bool, [], "p")
        _, hidden = tf.raw_ops.Switch(data=x, pred=True)
        hidden, _ = tf.raw_ops.Merge(inputs=[hidden, tf.raw_ops.Switch(data=[[1.0]], pred=True)[0]])
        skipped, taken = tf.raw_ops.Switch(data=hidden, pred=p)
        steps = [tf.negative, lambda value: value + tf.ones([3])]
        first, second = steps if fails == "after" else steps[::-1]
        called = tf.function(first, [tf.TensorSpec(None)], autograph=False)(taken)
        graph = tf.raw_ops.Merge(inputs=[skipped, second(called)], name="out")[0].graph
    before = graphopt.Graph.from_proto(pb.GraphDef.FromString(graph.as_graph_def().SerializeToString()))
    after, _ = rewritten(graphopt.fold, before)
    assert_same_bits(before, after, {"x": X, "p": False}, {"x": X, "p": True})


def test_a_node_that_never_imported_is_not_screened():
    g = Sketch()
    g.op("out", "AddV2", g.input("x", [2]), g.op("three", "Neg", g.const("c", [1.0, 2, 3])))
    graphopt.fold(g.graph)
    assert ops(g.graph) == {"x": "Placeholder", "three": "Const", "out": "AddV2"}


@pytest.mark.parametrize("rewrite", REWRITES)
def test_a_function_body_still_loads_in_python(tf, tmp_path, rewrite):
    def reverse(x):
        sizes = tf.identity(tf.shape(x)[::-1])
        # Inference follows `+ 0` and the import does not, so folding shows it a vector that is too long.
        long = tf.ones((tf.shape(x) + 0)[1:])
        return tf.zeros(sizes), tf.raw_ops.AddV2(x=long, y=tf.ones([2]))

    module = tf.Module()
    module.f = tf.function(reverse, input_signature=[tf.TensorSpec([None, 3])], autograph=False)
    module.g = tf.function(tf.negative, input_signature=[tf.TensorSpec([2])], autograph=False)
    tf.saved_model.save(module, tmp_path / "before", signatures=module.g)
    graph = graphopt.load(tmp_path / "before")
    rewrite(graph)
    graphopt.save(graph, tmp_path / "after")
    assert tf.saved_model.load(tmp_path / "after").g(X).numpy().tolist() == [-1, -2]


@pytest.mark.parametrize("rewrite", REWRITES)
def test_a_malformed_function_stops_the_rewrite_only_if_it_is_called(tf, rewrite):
    with v1_graph(tf) as graph:
        x = tf.compat.v1.placeholder(tf.float32, [2], "x")
        tf.identity(tf.function(lambda a: -a, autograph=False)(x), "out")
        tf.abs(x, "other")
    graph_def = pb.GraphDef.FromString(graph.as_graph_def().SerializeToString())
    next(n for n in graph_def.library.function[0].node_def if n.op == "Neg").attr["T"].type = pb.DT_INT32
    graph = graphopt.Graph.from_proto(graph_def)
    with pytest.raises(graphopt.InvalidGraphError, match="'Neg'"):
        rewrite(graph, outputs=["out"])
    rewrite(graph, outputs=["other"])
    assert ops(graph) == {"x": "Placeholder", "other": "Abs"}
