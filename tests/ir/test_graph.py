import dataclasses
import random
from collections.abc import Mapping

import networkx as nx
import pytest
from google.protobuf.message import Message

import graphopt
from graphopt import InvalidArgumentError, InvalidGraphError, NodeBuilder, TensorRef
from graphopt.ir.changes import Patch
from graphopt.ir.watch import Watch
from tests.support.paths import SAMPLES
from tests.support.sketch import Sketch, encoded, parse


@pytest.fixture
def graph():
    g = Sketch()
    g.op("out", "AddV2", g.op("neg", "Neg", g.input("x")), g.const("one", 1.0))
    return g.graph


def test_nodes_are_written_in_execution_order_with_ties_by_name(graph):
    assert [node.name for node in graph.to_proto().node] == ["one", "x", "neg", "out"]


@pytest.mark.parametrize("seed", range(20))
def test_the_order_is_the_first_by_name_that_puts_inputs_first(seed):
    rng, g = random.Random(seed), Sketch()
    names = [f"n{number}" for number in rng.sample(range(1000), 60)]
    for index, name in enumerate(names):
        sources = rng.choices(names[:index], k=rng.randrange(4)) if index else []
        NodeBuilder(name, "NoOp").control_input(*sources).add_to(g.graph)
    expected = list(nx.lexicographical_topological_sort(g.graph.to_networkx()))
    assert [node.name for node in g.graph.execution_order()] == expected


def test_no_public_attribute_hands_out_a_stored_message():
    graph = parse("""
        node { name: "call" op: "f" attr { key: "_tag" value { i: 1 } } }
        library {
          function { signature { name: "f" attr { name: "n" type: "int" default_value { i: 2 } } } }
        }
    """)

    def messages(owner, name):
        value = getattr(owner, name)
        items = value.values() if isinstance(value, Mapping) else [value]
        return [item for item in items if isinstance(item, Message)]

    before = graph["call"].attr_bytes("_tag"), graph["call"].attr_bytes("n"), encoded(graph)
    for owner in (graph, graph["call"], graph["call"].signature, graph.functions["f"]):
        for name in dir(owner):
            for message in () if name.startswith("_") else messages(owner, name):
                message.Clear()
    assert (graph["call"].attr_bytes("_tag"), graph["call"].attr_bytes("n"), encoded(graph)) == before


def test_a_loop_is_ordered_without_its_back_edges():
    g = Sketch()
    g.loop("w", g.input("x"), 2, lambda value, _: g.op("body", "Neg", value))
    order = [node.name for node in g.graph.execution_order()]
    assert order.index("w/value") < order.index("body") < order.index("w/value_next")


def test_an_edit_updates_inputs_edges_and_log_together(graph):
    start = graph.revision
    graph.set_input("out", 0, "x")
    assert graph.consumers("neg") == []
    assert sorted(node.name for node in graph.consumers("x")) == ["neg", "out"]
    assert [(c.name, c.describe()) for c in graph.changes_since(start)] == [("out", "had its inputs changed")]


def test_a_node_cannot_be_changed_behind_the_graphs_back(graph):
    before = encoded(graph)
    with pytest.raises(dataclasses.FrozenInstanceError):
        graph["out"].op = "Mul"
    with pytest.raises(ValueError, match="read-only"):
        graph["one"].attr("value").array()[...] = 2
    graph["out"].to_proto().device = "/cpu:0"
    graph["one"].attr("value").to_proto().float_val[0] = 2
    assert encoded(graph) == before


def test_removing_a_node_that_is_read_is_refused(graph):
    with pytest.raises(InvalidGraphError, match="'out' would be left without its input 'neg'"):
        graph.remove("neg")
    graph.remove("out")
    assert "out" not in graph


def test_a_patch_follows_forwarding_to_its_end(graph):
    patch = Patch()
    patch.forward(TensorRef("neg"), TensorRef("one"))
    patch.forward(TensorRef("one"), TensorRef("x"))
    patch.remove("neg")
    graph.apply(patch)
    assert graph["out"].inputs == (TensorRef("x"), TensorRef("x"))


def test_a_failed_transaction_leaves_no_trace(graph):
    before, revision = encoded(graph), graph.revision
    with pytest.raises(RuntimeError), graph.transaction():
        graph.remove("out")
        graph.set_device("x", "/cpu:0")
        graphopt.NodeBuilder("new", "NoOp").control_input("x").add_to(graph)
        raise RuntimeError
    assert (encoded(graph), graph.revision) == (before, revision)
    assert [node.name for node in graph.consumers("x")] == ["neg"]


def test_a_copy_is_independent(graph):
    copy = graph.copy()
    copy.set_device("x", "/cpu:0")
    assert (graph["x"].device, copy["x"].device) == ("", "/cpu:0")


def test_unique_names_are_legal_and_free(graph):
    assert graph.unique_name("x") == "x_1"
    assert graph.unique_name("x", {"x_1"}) == "x_2"
    assert graph.unique_name("_a b:0") == "a_b_0"
    assert graph.unique_name("") == "node"


def test_a_misspelt_name_gets_a_suggestion(graph):
    with pytest.raises(InvalidArgumentError, match="Did you mean 'out'"):
        graph.tensor("outt:0")
    with pytest.raises(InvalidArgumentError, match="has 1 output"):
        graph.tensor("out:1")


@pytest.mark.parametrize("inputs", ['"^a:0"', '"a:"', '"a:-1"', '""', '["^a", "a"]'])
def test_malformed_inputs_are_defects(inputs):
    graph = parse(f'node {{ name: "a" op: "NoOp" }} node {{ name: "b" op: "Custom" input: {inputs} }}')
    assert [(d.name, d.node) for d in graph.defects] == [("malformed-input", "b")]


FUNCTION = """library { function {
  signature { name: "f" input_arg { name: "x" type: DT_FLOAT } output_arg { name: "y" type: DT_FLOAT } }
  node_def { name: "u" op: "Unique" input: "x" attr { key: "T" value { type: DT_FLOAT } } }
  node_def { name: "c" op: "Custom" input: "u:idx:0" input: "u:y" }
  node_def { name: "a" op: "Neg" input: "c:second:1" attr { key: "T" value { type: DT_FLOAT } } }
  ret { key: "y" value: "a:y:0" }
} }"""


def test_a_function_body_has_numbered_ports_and_is_written_back_with_names():
    graph = parse(FUNCTION)
    assert graph.functions["f"].body["c"].inputs == (TensorRef("u", 1), TensorRef("u", 0))
    [function] = graph.to_proto().library.function
    assert [(n.name, list(n.input)) for n in function.node_def] == [
        ("u", ["x"]),
        ("c", ["u:idx:0", "u:y:0"]),
        ("a", ["c:second:1"]),
    ]
    assert dict(function.ret) == {"y": "a:y:0"}


@pytest.mark.parametrize("spelling", ["u", "u:0", "u:nope:0", "u:idx:1"])
def test_a_body_input_that_names_no_output_is_a_defect_and_is_kept(spelling):
    graph = parse(FUNCTION.replace("u:idx:0", spelling))
    assert [(d.node, d.function) for d in graph.functions["f"].body.defects] == [("c", "f")]
    assert graph.to_proto().library.function[0].node_def[1].input[0] == spelling


@pytest.fixture
def forked():
    return parse("""
        node { name: "a" op: "Custom" input: ["z", "s:1", "s", "s:1", "^s"] }
        node { name: "z" op: "Custom" input: "s:1" }
        node { name: "w" op: "NoOp" input: ["^s", "^missing"] }
        node { name: "s" op: "Custom" }
    """)


def edges_from_s(graph):
    found = graph.readers("s"), graph.readers("s", 0), graph.readers("s", 1), graph.waiters("s")
    return *("".join(node.name for node in nodes) for nodes in found), graph.edge_count("s")


def test_readers_and_waiters_come_in_execution_order_and_follow_edits(forked):
    assert edges_from_s(forked) == ("zaaa", "a", "zaa", "wa", 6)
    with pytest.raises(RuntimeError), forked.transaction():
        forked.set_input("a", 0, "s")
        forked.set_control_inputs("w", [])
        assert edges_from_s(forked) == ("aaaaz", "aa", "aaz", "a", 6)
        raise RuntimeError
    assert edges_from_s(forked) == ("zaaa", "a", "zaa", "wa", 6)


def test_to_networkx_has_an_edge_for_each_input(forked):
    network = forked.to_networkx()
    assert dict(network.nodes(data=True)) == {n.name: {"node": n, "op": n.op} for n in forked}
    edges = [(s, t, e["port"], e["input"], e["control"]) for s, t, e in network.edges(data=True)]
    assert sorted(edges) == [
        ("s", "a", -1, -1, True), ("s", "a", 0, 2, False), ("s", "a", 1, 1, False), ("s", "a", 1, 3, False),
        ("s", "w", -1, -1, True), ("s", "z", 1, 0, False), ("z", "a", 0, 0, False),
    ]  # fmt: skip


def test_to_networkx_is_independent(forked):
    before, network = edges_from_s(forked), forked.to_networkx()
    network.remove_node("z")
    assert edges_from_s(forked) == before
    forked.remove("w")
    assert network.has_edge("s", "w")


GRADIENTS = """
    node { name: "x" op: "NoOp" }
    library {
      function { signature { name: "f" } }
      function { signature { name: "g" } }
      gradient { function_name: "f" gradient_func: "g" }
      registered_gradients { registered_op_type: "Mine" gradient_func: "f" }
    }
"""


def test_a_removed_functions_gradient_entries_are_gone_from_a_copy_too():
    graph = parse(GRADIENTS)
    graph.remove_function("f")
    for each in (graph, graph.copy()):
        library = each.to_proto().library
        assert not (each.gradients or each.registered_gradients)
        assert not (library.gradient or library.registered_gradients)
    assert encoded(graph.copy()) == encoded(graph)


def test_edits_of_functions_are_undone_from_the_log():
    graph = parse(GRADIENTS)
    before = encoded(graph)
    with pytest.raises(RuntimeError), graph.functions["g"].body.transaction():
        graphopt.NodeBuilder("inner", "NoOp").add_to(graph.functions["f"].body)
        graph.remove_function("f")
        assert graph.add_function(parse(FUNCTION).functions["f"].to_proto()) == "f_1"
        graph.functions["f_1"].body.set_device("a", "/cpu:0")
        graph.remove_function("f_1")
        graph.add_function(graph.functions["g"].to_proto())
        graph.remove("x")
        raise RuntimeError
    assert (encoded(graph), graph.revision, graph.gradients) == (before, 0, {"f": "g"})


def test_a_refused_patch_changes_no_function():
    graph = parse(GRADIENTS + 'node { name: "y" op: "NoOp" input: "^x" }')
    with pytest.raises(InvalidGraphError):
        graph.apply(Patch(removed={"x": None}, removed_functions={"f": None}))
    assert (sorted(graph.functions), graph.revision) == (["f", "g"], 0)


def test_a_new_container_is_logged_and_undone_but_disturbs_no_watch():
    graph = graphopt.load(SAMPLES / "regressor")
    container, revision, watch = graph.container, graph.revision, Watch(graph, since="", remedy="")
    with pytest.raises(RuntimeError), graph.transaction():
        graph.container = None
        assert (graph.container, graph.revision) == (None, revision + 1)
        raise RuntimeError
    assert graph.container is container
    graph.container = None
    watch.check()
