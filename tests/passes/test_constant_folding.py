import numpy as np
import pytest

import graphopt
from graphopt import TensorRef
from graphopt.ir.builder import make_const
from graphopt.schema import pb
from tests.support import oracle
from tests.support.sketch import Sketch, encoded, ops, reasons, value_of

WEIGHT = np.random.default_rng(0).normal(size=(200, 200)).astype(np.float32)
X = {"x": {"dtype": "float32", "shape": [2]}}
FLAG = {"flag": {"dtype": "bool", "shape": []}}


def fold(g, outputs=("out",), **options):
    """Fold, and check that doing so again changes nothing."""
    report = graphopt.fold(g.graph, outputs=outputs, **options)
    assert not graphopt.fold(g.graph.copy(), outputs=outputs, **options).modified
    return report


def fold_and_judge(g, feeds, outputs=("out",), **options):
    before = oracle.to_tensorflow(g.graph)
    report = fold(g, outputs, **options)
    spec = {"feeds": feeds, "fetches": outputs}
    unnamed = feeds.keys() - set(options.get("inputs", ()))
    assert oracle.judge(before, oracle.to_tensorflow(g.graph), spec, may_drop=unnamed) is None
    return report


def test_only_the_end_of_a_constant_subgraph_is_stored():
    g = Sketch()
    root = g.op("root", "Sqrt", g.op("sum", "AddV2", g.const("a", 7.0), g.const("b", 9.0)), device="/cpu:0")
    g.op("out", "Mul", g.input("x"), root)
    [folded] = fold(g).folds
    assert ops(g.graph) == {"root": "Const", "x": "Placeholder", "out": "Mul"}
    assert (value_of(g.graph, "root"), g.graph["root"].device) == (4, "/cpu:0")
    assert (folded.node, folded.op, folded.replaced) == ("root", "Sqrt", ("a", "b", "sum"))


def test_a_small_result_does_not_vouch_for_a_large_one_from_inputs_of_the_same_shapes():
    g = Sketch()
    one = g.const("one", 1.0)
    for name, size in (("a", 2), ("b", 2), ("c", 100)):
        g.op(name, "Fill", g.const(f"{name}_size", np.int32([size])), one)
    report = fold(g, ["a", "b", "c"], max_constant_bytes=100)
    assert [g.graph[name].op for name in "abc"] == ["Const", "Const", "Fill"]
    assert "--max-constant-bytes" in reasons(report)["c"]


def test_each_consumer_of_a_split_gets_its_own_part():
    g = Sketch()
    g.op("split", "Split", g.const("axis", 0), g.const("all", [1.0, 2.0, 3.0]), num_split=3)
    g.op("out", "AddN", ["split:2", g.input("x"), "split:0"])
    fold(g)
    last, _, first = g.graph["out"].inputs
    assert (value_of(g.graph, first.node), value_of(g.graph, last.node)) == ([1], [3])
    assert len(g.graph) == 4


def test_a_multi_output_node_that_is_an_output_keeps_its_ports(tf):
    g = Sketch()
    g.op("top", "TopKV2", g.op("neg", "Neg", g.const("v", [3.0, 1.0, 2.0])), g.const("k", 2))
    fold_and_judge(g, {}, ["top:0", "top:1"])
    assert sorted(ops(g.graph).values()) == ["Const", "Const", "IdentityN"]


def test_shape_n_folds_only_its_known_outputs(tf):
    g = Sketch()
    g.op("shapes", "ShapeN", [g.input("x", [2]), g.input("y", [None])])
    g.op("out", "AddV2", "shapes:0", "shapes:1")
    fold_and_judge(g, X | {"y": {"dtype": "float32", "shape": [5]}})
    known, unknown = g.graph["out"].inputs
    assert (value_of(g.graph, known.node), unknown) == ([2], TensorRef("shapes", 1))


def test_a_new_const_inherits_every_control_input():
    g = Sketch()
    gates = [g.op(f"gate{i}", "NoOp") for i in range(100)]
    last = g.const("start", 1.0, after=gates[:1])
    for gate in gates[1:]:
        last = g.op(f"after_{gate}", "Neg", last, after=[gate])
    g.op("out", "Mul", g.input("x"), last)
    fold(g)
    assert g.graph[last].control_inputs == tuple(sorted(gates))


def test_inherited_control_inputs_do_not_grow_quadratically():
    g = Sketch()
    last, total = g.const("start", 1.0), g.input("x")
    for i in range(1000):
        last = g.op(f"c{i}", "Neg", last, after=[g.op(f"gate{i}", "NoOp")])
        total = g.op(f"sum{i}", "AddV2", total, last)
    fold(g, [total])
    assert sum(len(node.control_inputs) for node in g.graph) < 40 * 1000
    assert {f"gate{i}" for i in range(1000)} <= g.graph.ancestors([last])


def test_who_waited_for_a_folded_node_waits_for_its_controls():
    g = Sketch()
    gone = g.op("gone", "Neg", g.const("c", 1.0), after=[g.op("gate", "NoOp")])
    g.op("out", "Neg", g.input("x"), after=[gone])
    fold(g)
    assert g.graph["out"].control_inputs == ("gate",)


@pytest.mark.parametrize("source", ["x", "c"])
def test_a_value_from_a_switch_stays_in_its_branch(tf, source):
    g = Sketch()
    g.input("x", [2]), g.const("c", [1.0, 2.0])
    g.op("switch", "Switch", source, g.input("flag", [], "bool"))
    g.op("out", "Merge", [g.op("size", "Size", "switch:0"), g.op("rank", "Rank", "switch:1")])
    fold_and_judge(g, X | FLAG)
    assert (g.graph["size"].op, g.graph["rank"].op) == ("Const", "Const")


def test_a_constant_folded_in_a_loop_stays_in_its_frame(tf):
    g = Sketch()
    entered = g.op("entered", "Enter", g.const("c", 4.0), frame_name="w", is_constant=True)

    def body(value, _pivot):
        size = g.op("size", "Cast", g.op("count", "Size", value), DstT="float32")
        return g.op("body", "AddV2", value, g.op("step", "Mul", g.op("root", "Sqrt", entered), size))

    g.op("out", "Identity", g.loop("w", g.input("x", [2]), 3, body))
    fold_and_judge(g, X)
    assert value_of(g.graph, "step") == 4


def test_the_shape_of_a_growing_loop_variable_is_not_folded(tf):
    g = Sketch()

    def body(value, pivot):
        ones = g.op("ones", "Fill", g.op("shape", "Shape", value), g.const("one", 1.0, after=[pivot]))
        return g.op("body", "ConcatV2", [value, ones], g.const("axis", 0, after=[pivot]))

    g.op("out", "Size", g.loop("w", g.input("x", [2]), 3, body))
    fold_and_judge(g, X)
    assert (g.graph["shape"].op, g.graph["out"].op) == ("Shape", "Size")


def slice_of_shape(g, index):
    bounds = [g.const("begin", [index]), g.const("end", [index + 1]), g.const("step", [1])]
    return g.op("out", "StridedSlice", g.op("shape", "Shape", "x"), *bounds, shrink_axis_mask=1)


@pytest.mark.parametrize(("index", "op"), [(0, "StridedSlice"), (1, "Const")])
def test_a_slice_of_a_partly_known_shape_folds_where_it_is_known(index, op):
    g = Sketch()
    g.input("x", [None, 7])
    slice_of_shape(g, index)
    fold(g)
    assert g.graph["out"].op == op
    assert "x" in g.graph  # callers still feed it


@pytest.mark.parametrize(("producer", "op"), [(21, "Rank"), (22, "Const")])
def test_an_empty_shape_means_unknown_in_old_files(producer, op):
    g = Sketch(producer)
    g.op("out", "Rank", g.input("x", []))
    fold(g)
    assert g.graph["out"].op == op


def test_output_shapes_attrs_are_not_trusted():
    g = Sketch()
    claim = pb.AttrValue(list={"shape": [{"dim": [{"size": 3}]}]})
    g.op("out", "Shape", g.op("y", "Neg", g.input("x"), _output_shapes=claim))
    assert not fold(g).modified


def test_output_shapes_that_a_fixed_shape_contradicts_go(tf):
    g = Sketch()
    claim = pb.AttrValue(list={"shape": [{"dim": [{"size": 3}]}]})
    g.op("out", "Neg", g.input("x"), _output_shapes=claim)
    assert "_output_shapes" in fold(g, input_shapes={"x": [2]}).notes[0]
    [result] = oracle.run(oracle.to_tensorflow(g.graph), {"feeds": X, "fetches": ["out"]}, 1)
    assert result[0].shape == (2,)


def test_folding_a_shape_keeps_side_effects_upstream_of_it():
    g = Sketch()
    x = g.input("x", [2])
    check = g.op("check", "Assert", g.input("ok", [], "bool"), [x])
    g.op("out", "Shape", g.op("y", "Neg", x, after=[check]))
    fold(g)
    assert g.graph["out"].op == "Const"
    assert "check" in g.graph.ancestors(["out"])


@pytest.mark.parametrize("holds", [True, False])
def test_only_an_assert_that_holds_goes(holds):
    g = Sketch()
    x = g.input("x")
    g.op("out", "Neg", x, after=[g.op("check", "Assert", g.const("ok", holds), [x])])
    fold(g)
    assert ("check" in g.graph) is not holds


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "reason"),
    [
        ("RandomUniform", [[2]], {"dtype": "float32"}, "random"),
        ("StatelessRandomUniform", [[2], [1, 2]], {}, "random"),
        ("ReadFile", [np.array(b"/etc/hostname", object)], {}, "files"),
        ("CheckNumerics", [1.0], {"message": "m"}, "stateful"),
        ("TensorListReserve", [[2], 2], {"element_dtype": "float32"}, "variant"),
        ("PlaceholderWithDefault", [1.0], {"shape": []}, "--set"),
        ("Custom", [1.0], {}, "unknown"),
        ("FloorDiv", [1, 0], {}, "TensorFlow would fail"),
        ("FakeQuantWithMinMaxArgs", [1.0], {}, "--fold-quantized"),
        ("Cast", [np.ones((40, 40), np.int8)], {"DstT": "float32"}, "--fold-quantized"),
    ],
)
def test_what_must_not_fold_stays_with_a_reason(op, inputs, attrs, reason):
    g = Sketch()
    g.op("out", op, *[g.const(f"in{i}", value) for i, value in enumerate(inputs)], **attrs)
    report = fold(g)
    assert not report.modified
    assert reason in reasons(report)["out"]


def test_quantisation_folds_when_asked():
    g = Sketch()
    g.op("out", "FakeQuantWithMinMaxArgs", g.const("w", [0.3, 1.7]))
    fold(g, fold_quantized=True)
    assert ops(g.graph) == {"out": "Const"}


def test_a_computed_nan_has_one_bit_pattern():
    g = Sketch()
    g.op("out", "Neg", g.op("root", "Sqrt", g.const("c", [-1.0, 4.0])))
    fold(g)
    assert value_of(g.graph, "out").view(np.uint32).tolist() == [0x7FC00000, 0xC0000000]


def test_a_result_past_the_limit_is_not_computed_but_its_shape_is_known():
    g = Sketch()
    huge = g.op("huge", "Fill", g.const("dims", [10**6, 10**6]), g.const("one", 1.0))
    g.op("out", "Sum", huge, g.const("axes", [0, 1])), g.op("shape", "Shape", huge)
    assert "--max-constant-bytes" in reasons(fold(g, ["out", "shape"]))["huge"]
    assert value_of(g.graph, "shape").tolist() == [10**6, 10**6]


def test_a_huge_splat_is_never_expanded():
    g = Sketch()
    splat = g.const("splat", np.broadcast_to(np.float32(1), (10**6, 10**6)))
    g.op("out", "Neg", g.op("read", "Identity", splat)), g.op("sum", "Sum", splat, g.const("axes", [0, 1]))
    assert reasons(fold(g, ["out", "sum"])).keys() == {"out", "sum"}
    assert len(encoded(g.graph)) < 500


def test_a_uniform_result_is_a_splat_only_if_it_was_not_stored_in_full():
    g = Sketch()
    g.graph.add(make_const("w", np.ones((100, 100), np.float32), may_splat=False))
    g.op("dense", "Neg", "w"), g.op("splat", "Fill", g.const("dims", [100, 100]), g.const("one", 1.0))
    fold(g, ["dense", "splat"])
    assert len(g.graph["splat"].encode()) < 100 < 40_000 < len(g.graph["dense"].encode())


def test_a_group_of_folded_nodes_leaves_no_empty_no_op():
    g = Sketch()
    read = g.op("read", "Identity", g.const("w", 2.0))
    g.op("out", "Mul", g.input("x"), read, after=[g.op("group", "NoOp", after=[read])])
    fold(g)
    assert ops(g.graph) == {"w": "Const", "x": "Placeholder", "out": "Mul"}


def test_strings_cannot_double_without_bound():
    g = Sketch()
    last = g.const("s", np.array(b"x" * 1000, object))
    for i in range(50):
        last = g.op(f"twice{i}", "StringJoin", [last, last])
    fold(g, [last])
    assert len(encoded(g.graph)) < 2**20


def test_growth_is_net_of_the_inputs_freed():
    g = Sketch()
    w = g.const("w", WEIGHT)
    g.op("out", "MatMul", g.input("x"), g.op("scaled", "AddV2", g.op("a", "Neg", w), g.op("b", "Abs", w)))
    fold(g)
    assert ops(g.graph) == {"scaled": "Const", "x": "Placeholder", "out": "MatMul"}


@pytest.mark.parametrize(("max_growth", "op"), [(65536, "Neg"), (2**20, "Const")])
def test_a_shared_weight_is_not_stored_twice(max_growth, op):
    g = Sketch()
    w = g.const("w", WEIGHT)
    g.op("out", "AddN", [g.input("x"), w, g.op("neg", "Neg", w)])
    fold(g, max_growth=max_growth)
    assert g.graph["neg"].op == op


def test_an_identity_of_a_weight_is_forwarded_and_never_copied():
    g = Sketch()
    w = g.const("w", WEIGHT[:10])
    gated = g.op("gated", "Identity", w, after=[g.op("gate", "NoOp")])
    g.op("out", "AddN", [g.input("x"), g.op("read", "Identity", w), gated])
    weight = g.graph["w"]
    assert "copy" in reasons(fold(g))["gated"]
    assert g.graph["w"] is weight
    assert [ref.node for ref in g.graph["out"].inputs] == ["x", "w", "gated"]


@pytest.mark.parametrize(
    "option", [{"keep": ["mi*"]}, {"skip_ops": ["Sqrt"]}, {"consider": lambda node: node.name != "mid"}]
)
def test_a_vetoed_node_stays_while_its_inputs_fold(option):
    g = Sketch()
    g.op("out", "Neg", g.op("mid", "Sqrt", g.op("first", "Abs", g.const("c", 4.0))))
    assert "mid" in reasons(fold(g, **option))
    assert ops(g.graph) == {"first": "Const", "mid": "Sqrt", "out": "Neg"}


def test_folding_runs_inside_functions_and_keeps_their_side_effects(tf):
    @tf.function(autograph=False)
    def inner(x):
        tf.debugging.Assert(tf.constant(1) < 2, [x])
        tf.debugging.Assert(x[0] >= 0, [x])
        return x * tf.sqrt(tf.constant(2.0) + 7)

    traced = tf.function(lambda x: tf.identity(inner(x), "out"), autograph=False)
    before = traced.get_concrete_function(tf.TensorSpec([2], name="x")).graph.as_graph_def()
    graph = graphopt.Graph.from_proto(pb.GraphDef.FromString(before.SerializeToString()))
    report = graphopt.fold(graph, outputs=["out"])
    assert "Sqrt" not in report.ops_after
    assert report.ops_after["Assert"] >= 1
    assert oracle.judge(before, oracle.to_tensorflow(graph), {"feeds": X, "fetches": ["out"]}) is None
    assert not graphopt.fold(graph, outputs=["out"]).modified
