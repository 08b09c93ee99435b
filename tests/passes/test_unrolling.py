"""Loops are unrolled and their lists replaced, with the bits that TensorFlow gives for the original."""

import os

import numpy as np
import pytest

import graphopt
from graphopt import pipeline
from graphopt.passes.lower import list_shapes, own_functions, tensor_lists, unrolling
from graphopt.passes.lower.unrolling import copying, trips
from graphopt.rewrite.driver import rewrite
from graphopt.rewrite.options import Options
from graphopt.schema import pb
from tests import test_programs
from tests.support import converters, list_programs, loop_models, oracle, programs
from tests.support.listing import build

COUNT = int(os.environ.get("GRAPHOPT_PROGRAMS", "30"))
PASSES = [unrolling.PASS, tensor_lists.PASS, list_shapes.PASS, own_functions.PASS]
SPEC = {"feeds": {"x:0": {"dtype": "float32", "shape": loop_models.SHAPE}}, "fetches": ["Identity:0"]}
STATIC = {"outputs": ["Identity"], "input_shapes": {"x": loop_models.SHAPE}}


def unroll(graph, **options):
    """`optimize` with the passes on loops, and without the lowerings of a target, some of which round."""
    return rewrite(graph, pipeline.stages([*pipeline.OPTIMIZE, *PASSES]), Options.parse(options))


def as_graph(graph_def):
    return graphopt.Graph.from_proto(pb.GraphDef.FromString(graph_def.SerializeToString()))


def loops_and_lists(graph):
    ops = {node.op for body in graph.bodies() for node in body}
    return {
        op for op in ops if op.startswith(("TensorList", "TensorArray")) or op.endswith(("While", "Cond"))
    }


def reasons(report):
    return "\n".join(skip.reason for skip in report.skips)


def check_unrolled(graph_def, spec=SPEC, seeds=2):
    graph = as_graph(graph_def)
    unroll(graph, **STATIC)
    assert not loops_and_lists(graph)
    assert oracle.judge(graph_def, oracle.to_tensorflow(graph), spec, seeds) is None
    return graph


@pytest.mark.parametrize(
    "position", range(len(MODELS := list(loop_models.TRACED | loop_models.PLAIN))), ids=MODELS
)
def test_a_traced_model_is_left_with_plain_tensors(tf, position):
    make = (loop_models.TRACED | loop_models.PLAIN)[MODELS[position]]
    graph = check_unrolled(loop_models.traced(tf, make, lowered=position % 2 == 1))
    assert not any(node.control_inputs for node in graph)


@pytest.mark.parametrize("name", loop_models.PLAIN)
def test_so_is_a_model_with_tensor_arrays(tf, name):
    check_unrolled(loop_models.in_tensorflow_1(tf, loop_models.PLAIN[name]))


@pytest.mark.parametrize("lengths", [[1, 3], None], ids=["constant", "fed"])
def test_dynamic_rnn_stops_after_its_longest_sequence(tf, lengths):
    graph_def = loop_models.in_tensorflow_1(tf, lambda tf: loop_models.dynamic_rnn(tf, lengths))
    feeds = SPEC["feeds"] | ({} if lengths else {"lengths:0": {"dtype": "int32", "shape": [2], "high": 5}})
    graph = check_unrolled(graph_def, SPEC | {"feeds": feeds}, seeds=10)
    assert sum(node.op == "MatMul" for node in graph) == (3 if lengths else 4)


def test_tflite_takes_loops_that_stay_once_their_lists_have_shapes(tf):
    graph_def = loop_models.traced(tf, loop_models.TRACED["stacked"], lowered=False)
    expected, verdicts = converters.reference(graph_def, SPEC), []
    for skipped in (["unrolling"], ["unrolling", "list-shapes"]):
        graphopt.optimize(graph := as_graph(graph_def), target="tflite", skip_passes=skipped, **STATIC)
        verdicts.append(converters.verdict("TFLite", oracle.to_tensorflow(graph), SPEC, expected)[0])
    assert verdicts == [converters.RIGHT, converters.REFUSED]


def test_tf2onnx_takes_the_copies_of_a_conditional(tf):
    graph_def = loop_models.traced(tf, loop_models.PLAIN["branch on data"], lowered=False)
    graphopt.optimize(graph := as_graph(graph_def), target="onnx", **STATIC)
    expected = converters.reference(graph_def, SPEC)
    assert converters.verdict("tf2onnx", oracle.to_tensorflow(graph), SPEC, expected)[0] == converters.RIGHT


def check_list_program(tf, seed):
    graph_def, spec = list_programs.make_program(tf, seed)
    graph = as_graph(graph_def)
    shapes = {"x": [list_programs.ROWS, 2]} if seed % 5 else {}
    unroll(graph, outputs=spec["fetches"], input_shapes=shapes)
    assert oracle.judge(graph_def, oracle.to_tensorflow(graph), spec, seeds=6, may_drop=["n:0"]) is None
    assert not unroll(graph.copy(), outputs=spec["fetches"]).modified
    return graph


@pytest.mark.parametrize("seed", range(COUNT // 2))
def test_random_program_with_lists(tf, seed):
    check_list_program(tf, seed)


@pytest.mark.parametrize("seed", range(COUNT // 2))
def test_random_program_with_dead_branches(tf, seed):
    program = programs.make_program(tf, seed)
    with oracle.open_session(program.graph_def) as session:
        runs = [
            (feeds, {name: test_programs.fetch(tf, session, name, feeds) for name in program.fetches}, None)
            for feeds in program.feeds()
        ]
    test_programs.check_rewrite(tf, unroll, program, runs)


@pytest.mark.parametrize(
    ("method", "fault"),
    [("_masked", lambda self, write: write), ("_if_active", lambda self, name, value, *_: value)],
)
def test_the_programs_catch_an_idle_trip_that_leaves_something_behind(tf, monkeypatch, method, fault):
    monkeypatch.setattr(copying.Unrolling, method, fault)
    with pytest.raises(AssertionError):
        for seed in range(15):
            check_list_program(tf, seed)


def counting_loop(count, step="cell = Tanh(h)", results="next, cell", test="go = Less(i, count)"):
    """A While of `count` trips over `h`, which the lines of `step` make a `cell`. `n` is fed."""
    return build(
        "def body(i: int32, h, n: int32):\n    one = Const(1)\n    next = AddV2(i, one)\n"
        + "".join(f"    {line}\n" for line in step.split("; "))
        + f"    return {results.replace('cell', 'cell, n')}\n"
        + f"def test(i: int32, h, n: int32):\n    count = Const({count})\n"
        + "".join(f"    {line}\n" for line in test.split("; "))
        + "    return go\n"
        + "zero = Const(0)\nx = Placeholder(shape=[2])\nn = Placeholder(dtype=int32, shape=[])\n"
        + "loop = While([zero, x, n], body=body, cond=test)\ny = Neg(loop:1)"
    )


def test_the_limit_is_on_the_nodes_of_all_trips(monkeypatch):
    monkeypatch.setattr(trips, "MAX_NODES", 30)
    unroll(graph := counting_loop(10), outputs=["y"])
    assert sum(node.op == "Tanh" for node in graph) == 10
    report = unroll(graph := counting_loop(11), outputs=["y"])
    assert "more than 10 trips of 3 nodes" in reasons(report) and loops_and_lists(graph) == {"While"}


def test_an_endless_loop_is_counted_only_once(monkeypatch):
    monkeypatch.setattr(trips, "MAX_NODES", 300)
    runs, run = [], trips._run
    monkeypatch.setattr(trips, "_run", lambda *arguments: runs.append(1) or run(*arguments))
    report = unroll(counting_loop(1, test="go = GreaterEqual(count, count)"), outputs=["y"])
    assert "150 trips of 2 nodes" in reasons(report) and len(runs) == 2 * 150 + 1


def test_a_weight_is_stored_once():
    weights = np.arange(200.0).reshape(2, 100).tolist()
    step = f"w = Const({weights}); axis = Const(1); all = Sum(w, axis); wide = Const([2, 1]); column = Reshape(h, wide); scaled = Mul(column, w); cell = Max(scaled, axis)"  # noqa: E501
    unroll(graph := counting_loop(20, step), outputs=["y"])
    assert [node.attr("value").shape for node in graph if node.op == "Const"].count((2, 100)) == 1


def test_an_assert_that_no_result_needs_fails_on_the_same_trip(tf):
    step = "ok = NotEqual(i, n); check = Assert(ok, [i]); cell = Tanh(h)"
    unroll(graph := counting_loop(3, step, "next, cell ^check"), outputs=["y"])
    assert not loops_and_lists(graph)
    with oracle.open_session(oracle.to_tensorflow(graph)) as session:
        session.run("y:0", {"x:0": [1, 2], "n:0": 3})
        for trip in range(3):
            with pytest.raises(tf.errors.InvalidArgumentError, match=rf"assertion failed: \[{trip}\]"):
                session.run("y:0", {"x:0": [1, 2], "n:0": trip})


def test_prints_keep_their_order():
    step = "text = AsString(i); say = PrintV2(text); cell = Tanh(h)"
    unroll(graph := counting_loop(3, step, "next, cell ^say"), outputs=["y"])
    prints = [f"loop/trip_{trip}/say" for trip in range(3)]
    for count, name in enumerate(prints, 1):
        assert graph.ancestors([name]).intersection(prints) == set(prints[:count])
    assert graph.ancestors(["y"]).issuperset(prints)


@pytest.mark.parametrize(("seed", "copies"), [(0, 3), (7, 0)])
def test_a_random_op_is_copied_unless_it_has_a_seed(seed, copies):
    step = f"size = Const([2]); noise = RandomUniform(size, dtype=float32, seed={seed}); cell = Mul(h, noise)"
    report = unroll(graph := counting_loop(3, step), outputs=["y"])
    assert sum(node.op == "RandomUniform" for node in graph) == copies
    assert ("one seeded sequence" in reasons(report)) == bool(seed)


def test_a_loop_that_assigns_stays():
    step = "v = VarHandleOp(dtype=float32, shape=[2], shared_name='v'); set = AssignVariableOp(v, h); cell = Tanh(h)"  # noqa: E501
    report = unroll(graph := counting_loop(3, step, "next, cell ^set"), outputs=["y"])
    assert "a state or side effects" in reasons(report) and loops_and_lists(graph) == {"While"}


BOUNDED = "early = Less(i, count); wanted = Less(i, n); go = LogicalAnd(early, wanted)"


@pytest.mark.parametrize(
    ("step", "stays"),
    [
        ("cell = Tanh(h)", False),
        ("zero = Const(0); item = GatherV2(h, i, zero); cell = Mul(h, item)", True),
        ("d = Sub(n, i); q = FloorDiv(one, d); f = Cast(q, DstT=float32); cell = Mul(h, f)", True),
        ("ok = Less(i, n); check = Assert(ok, [i]); cell = Tanh(h) ^check", True),
    ],
)  # fmt: skip
def test_a_trip_that_may_be_idle_must_not_be_able_to_fail(step, stays):
    report = unroll(graph := counting_loop(4, step, test=BOUNDED), outputs=["y"])
    assert bool(loops_and_lists(graph)) == stays == ("pin it with --set n=VALUE" in reasons(report))


@pytest.mark.parametrize("option", [{"keep": ["loop"]}, {"keep": ["cell"]}, {"skip_ops": ["While"]}])
def test_a_protected_loop_stays(option):
    unroll(graph := counting_loop(2), outputs=["y"], **option)
    assert loops_and_lists(graph) == {"While"}


def test_a_while_that_is_an_output_keeps_its_ports():
    unroll(graph := counting_loop(2), outputs=["loop:1", "loop:0"])
    count, h = graphopt.Session(graph).run(["loop:0", "loop:1"], {"x": np.float32([0, 1]), "n": np.int32(0)})
    assert not loops_and_lists(graph) and count == 2
    np.testing.assert_allclose(h, np.tanh(np.tanh([0, 1])), rtol=1e-6)


def test_a_frame_with_nothing_between_its_enter_and_its_exit_stays():
    graph = build("x = Placeholder(shape=[])\nenter = Enter(x, frame_name='loop')\ny = Exit(enter)")
    rewrite(graph, pipeline.stages([unrolling.PASS]), Options.parse({"outputs": ["y"]}))
    assert [node.op for node in graph.execution_order()] == ["Placeholder", "Enter", "Exit"]
