"""What is written reads back the same, in the form that the name asks for."""

import math
import shutil
import struct

import numpy as np
import pytest

from graphopt.errors import InvalidGraphError
from graphopt.files.errors import WriteError
from graphopt.files.forms import Form, form_of
from graphopt.files.reading import load, read_graph
from graphopt.files.writing import encoded_size, save
from graphopt.ir import stored, wire
from graphopt.ir.graph import Graph
from graphopt.schema import pb
from tests.support.paths import SAMPLES

UNKNOWN = b"\x98\x06\x07"  # field 99, the number 7


def constant(tensor):
    return Graph.from_proto(
        pb.GraphDef(node=[{"name": "c", "op": "Const", "attr": {"value": pb.AttrValue(tensor=tensor)}}])
    )


def floats(bits, size=None):
    """A float32 vector with these bit patterns in `float_val`."""
    content = np.asarray(bits, "<u4").tobytes()
    tensor = pb.TensorProto(dtype=pb.DT_FLOAT, tensor_shape={"dim": [{"size": size or len(bits)}]})
    tensor.MergeFromString(wire.header(5, len(content)) + content)
    return tensor


def through_text(graph, tmp_path):
    saved = save(graph, tmp_path / "graph.pbtxt")
    return load(tmp_path / "graph.pbtxt").to_proto(), saved.notes


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("a.pb", Form.GRAPH),
        ("A.PB", Form.GRAPH),
        ("a.bytes", Form.GRAPH),
        ("a.pbtxt", Form.GRAPH_TEXT),
        ("a.pb.txt", Form.GRAPH_TEXT),
        ("a.ckpt.meta", Form.META_GRAPH),
        ("a.meta.txt", Form.META_GRAPH_TEXT),
        ("a", Form.SAVED_MODEL),
        ("export/1", Form.SAVED_MODEL),
        ("a-1.2", Form.SAVED_MODEL),
        ("a.final/", Form.SAVED_MODEL),
        ("a/saved_model.pb", Form.SAVED_MODEL),
        ("a/saved_model.pbtxt", Form.SAVED_MODEL_TEXT),
    ],
)
@pytest.mark.parametrize("sample", ["loop.pbtxt", "regressor"])
def test_the_name_chooses_the_form(tmp_path, sample, name, form):
    graph, path = load(SAMPLES / sample), f"{tmp_path}/{name}"
    assert form_of(path) is form
    size = encoded_size(graph, path)
    assert not any(tmp_path.iterdir())
    assert save(graph, path).size == size
    again = load(path)
    assert (again.origin.form, again.origin.path.stat().st_size) == (form, size)
    assert again.to_proto() == graph.to_proto()


def test_a_name_that_says_nothing_is_refused(tmp_path):
    with pytest.raises(WriteError, match=r"out\.onnx: the name does not say"):
        save(load(SAMPLES / "loop.pbtxt"), tmp_path / "out.onnx")


@pytest.mark.parametrize("name", ["text.pb", "text.model", "text", "saved_model.pb"])
def test_in_place_keeps_the_form_whatever_the_name(tmp_path, name):
    path = shutil.copy(SAMPLES / "loop.pbtxt", tmp_path / name)
    graph = load(path)
    graph.set_device("root", "/cpu:0")
    save(graph, path)
    again = load(path)
    assert (again.origin.form, again["root"].device) == (Form.GRAPH_TEXT, "/cpu:0")


@pytest.mark.parametrize("block", [1, stored.MIN_BYTES])
def test_streamed_bytes_are_protobufs_own(tmp_path, monkeypatch, block):
    monkeypatch.setattr(stored, "MIN_BYTES", block)
    save(load(SAMPLES / "regressor"), tmp_path / "out")
    data = (tmp_path / "out" / "saved_model.pb").read_bytes()
    assert data == pb.SavedModel.FromString(data).SerializeToString(deterministic=True)


def test_unknown_fields_survive_in_binary_and_are_reported_in_text(tmp_path):
    model = pb.SavedModel.FromString((SAMPLES / "regressor" / "saved_model.pb").read_bytes())
    meta = model.meta_graphs[0]
    function = meta.graph_def.library.function[0]
    parts = [model, meta, meta.meta_info_def, meta.graph_def, meta.graph_def.node[0], function]
    for part in parts:
        part.MergeFromString(UNKNOWN)
    (tmp_path / "saved_model.pb").write_bytes(model.SerializeToString())
    graph = load(tmp_path)
    save(graph, tmp_path / "binary")
    assert (tmp_path / "binary" / "saved_model.pb").read_bytes().count(UNKNOWN) == len(parts)
    notes = "".join(save(graph, tmp_path / "text" / "saved_model.pbtxt").notes)
    assert all(f"unknown field 99 of {part.DESCRIPTOR.name}," in notes for part in parts)


def test_text_keeps_every_float_bit(tmp_path):
    bits = np.random.default_rng(0).integers(0, 2**32, 3000, dtype="u4")
    # Zeros, the extremes, infinities, both plain NaNs, and a value whose shortest decimal rounds twice.
    edges = [
        0,
        1 << 31,
        1,
        0x7F7FFFFF,
        0xFF7FFFFF,
        0x7F800000,
        0xFF800000,
        0x7FC00000,
        0xFFC00000,
        0x15AE43FD,
    ]
    graph = constant(floats([*bits[~np.isnan(bits.view("f4"))], *edges]))
    proto, notes = through_text(graph, tmp_path)
    assert (proto.SerializeToString(), notes) == (graph.to_proto().SerializeToString(), ())


def test_text_keeps_nan_payloads_in_tensors(tmp_path):
    proto, notes = through_text(constant(floats([0x3F800000, 0x7F800001], size=3)), tmp_path)
    content = proto.node[0].attr["value"].tensor.tensor_content
    assert (struct.unpack("<3I", content), notes) == ((0x3F800000, 0x7F800001, 0x7F800001), ())


def test_text_reports_a_nan_payload_that_it_cannot_keep(tmp_path):
    proto, [note] = through_text(constant(floats([0x7FC00001], size=10**12)), tmp_path)
    assert math.isnan(proto.node[0].attr["value"].tensor.float_val[0])
    assert "payload of a NaN in TensorProto.float_val" in note


def test_text_reports_a_damaged_debug_info_key(tmp_path):
    graph_def = pb.GraphDef(versions={"producer": 27})
    graph_def.debug_info.MergeFromString(b"\x12\x05\x0a\x01\xff\x12\x00")
    _, [note] = through_text(Graph.from_proto(graph_def), tmp_path)
    assert "key is not UTF-8" in note


def test_text_keeps_long_content(tmp_path):
    content = bytes(np.random.default_rng(0).choice(list(b"\\\"'#\n01x\0\xff"), 100_000).tolist())
    proto, _ = through_text(constant({"tensor_content": content}), tmp_path)
    assert proto.node[0].attr["value"].tensor.tensor_content == content


def test_text_has_one_spelling(tmp_path):
    attrs = {"b": pb.AttrValue(list={"f": [0.1, 1e20, 3], "type": [1, 77]}), "a": pb.AttrValue(b=False)}
    save(Graph.from_proto(pb.GraphDef(node=[{"name": 'é"', "op": "A", "attr": attrs}])), tmp_path / "a.pbtxt")
    assert " ".join((tmp_path / "a.pbtxt").read_text().split()) == (
        r'node { name: "\303\251\"" op: "A" attr { key: "a" value { b: false } } '
        'attr { key: "b" value { list { f: 0.1 f: 1e+20 f: 3.0 type: DT_FLOAT type: 77 } } } }'
    )


def test_output_above_the_limit_is_refused(tmp_path, monkeypatch):
    graph = load(SAMPLES / "convnet.pb")
    monkeypatch.setattr(wire, "MAX_BYTES", 1000)
    with pytest.raises(WriteError, match="larger than 2 GiB"):
        save(graph, tmp_path / "out.pb")
    assert not any(tmp_path.iterdir())


def test_a_graph_that_lost_nodes_in_reading_is_not_written(tmp_path):
    (path := tmp_path / "twice.pbtxt").write_text('node { name: "a" op: "NoOp" } ' * 2)
    with pytest.raises(InvalidGraphError):
        save(read_graph(path), path)
    assert path.read_text().count("node") == 2


def test_every_corpus_file_round_trips(corpus, tmp_path):
    rows = [line.split("\t") for line in (corpus / "MANIFEST.tsv").read_text().splitlines()[1:]]
    paths = sorted({corpus / row[0].split("/")[0] for row in rows} - {corpus / "not-a-graph"})
    assert len(paths) > 80
    for path in paths:
        graph = load(path)
        root = graph.origin.form.root
        names = {pb.GraphDef: ["g.pb", "g.pbtxt"], pb.MetaGraphDef: ["m.meta", "m.meta.txt"]}
        binary, text = names.get(root, ["b/saved_model.pb", "t/saved_model.pbtxt"])
        size = save(graph, tmp_path / binary).size
        data = (tmp_path / binary).read_bytes()
        if not graph.origin.form.is_text:
            assert in_name_order(root.FromString(data)) == in_name_order(
                root.FromString(graph.origin.path.read_bytes())
            ), path
        if size < 30_000:  # parsing text is slow
            save(graph, tmp_path / text)
            save(load(tmp_path / text), tmp_path / binary)
            assert (tmp_path / binary).read_bytes() == data, path


def in_name_order(root):
    meta = root.meta_graphs[0] if isinstance(root, pb.SavedModel) else root
    graph_def = getattr(meta, "graph_def", meta)
    graph_def.node.sort(key=lambda node: node.name)
    for node in graph_def.node:
        node.input[:] = [text.removesuffix(":0") for text in node.input]
    if graph_def.library.function:
        graph_def.library.function.sort(key=lambda function: function.signature.name)
        for function in graph_def.library.function:
            function.node_def.sort(key=lambda node: node.name)
    return root.SerializeToString(deterministic=True)
