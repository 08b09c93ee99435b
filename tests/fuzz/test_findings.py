"""Each fault that fuzzing has found, reduced to a few nodes."""

import pytest

import graphopt
from graphopt.schema import pb
from tests.support.linting import FLOAT, call, codes, const, findings, library, node, report, run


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
