import numpy as np
import pytest

from graphopt import Graph, InvalidGraphError, NodeBuilder
from graphopt.schema import pb


def entries(*names):
    return pb.AttrValue(list={"s": [name.encode() for name in names]})


def test_colocate_with_adds_to_one_sorted_set():
    other = NodeBuilder("a", "NoOp").build()
    node = NodeBuilder("n", "NoOp").colocate_with("b").colocate_with(other, "b").build()
    assert node.attr("_class") == ("loc:@a", "loc:@b")


@pytest.mark.parametrize(
    "value",
    [
        ["loc:@z", "loc:@y", "loc:@z"],
        [b"loc:@z", b"loc:@y"],
        entries("loc:@z", "loc:@y"),
        entries("loc:@z", "loc:@y").SerializeToString(),
    ],
)
def test_setting_class_replaces_the_set_by_any_route(value):
    builder = NodeBuilder("n", "NoOp").colocate_with("old").attr("_class", value)
    assert builder.build().colocation == ("loc:@y", "loc:@z")
    assert builder.colocate_with("a").build().colocation == ("loc:@a", "loc:@y", "loc:@z")


@pytest.mark.parametrize("value", [pb.AttrValue(), b"", [], entries()])
def test_an_unset_or_empty_class_leaves_no_attr(value):
    assert not NodeBuilder("n", "NoOp").colocate_with("old").attr("_class", value).build().has_attr("_class")


@pytest.mark.parametrize(
    "value", ["loc:@a", 3, [3], pb.AttrValue(s=b"loc:@a"), pb.AttrValue(list={"i": [1]}), b"\xff\xff"]
)
def test_a_bad_class_is_a_structured_error_and_changes_nothing(value):
    builder = NodeBuilder("n", "NoOp").colocate_with("old")
    with pytest.raises(InvalidGraphError) as raised:
        builder.attr("_class", value)
    [finding] = raised.value.diagnostics
    assert (finding.name, finding.node) == ("invalid-attr", "n")
    assert builder.build().colocation == ("loc:@old",)


def test_a_duplicate_name_is_a_structured_error():
    graph = Graph()
    NodeBuilder("n", "NoOp").add_to(graph)
    with pytest.raises(InvalidGraphError) as raised:
        NodeBuilder("n", "NoOp").add_to(graph)
    [finding] = raised.value.diagnostics
    assert (finding.name, finding.node) == ("duplicate-name", "n")
    assert len(graph) == 1


def test_attrs_take_the_kind_that_the_op_declares():
    node = NodeBuilder("x", "Placeholder").attr("dtype", np.float16).attr("shape", [None, 3]).build()
    assert node.to_proto().attr["dtype"].type == pb.DT_HALF
    assert node.attr("shape") == (None, 3)
    assert NodeBuilder("m", "MatMul").build().attr("transpose_a") is False
    with pytest.raises(InvalidGraphError, match="transpose_a"):
        NodeBuilder("m", "MatMul").attr("transpose_a", "yes")


def test_tensorflows_own_attr_value_is_taken(tf):
    value = tf.compat.v1.AttrValue(list={"s": [b"loc:@b", b"loc:@a"]})
    assert NodeBuilder("n", "NoOp").attr("_class", value).build().colocation == ("loc:@a", "loc:@b")
