"""`optimize` does not make a SavedModel larger."""

import numpy as np
import pytest

import graphopt
from graphopt.rewrite import growth
from tests.support.native_loader import native_refusal


def optimize_folder(folder, out, **options):
    """The report, and by how many bytes the model has grown."""
    graph = graphopt.load(folder)
    report = graphopt.optimize(graph, **options)
    graphopt.save(graph, out)
    return report, (out / "saved_model.pb").stat().st_size - (folder / "saved_model.pb").stat().st_size


def test_a_body_is_not_copied_for_each_signature(tf, tmp_path):
    model = tf.Module()
    model.weight = tf.Variable(0.5)

    def serve(x):
        for _ in range(40):
            x = tf.tanh(x + model.weight)
        return x

    model.serve = tf.function(serve, input_signature=[tf.TensorSpec([2])])
    tf.saved_model.save(model, tmp_path / "in", {"a": model.serve, "b": model.serve})
    report, grown = optimize_folder(tmp_path / "in", tmp_path / "out")
    assert grown < 0 and any("SavedModel larger" in skip.reason for skip in report.skips)
    assert not optimize_folder(tmp_path / "out", tmp_path / "again")[0].modified
    assert native_refusal(tmp_path / "out") is None
    x, loaded = tf.constant([1.0, -2.0]), tf.saved_model.load(tmp_path / "out")
    np.testing.assert_array_equal(loaded.signatures["b"](x)["output_0"], model.serve(x))


def test_constants_are_expanded_only_on_request(tf, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder("float32", [1000])
        y = tf.maximum(x, tf.constant(0.5, shape=[1000]))
        v1.saved_model.simple_save(session, str(tmp_path / "in"), {"x": x}, {"y": y})
    assert optimize_folder(tmp_path / "in", tmp_path / "out")[1] <= 0
    assert optimize_folder(tmp_path / "in", tmp_path / "asked", max_growth=10**6)[1] > 3000


def long_model(tf, folder, signatures, repeats):
    """Its function takes most of the file. It computes the same `repeats` times over."""
    model = tf.Module()
    model.weight = tf.Variable(0.5)

    def serve(x):
        weight, results = model.weight.read_value(), []
        for _ in range(repeats):
            y = x
            for _ in range(60 // repeats):
                y = tf.tanh(y + weight)
            results.append(y)
        return tf.add_n(results)

    model.serve = tf.function(serve, input_signature=[tf.TensorSpec([2])])
    tf.saved_model.save(model, folder, dict.fromkeys(signatures, model.serve))


@pytest.mark.parametrize(("repeats", "attempts", "copies_fit"), [(1, 1, False), (20, 2, True)])
def test_trying_without_copies_first_gives_the_same_model(
    tf, tmp_path, monkeypatch, repeats, attempts, copies_fit
):
    long_model(tf, tmp_path, "ab", repeats)
    usual, guessed, steps = graphopt.load(tmp_path), graphopt.load(tmp_path), []
    report = graphopt.optimize(usual)
    assert (
        any("SavedModel larger" in skip.reason and not skip.function for skip in report.skips) != copies_fit
    )
    monkeypatch.setattr(growth, "_QUICK_TO_TRY", 0)
    assert graphopt.optimize(guessed, progress=steps.append).skips == report.skips
    assert guessed.to_proto() == usual.to_proto()
    assert steps.count("checking") == attempts


def test_the_measured_size_is_that_of_the_file_also_after_further_edits(tf, tmp_path):
    long_model(tf, tmp_path, "a", repeats=2)
    graph = graphopt.load(tmp_path)
    rest = graph.to_proto().ByteSize() - growth.size_of(graph)
    assert 0 <= rest < 20  # the versions
    graphopt.optimize(graph)
    body = max(list(graph.bodies())[1:], key=len)
    body.set_device(next(node.name for node in body if node.op == "Tanh"), "/device:CPU:7")
    assert b"/device:CPU:7" in b"".join(graph.encode())
    assert growth.size_of(graph) + rest == graph.to_proto().ByteSize()
