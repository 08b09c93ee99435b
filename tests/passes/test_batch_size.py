"""`--batch-size`: on a batch, the result must give what the original gives on each example."""

import json
import os

import numpy as np
import pytest

import graphopt
from graphopt.analysis.batch.edits import Resize
from graphopt.passes.prepare.batch_size.nodes import NodeEditor
from tests.support.linting import run
from tests.support.listing import build
from tests.support.native_loader import native_refusal

COUNT = int(os.environ.get("GRAPHOPT_PROGRAMS", "24"))
FLAT = "x = Placeholder(shape=[1, 2, 3])\nflat = Const([1, 6])\nr = Reshape(x, flat)\ny = Softmax(r)"
ONCE_FAILED = {
    68: "two Reshapes must be read anew",
    70000717: "one Reshape moves the batch to the front and merges it",
    70001174: "the branches of an If disagree until a Reshape in one is read anew",
    70000807: "a better reading gets as far as the other branch",
    70001944: "a loop learns late which tensor outside it tells the batch size",
    70000251: "the batch ends on another axis of length one",
    70001068: "the same after a step that would mix examples on the first axis",
}


@pytest.mark.parametrize("seed", sorted({*range(COUNT), *ONCE_FAILED}))
def test_random_program(tf, seed):
    from tests.support import batch_programs

    batch_programs.check(seed)


def test_the_programs_catch_a_size_that_is_left_as_it_was(tf, monkeypatch):
    from tests.support import batch_programs

    apply = NodeEditor.apply
    monkeypatch.setattr(
        NodeEditor,
        "apply",
        lambda self, node, edit: node if isinstance(edit, Resize) else apply(self, node, edit),
    )
    with pytest.raises((AssertionError, ValueError, tf.errors.OpError)):
        list(map(batch_programs.check, range(24)))


@pytest.mark.parametrize("command", ["fold", "optimize", "freeze"])
@pytest.mark.parametrize("size", [3, "dynamic"])
def test_each_command_reports_and_verifies_the_change(tmp_path, command, size):
    graphopt.save(build(FLAT), path := tmp_path / "in.pb")
    result = run(command, path, tmp_path / "out.pb", "--batch-size", size, "--verify", "--format", "json")
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["batch_size"] == {
        "before": 1, "after": size, "inputs": ["x:0"], "outputs": {"y:0": 0},
    }  # fmt: skip


def test_verify_catches_a_result_that_mixes_the_examples():
    before = build(FLAT)
    report = graphopt.fold(right := before.copy(), batch_size=3)
    turned = "x = Placeholder(shape=[3, 2, 3])\naxis = Const([0])\nt = ReverseV2(x, axis)\n"
    wrong = build(turned + "flat = Const([3, 6])\nr = Reshape(t, flat)\ny = Softmax(r)")
    assert graphopt.verify(before, right, batch=report.batch).verdict == "same"
    assert graphopt.verify(before, wrong, batch=report.batch).verdict == "different"


@pytest.mark.parametrize("size", [0, -1, 2**31, True, 1.5, "many"])
def test_a_size_that_is_none_is_refused(size):
    with pytest.raises(graphopt.InvalidArgumentError, match="--batch-size takes a number"):
        graphopt.fold(build(FLAT), batch_size=size)


def test_an_input_shape_with_another_batch_points_here():
    with pytest.raises(graphopt.InvalidArgumentError, match="use --batch-size 4"):
        graphopt.fold(build(FLAT), input_shapes={"x": [4, 2, 3]})


@pytest.mark.parametrize("options", [[], ["--freeze"]])
@pytest.mark.parametrize("size", [3, "dynamic"])
def test_a_saved_model_serves_the_new_batch(tf, tmp_path, size, options):
    module = tf.Module()
    module.w = tf.Variable(np.arange(12, dtype=np.float32).reshape(6, 2))
    serve = tf.function(
        lambda x: {"y": tf.reshape(x, [1, 6]) @ module.w}, [tf.TensorSpec([1, 2, 3], name="x")]
    )
    tf.saved_model.save(module, str(tmp_path / "in"), serve)
    result = run("optimize", tmp_path / "in", tmp_path / "out", "--batch-size", size, "--verify", *options)
    assert result.exit_code == 0, result.output
    assert native_refusal(tmp_path / "out") is None
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    x = np.arange(18, dtype=np.float32).reshape(3, 2, 3)
    found = loaded.signatures["serving_default"](x=tf.constant(x))["y"]
    np.testing.assert_array_equal(found, x.reshape(3, 6) @ module.w.numpy())


def test_the_batch_does_not_hide_in_an_outputs_later_axis():
    flat = "x = Placeholder(shape=[1, 2, 3])\nflat = Const([1, -1])\nr = Reshape(x, flat)\naxis = Const(0)\n"
    with pytest.raises(graphopt.InvalidArgumentError, match="cannot be changed"):
        graphopt.fold(build(flat + "y = Cumsum(r, axis)"), batch_size=3)
