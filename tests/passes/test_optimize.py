"""`optimize` as a whole: its command, real files, SavedModels and random programs with state."""

import itertools
import os

import numpy as np
import pytest
from click.testing import CliRunner

import graphopt
from graphopt.analysis.structure.frames import find_frames
from graphopt.cli.main import cli
from graphopt.pipeline import OPTIMIZE
from graphopt.schema import pb
from tests.passes.test_fold_corpus import importable_files, shuffled
from tests.support import oracle
from tests.support.cases import CASE_FOLDER, CASES, RUNS, options_for
from tests.support.programs import FLAGS
from tests.support.sketch import Sketch, encoded, ops
from tests.support.stateful_programs import make_stateful_program

PROGRAMS = int(os.environ.get("GRAPHOPT_PROGRAMS", "8"))
SOUND_CASES = sorted(CASES.keys() - {"dead_fetch", "loop_frame_mismatch"})


def small_graph():
    s = Sketch()
    copy = s.op("copy", "Identity", s.input("x"))
    s.op("out", "AddV2", copy, s.op("minus", "Neg", s.const("c", 2.0)))
    return s.graph


@pytest.mark.parametrize(
    ("choice", "left"),
    [
        ({}, set()),
        ({"passes": ["identities"]}, {"Neg"}),
        ({"passes": "constant-folding"}, {"Identity"}),
        ({"skip_passes": ["identities"]}, {"Identity"}),
        ({"passes": []}, {"Neg", "Identity"}),
    ],
)
def test_passes_can_be_chosen(choice, left):
    graph = small_graph()
    graphopt.optimize(graph, **choice)
    assert {"Neg", "Identity"}.intersection(ops(graph).values()) == left


def test_the_command_lists_passes_and_suggests_one(tmp_path):
    listing = CliRunner().invoke(cli, ["optimize", "--list-passes"])
    assert listing.exit_code == 0
    assert [line.split()[0] for line in listing.output.splitlines() if line[0] != " "] == list(
        dict.fromkeys(each.name for each in OPTIMIZE)
    )
    graphopt.save(small_graph(), path := str(tmp_path / "in.pb"))
    typo = CliRunner().invoke(cli, ["optimize", path, "--dry-run", "--skip-pass", "inline"])
    assert typo.exit_code == 2
    assert "Did you mean 'inlining'?" in typo.output
    result = CliRunner().invoke(cli, ["optimize", path, path, "--passes", "identities,inlining"])
    assert "identities" in result.output
    assert ops(graphopt.load(path)).keys() == {"x", "c", "minus", "out"}


@pytest.mark.parametrize("name", SOUND_CASES)
def test_cases(tf, name):
    case, graph = CASES[name], graphopt.load(CASE_FOLDER / f"{name}.pbtxt")
    report = graphopt.optimize(graph, **options_for(case))
    assert not report.ops_after.keys() & case["ops_gone"]
    assert report.ops_after.keys() >= set(case.get("ops_kept", ()))
    assert report.nodes_after <= (case["max_nodes"] or case["nodes"])
    assert len(encoded(graph)) <= case.get("max_bytes", 2**20)
    assert not graph.functions
    result = oracle.to_tensorflow(graph)
    if not case["tf_error"] and not case.get("random"):
        assert (
            oracle.judge(
                oracle.load(CASE_FOLDER / f"{name}.pbtxt"), result, case, rounding=oracle.rounding_in(report)
            )
            is None
        )
    elif name != "gpu_pinned":
        assert not isinstance(oracle.run(result, case, 1, pinned=True)[0], Exception)


@pytest.mark.parametrize("name", RUNS)
def test_real_files_keep_their_results_and_give_stable_bytes(tf, corpus, name):
    graph, options = graphopt.load(corpus / name), options_for(RUNS[name]) | {"keep_container": False}
    other_order = shuffled(graph)
    rounding = oracle.rounding_in(graphopt.optimize(graph, **options))
    assert (
        oracle.judge(oracle.load(corpus / name), oracle.to_tensorflow(graph), RUNS[name], 2, rounding) is None
    )
    graphopt.optimize(other_order, **options)
    assert encoded(other_order) == encoded(graph)
    assert not graphopt.optimize(graph, **options).modified


@pytest.mark.parametrize("name", importable_files())
def test_what_tensorflow_imports_still_imports(tf, corpus, name):
    graph = graphopt.load(corpus / name)
    if find_frames(graph).refusals:
        pytest.skip("its loop frames are unsound")
    graphopt.optimize(graph, strip_debug=True)
    with tf.Graph().as_default():
        tf.import_graph_def(oracle.to_tensorflow(graph), name="")
    assert not graphopt.optimize(graph, strip_debug=True).modified


def results(tf, graph_def):
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    present = {node.name for node in graph_def.node}
    with tf.compat.v1.Session(graph=graph, config=oracle.unoptimized_config()) as session:
        return [
            session.run(
                ["out:0", "state:0"],
                {
                    f"{name}:0": v
                    for name, v in zip(("x", *FLAGS), (7, *flags), strict=True)
                    if name in present
                },
            )
            for flags in itertools.product([False, True], repeat=len(FLAGS))
        ]


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_effects_keep_their_order_in_random_programs(tf, seed):
    graph_def = make_stateful_program(tf, seed)
    graph = graphopt.Graph.from_proto(pb.GraphDef.FromString(graph_def.SerializeToString()))
    options = {"outputs": ["out", "state"], "strip_debug": bool(seed % 2)}
    other_order = shuffled(graph)
    report = graphopt.optimize(graph, **options)
    assert "StatefulPartitionedCall" not in report.ops_after
    assert results(tf, oracle.to_tensorflow(graph)) == results(tf, graph_def)
    graphopt.optimize(other_order, **options)
    assert encoded(other_order) == encoded(graph)
    assert not graphopt.optimize(graph, **options).modified


def save_model(tf, folder):
    @tf.custom_gradient
    def tripled_gradient(x):
        return x * 1.5, lambda dy: dy * 3.0

    class Model(tf.Module):
        def __init__(self):
            self.weight, self.calls = tf.Variable([2.0, 3.0]), tf.Variable(0)
            self.table = tf.lookup.StaticHashTable(
                tf.lookup.KeyValueTensorInitializer([1, 2], [5.0, 6.0]), 0.0
            )

        @tf.function(input_signature=[tf.TensorSpec([2])])
        def __call__(self, x):
            self.calls.assign_add(1)
            y = tf.function(lambda x: tripled_gradient(x) * self.weight + tf.stop_gradient(x * x))(x)
            y = tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y * 0.5 + x), (0, y))[1]
            y = tf.cond(y[0] > 0, lambda: y * 2.0, lambda: -y)
            return {"y": y + self.table.lookup(self.calls.read_value()), "calls": self.calls.read_value()}

    model = Model()
    tf.saved_model.save(model, str(folder), signatures=model.__call__)


def behaviour(tf, folder):
    """Results and gradients through `tf.saved_model.load`, then results through the session loader."""
    model, x = tf.saved_model.load(str(folder)), tf.constant([1.0, -2.0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = model(x)["y"]
    found = [y, *tape.gradient(y, [x, model.weight]), *model.signatures["serving_default"](x=x).values()]
    found = sorted(np.asarray(value).ravel().tolist() for value in found)
    with tf.compat.v1.Session(graph=tf.Graph(), config=oracle.unoptimized_config()) as session:
        meta_graph = tf.compat.v1.saved_model.load(session, ["serve"], str(folder))
        signature = meta_graph.signature_def["serving_default"]
        for key in ("y", "y", "calls"):
            found.append(
                session.run(signature.outputs[key].name, {signature.inputs["x"].name: [1, -2]}).tolist()
            )
    return found


def test_a_saved_model_still_loads_serves_and_trains(tf, tmp_path):
    save_model(tf, tmp_path / "before")
    graph = graphopt.load(tmp_path / "before")
    graphopt.optimize(graph)
    assert "StatefulPartitionedCall" not in ops(graph).values()
    graphopt.save(graph, f"{tmp_path}/after/")
    assert behaviour(tf, tmp_path / "after") == behaviour(tf, tmp_path / "before")
    assert not graphopt.optimize(graphopt.load(tmp_path / "after")).modified
