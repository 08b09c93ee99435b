"""`optimize` against `fold` on SavedModels that are kept as SavedModels. Exits 1 if a target is missed."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import compile_graphopt, measure, median
from benchmarks.tables import conclude, judged, print_table

MAX_RATIO = 2


def run_command(command, model):
    """One process, which writes a new folder."""
    with tempfile.TemporaryDirectory() as scratch:
        return measure("graphopt", command, model, Path(scratch) / "out")


def cost_row(model, repeats):
    """The commands take turns, so that both meet the same load."""
    rounds = [(run_command("fold", model), run_command("optimize", model)) for _ in range(repeats)]
    ratio = statistics.median(optimized.seconds / folded.seconds for folded, optimized in rounds)
    usages = map(median, zip(*rounds, strict=True))
    return [
        model.name,
        *(f"{usage.seconds:.2f} s, {usage.megabytes:,.0f} MB" for usage in usages),
        judged(f"{ratio:.2f}x", ratio <= MAX_RATIO),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder of SavedModels")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    models = sorted(path.parent for path in arguments.folder.glob("*/saved_model.pb"))
    if not models:
        parser.error(f"there is no SavedModel in {arguments.folder}")
    compile_graphopt()
    title = f"Median of {arguments.repeats}. `optimize` may take {MAX_RATIO}x as long as `fold`:"
    rows = (cost_row(model, arguments.repeats) for model in models)
    return conclude(print_table(title, ["Model", "`fold`", "`optimize`", "Ratio"], rows))


if __name__ == "__main__":
    sys.exit(main())
