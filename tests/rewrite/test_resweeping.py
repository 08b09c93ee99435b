"""Inferring again after an edit finds what a first sweep would."""

import numpy as np
import pytest

from graphopt import Graph
from graphopt.analysis.values.constants import Evaluator
from graphopt.analysis.values.inference import Sweep, infer
from graphopt.analysis.values.limits import Limits
from graphopt.ir.builder import NodeBuilder, make_const
from graphopt.ir.changes import Patch
from graphopt.rewrite.resweeping import Earlier, Resweep


def reshaping():
    """Reshape x to its own batch size and a constant tail, and sum an axis away."""
    graph = Graph()
    NodeBuilder("x", "Placeholder").attr("dtype", "float32").attr("shape", (None, 6)).add_to(graph)
    for name, value in {"first": [0], "tail": [2, 3], "zero": 0, "axis": 1}.items():
        graph.add(make_const(name, np.array(value, np.int32)))
    NodeBuilder("shape", "Shape").input("x").add_to(graph)
    NodeBuilder("batch", "GatherV2").input("shape", "first", "zero").add_to(graph)
    NodeBuilder("target", "ConcatV2").input("batch", "tail", "zero").add_to(graph)
    NodeBuilder("split", "Reshape").input("x", "target").add_to(graph)
    NodeBuilder("y", "Sum").input("split", "axis").add_to(graph)
    return graph


def facts(found):
    outputs = {
        name: [(k.shape, k.is_constant, k.ints()) for k in each] for name, each in found.outputs.items()
    }
    return outputs, found.declined, found.conflicts, found.dead


@pytest.mark.parametrize(
    ("edit", "hidden", "shape"),
    [
        (lambda graph: None, {}, (None, 3)),
        (lambda graph: graph.set_attr("y", "keep_dims", True), {}, (None, 1, 3)),
        (lambda graph: graph.set_attr("x", "shape", (5, 6)), {}, (5, 3)),
        (lambda graph: graph.set_input("y", 1, "zero"), {}, (2, 3)),
        (lambda graph: graph.apply(Patch({"tail": make_const("tail", np.int32([3, 2]))})), {}, (None, 2)),
        (lambda graph: None, {"tail": "it is kept"}, (None, None)),
        (lambda graph: None, {"target": "it is kept"}, (None, None)),
    ],
)
def test_only_what_still_holds_is_reused(edit, hidden, shape):
    graph = reshaping()
    earlier = Earlier(graph.nodes.copy(), infer(graph))
    edit(graph)
    found = Resweep(earlier, graph, (), (), hidden, Evaluator(Limits())).run()
    assert facts(found) == facts(infer(graph, without_values=hidden))
    assert found.outputs["y"][0].shape == shape


def test_an_unchanged_node_is_not_worked_out_again(monkeypatch):
    graph, visited, visit = reshaping(), [], Sweep.visit_operation
    earlier = Earlier(graph.nodes.copy(), infer(graph))
    monkeypatch.setattr(
        Sweep, "visit_operation", lambda *given: visited.append(given[1].name) or visit(*given)
    )
    graph.set_attr("y", "keep_dims", True)
    Resweep(earlier, graph, (), (), {}, Evaluator(Limits())).run()
    assert visited == ["shape", "split", "y"]  # the first two read the input, which is looked at anew
