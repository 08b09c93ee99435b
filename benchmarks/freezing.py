"""`freeze` against TensorFlow's freezer, as whole processes. Exits 1 if a target is missed."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import compile_graphopt, measure, median, time_ratio
from benchmarks.tables import conclude, judged, print_table

TIMED, SPEED, MEMORY = "resnet50", 8, 0.15
MAX_ERROR = 1e-4


def cost_row(model, out, repeats):
    """The programs take turns, so that both meet the same load."""
    rounds = [
        (measure("graphopt", "freeze", model, out), measure("benchmarks.freezing_peer", model, out))
        for _ in range(repeats)
    ]
    own_runs, peer_runs = zip(*rounds, strict=True)
    ours, theirs, speed = median(own_runs), median(peer_runs), time_ratio(peer_runs, own_runs)
    share = ours.megabytes / theirs.megabytes
    return [
        model.name,
        *(f"{usage.seconds:.2f} s, {usage.megabytes:,.0f} MB" for usage in (ours, theirs)),
        judged(f"{speed:.1f}x", speed >= SPEED),
        judged(f"{share:.2f}", share <= MEMORY),
    ]


def results_row(model, folder):
    frozen, optimized = folder / "frozen.pb", folder / "optimized.pb"
    runs = (
        measure("graphopt", "freeze", model, frozen),
        measure("graphopt", "optimize", model, optimized, "--freeze"),
    )
    results = json.loads(measure("benchmarks.frozen_results", model, frozen, optimized).output)
    cells = [
        judged(
            f"{each['error']:.1g} ({run.seconds:.1f} s)", each["error"] <= MAX_ERROR and not each["variables"]
        )
        for each, run in zip(results, runs, strict=True)
    ]
    return [model.name, f"{frozen.stat().st_size / 1e6:.0f} MB", *cells]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"SavedModels, {TIMED} among them")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    models = sorted(path.parent for path in arguments.folder.glob("*/saved_model.pb"))
    compile_graphopt()
    with tempfile.TemporaryDirectory() as scratch:
        missed = print_table(
            f"Median of {arguments.repeats}. The targets are {SPEED}x the speed, in {MEMORY} of the memory:",
            ["Model", "`freeze`", "TensorFlow", "Speed", "Memory"],
            [cost_row(arguments.folder / TIMED, Path(scratch) / "out.pb", arguments.repeats)],
        )
        missed += print_table(
            f"The largest error (at most {MAX_ERROR:g}, with no variable left), and the time:",
            ["Model", "Frozen", "`freeze`", "`optimize --freeze`"],
            (results_row(model, Path(scratch)) for model in models),
        )
    return conclude(missed)


if __name__ == "__main__":
    sys.exit(main())
