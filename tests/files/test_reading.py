"""Files are recognised by content, and whatever is not a graph gets one message with the cause."""

import gzip
import os
import pickle
import random
import threading

import pytest
from google.protobuf import text_format

from graphopt.errors import InvalidGraphError
from graphopt.files.errors import NotAGraphError, ReadError
from graphopt.files.forms import Form
from graphopt.files.lines import node_lines
from graphopt.files.reading import load, read_graph, read_graphs
from graphopt.ir import stored, wire
from graphopt.schema import pb
from tests.support.paths import SAMPLES

TEXT = (SAMPLES / "loop.pbtxt").read_text()
GRAPH = text_format.Parse(TEXT, pb.GraphDef())
META = pb.MetaGraphDef(meta_info_def={"tags": ["serve"]}, graph_def=GRAPH)
ROOTS = {pb.GraphDef: GRAPH, pb.MetaGraphDef: META, pb.SavedModel: pb.SavedModel(meta_graphs=[META])}
NAMES = [node.name for node in GRAPH.node]
MODEL = (SAMPLES / "regressor" / "saved_model.pb").read_bytes()


@pytest.fixture
def file(tmp_path):
    def write(content, name="model.pb"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def nested(depth):
    """A binary GraphDef with `depth` functions, each an attr of the last."""
    data = b""
    for _ in range(depth):
        for number in (10, 2, 2):  # AttrValue.func, the map entry's value, NameAttrList.attr
            data = wire.header(number, len(data)) + data
    node = pb.NodeDef(name="a", op="NoOp").SerializeToString() + b"\x2a" + data[1:]
    return wire.header(1, len(node)) + node


@pytest.mark.parametrize("form", Form)
@pytest.mark.parametrize("name", ["model.pb", "model.pbtxt", "model.meta", "saved_model.pb"])
def test_content_tells_the_form(file, form, name):
    root = ROOTS[form.root]
    graph = load(file(str(root) if form.is_text else root.SerializeToString(), name))
    assert graph.origin.form is form
    assert list(graph.nodes) == NAMES


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TEXT,
        "# é\r\n" + TEXT.replace("\n", "\r\n"),
        "# old Mac\r" + TEXT.replace("\n", "\r"),
        "\n\n# node { }\n" + TEXT.replace("\n", "  # why\n"),
        "#" + "long " * 2000 + "\n" + TEXT,
        TEXT.replace("\n", " "),
        TEXT.replace("{", ": <").replace("}", ">"),
    ],
    ids=["bom", "crlf", "cr", "comments", "long comment", "one line", "angles"],
)
def test_text_as_people_save_it(file, text):
    assert load(file(text)).to_proto() == load(SAMPLES / "loop.pbtxt").to_proto()


@pytest.mark.parametrize(
    "graph_def",
    [
        pb.GraphDef(versions={"producer": 27}),
        pb.GraphDef(library={"function": [{"signature": {"name": "f"}}]}),
        pb.GraphDef(node=[{"name": "a", "op": "lower_case"}]),
        pb.GraphDef(node=[{"name": "n" * 5000, "op": "NoOp"}]),
    ],
)
def test_unusual_binary_graphs(file, graph_def):
    assert load(file(graph_def.SerializeToString())).to_proto() == graph_def


DAMAGED = {
    "is empty": b"",
    "empty but for comments": "# nothing\n",
    "Git LFS pointer": "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n",
    "HTML page": "\n\n<!DOCTYPE html>\n<html></html>",
    "UTF-16": TEXT.encode("utf-16"),
    "save it as UTF-8": TEXT.encode("utf-16-le"),
    "line 2 is not UTF-8": ("\n# é\n" + TEXT).encode("latin-1"),
    "zero bytes": bytes(100),
    "truncated binary GraphDef": GRAPH.SerializeToString()[:500],
    "truncated binary MetaGraphDef": META.SerializeToString()[:500],
    "truncated binary SavedModel": MODEL[:100],
    "truncated or damaged": GRAPH.SerializeToString()[:5],
    "damaged binary GraphDef": GRAPH.SerializeToString().replace(b"newton", b"\xffewton"),
    "syntax error on line 3: ": 'node {\n name: "a"\n op: NoOp\n}',
    'line 2: Message type "NodeDef" has no field named "imput"': 'node { op: "Neg"\n imput: "a" }',
    'line 1: Message type "GraphDef" has no field named "nod"': 'nod { name: "a" op: "NoOp" }',
    'multiple "name"': 'node { name: "a" name: "b" op: "NoOp" }',
    "is it truncated": TEXT[: TEXT.index("op:", 500)],
    "nests messages more than 100 deep": nested(2000),
    "more than 100 deep": "node { op: 'A' " + "attr { value { func { " * 5000,
    "100 deep": "node { op: 'A' " + "attr { value { func { " * 40 + "}" * 121,
}
FOREIGN = {
    "ONNX": b"\x08\x07\x12\x07pytorch\x3a\x00",
    "TFLite": b"\x1c\0\0\0TFL3\x14\0",
    "HDF5": b"\x89HDF\r\n\x1a\n\0\0",
    "fingerprint.pb": pb.FingerprintDef(
        saved_model_checksum=2**63, checkpoint_hash=2**62
    ).SerializeToString(),
    "zip archive": b"PK\x03\x04\x14\0",
    "compressed": gzip.compress(MODEL),
    "pickle": pickle.dumps({}),
    "JSON": '{"format": "graph-model"}',
    'no field named "item"': "item {\n id: 1\n name: 'cat'\n}",
    'no field named "calculator"': "node { calculator: 'Scale' }",
    "not a TensorFlow GraphDef": (SAMPLES.parent / "graphopt/schema/descriptors.binpb").read_bytes(),
}


@pytest.mark.parametrize("cause", [*DAMAGED, *FOREIGN])
def test_bad_input_names_file_and_cause(file, cause):
    path = file((DAMAGED | FOREIGN)[cause])
    with pytest.raises(ReadError) as caught:
        load(path)
    message = str(caught.value)
    assert message.startswith(f"{path}: ")
    assert cause in caught.value.cause
    assert "\n" not in message
    assert isinstance(caught.value, NotAGraphError) == (cause in FOREIGN)


def test_a_long_line_is_not_quoted(file):
    with pytest.raises(ReadError) as caught:
        load(file('node { op: "A" name: "' + "x" * 100_000 + '" ? }'))
    assert len(caught.value.cause) < 250


def test_missing_file_and_wrong_folder(tmp_path):
    with pytest.raises(ReadError, match="No such file"):
        load(tmp_path / "absent.pb")
    with pytest.raises(NotAGraphError, match=r"without a saved_model\.pb; did you mean .*regressor"):
        load(SAMPLES)


def test_a_file_above_the_limit_is_refused_unread(file):
    path = file(GRAPH.SerializeToString())
    os.truncate(path, 2**31)
    with pytest.raises(ReadError, match="larger than 2 GiB"):
        load(path)


def test_only_load_refuses_defects(file):
    path = file('node { name: "a" op: "NoOp" } ' * 2)
    assert [defect.name for defect in read_graph(path).defects] == ["duplicate-name"]
    with pytest.raises(InvalidGraphError, match="'a' is defined twice"):
        load(path)


@pytest.mark.parametrize("original", [MODEL, GRAPH.SerializeToString(), TEXT[:1500].encode()], ids=len)
def test_damage_gives_a_graph_or_a_read_error(file, original):
    rng, refused = random.Random(0), 0
    for _ in range(100):
        start = rng.randrange(rng.choice([20, len(original)]))
        try:
            read_graph(file(original[:start] + rng.randbytes(2) + original[start + rng.randrange(4) :]))
        except ReadError:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize("block", [1, 100, 3000])
def test_reading_in_pieces_gives_the_same_graph(file, monkeypatch, block):
    whole = load(file(MODEL))
    monkeypatch.setattr(stored, "MIN_BYTES", block)
    graph = load(file(MODEL))
    assert (graph.to_proto(), graph.container.proto) == (whole.to_proto(), whole.container.proto)
    with pytest.raises(ReadError, match="truncated"):
        load(file(MODEL[:-7]))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_reads_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[GRAPH.SerializeToString()], daemon=True).start()
    assert list(load(pipe).nodes) == NAMES


TWO_META_GRAPHS = """\
meta_graphs {
  meta_info_def { tags: "train" }
  graph_def { node { name: "a" op: "NoOp" } }
}
meta_graphs {
  graph_def {
    # node { name: "commented" }
    node { attr { key: "f" value { func { name: "f" } } }
           name: 'a' op: "NoOp" device: "} # {" }
    node: [{ name: "b" "\\061" op: "NoOp" },
           { name: "c" op: "NoOp" }]
    library { function {
      node_def < name: "a" op: "NoOp" >
      signature { name: "f" input_arg { name: "x" } }
    } }
  }
  meta_info_def { tags: ["serve", "gpu"] }
}
"""


def test_tags_choose_a_meta_graph(file):
    path = file(TWO_META_GRAPHS)
    assert len(load(path, tags="gpu, serve")) == len(load(path, tags=["serve", "gpu"])) == 3
    assert [(g.container.tags, len(g)) for g in read_graphs(path)] == [(("train",), 1), (("serve", "gpu"), 3)]
    with pytest.raises(ReadError, match="has 2 MetaGraphs; choose with --tags train or --tags gpu,serve"):
        load(path)
    with pytest.raises(ReadError, match="no MetaGraph tagged serve;"):
        load(path, tags="serve")


def test_node_lines(file):
    path = file(TWO_META_GRAPHS.replace("\n", "\r\n"))
    assert node_lines(path, tags=["train"]) == {(None, "a"): 3}
    expected = {(None, "a"): 8, (None, "b1"): 10, (None, "c"): 11, ("f", "a"): 13}
    assert node_lines(path, tags=["gpu", "serve"]) == expected
    assert node_lines(SAMPLES / "convnet.pb") == {}
