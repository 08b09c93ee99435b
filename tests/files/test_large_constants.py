"""Large constants are kept outside their messages, which must make no difference but to memory."""

import os
import random

import numpy as np
import pytest

from graphopt import Graph, fold, lint, load, optimize, save
from graphopt.files.in_file import InFile
from graphopt.files.reading import open_graph, read_graph
from graphopt.ir import stored, wire
from graphopt.ir.builder import make_const
from graphopt.ir.node import encoded_length
from graphopt.rewrite.growth import size_of
from graphopt.schema import pb
from tests.support.disk import SHARD, snapshot
from tests.support.heavy_models import WEIGHT, dense_layer, write_saved_model
from tests.support.linting import run

UNKNOWN = wire.header(99, 3) + b"new"


@pytest.fixture
def source(tmp_path):
    save(dense_layer(), tmp_path / "in.pb")
    return tmp_path / "in.pb"


@pytest.mark.parametrize("read", [load, open_graph])
def test_every_view_of_the_node_has_the_weight(source, read):
    node, plain = read(source)["w"], dense_layer()["w"]
    assert node._definition.payload is not None and plain._definition.payload is None
    for each in (node, node.rewired(), node.edited(device=""), make_const("w", WEIGHT)):
        assert each.to_proto() == plain.to_proto()
        assert (each.encode(), encoded_length(each)) == (plain.encode(), len(plain.encode()))
        assert each.attr_bytes("value") == plain.attr_bytes("value")
        tensor = each.attr("value")
        assert tensor.to_proto() == plain.attr("value").to_proto()
        assert tensor.stored_bytes == plain.attr("value").stored_bytes
        assert np.array_equal(tensor.array(), WEIGHT) and not tensor.array().flags.writeable


def test_an_edit_keeps_the_weight_or_replaces_it(source):
    node, plain = open_graph(source)["w"], dense_layer()["w"]
    many = {f"_note{number}": number for number in range(200)}
    for edit in ({"attrs": {"value": WEIGHT[:2]}}, {"without": ["value"]}, {"attrs": many | {"": []}}):
        assert node.edited(**edit).encode() == plain.edited(**edit).encode()


def test_a_new_constant_does_not_follow_the_array_that_it_was_made_from():
    array = WEIGHT.copy()
    const = make_const("w", array)
    array[:] = 0
    assert np.array_equal(const.attr("value").array(), WEIGHT)
    assert np.array_equal(make_const("w", WEIGHT.T).attr("value").array(), WEIGHT.T)


@pytest.mark.parametrize("name", ["out.pb", "out.meta", "out", "out.pbtxt"])
def test_each_form_gets_the_bytes_that_protobuf_would_write(tmp_path, monkeypatch, name):
    def written(folder):
        (tmp_path / folder).mkdir()
        save(dense_layer(WEIGHT[:20]), first := tmp_path / folder / name)
        optimize(graph := open_graph(first), outputs=["y"])
        save(graph, first)
        return (first / "saved_model.pb" if first.is_dir() else first).read_bytes()

    ours = written("apart")
    monkeypatch.setattr(stored, "MIN_BYTES", 1 << 30)
    assert ours == written("whole")


def field(number, *parts):
    return wire.header(number, sum(map(len, parts))) + b"".join(parts)


def odd_const(dice):
    """A node with its fields in any order, and some repeated, missing or unknown."""

    def message(*makers):
        chosen = [make() for make in makers for _ in range(dice.choice([1] * 60 + [0, 2]))]
        chosen += dice.choice([[]] * 60 + [[UNKNOWN], [b"\x20\x01"], [b"\x28\x01"], [b"\x7b\x7c"]])
        return dice.sample(chosen, len(chosen)) if dice.random() < 0.1 else chosen

    def tensor():
        return field(8, *message(lambda: b"\x08\x04", lambda: field(4, dice.randbytes(dice.randrange(200)))))

    def attr(key, value):
        return lambda: field(5, *message(lambda: field(1, key), lambda: field(2, *message(value))))

    op = field(2, dice.choice([b"Const"] * 9 + [b"HostConst"]))
    attrs = attr(b"value", tensor), attr(b"dtype", lambda: b"\x30\x04"), attr(b"other", tensor)
    return field(1, field(1, b"c"), *message(lambda: op, *attrs))


def test_an_odd_layout_means_what_protobuf_takes_it_for(tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "MIN_BYTES", 1)
    dice, path, kept_apart = random.Random(0), tmp_path / "odd.pb", 0
    for _ in range(1500):
        data = field(1, field(1, b"x"), field(2, b"NoOp")) + odd_const(dice)
        path.write_bytes(data)
        graph = open_graph(path)
        assert b"".join(graph.encode()) == b"".join(Graph.from_proto(pb.GraphDef.FromString(data)).encode())
        kept_apart += graph["c"]._definition.payload is not None
    assert 300 < kept_apart < 1200


def in_function(*weights):
    """A graph that calls `f`, which has a definition for each weight."""
    graph_def = pb.GraphDef(node=[{"name": "y", "op": "f"}])
    for name, weight in (("unused", WEIGHT[:50]), *(("f", each) for each in weights)):
        attrs = {"T": pb.AttrValue(type=pb.DT_FLOAT)}
        nodes = [{"name": "r", "op": "Identity", "input": ["w:output:0"], "attr": attrs}]
        graph_def.library.function.add(
            signature={"name": name, "output_arg": [{"name": "out", "type": pb.DT_FLOAT}]},
            node_def=[*nodes, dense_layer(weight)["w"].to_proto()],
            ret={"out": "r:output:0"},
        )
    return graph_def


@pytest.mark.parametrize("rewrite", [lambda graph: None, fold, optimize])
def test_a_weight_in_a_function_is_not_read_whole_either(tmp_path, monkeypatch, rewrite):
    (tmp_path / "in.pb").write_bytes(in_function(WEIGHT).SerializeToString())
    graph, plain = open_graph(tmp_path / "in.pb"), Graph.from_proto(in_function(WEIGHT))
    assert graph.functions["f"].to_proto() == plain.functions["f"].to_proto()
    monkeypatch.setattr(InFile, "read", None)
    for each in (graph, plain):
        rewrite(each)
    assert b"".join(graph.copy().encode()) == b"".join(graph.encode()) == b"".join(plain.encode())
    assert size_of(graph) == size_of(plain)


@pytest.mark.parametrize(("second", "defects"), [(WEIGHT, 0), (-WEIGHT, 1)])
def test_two_functions_of_one_name_are_told_apart_by_their_weights(tmp_path, second, defects):
    (tmp_path / "in.pb").write_bytes(in_function(WEIGHT, second).SerializeToString())
    assert len(read_graph(tmp_path / "in.pb").defects) == defects


def test_each_metagraph_of_a_model_keeps_its_weights(tmp_path):
    model = pb.SavedModel(saved_model_schema_version=1)
    for tag, weight in (("serve", WEIGHT), ("other", -WEIGHT)):
        model.meta_graphs.add(graph_def=dense_layer(weight).to_proto()).meta_info_def.tags.append(tag)
    (tmp_path / "saved_model.pb").write_bytes(model.SerializeToString())
    save(open_graph(tmp_path, tags="serve"), tmp_path)
    for tag, weight in (("serve", WEIGHT), ("other", -WEIGHT)):
        assert np.array_equal(load(tmp_path, tags=tag)["w"].attr("value").array(), weight)


@pytest.mark.parametrize(
    ("command", "reads"),
    [
        ("inspect", []),
        ("check-deadness", []),
        ("lint", ["blocks"]),
        ("fold", ["blocks"]),
        ("optimize", ["blocks"]),
    ],
)
def test_a_weight_is_read_once_at_most_and_never_whole(source, monkeypatch, command, reads):
    seen = []
    for name in ("read", "blocks"):
        method = getattr(InFile, name)
        monkeypatch.setattr(
            InFile, name, lambda self, name=name, method=method: seen.append(name) or method(self)
        )
    out = [source.with_name("out.pb")] if command in ("fold", "optimize") else []
    assert run(command, source, *out).exit_code == 0
    assert seen == reads


@pytest.mark.parametrize(("last", "code"), [(WEIGHT[-1, -1], 0), (7, 1)])
def test_diff_looks_at_every_block(source, monkeypatch, last, code):
    weight = WEIGHT.copy()
    weight[-1, -1] = last
    save(dense_layer(weight), other := source.with_name("other.pb"))
    if not code:
        monkeypatch.setattr(InFile, "read", None)
    assert run("diff", source, other).exit_code == code


@pytest.mark.parametrize(("values", "found"), [([np.inf], "infinity"), ([np.inf, np.nan], "NaN")])
def test_lint_looks_at_every_block(tmp_path, values, found):
    weight = WEIGHT.copy()
    weight.flat[[200_000, -1][: len(values)]] = values
    save(dense_layer(weight), tmp_path / "in.pb")
    assert [each.message for each in lint(open_graph(tmp_path / "in.pb"), select=["W002"])] == [
        f"holds {found}"
    ]


def test_lint_finds_a_large_constant_of_the_wrong_length(tmp_path):
    proto = dense_layer().to_proto()
    next(node for node in proto.node if node.name == "w").attr["value"].tensor.tensor_content += b"1234"
    (tmp_path / "in.pb").write_bytes(proto.SerializeToString())
    assert [each.code for each in lint(open_graph(tmp_path / "in.pb"), select=["E"])] == ["E016"]


@pytest.mark.parametrize("out", ["out.pb", "out"])
def test_freezing_gives_the_same_bytes_from_the_file_as_from_memory(tmp_path, monkeypatch, out):
    model = write_saved_model(tmp_path / "model")
    with monkeypatch.context() as patch:
        patch.setattr(InFile, "read", None)
        assert run("freeze", model, tmp_path / out).exit_code == 0
    ours = snapshot(tmp_path)
    monkeypatch.setattr(stored, "MIN_BYTES", 1 << 30)
    assert run("freeze", model, tmp_path / out).exit_code == 0
    assert snapshot(tmp_path) == ours
    assert np.array_equal(load(tmp_path / out)["w"].attr("value").array(), WEIGHT)


def test_a_damaged_variable_is_found_even_if_nothing_is_written(tmp_path):
    shard = write_saved_model(tmp_path / "model") / SHARD
    shard.write_bytes(shard.read_bytes()[:-4] + b"oops")
    result = run("freeze", tmp_path / "model", "--dry-run")
    assert (result.exit_code, "fail their checksum" in result.stderr) == (2, True)


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_the_source_may_be_out(source, link):
    out = source
    if link:
        link(source, out := source.with_name("link.pb"))
    assert run("fold", source, out, "--verify", "-v").exit_code == 0
    fold(expected := dense_layer())
    assert out.read_bytes() == b"".join(expected.encode())
