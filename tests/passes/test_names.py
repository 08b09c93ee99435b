import pytest

import graphopt
from tests.support.sketch import Sketch, encoded, value_of


def sample(prefix=""):
    g = Sketch()
    g.op("split", "Split", g.const("axis", 0), g.const("pair", [1.0, 2.0]), num_split=2)
    same = [g.op(prefix + name, "Neg", g.const(f"{name}/in", 3.0)) for name in "ba"]
    g.op("out", "AddN", [g.input("x"), *same, "split:1", "split:0"], after=same[:1])
    g.op("also", "Abs", "pair")
    return g.graph


def names(graph, generator):
    graphopt.fold(graph, name_generator=generator)
    assert graph["also"].op == "Const"  # an output keeps its name
    assert graph["out"].control_inputs == (graph["out"].inputs[1].node,)
    assert [value_of(graph, ref.node).item() for ref in graph["out"].inputs[1:]] == [-3, -3, 2, 1]
    return [ref.node for ref in graph["out"].inputs[1:]]


def test_keep_derives_names_only_for_several_outputs():
    assert names(sample(), "keep") == ["b", "a", "split/output_1", "split/output_0"]


def test_counter_counts_per_run_in_name_order():
    expected = ["b/_1__cf__1", "a/_0__cf__0", "split/_3__cf__3", "split/_2__cf__2"]
    assert names(sample(), "counter") == names(sample(), "counter") == expected


def test_hash_depends_on_content_alone_and_stays_unique():
    hashed = names(sample(), "hash")
    assert hashed == names(sample("other/"), "hash")
    assert len(set(hashed)) == 4


def test_a_callable_cannot_produce_a_clash_or_an_illegal_name():
    assert names(sample(), lambda folded: "x") == ["x_2", "x_1", "x_4", "x_3"]
    assert names(sample(), lambda folded: f"_{folded.name} {folded.port}") == [
        "b_0",
        "a_0",
        "split_1",
        "split_0",
    ]


@pytest.mark.parametrize("generator", ["random", lambda folded: None])
def test_a_bad_generator_leaves_the_graph_as_it_was(generator):
    graph = sample()
    with pytest.raises(graphopt.InvalidArgumentError, match="name generator"):
        graphopt.fold(graph, name_generator=generator)
    assert encoded(graph) == encoded(sample())
