import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner

from graphopt.cli.main import cli
from graphopt.schema import pb
from tests.support.paths import ROOT, SAMPLES

GRAPH = 'node { name: "x" op: "Placeholder" }\nnode { name: "y" op: "Neg" input: "x" }\n'


def diff(*arguments):
    return CliRunner().invoke(cli, ["diff", *map(str, arguments)], catch_exceptions=False)


def test_exit_codes(tmp_path):
    (a := tmp_path / "a.pbtxt").write_text(GRAPH)
    (b := tmp_path / "b.pbtxt").write_bytes(
        b"\xef\xbb\xbf# a comment\r\n" + GRAPH.replace("\n", "\r\n").encode()
    )
    assert (result := diff(a, b)).exit_code == 0
    assert result.output.endswith(": no differences\n")
    b.write_text(GRAPH.replace("Neg", "Abs"))
    assert (result := diff(a, b)).exit_code == 1
    assert "op: Neg -> Abs" in result.output
    assert (result := diff(a, tmp_path / "gone.pb")).exit_code == 2
    assert "gone.pb" in result.output
    assert diff(a).exit_code == diff("--git", a, b).exit_code == 2


def test_the_report_can_go_to_a_file(tmp_path):
    result = diff(
        SAMPLES / "loop.pbtxt", SAMPLES / "convnet.pb", "--format", "json", "--report", tmp_path / "r"
    )
    assert (result.exit_code, result.output) == (1, "")
    assert json.loads((tmp_path / "r").read_text())["different"] is True


def test_saved_models_differ_in_signatures_and_variables(tmp_path):
    model = shutil.copytree(SAMPLES / "regressor", tmp_path / "model")
    assert diff(SAMPLES / "regressor", model).exit_code == 0
    saved = pb.SavedModel.FromString((model / "saved_model.pb").read_bytes())
    outputs = saved.meta_graphs[0].signature_def["serving_default"].outputs
    [key] = outputs
    outputs[key].tensor_shape.dim[0].size = 7
    (model / "saved_model.pb").write_bytes(saved.SerializeToString())
    (model / "variables" / "variables.index").write_bytes(b"retrained")
    properties = json.loads(diff(SAMPLES / "regressor", model, "--format", "json").output)["properties"]
    found = [(delta["kind"], delta["key"]) for delta in properties]
    assert found == [("signature output", f"serving_default/{key}"), ("variables", None)]


@pytest.mark.skipif(shutil.which("git") is None, reason="needs git")
def test_as_a_git_diff_driver(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment |= {"PYTHONPATH": str(ROOT), "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

    def git(*arguments):
        options = {"cwd": tmp_path, "env": environment, "check": True, "capture_output": True, "text": True}
        return subprocess.run(["git", *arguments], **options).stdout

    git("init")
    git("config", "diff.graphopt.command", f"{shlex.quote(sys.executable)} -m graphopt diff --git --")
    (tmp_path / ".git" / "info").mkdir(exist_ok=True)
    (tmp_path / ".git" / "info" / "attributes").write_text("*.pb diff=graphopt\n")
    shutil.copy(SAMPLES / "convnet.pb", tmp_path / "old name.pb")
    (tmp_path / "-changed.pb").write_text(GRAPH)
    (tmp_path / "deleted.pb").write_text('node { name: "gone" op: "NoOp" }')
    git("add", ".")
    before = git("write-tree").strip()
    (tmp_path / "old name.pb").rename(tmp_path / "new name.pb")
    (tmp_path / "-changed.pb").write_text(GRAPH.replace("Neg", "Abs"))
    (tmp_path / "deleted.pb").unlink()
    shutil.copy(SAMPLES / "loop.pbtxt", tmp_path / "added.pb")
    (tmp_path / "a page.pb").write_text("<!DOCTYPE html><html></html>")
    git("add", "--all")
    output = git("diff", "--find-renames", before)
    for expected in (
        "a/-changed.pb -> b/-changed.pb\n",
        "op: Neg -> Abs",
        "b/a page.pb: not compared: ",
        "/dev/null -> b/added.pb\n",
        "a/deleted.pb -> /dev/null\n",
        "- gone (NoOp)",
        "a/old name.pb -> b/new name.pb: no differences",
    ):
        assert expected in output


def test_git_is_told_of_an_unmerged_path():
    result = diff("--git", "--", "model.pb")
    assert (result.exit_code, result.output) == (0, "model.pb: not compared, since it is unmerged\n")
