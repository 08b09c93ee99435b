"""On awkward shapes, the work that can be counted grows no faster than the graph. Nothing here is timed."""

import cProfile

import numpy as np
import pytest

import graphopt
from benchmarks import model_shapes, scale, shapes
from benchmarks.sketch import new_graph
from graphopt.runtime.dataflow import Dataflow


def build(shape, size):
    return graphopt.Graph.from_proto(getattr(shapes, shape)(size))


def pass_runs(rewrite, graph):
    """How many passes sweep the top level until it settles."""
    steps = []
    rewrite(graph, progress=steps.append)
    return sum(" in " not in step for step in steps)


@pytest.mark.parametrize("rewrite", [graphopt.fold, graphopt.optimize])
@pytest.mark.parametrize("shape", scale.SIZES)
def test_a_larger_graph_takes_no_more_sweeps(shape, rewrite):
    original, graph = build(shape, 40), build(shape, 40)
    assert pass_runs(rewrite, build(shape, 120)) <= pass_runs(rewrite, graph)
    result = graphopt.verify(original, graph)
    assert result, result.reason


@pytest.mark.parametrize("shape", ["constant_conds", "constant_ifs", "idle_loops"])
def test_a_chain_of_decisions_longer_than_the_round_limit_folds_whole(shape):
    graph = build(shape, 120)
    graphopt.optimize(graph)
    assert sorted(node.op for node in graph) == ["AddV2", "Const", "Placeholder"]


def test_more_asserts_than_a_node_remembers_keep_few_control_edges():
    graph = build("assert_chain", 1500)
    assert pass_runs(graphopt.optimize, graph) == pass_runs(graphopt.optimize, build("assert_chain", 150))
    assert sum(len(node.control_inputs) for node in graph) <= 2 * 1500


def test_the_last_iteration_of_a_loop_does_not_walk_every_loop_inside(monkeypatch):
    finished, finish = [], Dataflow.finish
    monkeypatch.setattr(Dataflow, "finish", lambda *arguments: finished.append(finish(*arguments)))
    graph = build("nested_loops", 60)
    [result] = graphopt.Session(graph).run(["loop0/exit:0"], {"x:0": np.float32(0)})
    assert result == 60 * 20
    assert len(finished) < 4 * len(graph)


def test_a_loop_that_was_dead_before_runs_when_it_is_live():
    """The inner loop is in a branch that only the outer loop's third iteration takes."""
    graph_def, g = new_graph()
    x = shapes._open_loop(g, "outer/", g.placeholder("x"), limit=50)
    early = g.op("early", "Less", x, g.number("forty", 40, "^" + x))
    branch = g.op("branch", "Switch", x, early)
    inner = shapes._close_loop(g, "inner/", shapes._open_loop(g, "inner/", branch, limit=85))
    out = shapes._close_loop(g, "outer/", g.op("join", "Merge", inner, branch + ":1", N={"i": 2}))
    session = graphopt.Session(graphopt.Graph.from_proto(graph_def))
    assert session.run([out + ":0"], {"x:0": np.float32(0)}) == [
        120
    ]  # 0, 20, 40, then 100 from the inner loop


def calls_made(function, *arguments, **options):
    with cProfile.Profile() as profile:
        function(*arguments, **options)
    return sum(entry.callcount for entry in profile.getstats())


def assert_linear(small, medium, large):
    """Of counts at three evenly spaced sizes."""
    assert large - medium <= 1.015 * (medium - small)


@pytest.mark.parametrize("shape", scale.MODEL_SIZES)
def test_freezing_each_further_variable_or_signature_takes_as_many_calls(shape, tmp_path):
    counts = []
    for size in (2, 60, 120, 180):  # the first fills the caches
        model_shapes.write(shape, size, folder := tmp_path / str(size))
        model, frozen = graphopt.load(folder), graphopt.load(folder)
        counts.append(calls_made(graphopt.freeze, frozen, keep_container=False))
    assert_linear(*counts[1:])
    assert graphopt.verify(model, frozen)


def test_each_further_unrolled_step_takes_as_many_calls():
    graphs = [build("loop_steps", steps) for steps in (2, 40, 80, 120)]
    assert_linear(*[calls_made(graphopt.optimize, graph, target="opencv") for graph in graphs][1:])
    assert sum(node.op == "Sin" for node in graphs[-1]) == 120
    assert graphopt.verify(build("loop_steps", 120), graphs[-1])
