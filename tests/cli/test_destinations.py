"""No slip on the command line puts a report in a model's place."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.linting import run
from tests.support.paths import SAMPLES

LOOP = SAMPLES / "loop.pbtxt"
REPORTING = [
    ("lint", "model"),
    ("check-deadness", "model"),
    ("inspect", "model"),
    ("diff", LOOP, "model"),
    ("verify", LOOP, "model"),
    ("fold", "model", "--dry-run"),
]


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("model", "other.pbtxt"):
        shutil.copy(LOOP, name)


@pytest.mark.parametrize("victim", ["model", "other.pbtxt"])
@pytest.mark.parametrize("command", REPORTING, ids=lambda command: command[0])
def test_a_report_replaces_no_graph(command, victim):
    result = run(*command, "--report", victim)
    assert result.exit_code == 2 and "would overwrite" in result.stderr
    assert Path(victim).read_bytes() == LOOP.read_bytes()


def test_a_report_replaces_an_earlier_report():
    Path("report.txt").write_text("old")
    assert run("lint", ".", "--report", "report.txt").exit_code == 0
    assert "no faults" in Path("report.txt").read_text()


def test_a_dash_is_stdout_for_a_report_and_refused_for_a_graph():
    assert json.loads(run("inspect", "model", "--format", "json", "--report", "-").stdout)["nodes"] == 30
    assert run("fold", "model", "-").exit_code == 2
    assert not Path("-").exists()
