"""Time and peak memory of graphopt against Grappler, as whole processes. Exits 1 if a target is missed."""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.processes import compile_graphopt, measure, median, time_ratio
from benchmarks.tables import conclude, judged, print_table


class Target(NamedTuple):
    """What `fold` must reach against Grappler."""

    speed: float
    memory: float


MODEL, SYNTHETIC = Target(speed=5, memory=0.25), Target(speed=4, memory=0.5)
OPTIMIZE_TO_FOLD, CHECK_TO_FOLD = 2, 1
CHECKS = ("lint", "check-deadness")


class Workload:
    """One graph, and every run on it so far."""

    def __init__(self, path, spec):
        self.path, self.name, self.fetches = path, path.stem, spec["fetches"]
        self.target = SYNTHETIC if self.name.startswith("synthetic") else MODEL
        self.runs = {}

    def run_each_once(self, out):
        """The programs take turns, so that all meet the same load."""
        outputs = ("--outputs", ",".join(self.fetches))
        self._run("floor", out, "benchmarks.floor", self.path, out)
        self._run("grappler", out, "benchmarks.grappler_peer", "fold", self.path, out, *self.fetches)
        for command in ("fold", "optimize") if self.target is MODEL else ("fold",):
            self._run(command, out, "graphopt", command, self.path, out, *outputs)
        for command in CHECKS:
            self._run(command, out, "graphopt", command, self.path, exit_codes=(0, 1))

    def _run(self, program, out, *command, **options):
        self.runs.setdefault(program, []).append(measure(*command, **options))
        out.unlink(missing_ok=True)

    def ratio(self, a, b):
        return time_ratio(self.runs[a], self.runs[b])

    def seconds(self, program):
        """The median time, as text."""
        return f"{median(self.runs[program]).seconds:.2f} s"


def speed_row(workload):
    speed, target = workload.ratio("grappler", "fold"), workload.target.speed
    work = statistics.median(json.loads(run.output)["work_s"] for run in workload.runs["grappler"])
    return [
        workload.name,
        *map(workload.seconds, ("fold", "grappler")),
        judged(f"{speed:.1f}x", speed >= target),
        f"{target}x",
        f"{work:.2f} s",
        f"{workload.seconds('floor')} ({workload.ratio('grappler', 'floor'):.1f}x)",
    ]


def memory_row(workload):
    ours, theirs, floor = (median(workload.runs[each]).megabytes for each in ("fold", "grappler", "floor"))
    share, target = ours / theirs, workload.target.memory
    verdict = judged(f"{share:.2f}", share <= target)
    return [workload.name, f"{ours:,.0f} MB", f"{theirs:,.0f} MB", verdict, str(target), f"{floor:,.0f} MB"]


def commands_row(workload):
    def cell(command, limit):
        if command not in workload.runs:
            return ""
        ratio = workload.ratio(command, "fold")
        return judged(f"{workload.seconds(command)} ({ratio:.2f})", ratio <= limit)

    checks = [cell(command, CHECK_TO_FOLD) for command in CHECKS]
    return [workload.name, workload.seconds("fold"), cell("optimize", OPTIMIZE_TO_FOLD), *checks]


def measured(workloads, repeats):
    """Each workload, once all of its runs are done."""
    with tempfile.TemporaryDirectory() as folder:
        for workload in workloads:
            for _ in range(repeats):
                workload.run_each_once(Path(folder) / "out.pb")
            yield workload


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="what `benchmarks.workloads` wrote")
    parser.add_argument("--only", nargs="+", metavar="WORKLOAD", help="such as resnet50")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    specs = json.loads((arguments.folder / "RUN.json").read_text())
    known = {Path(file).stem: Workload(arguments.folder / file, spec) for file, spec in specs.items()}
    if not known.keys() >= set(arguments.only or ()):
        parser.error(f"the workloads are {', '.join(known)}")
    workloads = [known[name] for name in arguments.only or known]
    compile_graphopt()
    missed = print_table(
        f"Time, median of {arguments.repeats}:",
        ["Workload", "`fold`", "Grappler", "Speed", "Target", "Grappler less its import", "Floor"],
        map(speed_row, measured(workloads, arguments.repeats)),
    )
    missed += print_table(
        "Peak memory:",
        ["Workload", "`fold`", "Grappler", "Share", "Target", "Floor"],
        map(memory_row, workloads),
    )
    missed += print_table(
        f"Against `fold`. `optimize` may take {OPTIMIZE_TO_FOLD} times as long, the checks no longer:",
        ["Workload", "`fold`", "`optimize`", *(f"`{command}`" for command in CHECKS)],
        map(commands_row, workloads),
    )
    return conclude(missed)


if __name__ == "__main__":
    sys.exit(main())
