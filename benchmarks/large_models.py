"""What models that are mostly weights cost, as whole processes. Exits 1 if a target is missed."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import compile_graphopt, measure, median, time_ratio
from benchmarks.tables import conclude, judged, print_table

MEMORY_TO_SIZE, LINT_TO_FOLD, FREEZE_TO_COPY = 1.2, 0.4, 2
READ_TO_SIZE = 0.05  # what Python reads to import its modules fits in this


def row(what, measured, ratio, base, target):
    return [what, measured, judged(f"{ratio:.2f} of {base}", ratio <= target), str(target)]


def memory_row(what, runs, size):
    peak = median(runs).megabytes
    return row(f"{what}, peak memory", f"{peak:,.0f} MB", peak / size, f"its {size:,.0f} MB", MEMORY_TO_SIZE)


def time_row(what, runs, other, other_runs, target):
    ours, theirs = (f"{median(each).seconds:.2f} s" for each in (runs, other_runs))
    return row(f"{what}, time", ours, time_ratio(runs, other_runs), f"{other} {theirs}", target)


def graph_rows(graph, out, repeats):
    runs, size = {"fold": [], "lint": [], "inspect": [], "check-deadness": []}, graph.stat().st_size / 1e6
    for _ in range(repeats):
        for command, done in runs.items():
            done.append(measure("graphopt", command, graph, *([out] if command == "fold" else [])))
        out.unlink()
    yield memory_row(f"`fold` of {graph.stem}", runs["fold"], size)
    yield time_row("`lint` of it", runs["lint"], "`fold`'s", runs["fold"], LINT_TO_FOLD)
    for command in ("inspect", "check-deadness") if sys.platform == "linux" else ():
        read = median(runs[command]).megabytes_read
        yield row(
            f"`{command}` of it, read from files", f"{read:.0f} MB", read / size, "its size", READ_TO_SIZE
        )


def checkpoint_rows(model, out, repeats):
    size = sum(file.stat().st_size for file in model.glob("variables/*")) / 1e6
    freezing, copying = [], []
    for _ in range(repeats):
        freezing.append(measure("graphopt", "freeze", model, out))
        out.unlink()
        copying.append(measure("benchmarks.copying", model, out))
        shutil.rmtree(out)
    yield memory_row("`freeze` of a checkpoint", freezing, size)
    yield time_row("`freeze` of it", freezing, "a copy's", copying, FREEZE_TO_COPY)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph", type=Path, help="a frozen graph")
    parser.add_argument("model", type=Path, help="a SavedModel")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    compile_graphopt()
    with tempfile.TemporaryDirectory() as scratch:
        out, repeats = Path(scratch) / "out.pb", arguments.repeats
        rows = [*graph_rows(arguments.graph, out, repeats), *checkpoint_rows(arguments.model, out, repeats)]
    return conclude(print_table(f"Median of {repeats}:", ["Work", "Measured", "Ratio", "At most"], rows))


if __name__ == "__main__":
    sys.exit(main())
