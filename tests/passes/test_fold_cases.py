"""`fold` on the small graphs that reproduce troubles which users report."""

import pytest

import graphopt
from tests.support import oracle
from tests.support.cases import CASE_FOLDER, CASES, options_for
from tests.support.sketch import encoded

NOT_FOR_FOLD = {"dead_fetch", "loop_frame_mismatch", "tf2_if_in_call"}
FOLDABLE = sorted(CASES.keys() - NOT_FOR_FOLD)


def folded(name, **options):
    graph = graphopt.load(CASE_FOLDER / f"{name}.pbtxt")
    return graph, graphopt.fold(graph, **options_for(CASES[name]), **options)


@pytest.mark.parametrize("name", FOLDABLE)
def test_the_expected_ops_go_and_stay(name):
    case, (graph, report) = CASES[name], folded(name)
    assert not report.ops_after.keys() & case["ops_gone"]
    assert report.ops_after.keys() >= set(case.get("ops_kept", ()))
    assert len(encoded(graph)) <= case.get("max_bytes", 2**20)


@pytest.mark.parametrize("name", [name for name in FOLDABLE if not CASES[name].get("random")])
def test_tensorflow_runs_the_result_as_it_did_the_original(tf, name):
    case, result = CASES[name], oracle.to_tensorflow(folded(name, clear_devices=name == "gpu_pinned")[0])
    if case["tf_error"] is None:
        assert oracle.judge(oracle.load(CASE_FOLDER / f"{name}.pbtxt"), result, case) is None
    else:
        assert not isinstance(oracle.run(result, case, 1, pinned=True)[0], Exception)


@pytest.mark.parametrize("name", ["loop_frame_mismatch", "frozen_ref_update"])
def test_a_graph_that_tensorflow_refuses_is_not_passed_on(name):
    with pytest.raises(graphopt.InvalidGraphError):
        graphopt.fold(graphopt.load(CASE_FOLDER / f"{name}.pbtxt"))


def test_clear_devices():
    assert any(node.device for node in folded("gpu_pinned")[0])
    assert not any(node.device for node in folded("gpu_pinned", clear_devices=True)[0])


def test_default_attrs_go_only_when_asked(tf):
    name = "newer_default_attrs"
    newer = set(CASES[name]["attrs_strippable"])
    assert newer <= {attr for node in folded(name)[0] for attr in node.attr_names}
    graph, _ = folded(name, strip_default_attrs=True)
    assert not newer & {attr for node in graph for attr in node.attr_names}
    before = oracle.load(CASE_FOLDER / f"{name}.pbtxt")
    assert oracle.judge(before, oracle.to_tensorflow(graph), CASES[name]) is None
