import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import graphopt
from graphopt.cli.main import cli
from tests.support.cases import CASE_FOLDER
from tests.support.paths import ROOT, SAMPLES
from tests.support.sketch import Sketch, value_of

CONVNET = SAMPLES / "convnet.pb"


def fold(*arguments):
    return CliRunner().invoke(cli, ["fold", *map(str, arguments)], catch_exceptions=False)


def python(*arguments, cwd=ROOT, **environment):
    env = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    return subprocess.run(
        [sys.executable, *map(str, arguments)], env=env, cwd=cwd, capture_output=True, text=True
    )


def test_check_writes_nothing_and_tells_whether_there_is_work(tmp_path):
    out = tmp_path / "out.pb"
    assert (fold(CONVNET, out, "--check").exit_code, fold(CONVNET, out, "--dry-run").exit_code) == (1, 0)
    assert not out.exists()
    assert fold(CONVNET, out).exit_code == 0
    assert fold(out, "--check").exit_code == 0


def test_in_may_be_out_and_the_report_gives_the_real_sizes(tmp_path):
    path, report = shutil.copy(CONVNET, tmp_path), tmp_path / "report.json"
    assert fold(path, path, "--format", "json", "--report", report).stdout == ""
    text = json.dumps(json.loads(report.read_text()))
    assert os.path.getsize(path) < CONVNET.stat().st_size
    assert str(os.path.getsize(path)) in text and str(CONVNET.stat().st_size) in text


@pytest.mark.parametrize(
    ("dtype", "text", "expected"),
    [
        ("bool", "False", False),
        ("int64", "[[1, 2]]", [[1, 2]]),
        ("string", "a=b", b"a=b"),
        ("float32", "@", [0.5]),
    ],
)
def test_set_takes_json_python_booleans_bare_strings_and_npy(tmp_path, dtype, text, expected):
    g = Sketch()
    g.op("out", "Identity", g.input("x", None, dtype))
    graphopt.save(g.graph, path := tmp_path / "g.pb")
    np.save(tmp_path / "v.npy", [0.5])
    assert fold(path, path, "--set", "x=" + text.replace("@", f"@{tmp_path / 'v.npy'}")).exit_code == 0
    assert value_of(graphopt.load(path), "out").tolist() == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "is_training"], "NAME=VALUE"),
        (["--set", "is_training=@missing.npy"], "missing.npy"),
        (["--set", "is_trainig=false"], "Did you mean 'is_training'"),
        (["--input-shape", "images=1x2"], "not a shape"),
        (["--max-growth", "lots"], "not a size"),
        (["--outputs", ""], "empty"),
        (["--names", "nowhere:f"], "cannot load"),
        (["--names", "os:getcwd"], "failed on"),
        (["--report", "no/such/folder/r.txt"], "no folder"),
    ],
)
def test_a_bad_option_is_exit_2_and_writes_nothing(tmp_path, arguments, message):
    result = fold(CONVNET, tmp_path / "out.pb", *arguments)
    assert (result.exit_code, result.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert message in result.stderr


NO_OP = 'node {{ name: "{}" op: "NoOp" input: [{}] }}'


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        (NO_OP.format("a", "") * 2, "defined twice"),
        (NO_OP.format("a", '"^ghost"'), "ghost"),
        (NO_OP.format("a", '"^b"') + NO_OP.format("b", '"^a"') + NO_OP.format("c", ""), "cycle"),
        ((CASE_FOLDER / "loop_frame_mismatch.pbtxt").read_text(), "rnn/add/y"),
    ],
    ids=["empty", "duplicate", "missing", "cycle", "frames"],
)
def test_a_bad_graph_is_exit_2_naming_file_and_cause_with_out_untouched(tmp_path, content, cause):
    (source := tmp_path / "in.pbtxt").write_text(content)
    (out := tmp_path / "out.pb").write_bytes(b"precious")
    result = fold(source, out)
    assert (result.exit_code, result.stdout, out.read_bytes()) == (2, "", b"precious")
    assert result.stderr.count(str(source)) == 1
    assert cause in result.stderr.replace(str(source), "")


def test_a_name_generator_is_found_in_the_current_folder(tmp_path):
    (tmp_path / "naming.py").write_text("def shout(folded):\n    return folded.name.upper()\n")
    arguments = ("fold", CONVNET, "out.pb", "--names", "naming:shout")
    assert python("-P", "-m", "graphopt", *arguments, cwd=tmp_path).returncode == 0
    assert "FLATTEN/RESHAPE/SHAPE" in graphopt.load(tmp_path / "out.pb")


@pytest.mark.parametrize("command", ["fold", "optimize"])
def test_bytes_and_report_do_not_depend_on_the_hash_seed(tmp_path, command):
    results = set()
    for seed in "12":
        arguments = (command, CONVNET, tmp_path / "out.pb", "--names", "counter", "--format", "json")
        report = python("-m", "graphopt", *arguments, PYTHONHASHSEED=seed).stdout
        results.add((report, (tmp_path / "out.pb").read_bytes()))
    assert len(results) == 1


def test_help_imports_nothing_heavy():
    result = python("-X", "importtime", "-m", "graphopt", "--help")
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert "check-deadness" in result.stdout and "click" in imported
    assert not imported & {"numpy", "networkx", "rich", "google", "oxidd"}


def test_every_public_name_resolves():
    seen_by_type_checkers = re.findall(r"import (\w+) as \1\n", Path(graphopt.__file__).read_text())
    assert sorted(seen_by_type_checkers) == graphopt.__all__
    assert [getattr(graphopt, name).__name__ for name in graphopt.__all__] == graphopt.__all__


@pytest.mark.parametrize("name", ["fold", "optimize", "freeze"])
def test_the_help_lists_each_option_once_under_a_heading(name):
    page = CliRunner().invoke(cli, [name, "--help"]).stdout
    for option in (param.opts[-1] for param in cli.get_command(None, name).params if param.opts[0][0] == "-"):
        assert len(re.findall(rf"^  (-\w, )?{option}\s", page, re.MULTILINE)) == 1, option
    assert not re.search(r"^  (IN|\[?OUT]?)\s*$", page, re.MULTILINE)
    assert page.index("Inputs and outputs:") < page.index("  --outputs") < page.index("Checking the result:")
