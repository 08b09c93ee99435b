"""Running many inputs as batches, in processes of their own, so that a crash is a finding too."""

import argparse
import os
import re
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.support.paths import ROOT

_SEEDS_PER_CAMPAIGN = 10**7
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}


class Kind(NamedTuple):
    """Inputs that `python -m MODULE NAME FIRST STOP` tries."""

    module: str
    name: str
    count: int
    per_batch: int


@dataclass
class Tally:
    ran: int = 0
    failed: int = 0
    seconds: float = 0
    reached: Counter = field(default_factory=Counter)

    def add(self, other):
        self.ran += other.ran
        self.failed += other.failed
        self.seconds += other.seconds
        self.reached += other.reached


def summary(name, ran, failed, reached):
    """The last line of a batch, which `_tally` reads."""
    results = ", ".join(f"{what} {count}" for what, count in sorted(reached.items()))
    return f"{name}: {ran} inputs, {failed} failed. Got to a result: {results}"


def _tally(done):
    if found := re.search(r"^\S+: (\d+) inputs, (\d+) failed\. Got to a result: (.*)", done.stdout, re.M):
        reached = {what: int(count) for what, count in re.findall(r"(\S[^,]*) (\d+)(?:, |$)", found[3])}
        return Tally(int(found[1]), max(int(found[2]), bool(done.returncode)), reached=Counter(reached))
    if found := re.search(r"^stat::number_of_executed_units: (\d+)", done.stderr, re.M):  # from atheris
        return Tally(int(found[1]), int(bool(done.returncode)))
    return Tally(failed=1)  # it crashed, so none of its inputs count


def _batches(kinds, seed, scale):
    for kind in kinds:
        first = seed * _SEEDS_PER_CAMPAIGN
        stop = first + max(1, round(kind.count * scale))
        for start in range(first, stop, kind.per_batch):
            yield kind, start, min(start + kind.per_batch, stop)


def _run(batch):
    kind, first, stop = batch
    command, started = [sys.executable, "-m", kind.module, kind.name, str(first), str(stop)], time.monotonic()
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | _ONE_THREAD, capture_output=True, errors="replace"
    )
    tally = _tally(done)
    tally.seconds = time.monotonic() - started
    if tally.failed:
        print(
            f"{' '.join(command)} ended with {done.returncode}:", done.stdout, done.stderr[-5000:], sep="\n"
        )
    print(f"{kind.name} from {first}: {tally.ran:,} ran, {tally.failed} failed", flush=True)
    return kind, tally


def main(groups, **about):
    """`groups` has a list of kinds under each heading. Runs them all, and returns the exit code."""
    names = [kind.name for kinds in groups.values() for kind in kinds]
    parser = argparse.ArgumentParser(**about)
    parser.add_argument("--seed", type=int, default=0, help="another number gives other inputs")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of inputs")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="KIND")
    arguments = parser.parse_args()
    tallies = {kind: Tally() for kinds in groups.values() for kind in kinds if kind.name in arguments.only}
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for kind, tally in pool.map(_run, _batches(tallies, arguments.seed, arguments.scale)):
            tallies[kind].add(tally)
    for heading, kinds in groups.items():
        _print_table(heading, {kind.name: tallies[kind] for kind in kinds if kind in tallies})
    if has_failed := any(tally.failed for tally in tallies.values()):
        print("\nThe inputs that failed are in build/fuzz/.")
    return int(has_failed)


def _print_table(heading, tallies):
    total = Tally()
    for tally in tallies.values():
        total.add(tally)
    print(f"\n{heading:16}{'ran':>9}{'failed':>8}{'seconds':>9}  got to a result")
    for name, tally in {**tallies, "in all": total}.items():
        reached = ", ".join(f"{what} {count:,}" for what, count in sorted(tally.reached.items()))
        print(f"{name:16}{tally.ran:9,}{tally.failed:8,}{tally.seconds:9.0f}  {reached}".rstrip())
