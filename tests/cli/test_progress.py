"""The line that a terminal gets during long work."""

import io
import os
import re
import subprocess
import sys

import pytest
from rich.console import Console

from graphopt import progress, save
from graphopt.cli.progress import _row
from graphopt.progress import BYTES, Gauge
from tests.support.heavy_models import WEIGHT, dense_layer, write_saved_model
from tests.support.linting import run
from tests.support.paths import ROOT


class Recorder(progress.Status):
    """Keeps every gauge, with its first reading."""

    def __init__(self):
        self.seen = []

    def __setattr__(self, name, value):
        super().__setattr__(name, value)
        if name == "gauge" and value:
            self.seen.append((value, value.done()))


@pytest.mark.parametrize("command", ["fold", "freeze"])
def test_reading_and_writing_are_measured_from_start_to_end(tmp_path, command):
    source = write_saved_model(tmp_path / "model") if command == "freeze" else tmp_path / "in.pb"
    save(dense_layer(), tmp_path / "in.pb")
    token = progress.WATCHED.set(recorder := Recorder())
    try:
        assert run(command, source, tmp_path / "out.pb").exit_code == 0
    finally:
        progress.WATCHED.reset(token)
    weighty = [(gauge, start) for gauge, start in recorder.seen if gauge.total >= WEIGHT.nbytes]
    assert [(gauge.unit, start) for gauge, start in weighty] == [(BYTES, 0)] * 2
    assert all(gauge.done() == gauge.total for gauge, _ in weighty)
    assert weighty[1][0].total == (tmp_path / "out.pb").stat().st_size
    assert any(gauge.unit == "nodes" and start < gauge.done() for gauge, start in recorder.seen)


@pytest.mark.parametrize(
    ("gauge", "ending"),
    [
        (Gauge(190_000, "nodes", lambda: 45_000), "45,000 of 190,000 nodes"),
        (Gauge(3 << 20, BYTES, lambda: 1 << 20), "1.0 MiB of 3.0 MiB"),
        (Gauge(None, BYTES, lambda: 1 << 20), "  1.0 MiB"),
        (Gauge(5, "nodes", lambda: 5), "[bold]x\\x1b"),
        (None, "[bold]x\\x1b"),
    ],
)
def test_the_line(gauge, ending):
    Console(file=(shown := io.StringIO()), width=80).print(_row("[bold]x\x1b", gauge, 80))
    assert shown.getvalue().startswith("[bold]x\\x1b") and shown.getvalue().rstrip().endswith(ending)


def test_a_narrow_terminal_gets_the_numbers_whole():
    row = _row("reading a/long/path/to/model.pb", Gauge(900, "nodes", lambda: 45), 30)
    Console(file=(shown := io.StringIO()), width=30).print(row)
    assert shown.getvalue() == "reading …  45 of 900 nodes\n"


WAIT_AFTER_ONE_BLOCK = """
import sys
from graphopt.cli import progress
from graphopt.cli.main import main
from graphopt.files.in_file import InFile
def blocks(self, blocks=InFile.blocks):
    yield next(rest := blocks(self))
    sys.stdin.read()
    yield from rest
InFile.blocks, progress._QUIET_SECONDS = blocks, 0
main()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_sees_the_bytes_written_so_far(tmp_path):
    save(dense_layer(), tmp_path / "in.pb")
    command = [sys.executable, "-c", WAIT_AFTER_ONE_BLOCK, "fold", "in.pb", "out.pb"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "PYTHONPATH": str(ROOT)}
    screen, terminal = os.openpty()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": terminal}
    with (
        open(screen, "rb", buffering=0) as display,
        subprocess.Popen(command, cwd=tmp_path, env=environment, **pipes) as process,
    ):
        os.close(terminal)
        shown = b""
        while not re.search(rb"writing out\.pb.*512\.\d KiB of 1\.1 MiB", shown):
            shown += display.read(1000)
            assert len(shown) < 100_000, shown[-300:]
        report = process.communicate(timeout=60)[0]
    assert (process.returncode, b"MiB of" in report) == (0, False)
