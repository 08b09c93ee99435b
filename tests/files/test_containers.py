"""MetaGraphs and SavedModels stay loadable, and serve the same values."""

import numpy as np
import pytest

from graphopt.files.errors import WriteError
from graphopt.files.reading import load
from graphopt.files.writing import save
from graphopt.ir.changes import Patch
from graphopt.ir.node import TensorRef
from graphopt.schema import pb
from tests.support import oracle
from tests.support.paths import SAMPLES


def write(tmp_path, meta_graph, names="abc"):
    for name in names:
        meta_graph.graph_def.node.add(name=name, op="Placeholder").attr["dtype"].type = pb.DT_FLOAT
    (tmp_path / "in.meta").write_bytes(meta_graph.SerializeToString())
    return load(tmp_path / "in.meta")


def collection(key, message):
    return {"collection_def": {key: pb.CollectionDef(bytes_list={"value": [message.SerializeToString()]})}}


def packed(message):
    value = pb.CollectionDef()
    value.any_list.value.add().Pack(message)
    return {"collection_def": {"packed": value}}


def node_list(key, name):
    return {"collection_def": {key: pb.CollectionDef(node_list={"value": [name]})}}


def signature(name="s", **parts):
    infos = {side: {key: pb.TensorInfo(**info) for key, info in parts[side].items()} for side in parts}
    return {"signature_def": {name: pb.SignatureDef(**infos)}}


def prune(graph, roots):
    patch = Patch()
    for name in graph.nodes.keys() - graph.ancestors([*roots, *graph.container.referenced_nodes]):
        patch.remove(name)
    graph.apply(patch)


A = {"name": "a:0"}
# Each refers to node `a`: whether a loader needs it, feeds it, and runs it.
REFERENCES = {
    "node list": (node_list("k", "a:0"), "needs"),
    "main op": (node_list("saved_model_main_op", "a"), "needs runs"),
    "init signature": (signature("__saved_model_init_op", outputs={"k": {"name": "a"}}), "needs runs"),
    "train signature": (signature("__saved_model_train_op", outputs={"k": {"name": "a"}}), "needs"),
    "variable": (collection("local_variables", pb.VariableDef(initial_value_name="a:0")), "needs"),
    "queue runner": (collection("queue_runners", pb.QueueRunnerDef(enqueue_op_name=["a"])), "needs"),
    "savers": (collection("savers", pb.SaverDef(restore_op_name="a")), "needs"),
    "saver": ({"saver_def": {"filename_tensor_name": "a:0"}}, "needs feeds"),
    "asset": ({"asset_file_def": [{"tensor_info": A}]}, "needs feeds"),
    "packed asset": (packed(pb.AssetFileDef(tensor_info=A)), "needs feeds"),
    "bundle asset": (packed(pb.AssetFile(tensor_binding={"tensor_name": "a:0"})), "needs feeds"),
    "constant": ({"object_graph_def": {"nodes": [{"constant": {"operation": "a"}}]}}, "needs"),
    "dense": (signature(outputs={"k": A}), ""),
    "sparse": (signature(inputs={"k": {"coo_sparse": {"values_tensor_name": "a:0"}}}), ""),
    "composite": (signature(inputs={"k": {"composite_tensor": {"components": [A]}}}), ""),
    "bundle signature": (
        packed(pb.Signatures(default_signature={"regression_signature": {"input": {"tensor_name": "a:0"}}})),
        "",
    ),
}


@pytest.mark.parametrize("kind", REFERENCES)
def test_references_are_known_and_may_not_dangle(tmp_path, kind):
    parts, uses = REFERENCES[kind]
    graph = write(tmp_path, pb.MetaGraphDef(**parts))
    assert list(graph.container.referenced_nodes) == ["a"] * ("needs" in uses)
    assert list(graph.container.initializers) == ["a"] * ("runs" in uses)
    assert list(graph.container.fed_tensors) == [TensorRef("a")] * ("feeds" in uses)
    assert bool(graph.container.signatures) == (not uses)
    graph.remove("a")
    with pytest.raises(WriteError, match=r"out\.meta: would not load: .* refers to 'a"):
        save(graph, tmp_path / "out.meta")
    assert "has no place for" in save(graph, tmp_path / "out.pb").notes[0]


def test_a_reference_that_was_already_broken_is_only_reported(tmp_path):
    graph = write(tmp_path, pb.MetaGraphDef(**signature(outputs={"k": {"name": "a:1"}})))
    assert save(graph, tmp_path / "out.meta").notes == (
        "As in the original, signature 's' refers to 'a:1', which is not in the graph.",
    )


def test_a_function_of_the_object_graph_must_stay(tmp_path):
    graph = load(SAMPLES / "regressor")
    graph.remove_function(next(iter(graph.container.referenced_functions)))
    with pytest.raises(WriteError, match="not in the library"):
        save(graph, tmp_path / "out")


def test_signatures_follow_pinned_and_reshaped_inputs(tmp_path):
    parts = signature(inputs={"x": A, "y": {"name": "b:0"}})
    parts["signature_def"]["s"].defaults["x"].dtype = pb.DT_FLOAT
    graph = write(tmp_path, pb.MetaGraphDef(graph_def={"versions": {"producer": 27}}, **parts))
    original, graph.container = graph.container, graph.container.without_inputs([TensorRef("a")])
    graph.remove("a")
    graph.set_attr("b", "shape", (1, 3))
    save(graph, tmp_path / "out.meta")
    written = load(tmp_path / "out.meta").container.proto.signature_def["s"]
    shape = {"dim": [{"size": 1}, {"size": 3}]}
    assert written == pb.SignatureDef(inputs={"y": pb.TensorInfo(name="b:0", tensor_shape=shape)})
    assert list(original.signatures["s"].inputs) == ["x", "y"]


def test_other_meta_graphs_survive(tmp_path):
    model = pb.SavedModel(saved_model_schema_version=1)
    for tag in ("train", "serve", "eval"):
        model.meta_graphs.add(
            meta_info_def={"tags": [tag]}, graph_def={"node": [{"name": tag, "op": "NoOp"}]}
        )
    (tmp_path / "saved_model.pb").write_bytes(model.SerializeToString())
    graph = load(tmp_path, tags="serve")
    graph.set_device("serve", "/cpu:0")
    save(graph, tmp_path)
    model.meta_graphs[1].graph_def.node[0].device = "/cpu:0"
    assert pb.SavedModel.FromString((tmp_path / "saved_model.pb").read_bytes()) == model
    assert "other MetaGraphs" in save(graph, tmp_path / "one.meta").notes[0]


def test_a_spelled_out_payload_is_read(tmp_path):
    (path := tmp_path / "in.txt").write_text("""
        graph_def { node { name: "a" op: "Const" } }
        collection_def { key: "saved_model_assets" value { any_list { value {
          [type.googleapis.com/tensorflow.AssetFileDef] { tensor_info { name: "a:0" } }
        } } } }""")
    assert list(load(path).container.fed_tensors) == [TensorRef("a")]


def test_a_tf2_model_serves(tf, tmp_path):
    save(load(SAMPLES / "regressor"), tmp_path / "out")
    model = tf.saved_model.load(str(tmp_path / "out"))
    served = model.signatures["serving_default"](features=tf.constant([[12.0, 1.0, 6.0]]))
    np.testing.assert_allclose(served["prediction"], [[3.75]], rtol=1e-5)


def test_a_frozen_graph_becomes_a_model_that_serves(tf, tmp_path):
    [note] = save(load(SAMPLES / "convnet.pb"), tmp_path / "out").notes
    assert "from images, is_training to probabilities" in note
    feeds = {
        "images": {"dtype": "float32", "shape": [2, 28, 28, 1]},
        "is_training": {"dtype": "bool", "shape": []},
    }
    spec = {"feeds": feeds, "fetches": ["probabilities"]}
    [[expected]] = oracle.run(oracle.load(SAMPLES / "convnet.pb"), spec, seeds=1)
    serve = tf.saved_model.load(str(tmp_path / "out")).signatures["serving_default"]
    served = serve(**{name[:-2]: tf.constant(value) for name, value in oracle.make_feeds(spec, 0).items()})
    np.testing.assert_allclose(served["probabilities"], expected, rtol=1e-4)


def test_given_inputs_and_outputs_make_the_signature(tmp_path):
    save(load(SAMPLES / "dead_output.pbtxt"), tmp_path / "out", inputs=["cond/Merge"], outputs=["total"])
    inputs, outputs = load(tmp_path / "out").container.signatures["serving_default"]
    assert (inputs, outputs) == ({"cond/Merge": TensorRef("cond/Merge")}, {"total": TensorRef("total")})


def test_a_checkpoint_becomes_a_model_with_its_variables_and_tables(tf, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [2.0]), 0.0)
        tf.multiply(table.lookup(v1.placeholder(tf.string, [], name="key")), v1.Variable(3.0), name="y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "model.ckpt"))
    graph = load(tmp_path / "model.ckpt.meta")
    save(graph, tmp_path / "named", outputs=["save/control_dependency", "y"])
    assert list(load(tmp_path / "named").container.signatures["serving_default"].outputs) == ["y"]
    save(graph, tmp_path / "out")
    with tf.Graph().as_default(), v1.Session() as session:
        meta_graph = v1.saved_model.load(session, ["serve"], str(tmp_path / "out"))
        assert list(meta_graph.signature_def["serving_default"].outputs) == ["y"]
        assert session.run("y:0", {"key:0": "a"}) == 6


@pytest.mark.parametrize("scope", [None, "scope"])
def test_contexts_are_trimmed_or_dropped_when_their_nodes_go(tf, tmp_path, scope):
    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default():
            x = v1.placeholder(tf.float32, [], name="x")

            def body(kept, unused):
                return tf.cond(kept > 2, lambda: kept * 2, lambda: kept + 1), tf.cond(
                    x > 0, lambda: x, lambda: unused
                )

            tf.identity(tf.while_loop(lambda kept, _: kept < 10, body, [x, x])[0], name="y")
            tf.cond(x > 0, lambda: x, lambda: -x)
            v1.train.export_meta_graph(str(tmp_path / "in.meta"))
    finally:
        v1.enable_control_flow_v2()
    graph = load(tmp_path / "in.meta")
    assert save(graph, tmp_path / "out.meta").notes == ()
    prune(graph, ["y"])
    conds, loops = save(graph, tmp_path / "out.meta").notes
    assert ("2 dropped" in conds, "1 of its entries trimmed" in loops) == (True, True)
    with tf.Graph().as_default(), v1.Session() as session:
        v1.train.import_meta_graph(str(tmp_path / "out.meta"), import_scope=scope)
        prefix = f"{scope}/" if scope else ""
        assert session.run(f"{prefix}y:0", {f"{prefix}x:0": 1}) == 12
