"""A few programs of the generators that only `make soak` runs, and its bookkeeping."""

import sys

import pytest

from tests.fuzz import batches
from tests.soak.__main__ import GROUPS
from tests.support.seeded_faults import seeded


@pytest.mark.parametrize(("name", "seeds"), [("layers", range(6)), ("frozen-batch", [3]), ("traced", [1])])
def test_frozen_programs_pass_unless_a_variable_is_wrong(tf, name, seeds, tmp_path):
    from tests.soak.programs import GENERATORS

    def compared():
        return [each for seed in seeds for each in GENERATORS[name](seed, tmp_path / str(seed))]

    assert any("checkpoint" in each for each in compared())
    with seeded("wrong-variable"), pytest.raises(AssertionError, match="differ"):
        compared()


def test_every_generator_has_its_share(tf):
    from tests.soak.programs import GENERATORS

    assert {kind.name for kind in GROUPS["Programs"]} == GENERATORS.keys()
    assert [sum(kind.count for kind in kinds) for kinds in GROUPS.values()] == [20_000, 300_000]


def test_failures_and_crashes_are_counted_and_the_rest_goes_on(tmp_path, monkeypatch, capsys):
    (tmp_path / "worker.py").write_text(
        "import os, sys\nfrom tests.fuzz.batches import summary\nfirst = int(sys.argv[2])\n"
        "if first == 0: os._exit(9)\nprint(summary('kind', 2, int(first == 2), {'a b': 1, 'c': 2}))"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(sys, "argv", ["soak", "--scale=0.5"])
    assert batches.main({"Things": [batches.Kind("worker", "kind", 12, 2)]}) == 1
    row = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("in all"))
    assert row.split()[2:4] == ["4", "2"]
    assert row.endswith("a b 2, c 4")
