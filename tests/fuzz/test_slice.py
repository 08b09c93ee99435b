"""A few seconds of `make fuzz`, with the same inputs each time and without atheris."""

import random
from collections import Counter

import pytest

from graphopt.passes import pipeline
from tests.fuzz import structural
from tests.fuzz.readers import READERS


def reached(target, seeds, tmp_path):
    counts = Counter()
    for seed in seeds:
        (folder := tmp_path / str(seed)).mkdir()
        counts.update(target(seed, folder))
    return counts


def test_mutated_graphs_through_every_command(tmp_path):
    counts = reached(structural.commands, range(60), tmp_path)
    assert len(counts) == 9
    assert min(counts.values()) >= 5


def test_odd_arguments_for_kernels(tmp_path):
    counts = reached(structural.kernels, range(600), tmp_path)
    assert min(counts["fold"], counts["run"]) >= 100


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
        raise pipeline.InternalError("planted")

    monkeypatch.setattr(pipeline, "check_after", broken)
    with pytest.raises(Exception, match="planted"):
        reached(structural.commands, range(20), tmp_path)
