import json

import pytest
from click.testing import CliRunner

from graphopt.cli.main import cli
from graphopt.report.escape import printable
from tests.support.golden import assert_golden
from tests.support.hostile import HOSTILE
from tests.support.paths import ROOT, SAMPLES
from tests.support.reports import GOLDEN, SUFFIXES, assert_inert_text, visible_markdown, write_hostile_graph


def inspect(path, form="text", *options):
    result = CliRunner().invoke(
        cli, ["inspect", str(path), "--format", form, *options], catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return result.output


def facts(path):
    return json.loads(inspect(path, "json"))


@pytest.mark.parametrize("form", SUFFIXES)
def test_golden(form, monkeypatch):
    monkeypatch.chdir(SAMPLES)
    assert_golden(GOLDEN / f"inspect.{SUFFIXES[form]}", inspect("loop.pbtxt", form))


def test_golden_saved_model(monkeypatch):
    monkeypatch.chdir(SAMPLES)
    assert_golden(GOLDEN / "inspect-saved-model.txt", inspect("regressor"))


def test_inputs_outputs_and_flags():
    found = facts(SAMPLES / "convnet.pb")
    assert [(t["name"], t["dtype"], t["shape"]) for t in found["inputs"] + found["outputs"]] == [
        ("images:0", "float32", [None, 28, 28, 1]),
        ("is_training:0", "bool", []),
        ("probabilities:0", "float32", [None, 10]),
    ]
    assert found["training_flags"] == ["is_training"]
    assert found["constants"][0]["node"] == "dense/kernel"


def test_a_splat_counts_as_parameters_but_not_as_bytes(tmp_path):
    (path := tmp_path / "g.pbtxt").write_text("""
      node { name: "c" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } }
             attr { key: "value" value { tensor { dtype: DT_FLOAT float_val: 1
                    tensor_shape { dim { size: 1000000 } dim { size: 1000000 } } } } } }
      node { name: "v" op: "VariableV2" attr { key: "dtype" value { type: DT_FLOAT } }
             attr { key: "shape" value { shape { dim { size: 3 } dim { size: 4 } } } } }""")
    found = facts(path)
    assert found["parameters"] == {"constants": 10**12, "variables": 12}
    assert found["constants"][0]["bytes"] < 30


def test_a_malformed_graph_is_still_described(tmp_path):
    (path := tmp_path / "g.pbtxt").write_text("""
      node { name: "x" op: "Placeholder" attr { key: "shape" value { list { s: "no" } } } }
      node { name: "twice" op: "NoOp" } node { name: "twice" op: "Const" }
      node { name: "cut" op: "Merge" input: ["missing", "x:7"] }
      node { name: "c" op: "Const" attr { key: "value" value { i: 1 } } }
      node { name: "v" op: "VariableV2" attr { key: "shape" value { s: "no" } } }
      node { name: "" op: "VarHandleOp" }
      node { name: "w" op: "While" attr { key: "body" value { i: 1 } } }
      node { name: "self" op: "Custom" input: "self" }""")
    found = facts(path)
    assert found["malformed"] == ["", "c", "cut", "twice", "v", "w", "x"]
    assert found["unknown_ops"] == ["Custom"]
    assert "Malformed (run lint)" in inspect(path)


def test_hostile_text_stays_text(tmp_path):
    path = write_hostile_graph(tmp_path)
    assert_inert_text(inspect(path))
    assert_inert_text(text := inspect(path, "text", "-v"))
    shown = visible_markdown(inspect(path, "markdown", "-v"))
    assert all(printable(name) in text and printable(name).replace("|", "\\x7c") in shown for name in HOSTILE)
    assert facts(path)["unknown_ops"] == sorted(HOSTILE)


def test_real_loops_of_both_kinds(corpus):
    assert {loop["kind"] for loop in facts(corpus / "dl4j-simple-while.pb")["loops"]} == {"frame"}
    assert any(loop["parent"] for loop in facts(corpus / "dl4j-nested-while-text.pb.txt")["loops"])
    loops = facts(corpus / "dtln-stateful-lstm-tf2")["loops"]
    assert loops and all(loop["kind"] == "functional" and loop["nodes"] for loop in loops)


def test_every_json_field_is_documented():
    found = facts(SAMPLES / "regressor") | {"loops": facts(SAMPLES / "loop.pbtxt")["loops"]}
    records = [
        found,
        found["versions"],
        *(found[key][0] for key in ("inputs", "constants", "loops", "functions")),
    ]
    page = (ROOT / "docs" / "looking-at-graphs.md").read_text(encoding="utf-8")
    assert sorted(field for record in records for field in record if f"`{field}`" not in page) == []
