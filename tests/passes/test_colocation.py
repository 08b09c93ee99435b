import pytest
from google.protobuf import text_format

import graphopt
from graphopt.analysis.colocation import parse_device
from graphopt.schema import pb
from tests.support.sketch import Sketch


def no_ops(devices=None, **entries):
    graph_def = pb.GraphDef()
    for name, each in entries.items():
        node = graph_def.node.add(name=name, op="NoOp", device=(devices or {}).get(name, ""))
        if each is not None:
            node.attr["_class"].list.SetInParent()
            node.attr["_class"].list.s.extend(entry.replace("@", "loc:@").encode() for entry in each.split())
    return graphopt.Graph.from_proto(graph_def)


def folded(graph, outputs=()):
    graphopt.fold(graph, outputs=outputs)
    assert not graphopt.fold(graph, outputs=outputs).modified
    return {n.name: " ".join(n.colocation).replace("loc:", "") for n in graph if n.has_attr("_class")}


def test_entries_are_sorted_and_deduplicated_and_an_empty_list_goes():
    assert folded(no_ops(a="@c @b other @c @a", b="", c=None)) == {"a": "@a @b @c other"}


def test_nodes_that_shared_a_missing_name_stay_together():
    assert folded(no_ops(a="@gone", b="@gone", alone="@also_gone")) == {"b": "@a"}


def test_a_group_gathers_around_a_placed_member():
    assert folded(no_ops({"b": "/cpu:0"}, a="@gone", b="@gone")) == {"a": "@b"}


def test_a_pruned_node_that_held_a_group_together_is_bridged():
    assert folded(no_ops(a=None, bridge="@a @b", b=None, c="@bridge"), ["a", "b", "c"]) == {
        "b": "@a",
        "c": "@a",
    }


def test_entries_follow_a_renamed_const():
    g = Sketch()
    g.op("out", "Mul", g.input("x"), g.op("c", "Neg", g.const("one", 1.0)), _class=["loc:@c"])
    graphopt.fold(g.graph, name_generator="counter")
    assert g.graph["out"].colocation == ("loc:@c/_0__cf__0",)


def test_function_bodies_get_the_same_form():
    text = """library { function { signature { name: "f" control_output: "a" }
      control_ret { key: "a" value: "a" }
      node_def { name: "b" op: "NoOp" }
      node_def { name: "a" op: "NoOp" input: "^b"
                 attr { key: "_class" value { list { s: ["loc:@b", "loc:@outside", "loc:@b"] } } } } } }"""
    graph = graphopt.Graph.from_proto(text_format.Parse(text, pb.GraphDef()))
    graphopt.fold(graph)
    assert graph.functions["f"].body["a"].colocation == ("loc:@b",)


@pytest.mark.parametrize(
    ("other", "clash"),
    [("/device:GPU:0", True), ("/cpu:1", True), ("/job:a/device:CPU:*", False), ("", False)],
)
def test_conflicting_devices_are_reported(other, clash):
    report = graphopt.fold(no_ops({"a": "/cpu:0", "c": other}, a=None, b="@a", c="@b"))
    assert any("cannot share a device" in note for note in report.notes) is clash


def test_device_strings():
    assert parse_device("/task:01/job:ps/gpu:0") == {"job": "ps", "task": "1", "type": "GPU", "id": "0"}
    assert parse_device("/job:1x") is None
