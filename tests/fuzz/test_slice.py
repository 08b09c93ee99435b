"""A few seconds of `make fuzz`, with the same inputs each time and without atheris."""

import os
import random
import re
import subprocess
import sys

import pytest

from graphopt.rewrite import driver
from tests.fuzz import structural
from tests.fuzz.readers import READERS
from tests.support.paths import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="relies on Linux's cap on memory")
@pytest.mark.parametrize(
    ("target", "count", "kinds"),
    [("commands", 60, 12), ("edits", 60, 3), ("freezing", 60, 2), ("kernels", 600, 2)],
)
def test_structural_inputs(target, count, kinds):
    command = [sys.executable, "-m", "tests.fuzz.campaign", target, "0", str(count)]
    environment = os.environ | {"MALLOC_ARENA_MAX": "1"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    results = [int(number) for number in re.findall(r"\d+", done.stdout.partition("result:")[2])]
    assert len(results) == kinds
    assert min(results) > count / 10, "most inputs are refused before they reach the code"


@pytest.mark.parametrize("name", READERS)
def test_damaged_bytes(name, tmp_path):
    reader, rng = READERS[name], random.Random(0)
    seeds = list(reader.seeds())
    for _ in range(200):
        data = bytearray(rng.choice(seeds))
        start = rng.randrange(len(data) + 1)
        data[start : start + rng.choice((0, 1, 1, 1, 9, 9999))] = rng.randbytes(rng.choice((0, 1, 1, 1)))
        reader.read(bytes(data), tmp_path)


def test_a_fault_in_a_pass_is_noticed(tmp_path, monkeypatch):
    def broken(*_):
        raise driver.InternalError("planted")

    monkeypatch.setattr(driver, "check_after", broken)
    with pytest.raises(Exception, match="planted"):
        for seed in range(20):
            (folder := tmp_path / str(seed)).mkdir()
            structural.commands(seed, folder)
