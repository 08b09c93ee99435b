"""Each fault that fuzzing has found, reduced to a few nodes."""

import itertools

import numpy as np
import pytest

import graphopt
from graphopt.ir.node import TensorRef
from graphopt.schema import pb
from graphopt.verification.samples import Input
from tests.fuzz.invoking import invoke
from tests.fuzz.rewriting import Original
from tests.support.linting import (
    BOOL,
    FLOAT,
    call,
    codes,
    const,
    findings,
    library,
    node,
    placeholder,
    report,
    run,
)
from tests.support.listing import build
from tests.support.sketch import parse


@pytest.fixture
def file(tmp_path):
    def write(text):
        (path := tmp_path / "graph.pbtxt").write_text(text, encoding="utf-8")
        return path

    return write


@pytest.mark.parametrize("command", ["fold", "optimize"])
def test_a_reader_of_a_missing_port_of_a_foldable_node(file, command):
    path = file(const("x") + node("a", "Neg", "x", T=FLOAT) + node("y", "AddV2", "a", "a:1", T=FLOAT))
    result = run(command, path, "--dry-run")
    assert (result.exit_code, "reads 'a:1'" in result.stderr) == (2, True)


def test_a_binary_graph_whose_odd_node_is_first(tmp_path):
    nodes = [{"name": "a\x1b", "op": "custom"}, {"name": "b", "op": "custom"}]
    (path := tmp_path / "graph.pb").write_bytes(pb.GraphDef(node=nodes).SerializeToString())
    assert "E012" in codes(report(path)[0]["diagnostics"])


@pytest.mark.parametrize("name", ["out.pb", "out.meta"])
def test_a_file_that_could_not_be_read_again_is_not_written(tmp_path, name):
    with pytest.raises(graphopt.FileError, match="would be empty"):
        graphopt.save(graphopt.Graph.from_proto(pb.GraphDef()), tmp_path / name)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(("producer", "is_inlined"), [(13, True), (14, False)])
def test_inlining_does_not_bring_a_removed_op_before_the_importer(file, producer, is_inlined):
    body = const("c", dims=[2]) + node("y", "BatchMatrixDiag", "c:output:0", T=FLOAT)
    text = library("f", body, "y:output:0") + call("out", "f") + f"versions {{ producer: {producer} }}"
    graphopt.optimize(graph := graphopt.load(file(text)))
    assert (not graph.functions) == is_inlined


@pytest.mark.parametrize(
    ("dims", "errors"), [([2**62, 2], ["E017"]), ([1] * 255, ["E017"]), ([1] * 254, []), ([0, 2**62, 4], [])]
)
def test_lint_knows_which_shapes_tensorflow_cannot_hold(tmp_path, dims, errors):
    assert codes(findings(tmp_path, const("x", dims=dims)), "error") == errors


def test_a_fed_loose_end_has_a_value(tmp_path):
    text = const("x") + placeholder("p", BOOL) + node("s", "Switch", "x", "p", T=FLOAT)
    text += node("y", "AddV2", "s:0", "s:1", T=FLOAT)
    assert codes(findings(tmp_path, text), "error") == ["D001"]
    assert codes(findings(tmp_path, text, "--inputs=y"), "error") == []


def test_verify_with_a_signature_that_names_only_a_missing_node(tmp_path):
    def model(value):
        proto = pb.MetaGraphDef(graph_def=parse(const("y", values=f"float_val: {value}")).to_proto())
        proto.signature_def["serve"].outputs["out"].name = "gone:0"
        (path := tmp_path / f"{value}.meta").write_bytes(proto.SerializeToString())
        return graphopt.load(path)

    assert graphopt.verify(model(1), model(1)).verdict == "same"
    assert graphopt.verify(model(1), model(2)).verdict == "different"


def test_a_merge_without_inputs_is_refused_as_malformed_and_not_as_dead():
    graph = parse(node("m", "Merge", N="i: 2", T=FLOAT))
    with pytest.raises(graphopt.InvalidGraphError, match="E006"):
        graphopt.fold(graph, outputs=["m"])


def test_a_pinned_input_that_nothing_reads_is_no_output_to_verify():
    before = parse(placeholder("x") + const("c") + node("y", "Neg", "x", T=FLOAT))
    after = before.copy()
    graphopt.fold(after, pins={"c": 2.0})
    assert "c" not in after
    assert graphopt.verify(before, after, pins={"c": 2.0})


def test_a_malformed_device_stays_inside_its_function():
    graph = parse(
        call("y", "f")
        + library("f", const("c").replace('op: "Const"', 'op: "Const" device: "?"'), "c:output:0")
    )
    graphopt.optimize(graph, outputs=["y"])
    assert [node.device for node in graph] == [""]
    assert list(graph.functions) == ["f"]


def test_a_table_that_is_filled_with_another_dtype_is_not_frozen():
    graph = build(
        "t = HashTableV2(key_dtype=int32, value_dtype=int32)\nk = Const([1], dtype=int64)\nv = Const([1])\n"
        "init_all_tables = InitializeTableV2(t, k, v)\nx = Placeholder(dtype=int32)\nd = Const(0)\n"
        "y = LookupTableFindV2(t, x, d)"
    )
    with pytest.raises(graphopt.InvalidArgumentError, match="filled with others"):
        graphopt.freeze(graph, outputs=["y"])


def test_weights_beside_a_malformed_conditional():
    graph = parse(const("c") + node("y", "If", "c", then_branch='s: "f"', else_branch='s: "f"'))
    with pytest.raises(graphopt.InvalidGraphError, match="else_branch"):
        graphopt.optimize(graph, weights="int8")


def test_a_signature_input_that_is_missing_is_paired_with_nothing():
    listing = (
        "x = Placeholder(shape=[])\nz = Placeholder(shape=[])\ny = Sub(x, z)\nsignature serve(x, z) -> y"
    )
    broken = build(listing)
    graphopt.fold(frozen := broken.copy(), keep_container=False)
    broken.container.proto.signature_def["serve"].inputs["z"].name = "gone:0"
    assert graphopt.verify(broken, graphopt.Graph.from_proto(frozen.to_proto()), outputs=["y"])


def test_freezing_says_when_it_drops_a_kept_node():
    graph = build(
        "x = Placeholder(shape=[])\nv = VariableV2(dtype=float32, shape=[])\nset = Assign(v, x)\n"
        "after = Neg(set)\ny = Abs(x)"
    )
    [note] = graphopt.freeze(graph, outputs=["y"], keep=["after"]).notes
    assert "--keep matches 'after'" in note


@pytest.mark.parametrize(("result", "count"), [("^", 1), ("^c", 1), ("parts:output", 0), ("parts:output", 2)])
def test_a_function_result_that_is_not_one_tensor(file, result, count):
    body = const("c", dims=[count]) + node("parts", "Unpack", "c:output:0", T=FLOAT, num=f"i: {count}")
    path = file(library("f", body, result) + call("out", "f"))
    for command in (["run"], ["lint", "--select=ALL"], ["optimize", "--dry-run"]):
        outcome = run(*command, path)
        assert outcome.exit_code and "is not one tensor" in " ".join(outcome.output.split())


def test_a_large_string_input_is_drawn_from_few_strings():
    numbers = itertools.count()
    wanted = Input(
        TensorRef("x"), np.dtype(object), (300, 400), False, None, 0, lambda *_: b"%d" % next(numbers)
    )
    drawn = wanted.draw(seed=0, style=0)
    assert drawn.shape == (300, 400) and len(set(drawn.flat)) == next(numbers) == 1024


@pytest.mark.parametrize("odd", [{}, {"name": "a\x1b", "op": "custom"}])
def test_a_graph_of_nothing_but_an_unreadable_node_is_not_written(tmp_path, odd):
    graph = graphopt.Graph.from_proto(pb.GraphDef(node=[odd], versions={"producer": 27}))
    with pytest.raises(graphopt.FileError, match="no readable names"):
        graphopt.save(graph, tmp_path / "out.pb")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("key", ["saved_model_main_op", "legacy_init_op"])
@pytest.mark.parametrize("names", [[], ["a", "b"]])
def test_a_meta_graph_without_exactly_one_main_op_makes_no_saved_model(tmp_path, key, names):
    graph = build("x = Placeholder(shape=[])\ny = Abs(x)\na = NoOp()\nb = NoOp()\nsignature serve(x) -> y")
    graph.container.proto.collection_def[key].node_list.value[:] = names
    with pytest.raises(graphopt.FileError, match="takes exactly one"):
        graphopt.save(graph, tmp_path / "model")
    assert not any(tmp_path.iterdir())
    graphopt.save(graph, tmp_path / "model.meta")


@pytest.mark.parametrize(("output", "errors"), [("y", ["D001"]), ("s:0", []), ("stray", ["D012"])])
def test_a_stray_exit_does_not_hide_a_dead_output(tmp_path, output, errors):
    graph = build(
        "x = Placeholder(shape=[])\np = Const(False)\ns = Switch(x, p)\ny = Neg(s:1)\nstray = Exit(x)"
    )
    graphopt.save(graph, path := tmp_path / "graph.pb")
    assert codes(report(path, f"--outputs={output}")[0]["diagnostics"], "error") == errors


def check_rewrite(command, path, *interface):
    """Raise unless the harness accepts what the command does."""
    target = path.with_name("out.pb")
    Original(path, interface).check_rewrite(command, target, [], invoke(command, path, target, *interface))
    assert target.exists()


@pytest.mark.parametrize("producer", [21, 22])
def test_the_shape_of_a_fed_scalar(file, producer):
    path = file(const("c") + node("y", "Shape", "c", T=FLOAT) + f"versions {{ producer: {producer} }}")
    check_rewrite("fold", path, "--outputs=y", "--inputs=c")


@pytest.mark.parametrize("size", [-1, -(2**31)])
def test_a_const_that_tensorflow_cannot_import_may_leave_its_branch(file, size):
    text = placeholder("x") + placeholder("p", BOOL) + node("s", "Switch", "x", "p", T=FLOAT)
    text += node("taken", "Identity", "s:1", T=FLOAT)
    text += const("c", dims=[size]).replace('op: "Const"', 'op: "Const" input: "^taken"')
    text += node("scaled", "Mul", "s:1", "c", T=FLOAT) + node(
        "y", "Merge", "s:0", "scaled", T=FLOAT, N="i: 2"
    )
    check_rewrite("optimize", file(text), "--outputs=y")


def test_a_new_batch_size_for_an_input_whose_default_is_a_scalar():
    graph = build("c = Const(1.0)\nx = PlaceholderWithDefault(c, shape=[2, 3])\ny = Abs(x)")
    with pytest.raises(graphopt.InvalidArgumentError, match="lines the batch up with axis 0 of 'c:0'"):
        graphopt.fold(graph, outputs=["y"], batch_size=4)
