"""No slip on the command line puts a report in a model's place."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support.disk import INDEX, SHARD, full_model, put, snapshot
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


def refused(*arguments, message="would overwrite"):
    before = snapshot()
    result = run(*arguments)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert snapshot() == before


WRITING = [
    ("lint", "m", "--report"),
    ("lint", ".", "--report"),
    ("check-deadness", "m", "--report"),
    ("inspect", "m", "--report"),
    ("diff", LOOP, "m", "--report"),
    ("verify", LOOP, "m", "--report"),
    ("optimize", "m", "out/", "--report"),
    ("fold", LOOP, "m", "--report"),
    ("run", "m", "--save"),
    ("draw", "m", "-o"),
    ("draw", LOOP, "--against", "m", "-o"),
]


@pytest.mark.parametrize("command", WRITING, ids=lambda command: command[0])
def test_no_option_writes_over_a_part_of_a_model(command):
    full_model("m")
    parts = [INDEX, SHARD, "assets/words.txt", "assets.extra/warmup", "fingerprint.pb", "saved_model.pbtxt"]
    for number, part in enumerate(parts):
        os.symlink(f"m/{part}", link := f"link{number}.dot")
        refused(*command, link)
        if command[0] != "draw":
            refused(*command, f"m/{part}")


def test_what_a_model_links_to_is_part_of_it():
    full_model("m")
    os.rename("m/assets/words.txt", "blob")
    os.symlink("../../blob", "m/assets/words.txt")
    os.link(f"m/{INDEX}", "hard")
    for name in ("blob", "hard"):
        refused("inspect", "m", "--report", name)


@pytest.mark.parametrize("victim", ["c.index", "c.data-00000-of-00001", "c", "checkpoint"])
def test_a_checkpoint_is_safe(victim):
    assert run("fold", LOOP, "c.meta").exit_code == 0
    for name in ("c.index", "c.data-00000-of-00001", "checkpoint"):
        put(name, b"weights")
    shutil.copy(SAMPLES / "regressor" / INDEX, "c")  # a table, as a checkpoint in one file is
    refused("inspect", "c.meta", "--report", victim)
    refused("lint", ".", "--report", victim)


@pytest.mark.parametrize(
    ("target", "report"),
    [
        ("out.pb", "./out.pb"),
        ("out/", "out"),
        ("out/1/", "out"),
        ("empty", "empty/variables"),
        ("out.pb", "link"),
    ],
)
def test_the_report_and_the_graph_do_not_share_a_place(target, report):
    os.mkdir("empty")
    os.symlink("out.pb", "link")
    refused("fold", LOOP, target, "--report", report)


def test_the_files_of_other_options_are_safe():
    np.save("x.npy", np.float32(2))
    np.savez("feeds.npz", x=np.float32(2))
    os.symlink("feeds.npz", "out.pb")
    put("ops.txt", b"Add")
    put("own_namer.py", b"name = str")
    for name in ("rules.toml", "pyproject.toml"):
        put(name, b"[tool.graphopt]")
    refused("run", LOOP, "--feeds", "feeds.npz", "--save", "feeds.npz")
    refused("fold", LOOP, "out.pb", "--verify", "--feeds", "feeds.npz")
    refused("run", LOOP, "--set", "x=@x.npy", "--save", "x.npy")
    refused("lint", LOOP, "--runtime-ops", "ops.txt", "--report", "ops.txt")
    refused("lint", LOOP, "--config", "rules.toml", "--report", "rules.toml")
    refused("check-deadness", LOOP, "--report", "pyproject.toml")
    result = run("fold", LOOP, "--dry-run", "--names", "own_namer:name", "--report", "own_namer.py")
    assert (result.exit_code, Path("own_namer.py").read_bytes()) == (2, b"name = str")


def test_a_file_that_the_configuration_names_is_safe():
    Path("ops.txt").write_text("Const\n")
    Path("rules.toml").write_text('[tool.graphopt]\nruntime-ops = "ops.txt"\n')
    refused("lint", LOOP, "--config", "rules.toml", "--report", "ops.txt")


def test_a_report_that_cannot_be_written_stops_the_graph_too():
    os.symlink("loop", "loop")
    refused("fold", LOOP, "out.pb", "--report", "loop", message="symbolic links")
    refused("fold", LOOP, "out.pb", "--report", "absent/report", message="there is no folder")
    refused("fold", LOOP, "loop", "--report", "report", message="symbolic links")


def test_a_report_may_lie_beside_a_model_and_says_what_was_replaced():
    full_model("m")
    for _ in range(2):
        assert run("fold", SAMPLES / "regressor", "m", "--report", "m/report.txt").exit_code == 0
        assert "there: saved_model.pb, 2 files in variables/." in Path("m/report.txt").read_text()
